//! `validate`, on which each scheduler's check at submission builds.

use crate::harness::submission::*;

#[test]
fn a_request_is_judged_without_a_gpu_and_a_refusal_says_what_is_allowed() {
    let node = site(POLICY);
    for words in
        ["shared", "gpu_mode=exclusive gpu_power=250W gpu_mps=yes", "--request gpu_power=80%"]
    {
        node.run(&format!("validate --queue main {words}")).says_nothing();
    }
    node.run("validate gpu_mode=1").exits(0).says("exclusive_thread no longer exists");
    for (words, why) in [
        ("gpu_mode=sharde", "\"sharde\" is not a GPU mode; gpu_mode may be shared or exclusive"),
        ("prohibited", "not allowed for this job; gpu_mode may be shared or exclusive"),
        ("gpu_power=301", "gpu_power may be 200 to 300 W"),
        ("gpu_mps=yes gpu_mode=shared", "MPS needs exclusive mode"),
        ("--user bob shared", "gpu_mode may be prohibited"),
    ] {
        node.run(&format!("validate {words}")).exits(3).says("request refused").says(why);
    }
    assert_eq!((node.calls(""), node.path("spool").exists()), (0, false));
}

#[test]
fn each_named_queue_must_accept_and_with_none_named_any_may() {
    let node = site(&format!("{POLICY}partition.lab.allowed_modes = ['prohibited']"));
    node.run("validate --queue main shared").says_nothing();
    node.run("validate --partition main,debug shared").exits(3).says("in debug: GPU mode shared");
    node.run("validate --queue main prohibited").exits(3);
    node.run("validate --request prohibited").says_nothing();
    node.run("validate prohibited").exits(0).says("that it may get, the job is refused: GPU mode");
}

#[test]
fn the_callers_groups_count() {
    let gid = nix::unistd::User::from_uid(nix::unistd::getuid()).unwrap().unwrap().gid;
    let node = site(&format!("policy.group.{gid}.allowed_modes = ['exclusive']"));
    node.run("validate shared").exits(3).says("gpu_mode may be exclusive");
    node.run("validate --user no-such-user shared").says_nothing();
}

#[test]
fn each_chunk_with_gpus_is_judged_alone() {
    let node = site(POLICY);
    let validate = |select| node.run(&format!("validate --select {select}"));
    validate("ngpus=1:gpu_mode=shared+2:ngpus=1:gpu_mps=yes+1:ncpus=1:gpu_mode=x").says_nothing();
    validate("1:ngpus=0 --request gpu_mode=typo").says_nothing();
    validate("ngpus=1+ngpus=1:gpu_power=9").exits(3).says("200 to 300 W");
    validate("ngpus=1:gpu_mode=shared --request gpu_mps=yes").exits(3).says("MPS needs");
    validate(&"ngpus=1+".repeat(8193)).exits(3).says("longer than 65536 bytes");
}

#[test]
fn a_broken_configuration_is_a_failure() {
    for (config, mistake) in [
        ("polcy = 1", "unknown key"),
        ("slurm.prefer.main = 'a b'", "features joined by & or by |"),
        ("gridengine.slot_limits.amd.gpu = 1", "is not a host group"),
        ("gridengine.slot_limits.'@amd'.h_vmem = '1 GB'", "is not an amount"),
    ] {
        site(config).run("validate shared").exits(1).says("line 7").says(mistake);
    }
}
