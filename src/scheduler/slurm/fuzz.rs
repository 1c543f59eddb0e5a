//! What must hold of the readers of gres.conf and slurm.conf, for any text.

use super::conf_file::{Line, MOST_GPUS, logical_lines};
use super::gres::{self, Declared, Described};
use super::hostlist::Hostlist;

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
    let plain = text.replace('\r', "");
    let read = files(&plain);
    assert!(read.as_ref().is_none_or(|files| files.len() <= MOST_GPUS));
    assert_eq!(files(&plain.replace('\n', "\r\n")), read);

    if let Ok(list) = Hostlist::parse(text) {
        assert!(
            list.expand()
                .unwrap_or_default()
                .iter()
                .take(20)
                .all(|name| name.len() > 40 || list.contains(name))
        );
    }
}
