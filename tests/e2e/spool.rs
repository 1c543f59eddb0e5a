//! The spool's format, and records that are void, damaged or too new.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::node::*;

#[test]
fn a_stored_record_of_format_1_opens_and_is_what_a_prolog_writes() {
    let node = Node::new();
    let fixture = fs::read(repository("tests/fixtures/record-v1.json")).unwrap();
    node.edit(|state| state["boot_id"] = json!("fixture"));
    node.simulate("prolog --job 42 --user alice --gpus 0 --request shared").exits(0);
    let mut written = node.record(0);
    written["holders"][0]["since"] = json!("2026-01-02T03:04:05Z");
    assert_eq!(written, serde_json::from_slice::<serde_json::Value>(&fixture).unwrap());

    write(&node.record_path(0), fixture);
    node.simulate("epilog --job 42").says_nothing();
    node.assert_pristine();
}

#[test]
fn a_stored_note_of_format_1_opens() {
    let node = Node::new();
    make_folder(&node.path("spool"));
    make_folder(&node.path("spool/notes"));
    write(
        &node.path("spool/notes/slurm.42.json"),
        fs::read(repository("tests/fixtures/note-v1.json")).unwrap(),
    );
    node.slurm_job(42, "0").task_prolog().exits(1).says("print gpumode: request refused");
}

#[test]
fn records_are_readable_by_all_and_locks_by_none_whatever_the_umask() {
    for umask in ["000", "077"] {
        let node = Node::new();
        let script = format!(r#"umask {umask}; exec "$0" --config "$1" prolog --job 1 --gpus 0"#);
        run(std::process::Command::new("/bin/sh")
            .args(["-c", &script, BINARY])
            .arg(node.path("site.toml")))
        .says_nothing();
        let mode = |path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
        let paths = [
            node.path("spool"),
            node.record_path(0),
            node.path("spool/locks"),
            node.files_in("spool/locks").remove(0),
        ];
        assert_eq!(paths.map(mode), [0o755, 0o644, 0o700, 0o600]);
    }
}

#[test]
fn locking_what_users_can_open_blocks_no_hook() {
    let node = Node::new();
    node.prolog(1, "0", S).exits(0);
    let files = [node.path("spool"), node.record_path(0)].map(|path| File::open(path).unwrap());
    files.iter().for_each(|file| file.lock().unwrap());
    node.epilog(1).says_nothing();
    node.assert_pristine();
}

#[test]
fn a_lock_that_is_never_given_up_holds_up_only_its_own_gpu() {
    let node = Node::new();
    node.prolog(1, "0", S).exits(0);
    let lock = File::open(&node.files_in("spool/locks")[0]).unwrap();
    lock.lock().unwrap();
    node.prolog(2, "1", S).says_nothing();
    node.epilog(2).says_nothing();
    node.configure("timeout_seconds = 2");
    node.epilog(1).exits(1).says(&format!("another gpumode, which has locked {}", uuid(0)));
}

#[test]
fn a_record_from_an_earlier_boot_is_void() {
    let node = Node::new();
    node.simulate("prolog --job 1 --gpus 0-2 --request prohibited").exits(0);
    node.edit(|state| state["boot_id"] = json!("second"));
    (0..4).for_each(|index| node.set(index, "mode", S));
    assert_eq!(node.simulate("status --json").json()["gpus"][0]["state"], "idle");

    node.simulate("prolog --job 2 --gpus 0 --request prohibited").says_nothing();
    node.simulate("epilog --job 2").says_nothing();
    node.simulate("recover").exits(0).says("from an earlier boot");
    assert_eq!(node.modes(), [S; 4]);
    assert!(node.files_in("spool").is_empty());
}

#[test]
fn a_damaged_record_is_set_aside_and_reported() {
    let node = Node::new();
    let anothers = fs::read(repository("tests/fixtures/record-v1.json")).unwrap();
    let damages = [&b"{\"version\": 1, \"uu"[..], b"", b"\xff\0", b"{\"version\": 1}", &anothers];
    let commands = [("prolog --job 2 --gpus 1", 0), ("epilog --job 1", 1), ("recover", 1)];
    node.prolog(1, "1", S).exits(0);
    for (damage, (words, status)) in damages.iter().zip(commands.iter().cycle()) {
        write(&node.record_path(1), damage);
        node.run("status").says("is damaged");
        node.run(&format!("{words} --dry-run")).says("is damaged");
        assert_eq!(fs::read(node.record_path(1)).unwrap(), *damage);
        node.run(words).exits(*status).says("was moved to");
    }
    let mut kept = node.files_in("spool/damaged");
    kept.sort();
    assert_eq!(kept.iter().map(|path| fs::read(path).unwrap()).collect::<Vec<_>>(), damages);
    node.run("status").exits(0).says("a damaged record was set aside");
}

#[test]
fn a_damaged_record_does_not_stop_the_other_restores() {
    let node = Node::new();
    node.prolog(1, "0,1", S).exits(0);
    write(&node.record_path(0), "?");
    node.epilog(1).exits(1);
    assert_eq!(node.modes(), [S, E, E, E]);
}

#[test]
fn a_record_of_a_newer_format_is_left_untouched() {
    let node = Node::new();
    node.prolog(1, "0", S).exits(0);
    let newer = r#"{"version": 2, "holders": "who knows"}"#;
    write(&node.record_path(0), newer);
    for words in
        ["prolog --job 2 --gpus 0,1 --request prohibited", "epilog --job 1", "recover --all"]
    {
        node.run(words).exits(1).says("format version 2");
    }
    assert_eq!(fs::read_to_string(node.record_path(0)).unwrap(), newer);
    assert_eq!(node.modes(), [S, E, E, E]);
}

#[test]
fn a_spool_that_takes_no_writes_stops_a_change_but_not_a_restore() {
    let node = Node::new();
    node.prolog(1, "0", S).exits(0);
    // Unlike permissions, a folder in the draft's place stops root too.
    for minor in [0, 1] {
        make_folder(&node.record_path(minor).with_extension("draft"));
    }
    node.prolog(2, "1", S).exits(1).says("cannot write");
    assert_eq!(node.calls(SET), 1);
    node.epilog(1).says_nothing();
    node.assert_pristine();
}
