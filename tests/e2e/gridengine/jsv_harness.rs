//! Talking to the JSV.

use crate::harness::submission::*;
use crate::node::*;

/// The answer to one job, whose lines are separated by `;`.
pub fn verify(node: &Node, context: &str, lines: &str) -> Vec<String> {
    let lines = lines.replace(';', "\n");
    let input = format!(
        "START\nPARAM CONTEXT {context}\nPARAM USER alice\nPARAM JOB_ID 7\n{lines}\nBEGIN\nQUIT\n"
    );
    let printed = run_with_input(node, "jsv", input).exits(0).stdout;
    let answer = printed.strip_prefix("SEND ENV\nSTARTED\n").unwrap();
    answer.lines().map(str::to_owned).collect()
}

pub fn assert_rejected(answer: &[String], why: &str) {
    let [line] = answer else { panic!("{answer:?}") };
    assert!(line.starts_with("RESULT STATE REJECT gpumode: ") && line.contains(why), "{line}");
}

/// A site whose qconf knows some complexes and host groups.
pub fn cell(config: &str) -> Node {
    let node = Node::new();
    let qconf = node.script(
        "qconf",
        r#"echo "$*" >>"$0.log"
        case $* in
        -sc) printf '%s\n' '#name shortcut type relop requestable consumable default urgency' \
            'gpu g INT <= YES YES 0 0' 'card card INT <= YES JOB 0 0' 'map map RSMAP <= YES YES 0 0' \
            'hostname h HOST == YES NO NONE 0' 's_vmem soft MEMORY <= YES NO 0 0' ;;
        *@amd) echo a1.site a2.site ;;
        *@xeon) echo x1.site x2.site ;;
        *@rack) echo a2.site x2.site ;;
        *) exit 1 ;;
        esac"#,
    );
    node.configure(&format!("gridengine.qconf = '{}'\n{config}", qconf.display()));
    node
}
