//! A process of alice's that outlives her job, on a simulated GPU.

use serde_json::json;

use crate::sandbox::{MINORS, Sandbox};
use crate::support::*;

/// Shell text for a job, which starts a process that no scheduler keeps track of. Its id goes to the
/// file `left`.
pub const ESCAPE: &str = ": >nvidia0; (setsid sleep 600 <nvidia0 >/dev/null 2>&1 & echo $! >left)";

/// Reads an id from a file in alice's home.
pub fn pid_in(sandbox: &Sandbox, name: &str) -> String {
    std::fs::read_to_string(sandbox.path(&format!("home/{name}"))).unwrap().trim().to_owned()
}

/// Starts one outside any job, as through ssh, and returns its id. It has /dev/nvidia`opened`
/// open, while the driver lists it on /dev/nvidia`minor`.
pub fn plant(sandbox: &Sandbox, gpus: &Gpus, minor: u32, opened: u32) -> String {
    // The sandbox's device files cannot be opened, and only the name counts.
    let start =
        format!(": >nvidia{opened}; setsid sleep 600 <nvidia{opened} >/dev/null 2>&1 & echo $!");
    let pid: u32 = sandbox.user(&start).exits(0).stdout.trim().parse().unwrap();
    wait_until("it runs", || sandbox.root(&format!("cat /proc/{pid}/comm")).stdout == "sleep\n");
    gpus.set(MINORS.iter().position(|other| *other == minor).unwrap(), "processes", json!([pid]));
    pid.to_string()
}

pub fn is_running(sandbox: &Sandbox, pid: &str) -> bool {
    sandbox.root(&format!("grep -q VmSize /proc/{pid}/status")).status == Some(0)
}
