//! The configuration file, good and bad.

use std::fs;

use crate::node::*;

#[test]
fn an_unknown_key_names_its_line_and_the_nearest_key() {
    let node = Node::new();
    for (config, complaint) in [
        (
            "idel_mode = 'shared'",
            r#"line 7: unknown key "idel_mode"; the nearest known key is idle_mode"#,
        ),
        ("timeout = 5", "the nearest known key is timeout_seconds"),
        ("default_mode = 'shared'", "is in the wrong place; it belongs in [policy]"),
        (
            "[policy.user.bob]\nallowed_mode = []",
            r#"line 8: unknown key "allowed_mode"; the nearest known key is policy.allowed_modes"#,
        ),
        ("[torque]\nqstta = '/x'", "the nearest known key is torque.qstat"),
        ("[slrum]", "the nearest known key is slurm"),
    ] {
        node.configure(config);
        node.prolog(1, "0", S).exits(3).says("site.toml").says(complaint);
    }
    node.assert_pristine();
}

#[test]
fn a_bad_value_names_its_line_and_what_would_do() {
    let node = Node::new();
    for (config, complaint) in [
        ("idle_mode = 'exclusiv'", "use shared, exclusive or prohibited"),
        ("idle_mode = exclusive", "must be quoted"),
        ("timeout_seconds = 0", "from 1 to 3600"),
        ("on_fault = 'ignore'", "`fail` or `continue`"),
        ("slurm.gpu_order = 'pci'", r#"use "auto", "nvml", "minor" or a list"#),
        ("slurm.gpu_order = []", "gives no order"),
    ] {
        node.configure(config);
        node.run("status").exits(0).says(&format!("line 7: {config}")).says(complaint);
    }
}

#[test]
fn paths_may_not_depend_on_the_working_directory() {
    let node = Node::new();
    for config in
        ["spool_dir = 'spool'", "nvml_library = './libnvidia-ml.so.1'", "nvml_library = '/$LIB/x'"]
    {
        write(&node.path("site.toml"), config);
        node.simulate("status").exits(0).says("line 1").says("with /");
    }
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let node = Node::new();
    let config = "\u{feff}# René's\r\n[policy]\r\ndefault_mode = \"PROHIBITED\" \r\n";
    write(&node.path("site.toml"), config);
    node.simulate("prolog --job 1 --gpus 0").exits(0);
    assert_eq!(node.modes()[0], P);
}

#[test]
fn what_cannot_be_a_configuration_is_refused_by_name() {
    let node = Node::new();
    let path = node.path("site.toml");
    for other_encoding in [&b"\xff\xfe#\0\n\0"[..], b"# Ren\xe9's"] {
        write(&path, other_encoding);
        node.simulate("status").exits(0).says("save it as UTF-8");
    }
    write(&path, "#".repeat(2 << 20));
    node.simulate("status").exits(0).says("larger than 1048576 bytes");
    fs::remove_file(&path).unwrap();
    node.simulate("status").exits(0).says("No such file");
    nix::unistd::mkfifo(&path, nix::sys::stat::Mode::S_IRWXU).unwrap();
    node.simulate("status").exits(0).says("not a regular file");
}

#[test]
fn the_shipped_configurations_load() {
    let node = Node::new();
    let template = fs::read_to_string(repository("packaging/config.toml")).unwrap();
    let settings: String = template
        .lines()
        .filter_map(|line| line.strip_prefix('#'))
        .filter(|line| !line.starts_with(' '))
        .map(|line| format!("{line}\n"))
        .collect();
    assert!(settings.contains("gpu_order"));
    for config in
        [template, settings, fs::read_to_string(repository("examples/site.toml")).unwrap()]
    {
        write(&node.path("site.toml"), config);
        assert_eq!(node.simulate("status").exits(0).stderr, "");
    }
}

#[test]
fn a_key_below_the_wrong_table_is_told_where_it_belongs() {
    let node = Node::new();
    let complaint_of = |file| (write(&node.path("site.toml"), file), node.simulate("status")).1;
    let (top, rule) = ("above the first table", "in [policy] or in a rule such as");
    for (file, start, place) in [
        ("[policy]\non_fault = 'fail'", "line 2: \"on_fault\" is in the wrong place", top),
        ("[policy.queue.a]\n'idle_mode' = 0", "line 2: \"idle_mode\" is in the", top),
        ("[policy]\non_falt = 'fail'", "line 2: unknown key \"on_falt\"", top),
        ("[slurm]\nallow_mps = true", "line 2: \"allow_mps\" is in the", rule),
        ("[policy.user]\nallow_mps = true", "line 2: \"allow_mps\" is in the", rule),
        ("[policy.user.bob]\nqueue.a.allow_mps = true", "line 2: \"queue\"", "in [policy]"),
        ("[user.bob]", "line 1: \"user\"", "in [policy]"),
        ("[slurm.prefer]\nspare_controller = true", "line 2: \"spare_", "in [slurm]"),
        ("[gridengine.slot_limits]\nserver_jsv = true", "line 2: \"server_", "in [gridengine]"),
        ("qstat = '/x'", "line 1: \"qstat\"", "in [gridengine] or in [torque]"),
        ("[slurm.mps]", "line 1: \"mps\"", "in a table of its own, [mps]"),
    ] {
        complaint_of(file).says(start).says(&format!("belongs {place}"));
    }
    for file in ["[policy.user.bob]\nallow_mps = 7", "[policy]\nalow_mps = true", "[x\nuser = 1"] {
        assert!(!complaint_of(file).says("line").stderr.contains("belongs"), "{file}");
    }
}

#[test]
fn a_key_is_not_taken_for_one_of_the_sites_own_names() {
    let node = Node::new();
    let status_with = |file| (write(&node.path("site.toml"), file), node.simulate("status")).1;
    let (prefer, limits) = ("[slurm.prefer]", "[gridengine.slot_limits.\"@x.y\"]");
    for (table, key, value, place) in [
        (limits, "timeout_seconds", "5", "above the first table"),
        (prefer, "on_fault", "'continue'", "above the first table"),
        (prefer, "leftovers", "'kill'", "above the first table"),
        (prefer, "gpu_order", "'nvml'", "in [slurm]"),
        (prefer, "allowed_modes", "['shared']", "in [policy]"),
    ] {
        status_with(format!("{table}\n{key} = {value}"))
            .says(&format!("line 2: \"{key}\" is in the wrong place; it belongs {place}"));
    }
    for name in ["mps", "policy", "user", "gpus", "host", "leftovers", "long_jobs"] {
        let rule = format!("[policy.partition.{name}]\nallow_mps = true");
        let file = format!("{prefer}\n{name} = 'a100'\n{limits}\n{name} = 2\n{rule}");
        assert_eq!(status_with(file).exits(0).stderr, "", "{name}");
    }
}
