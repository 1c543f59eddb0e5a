//! The JSV, on transcripts. The cluster suite runs it under the real qsub and qmaster.

use super::jsv_harness::*;
use crate::harness::submission::*;

#[track_caller]
#[test]
fn every_place_of_a_request_is_checked_but_only_for_a_job_with_gpus() {
    let node = site(POLICY);
    for (lines, why) in [
        (",gpu_mode=typo", "-l: \"typo\" is not a GPU mode; gpu_mode may be shared or exclusive"),
        (",gpu_power=9", "200 to 300 W"),
        (";PARAM l_soft gpu_mps=maybe", "neither yes nor no"),
        (";ENV ADD GPU_POWER lots", "-v GPU_POWER: \"lots\""),
        (",gpu_mode=shared;PARAM ac a=b,gpu_mps=yes", "MPS needs exclusive mode"),
        (",gpu_mode=shared;PARAM q_hard main,debug@node1", "in debug:"),
        (";ENV ADD GPU_MODE \u{1b}[2J", "\\u{1b}[2J"),
    ] {
        assert_rejected(&verify(&node, "client", &format!("PARAM l_hard gpu=1{lines}")), why);
        let without = verify(&node, "client", &format!("PARAM l_hard gpu=0{lines}"));
        assert_eq!(without, ["RESULT STATE ACCEPT"]);
    }
    assert_rejected(&verify(&node, "client", "PARAM l_hard gpu=1.5"), "not a whole number");
    let answer = verify(&node, "client", "PARAM l_hard gpu=1;PARAM ac gpu_pwr=250");
    assert!(answer[0].ends_with("a request looks like gpu_power=250"), "{answer:?}");
    let answer = verify(&node, "client", "PARAM l_hard gpu=1,gpu_mode=1");
    assert!(answer[0].starts_with("LOG INFO gpumode: ") && answer[1] == "RESULT STATE ACCEPT");
    assert_eq!(node.calls(""), 0);
}

#[test]
fn one_process_serves_job_after_job_with_any_line_ending_and_any_bytes() {
    let job =
        |mode: &[u8]| [b"START\r\nPARAM l_hard gpu=1,gpu_mode=", mode, b"\r\nBEGIN\r\n"].concat();
    let input = [job(b"\xff"), job(b"shared"), b"QUIT\r\n".to_vec(), job(b"")];
    let printed = run_with_input(&site(""), "jsv", input.concat()).exits(0).stdout;
    let states = printed.lines().filter_map(|line| line.strip_prefix("RESULT STATE "));
    assert_eq!(states.map(|state| &state[..6]).collect::<Vec<_>>(), ["REJECT", "ACCEPT"]);
}

#[test]
fn the_server_stamps_every_job_but_only_with_what_is_certain() {
    for (complex, lines, stamp) in [
        ("gpu", "PARAM N plain", "7:gpu:0:slot:"),
        (
            "gpu",
            "PARAM l_hard gpu=2,gpu_mps=on;ENV ADD GPU_MODE 3",
            "7:gpu:2:slot:gpu_mode=exclusive;gpu_mps=true",
        ),
        ("gpu", "PARAM l_hard gpu=4,g=1", "7:gpu:1:slot:"),
        ("card", "PARAM l_hard card=2", "7:card:2:job:"),
        ("map", "PARAM l_hard map=2", "7"),
        ("unknown", "PARAM l_hard unknown=2", "7"),
        ("gpu", "PARAM l_hard gpu=010", "7"),
        ("gpu", "PARAM l_hard gpu=1,gpu_mode=exclusive_thread", "7"),
        ("gpu", "PARAM master_l_hard gpu=1", "7"),
        ("gpu", "PARAM global_l_hard gpu=2;PARAM l_hard gpu=2", "7:gpu:2:slot:"),
        ("gpu", "PARAM l_hard gpu=TRUE", "7:gpu:1:slot:"),
        ("gpu", "PARAM l_hard gpu=false,gpu_mode=typo", "7:gpu:0:slot:"),
        ("gpu", "PARAM l_hard gpu=0.25;PARAM pe_min 4;PARAM pe_max 4", "7:gpu:0.25:slot:"),
        ("gpu'\nbroken = '", "PARAM l_hard gpu=1,gpu_mode=typo", "7"),
    ] {
        let node =
            cell(&format!("gridengine.server_jsv = true\ngridengine.gpu_complex = '{complex}'"));
        let answer = verify(&node, "server", &format!("{lines};ENV ADD GPUMODE_JSV_1 old"));
        let [.., removal, addition, result] = &answer[..] else { panic!("{answer:?}") };
        assert_eq!([removal, result], ["ENV DEL GPUMODE_JSV_1", "RESULT STATE CORRECT"]);
        let variable = addition.strip_prefix("ENV ADD GPUMODE_JSV_").unwrap();
        assert_eq!(variable.split_once(' ').unwrap().1, stamp, "{lines}");
    }
}

