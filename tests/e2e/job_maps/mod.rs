//! The files that tell dcgm-exporter and jobstats which job has which GPU.

mod names;
mod spool;
mod trouble;

use std::fs;

use crate::node::*;

/// NVML's cards 0 to 3 are /dev/nvidia2, 3, 0 and 1, and Slurm numbers them by those files.
fn node_with_maps(more: &str) -> Node {
    let node = Node::with_minors(&[2, 3, 0, 1]);
    let folder = node.folder.display();
    node.configure(&format!(
        "usage.dcgm_exporter_dir = '{folder}/dcgm-exporter'\n\
         usage.jobstats_dir = '{folder}/jobstats'\n{more}"
    ));
    node
}

/// Each file that is not hidden, as `name=text`.
fn listing(node: &Node, folder: &str) -> Vec<String> {
    let mut files = Vec::from_iter(node.files_in(folder).iter().filter_map(|path| {
        let name = path.file_name()?.to_str().filter(|name| !name.starts_with('.'))?;
        Some(format!("{name}={}", fs::read_to_string(path).unwrap()))
    }));
    files.sort();
    files
}

/// The jobs on each of NVML's cards, by both readers' files. The jobs are alice's, under Slurm.
#[track_caller]
fn assert_jobs(node: &Node, by_index: [&[u32]; 4]) {
    let (mut dcgm, mut jobstats) = (Vec::new(), Vec::new());
    for (index, jobs) in by_index.into_iter().enumerate() {
        let Some(newest) = jobs.last() else { continue };
        let lines = Vec::from_iter(jobs.iter().map(|job| format!("{job}\n")));
        dcgm.push(format!("{index}={}", lines.concat()));
        jobstats.push(format!("{}={newest} 61000\n", uuid([2, 3, 0, 1][index])));
    }
    jobstats.sort();
    let mut found = listing(node, "dcgm-exporter");
    found.retain(|file| !file.ends_with('='));
    assert_eq!((found, listing(node, "jobstats")), (dcgm, jobstats));
}

const IDLE: [&[u32]; 4] = [&[]; 4];
