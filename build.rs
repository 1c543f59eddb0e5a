//! Compiles Grid Engine's launcher, which the binary carries for `gpumode setup`.

use std::env;
use std::path::Path;
use std::process::Command;

const SOURCE: &str = "src/scheduler/gridengine/launcher.c";

fn main() {
    println!("cargo::rerun-if-changed={SOURCE}");
    let folder = env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    // Rust links with a C compiler for the target, so the launcher needs no other tool.
    let compiler = env::var_os("RUSTC_LINKER").unwrap_or("cc".into());
    let status = Command::new(&compiler)
        .args(["-Os", "-s", "-static", "-nostdlib", "-fno-stack-protector", SOURCE, "-o"])
        .arg(Path::new(&folder).join("launcher"))
        .status();
    assert!(status.is_ok_and(|it| it.success()), "{compiler:?} cannot compile {SOURCE}");
}
