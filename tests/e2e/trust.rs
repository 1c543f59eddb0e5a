//! Nothing that another user can write or set may steer gpumode. Files that another user owns
//! take root to make, so they are in the cluster suite.

use std::fs;
use std::os::unix::fs::symlink;

use crate::node::*;

const WORDS: &str = "prolog --job 1 --gpus 0 --request shared";

#[test]
fn a_configuration_that_others_can_write_is_refused() {
    let node = Node::new();
    chmod(&node.path("site.toml"), 0o646);
    node.simulate(WORDS).exits(3).says("site.toml can be written by other users (mode 646)");
    node.assert_pristine();
}

#[test]
fn a_library_that_others_can_write_is_never_loaded() {
    let node = Node::new();
    chmod(&node.path(LIBRARY), 0o666);
    node.run(WORDS).exits(1).says("refusing the NVML library");
    assert_eq!(node.calls(""), 0);
}

#[test]
fn a_spool_that_others_can_write_is_refused_even_if_sticky() {
    for mode in [0o777, 0o1777] {
        let node = Node::new();
        make_folder(&node.path("spool"));
        chmod(&node.path("spool"), mode);
        node.run(WORDS).exits(1).says("refusing the spool");
        node.run("recover --all").exits(1).says("refusing the spool");
        node.assert_pristine();
    }
}

#[test]
fn a_record_that_others_can_write_is_not_obeyed() {
    let node = Node::new();
    node.run(WORDS).exits(0);
    chmod(&node.record_path(0), 0o666);
    node.epilog(1).exits(1).says("can be written by other users");
    assert_eq!(node.modes()[0], S);
}

#[test]
fn folders_and_links_on_the_way_count_too() {
    let node = Node::new();
    make_folder(&node.path("open"));
    fs::rename(node.path(LIBRARY), node.path("real.so")).unwrap();
    symlink("../real.so", node.path("open/hop.so")).unwrap();
    symlink("open/hop.so", node.path(LIBRARY)).unwrap();
    chmod(&node.path("open"), 0o777);
    node.run(WORDS).exits(1).says("/open can be written by other users");
    chmod(&node.path("open"), 0o755);
    node.run(WORDS).says_nothing();
}

#[test]
fn a_loop_of_links_is_an_error() {
    let node = Node::new();
    symlink("spool", node.path("spool")).unwrap();
    node.run(WORDS).exits(1).says("Too many levels of symbolic links");
}

#[test]
fn nvml_sees_an_empty_environment() {
    let node = Node::new();
    run(node.command(WORDS).env("__NVML_DBG_FILE", "x").env("NVML_MPS_DEVICE_ENUMERATION", "1"))
        .says_nothing();
    assert_eq!(fs::read_to_string(node.path("environment.seen")).unwrap(), "");
}

#[test]
fn neither_a_variable_nor_the_working_directory_chooses_the_library() {
    let node = Node::new();
    // A name of its own, so that a real driver on this computer stays out of the test.
    fs::rename(node.path(LIBRARY), node.path("libplanted.so")).unwrap();
    node.reconfigure(node.path(LIBRARY).to_str().unwrap(), "libplanted.so");
    run(node.command(WORDS).env("LD_LIBRARY_PATH", &node.folder).current_dir(&node.folder));
    assert_eq!(node.calls(""), 0);
}

#[test]
fn rust_log_works_everywhere_but_in_a_hook() {
    let node = Node::new();
    let with_rust_log = |words| run(node.command(words).env("RUST_LOG", "trace"));
    with_rust_log(WORDS).says_nothing();
    with_rust_log("epilog --job 1").says_nothing();
    with_rust_log("status").says("DEBUG");
    node.run(&format!("{WORDS} --verbose")).says("DEBUG");
}