#[test]
fn a_description_that_a_newline_has_garbled_is_refused() {
    let node = site("");
    for lines in [
        "PARAM CMDARG0 x;PARAM USER bob",
        "PARAM l_hard arch=a;b,gpu=1",
        "PARAM l_hard gpu=4,=",
        "PARAM pe_max x",
    ] {
        assert_rejected(&verify(&node, "server", lines), "a newline");
    }
    assert_eq!(verify(&node, "client", "PARAM CMDARG0 a;b;QUIT"), ["RESULT STATE ACCEPT"]);
}

#[test]
fn a_fraction_is_refused_only_if_no_number_of_slots_makes_it_whole() {
    let node = cell("gridengine.server_jsv = true");
    let ask = |list: &str, slots: u32| {
        verify(&node, "server", &format!("PARAM l_hard {list};PARAM pe_min 1;PARAM pe_max {slots}"))
    };
    for (list, slots) in [("gpu=0.25", 4), ("gpu=.5", 9_999_999), ("gpu=0.3333", 3)] {
        assert_eq!(ask(list, slots).last().unwrap(), "RESULT STATE CORRECT", "{list}");
    }
    assert_rejected(&ask("gpu=0.25", 3), "the job's slots do not make it one");
    assert_rejected(&ask("gpu=0.25,gpu_mode=typo", 4), "not a GPU mode");
    node.reconfigure("gridengine.server", "gridengine.gpu_complex = 'card'\ngridengine.server");
    assert_rejected(&ask("card=0.25", 4), "not a whole number");
}

#[test]
fn a_request_in_any_scope_is_judged() {
    let node = site("");
    for lines in [
        "PARAM master_l_hard gpu=1,gpu_mode=typo",
        "PARAM slave_l_hard gpu=true;PARAM l_hard gpu_mode=typo",
    ] {
        assert_rejected(&verify(&node, "client", lines), "not a GPU mode");
    }
}

#[test]
fn a_long_description_is_refused_and_the_next_is_read() {
    let line = format!("ENV ADD A {}\n", "x".repeat(100_000));
    for lines in [line.repeat((16 << 20) / line.len() + 1), "x".repeat(32 << 20) + "\n"] {
        let input = format!("START\n{lines}BEGIN\nSTART\nBEGIN\n");
        let ran = run_with_input(&site(""), "jsv", input).exits(0).says("longer than 16777216");
        assert!(ran.stdout.ends_with("RESULT STATE ACCEPT\n"), "{}", ran.stdout);
    }
}

#[test]
fn a_job_with_more_variables_than_its_prolog_could_start_with_is_refused() {
    let job = |limits: &str, kib: usize| {
        format!("PARAM l_hard {limits};ENV ADD LARGE {}", "x".repeat(kib * 1024))
    };
    // The prolog runs whatever the configuration says.
    for config in ["", "observe = true", "no_such_key = 1"] {
        let node = site(config);
        for (limits, most_kib, cause) in [
            ("h_rt=60", 2016, ""),
            ("h_stack=INFINITY,h_vmem=64M", 2016, ""),
            ("h_vmem=2G,s_stack=1M", 224, " under so small an s_stack"),
            ("h_stack=1", 96, " under so small an h_stack"),
            ("h_vmem=63M", 96, " under so small an h_vmem"),
            ("s_data=true", 96, " under so small an s_data"),
        ] {
            let why =
                format!("take {} KiB, and may take at most {most_kib} KiB{cause};", most_kib + 1);
            assert_rejected(&verify(&node, "client", &job(limits, most_kib)), &why);
            let answer = verify(&node, "client", &job(limits, most_kib - 1));
            assert_eq!(answer.last().unwrap(), "RESULT STATE ACCEPT", "{limits}");
        }
    }
    let by_shortcut = verify(&cell(""), "client", &job("soft=16M", 96));
    assert_rejected(&by_shortcut, "at most 96 KiB under so small an s_vmem");
}

#[test]
fn a_variable_that_grid_engine_could_not_read_back_is_refused() {
    let answer = |signs| verify(&site(""), "client", &format!("ENV ADD V a{}", "=".repeat(signs)));
    assert_rejected(&answer(9000), "\"V\" has 9000 or more equals signs in a row");
    assert_eq!(answer(8999).last().unwrap(), "RESULT STATE ACCEPT");
}
