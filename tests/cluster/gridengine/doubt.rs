//! A job without GPUs runs, whatever keeps the prolog from learning that it has none.

use super::*;

impl Cell {
    fn runs_to_its_end(&self, options: &str) {
        self.user(&format!("qsub -sync y -b y -shell n {options} /bin/true")).exits(0);
        self.assert_settles();
    }
}

#[test]
#[ignore = "needs root and Grid Engine"]
fn a_cpu_job_runs_and_an_epilog_restores_while_qstat_fails() {
    let cell = Cell::usual();
    let id = cell.run("-l gpu=1,gpu_mode=shared", "");
    write(&cell.path("n1/config.toml"), "gridengine.qstat = '/bin/false'");
    cell.let_finish(&id);
    cell.assert_settles();
    cell.runs_to_its_end("-v GPU_MODE=shared");
}

#[test]
#[ignore = "needs root and Grid Engine"]
fn while_qstat_fails_a_gpu_job_sees_no_gpu_and_is_told() {
    let cell = Cell::usual();
    let neighbour = cell.run("-l gpu=1", "");
    write(&cell.path("n1/config.toml"), "gridengine.qstat = '/bin/false'");
    let id = cell.run("-l gpu=1 -v CUDA_VISIBLE_DEVICES=0", "env >~/variables");
    cell.user("grep -x CUDA_VISIBLE_DEVICES= variables").exits(0);
    cell.user("cat job.e2").says("this job sees no GPU");
    [neighbour, id].iter().for_each(|id| cell.let_finish(id));
    cell.assert_settles();
}

#[test]
#[ignore = "needs root and Grid Engine"]
fn a_job_gets_its_gpus_where_root_has_no_rights_to_the_daemons_spool() {
    let squashed = "/launcher /usr/bin/setpriv --bounding-set -dac_override ";
    let cell = Cell::usual();
    let entry = cell.shipped("gridengine/queue").replace("/launcher ", squashed);
    let prolog = entry.lines().find_map(|line| line.strip_prefix("prolog ")).unwrap();
    cell.root(&format!("qconf -mattr queue prolog '{prolog}' gpu.q")).exits(0);
    let id = cell.run("-l gpu=1,gpu_mode=shared", "");
    assert_eq!((cell.gpus.minors_in(S), cell.visible(&id)), (vec![2], vec![2]));
    cell.let_finish(&id);
    cell.assert_settles();
}

#[test]
#[ignore = "needs root and Grid Engine"]
fn no_limit_that_leaves_room_for_the_prolog_stops_a_cpu_job() {
    let cell = Cell::usual();
    // The launcher starts no hook with less than 16M, in which a debug build cannot be loaded.
    let is_debug_build = cfg!(debug_assertions) && std::env::var_os("GPUMODE").is_none();
    let memory = if is_debug_build { "h_vmem=32M" } else { "h_vmem=16M" };
    for limit in [memory, "s_vmem=1M,h_vmem=1G", "h_data=1", "h_stack=1", "h_fsize=1", "h_cpu=1"] {
        cell.runs_to_its_end(&format!("-l {limit}"));
    }
}

#[test]
#[ignore = "needs root and Grid Engine"]
fn a_gpu_job_whose_own_limit_breaks_qstat_is_told() {
    let cell = Cell::usual();
    cell.runs_to_its_end("-l gpu=1,gpu_mode=shared,h_data=1");
    cell.user("cat true.e1").says("left as they are").says("is too low").says("sees no GPU");
}
