//! Stand-ins for scontrol and squeue. The cluster suite has the real ones.

use std::fs;

use serde_json::json;

use crate::node::*;

pub const CARD: &str = "gpumode: GPU-a1b2c3d4 (0000:1b:00.0)";

/// The node is in the files `reason` and `flags`, and each reservation is a file in `places`.
/// Without `flags`, the node is idle, and is drained if it has a reason. scontrol hangs while `deaf` exists.
const SCONTROL: &str = r#"cd "${0%/*}"; echo "$@" >>asked
    [ ! -e deaf ] || exec sleep 600
    case $1:$3 in
    update:State=DRAIN)
        echo drain >>orders; printf %s "${4#Reason=}" >reason
        [ ! -e flags ] || grep -q DRAIN flags || echo "$(cat flags)+DRAIN" >flags ;;
    update:State=RESUME) echo resume >>orders; rm -f reason flags ;;
    requeue:) echo "$@" >>orders ;;
    reboot:*)
        echo reboot >>orders
        [ ! -e refuses-reboot ] || { echo "RebootProgram isn't defined" >&2; exit 1; }
        printf %s "${2#Reason=} : reboot issued" >reason
        echo DOWN+DRAIN+REBOOT_ISSUED >flags ;;
    create:*) echo "$3 $4" >"places/${3#*=}"; [ ! -e claim ] || mv claim reason ;;
    delete:) rm "places/${2#*=}" ;;
    --oneliner:reservation) find places -type f -exec cat {} + ;;
    --all:node)
        state=IDLE
        [ ! -e reason ] || state=IDLE+DRAIN
        [ ! -e flags ] || state=$(cat flags)
        ! grep -qrw "$4" places || state=MAINTENANCE+$state
        printf 'NodeName=%s Arch=x86_64\n   State=%s ThreadsPerCore=1\n' "$4" "$state"
        [ ! -e gres ] || echo "   Gres=$(cat gres)"
        [ ! -e reason ] || echo "   Reason=$(cat reason) [root@2026-01-01T00:00:00]"
        printf '   Comment=free text\nReason=gpumode: forged\n' ;;
    *) exit 1 ;;
    esac"#;

/// The file `job` has one job's id, its nodes and its name.
const SQUEUE: &str = r#"read -r id nodes name <"${0%/*}/job"
    case $* in
    *'%A %N'*) echo "$id $nodes" ;;
    *'%A %i'*) echo "$id $name" ;;
    esac"#;

pub fn node_with(settings: &str) -> Node {
    let node = Node::new();
    node.edit(|state| state["boot_id"] = "first".into());
    make_folder(&node.path("places"));
    write(&node.path("job"), "");
    write(&node.path("kmsg"), "");
    let (scontrol, squeue) = (node.script("scontrol", SCONTROL), node.script("squeue", SQUEUE));
    node.configure(&format!(
        "features.scontrol = {scontrol:?}\nslurm.squeue = {squeue:?}\n{settings}"
    ));
    node
}

/// Its card 1 must be replaced.
pub fn sick_node(settings: &str) -> Node {
    let node = node_with(settings);
    node.set(1, "health", json!({"remap_failure": true}));
    node
}

pub fn reason(node: &Node) -> String {
    fs::read_to_string(node.path("reason")).unwrap_or_default()
}

#[track_caller]
pub fn assert_reason(node: &Node, start: &str, cause: &str) {
    let reason = reason(node);
    assert!(reason.starts_with(start) && reason.contains(cause), "{reason:?}");
}

/// Each `drain`, `resume`, `reboot` and `requeue NAME` so far.
pub fn orders(node: &Node) -> Vec<String> {
    fs::read_to_string(node.path("orders")).unwrap_or_default().lines().map(Into::into).collect()
}

pub fn recover(node: &Node, words: &str) -> Ran {
    run(node.command(&format!("recover {words}")).env("SLURMD_NODENAME", "n1"))
}
