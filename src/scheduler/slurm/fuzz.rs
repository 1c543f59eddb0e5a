//! The properties that the readers of gres.conf and slurm.conf must have for any text.

use super::conf_file::{Line, MOST_GPUS, logical_lines};
use super::gres::{self, Declared, Described};
use crate::os::hostlist::Hostlist;

pub fn check(text: &str) {
    let files = |text: &str| {
        let (mut declared, mut described) = (Declared::default(), Described::default());
        for (_, line) in logical_lines(text) {
            let line = Line::parse(line.trim()).ok()?;
            described.take(&line, "n1").ok()?;
            if let Some(gres) = line.get("Gres") {
                declared = Declared::parse(gres).ok()?;
            }
        }
        Some(gres::merge(&declared, &described).files())
    };
    let read = files(text);
    let commented: String = text.lines().map(|line| format!("{line} # Count=7\n")).collect();
    assert_eq!(files(&commented), read, "a comment changed the GPUs");
    let foreign = format!("NodeName=n[2-9],n01 Name=gpu Type=a File=/dev/nvidia9\n{text}");
    assert_eq!(files(&foreign), read, "another node's line changed the GPUs");
    assert!(read.is_none_or(|files| files.len() <= MOST_GPUS));

    let Ok(list) = Hostlist::parse(text) else { return };
    // The search in a long run of digits would take too long.
    for name in list.expand().unwrap_or_default().iter().filter(|name| name.len() <= 40).take(20) {
        assert!(list.contains(name), "the list does not contain its own {name}");
    }
}
