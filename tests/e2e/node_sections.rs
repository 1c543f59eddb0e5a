//! `[node."HOSTLIST"]` sections, and `validate` as the check of a file.

use std::fs;

use crate::harness::submission::site;
use crate::node::*;

/// A list that has this host, in capitals, among others.
pub fn with_this_host() -> String {
    let name = nix::unistd::gethostname().unwrap().into_string().unwrap();
    format!("other[01-20],{}", name.split('.').next().unwrap().to_uppercase())
}

#[test]
fn a_section_sets_keys_for_its_hosts_and_the_later_one_wins() {
    let here = with_this_host();
    let node = site(&format!(
        "expected_gpus = 2
         [node.'z,{here}']
         expected_gpus = 5
         policy = {{ default_mode = 'prohibited', allow_mps = false }}
         [node.'a,{here}']
         expected_gpus = 6
         policy.default_mode = 'shared'
         [node.'other[01-20]']
         expected_gpus = 7
         policy.allowed_modes = []
         [policy]
         default_mode = 'exclusive'
         allowed_modes = ['shared']"
    ));
    node.run("check").exits(2).says("shows 4 of 6 GPUs");
    node.prolog(1, "0", "").says_nothing();
    assert_eq!(node.modes(), [S, E, E, E]);
    node.prolog(2, "1", P).exits(3).says("gpu_mode may be shared under [policy]");
    node.prolog(2, "1", "shared,gpu_mps=yes").exits(3).says(&format!("[node.\"z,{here}\".policy]"));
    node.run("validate --node Other07.example.org")
        .exits(0)
        .says("is valid, with 3 node sections")
        .says(&format!("has [node.\"z,{here}\"], [node.\"a,{here}\"], [node.\"other[01-20]\"]"));
    node.run("validate --node other7").exits(0).says("other7 has no node section");
}

#[test]
fn a_mistake_in_any_section_is_found_with_its_line() {
    for (text, mistake) in [
        ("[node.a]\nexpected_gpu = 4", "line 8: unknown key \"expected_gpu\"; the nearest known"),
        ("[node.a.health]\ngate = 'maybe'", "line 8: gate = 'maybe'"),
        ("[node.a.policy.user.bob]\ndefault_mode = 'x'", "line 8: default_mode = 'x'"),
        ("[node.a.slurm.prefer]\non_fault = 'fail'", "line 8: \"on_fault\" is in the wrong place"),
        ("[node]\nexpected_gpus = 4", "line 8: \"expected_gpus\" is in the wrong place"),
        ("[node.a.node.b]", "line 7: a node section cannot have another"),
        ("[nodes.a]", "the nearest known key is node"),
        ("[node.gpu[01-04]]", "line 7: [node.gpu[01-04]]: put the list of hosts in quotes"),
        ("[node.a,b]", "put the list of hosts in quotes"),
        ("[node.'gpu[4-1]']", "line 7: [node.'gpu[4-1]']: \"gpu[4-1]\" is not a list"),
        ("[node.'gpu*']", "without wildcards or a domain"),
        ("[node.'a,gpu1.example.org']", "without wildcards or a domain"),
        ("[node.ALL]", "is not a list of hosts"),
        ("[node.'']", "is not a list of hosts"),
        ("[node.'n[0-999][0-999]']", "at most 100000 hosts"),
        ("[node.a]\nexpected_gpus = '8'", "expected a whole number without quotes"),
        ("node = 'a'", "line 7"),
    ] {
        site(text).run("validate").exits(1).says(mistake);
    }
    let overridden =
        format!("idle_mode = 'x'\n[node.'{}']\nidle_mode = 'shared'", with_this_host());
    site(&overridden).run("validate").exits(1).says("line 7");
}

#[test]
fn an_epilog_finds_a_sections_spool_in_a_file_with_a_mistake() {
    let node = Node::new();
    let paths = fs::read_to_string(node.path("site.toml")).unwrap();
    let config = format!("[node.'{}']\n{paths}", with_this_host());
    write(&node.path("site.toml"), &config);
    node.prolog(1, "0", S).says_nothing();
    node.lose_last_good_configuration();
    write(&node.path("site.toml"), config + "[node.'gpu[']\nbroken");
    node.epilog(1).exits(0);
    node.assert_pristine();
}

#[test]
fn any_user_can_check_a_draft_and_nothing_else_is_touched() {
    let node = site("[node.a]\nexpected_gpus = 8");
    chmod(&node.path("site.toml"), 0o666);
    run(&mut node.command_as_user("validate"))
        .exits(0)
        .says("is valid, with 1 node section")
        .says("hooks would refuse the file where it is now");
    assert_eq!((node.calls(""), node.path("spool").exists()), (0, false));
    node.run("validate --user alice").exits(2);
    fs::remove_file(node.path("site.toml")).unwrap();
    node.run("validate").exits(1).says("cannot read the configuration");
}

#[test]
fn the_example_gives_each_kind_of_node_its_own_policy() {
    let node = Node::new();
    write(&node.path("site.toml"), fs::read(repository("examples/site.toml")).unwrap());
    let validate =
        |words| node.run(&format!("validate --account none --qos normal --queue {words}"));
    validate("main --node h100-01 gpu_mode=exclusive gpu_power=600").says_nothing();
    validate("main --node h100-09 gpu_power=600").exits(3).says(r#"[node."h100-[09-12]".policy]"#);
    validate("green --node h100-01 gpu_power=90%").exits(3).says("[policy.partition.green]");
    validate("main --node h100-13 prohibited").exits(0);
    validate("main --node mig01 shared").exits(3);
    validate("main --node shard04 exclusive").exits(3).says("gpu_mode may be shared");
}

#[test]
fn a_section_with_slurms_name_for_the_node_applies_to_hooks_and_commands() {
    let node = Node::new();
    node.configure("[node.'n[1-4]']\npolicy.max_power = 400\nexpected_gpus = 5");
    let mut other = node.command("prolog --scheduler manual --job 1 --gpus 1");
    run(other.env("SLURMD_NODENAME", "n1")).says_nothing();
    node.slurm_job(2, "0").prolog().says_nothing();
    assert_eq!(node.watts(), [400, 700, 700, 700]);
    node.run("check").exits(2).says("4 of 5");
}
