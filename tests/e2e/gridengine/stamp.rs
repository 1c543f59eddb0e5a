//! The prolog at a site with a server JSV, and the settings beside the mode.

use super::harness::*;
use crate::node::*;

const STAMP: &str = "GPUMODE_JSV_1F=5:gpu:1:slot:gpu_mode=shared\n";

/// The modes that a job of two slots gets. By qstat's word it has all four GPUs, prohibited.
fn modes(config: &str, environment: &str) -> Vec<String> {
    let node = cell();
    node.configure(config);
    let task = task(&node, "5.1", asking("2", P));
    write(&task.folder.join("pe_hostfile"), "node1 2 gpu.q@node1 UNDEFINED\n");
    write(&task.folder.join("environment"), [b"ODD=\xff\n", environment.as_bytes()].concat());
    task.prolog().says_nothing();
    assert_eq!(node.path("qstat.env").exists(), node.modes() == [P; 4]);
    node.modes()
}

#[test]
fn the_only_stamp_is_believed_where_the_site_says_so() {
    let config = "gridengine.server_jsv = true";
    assert_eq!(modes(config, STAMP), [S, S, E, E]);
    assert_eq!(modes(config, &STAMP.replace("slot", "job")), [S, E, E, E]);
    assert_eq!(modes(config, "GPUMODE_JSV_1F=5:gpu:0:slot:\n"), [E; 4]);
    assert_eq!(modes(config, &STAMP.replace(":1:", ":0.5:")), [S, E, E, E]);
    assert_eq!(modes("", STAMP), [P; 4]);
}

#[test]
fn in_any_doubt_qstat_is_asked() {
    for environment in [
        String::new(),
        STAMP.repeat(2),
        format!("{STAMP}GPUMODE_JSV_2=5\n"),
        format!("LONG=x{STAMP}"),
        format!("{STAMP}SGE_HGR_gpu=0\n"),
        STAMP.replace("=5", "=6"),
        STAMP.replace(":gpu:", ":card:"),
        STAMP.replace(":1:", ":4000000000:"),
        STAMP.replace(":1:", ":0.25:"),
    ] {
        assert_eq!(modes("gridengine.server_jsv = true", &environment), [P; 4], "{environment}");
    }
}

#[test]
fn power_and_mps_arrive_by_complex_variable_and_context() {
    let node = cell();
    node.configure("gridengine.power_complex = 'watts'\npolicy.allow_mps = false");
    let variable = |list: &str, name: &str, value: &str| {
        format!(
            "<{list}><v><VA_variable>{name}</VA_variable><VA_value>{value}</VA_value></v></{list}>"
        )
    };
    for (resources, more, why) in [
        (resource("watts", "250", 0), String::new(), "a power cap of 250W"),
        (resource("gpu_mps", "yes", 0), String::new(), "MPS is not allowed"),
        (String::new(), variable("JB_env_list", "GPU_POWER", "80%"), "a power cap of 80%"),
        (String::new(), variable("JB_env_list", "GPU_CMODE", "x"), "not a GPU mode"),
        (String::new(), variable("JB_context", "gpu-mode", "x"), "not a GPU mode"),
        (String::new(), variable("JB_context", "gpu_mps", "x"), "-ac gpu_mps: \"x\""),
    ] {
        let resources = resource("gpu", "1", 1) + &resources;
        let job = xml(&format!("<JB_hard_resource_list>{resources}</JB_hard_resource_list>{more}"));
        task(&node, "5.1", job).prolog().exits(100).says(why);
    }
}
