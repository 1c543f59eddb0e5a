//! The Lua module, on what the cluster suite's Slurm 22.05 cannot give it. `LUA` chooses the
//! interpreter.

use std::fs;
use std::process::Command;

use crate::harness::submission::*;
use crate::node::*;

/// Submits `times` jobs with these fields, one a second by Lua's clock, and prints what was logged and decided.
fn submit(node: &Node, fields: &str, times: u32) -> Ran {
    let logged =
        node.script("logged", &format!("echo $* >>$0.log; exec {} \"$@\"", command_text(node)));
    let program = format!(
        "local function log(...) print(string.format(...)) end
        slurm = {{ SUCCESS = 0, ERROR = -1, NO_VAL = 4294967294, log_user = log, log_error = log }}
        local gpumode = dofile('{}')
        gpumode.command = '{}'
        for turn = 1, {times} do
            os.time = function() return turn end
            local job = {{ user_name = 'alice', group_id = 61000, {fields} }}
            local status = gpumode.submit(job, {{ main = {{ flag_default = 1 }} }})
            print('status=' .. status .. ' prefer=' .. (job.prefer or '') .. ';')
        end",
        repository("hooks/slurm/gpumode.lua").display(),
        logged.display()
    );
    run(Command::new(std::env::var("LUA").unwrap_or("lua5.1".into())).args(["-e", &program]))
        .exits(0)
}

#[test]
#[ignore = "needs Lua"]
fn extra_the_plugins_values_and_later_spellings_of_gres_are_seen() {
    let node = site(POLICY);
    for (fields, why) in [
        ("extra = 'gpu_mode=typo'", "--extra: \"typo\""),
        ("spank_job_env = { [0] = 'GPU_CMODE=prohibited' }", "may be shared or exclusive"),
        ("spank_job_env = { [0] = 'A=1', 'SPANK_GPU_POWER=9' }", "200 to 300 W"),
        ("spank_job_env = { [0] = 'GPU_MPS=100%s' }", "--gpu-mps: \"100%s\""),
    ] {
        for gres in ["gres/gpu:a100:2", "cpu=2,gres/gpu=10", "gpu"] {
            submit(&node, &format!("{fields}, tres_per_task = '{gres}'"), 1)
                .says(why)
                .says("status=-1");
        }
        for gres in ["gres/gpu:0", "gres/gpu_memory:1", ""] {
            submit(&node, &format!("{fields}, tres_per_job = '{gres}'"), 1).says("status=0");
        }
    }
    submit(&node, "comment = 'gpu_mps=yes', tres_per_node = 'gres/shard:1'", 1).says("whole GPUs");
}

#[test]
#[ignore = "needs Lua"]
fn jobs_that_ask_for_nothing_start_no_process_of_their_own() {
    for fields in [
        "comment = 'gpu_mode=typo'",
        "comment = 'run 7', tres_per_node = 'gres:gpu:1'",
        "features = 'gpu_model_a100*1&gpu_shared_fs', tres_per_node = 'gres:gpu:1'",
    ] {
        let prefer = if fields.contains("features") { "" } else { "ib" };
        let node = site("slurm.prefer.main = 'ib'");
        assert_eq!(
            submit(&node, fields, 20).stdout,
            format!("status=0 prefer={prefer};\n").repeat(20)
        );
        assert_eq!(
            fs::read_to_string(node.path("logged.log")).unwrap(),
            "validate --preferences\n"
        );
    }
}

#[test]
#[ignore = "needs Lua"]
fn a_preference_keeps_the_meaning_of_the_constraints_or_is_left_out() {
    let node =
        site("slurm.prefer = { main = ['ib', 'ssd'], either = 'x | y', moded = 'gpu_exclusive' }");
    for (fields, prefer) in [
        ("features = 'a|b'", "(a|b)&ib&ssd"),
        ("features = '(a|b)&c', partition = 'none,either,main'", "(a|b)&c&(x|y)"),
        ("features = '(a&b)|c'", ""),
        ("features = '[a*1&b*1]'", ""),
        ("features = 'a', partition = 'none'", ""),
        ("req_nodes = 'n1'", ""),
        ("features = 'a', prefer = 'own'", "own"),
        ("features = 'a&gpu_shared', prefer = 'b|c'", "(b|c)&gpu_shared"),
        ("features = 'GPU-Shared', prefer = 'gpu_shared_fs'", "gpu_shared_fs&GPU-Shared"),
        ("features = 'gpu_shared', prefer = 'gpu_exclusive'", "gpu_exclusive"),
        ("features = 'gpu_shared', partition = 'moded'", ""),
        ("reservation = 'night'", ""),
        ("min_nodes = 2", ""),
        ("num_tasks = 4", ""),
        ("tres_per_job = 'gres/gpu:2'", ""),
        ("tres_per_job = 'gres/gpu:a100'", "ib&ssd"),
        ("tres_per_job = 'gres:gpu:a100:2'", ""),
        ("tres_per_job = 'gres/gpu:a100=2'", ""),
        ("tres_per_job = 'gres/gpu:a100:1,gres/gpu:v100:1'", ""),
        ("tres_per_job = 'gres/gpu:a100,gres/gpu:tesla'", ""),
        ("tres_per_job = 'gres/gpu:2,gres/nic:1'", ""),
        ("tres_per_job = 'gres/gpu:1,gres/nic:4'", "ib&ssd"),
        ("num_tasks = 4, max_nodes = 1", "ib&ssd"),
        ("num_tasks = slurm.NO_VAL, tres_per_job = 'gres/gpu:a100:1'", "ib&ssd"),
    ] {
        assert_eq!(submit(&node, fields, 1).stdout, format!("status=0 prefer={prefer};\n"));
    }
}

#[test]
#[ignore = "needs Lua"]
fn after_a_failure_the_binary_rests_for_a_minute_and_modes_are_still_repeated() {
    let node = site("broken");
    let fields = "features = 'gpu_shared', prefer = 'a', tres_per_job = 'gres:gpu:1'";
    let ran = submit(&node, fields, 61).says("accepted unchecked");
    assert_eq!(ran.stdout.matches("status=0 prefer=a&gpu_shared;").count(), 61);
    assert_eq!(fs::read_to_string(node.path("logged.log")).unwrap().lines().count(), 2);
}
