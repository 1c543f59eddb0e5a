//! A mistake in a file takes no node out of service.

use super::*;

#[test]
#[ignore = "needs root and Slurm"]
fn jobs_run_under_the_last_good_policy_when_a_key_is_misspelt() {
    const POLICY: &str =
        "[policy]\ndefault_mode = 'shared'\nallowed_modes = ['shared', 'exclusive']";
    let cluster = USUAL.start();
    let configure = |text: &str| {
        for node in [&cluster.n1, &cluster.n2] {
            write(&node.folder.join("config.toml"), text);
        }
    };
    configure(POLICY);
    let before = cluster.start("-w n1 --gres=gpu:1", "");
    configure(&format!("shared_gpsu = true\n{POLICY}"));
    let after = cluster.start("-w n1 --gres=gpu:1", "");
    assert_eq!(cluster.n1.minors_in(S), [0, 1]);
    before.finish();
    assert_eq!(cluster.n1.minors_in(S), [1]);
    after.finish();
    let forbidden = "srun -w n1 --gres=gpu:1 --comment=gpu_mode=prohibited true";
    cluster.user(forbidden).exits(1).says("gpu_mode may be shared or exclusive");
    cluster.on_n1("gpumode check").says("shared_gpsu");

    // No hook has run on n2, so it has no good policy to fall back on.
    cluster.user("srun -w n2 --gres=gpu:1 true").exits(0);
    let asking = "srun -w n2 --gres=gpu:1 --comment=gpu_mode=shared true";
    cluster.user(asking).exits(1).says("shared_gpsu");
    assert_eq!(cluster.n2.calls(SET), 0);
    cluster.assert_settles();
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_broken_line_for_other_nodes_in_gres_conf_is_passed_over_as_slurmd_does() {
    let gres_conf = "NodeName=new[5-8 Name=gpu File=/dev/nvidia0\n\
                     NodeName=n[1-2] Name=gpu File=/dev/nvidia[3,1,0,2]";
    let cluster = Setup { gres_conf, ..USUAL }.start();
    let job = cluster.start("-w n1 --gres=gpu:1 --comment=gpu_mode=shared", "");
    assert_eq!(cluster.n1.minors_in(S), [3]);
    job.finish();
    cluster.assert_settles();
}
