//! Checks the plugin behind `--gpu_cmode`. The plugin's file is read, never loaded.

use std::path::{Path, PathBuf};

use super::slurmd::Slurmd;
use crate::os::files;
use crate::scheduler::examine::hook::check_same_installation;
use crate::scheduler::examine::permissions::is_trusted;
use crate::scheduler::examine::{Context, Findings, expand_pattern};
use crate::scheduler::slurm::inspect::SlurmConf;
use crate::scheduler::slurm::release::Release;

/// In the plugin's file, the stamp precedes the release that the plugin was built for.
const STAMP: &[u8] = b"gpumode-spank-slurm-";
const LARGEST_FILE: u64 = 16 * 1024 * 1024;
const MOST_FILES: usize = 256;
const REBUILD: &str =
    "build it with make against this Slurm's headers, as gpumode setup slurm says";

pub fn examine(context: &Context, conf: &SlurmConf, slurmd: &Slurmd, findings: &Findings) {
    let stack = conf.folder().join(conf.get("PlugStackConfig").unwrap_or("plugstack.conf"));
    let mut lines = read_stack(stack);
    lines.retain(|words| {
        words.iter().any(|word| word.contains("gpu_cmode") || word.starts_with("gpumode="))
    });
    if lines.is_empty() {
        findings.note("there is no SPANK plugin, so users ask with --comment, not --gpu_cmode");
        if context.sends_reports {
            findings.note("without the SPANK plugin, only batch jobs get a usage report");
        }
    }
    if lines.len() > 1 {
        findings.error(
            format!("plugstack.conf has {} plugins for --gpu_cmode", lines.len()),
            "keep only the line of gpumode's gpu_cmode.so",
        );
    }
    for words in &lines {
        examine_line(context, words, slurmd, findings);
    }
}

/// Returns the words of each plugin's line in a file and its includes.
fn read_stack(first: PathBuf) -> Vec<Vec<String>> {
    let (mut paths, mut lines) = (vec![first], Vec::new());
    for place in 0..MOST_FILES {
        let Some(path) = paths.get(place).cloned() else { break };
        for line in files::read_text(&path, LARGEST_FILE).unwrap_or_default().lines() {
            let line = line.split('#').next().unwrap_or(line);
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["include", pattern, ..] => {
                    let mut included = expand_pattern(&path.with_file_name("").join(pattern));
                    included.retain(|path| !paths.contains(path));
                    paths.extend(included);
                }
                ref words => lines.push(words.iter().map(ToString::to_string).collect()),
            }
        }
    }
    lines
}

fn examine_plugin(name: &Path, slurmd: &Slurmd, findings: &Findings) {
    let file = slurmd.plugin(name).unwrap_or_else(|| name.to_owned());
    let path = file.display();
    let unreadable =
        |error| findings.error(format!("cannot read the SPANK plugin {path}: {error}"), REBUILD);
    let Ok(bytes) = files::read(&file, LARGEST_FILE).map_err(unreadable) else { return };
    is_trusted("the SPANK plugin", &file, &slurmd.admins, findings);
    let stamp = bytes
        .windows(STAMP.len() + "YY.MM".len())
        .find_map(|window| Release::parse(std::str::from_utf8(window.strip_prefix(STAMP)?).ok()?));
    match (stamp, slurmd.release) {
        (None, _) => findings.warning(
            format!("the SPANK plugin {path} is not gpumode's, and may set modes behind its back"),
            "replace it with gpumode's gpu_cmode.so, as gpumode setup slurm says",
        ),
        (Some(built), Some(running)) if built != running => findings.error(
            format!("the SPANK plugin {path} was built for Slurm {built}, but this is {running}"),
            REBUILD,
        ),
        (Some(built), Some(_)) => {
            findings.ok(format!("the SPANK plugin {path} was built for Slurm {built}"));
        }
        (Some(built), None) => findings.warning(
            format!("the SPANK plugin {path} is for Slurm {built}, and slurmd -V did not answer"),
            "put slurmd's folder in PATH, or compare that with sinfo -V",
        ),
    }
}

fn examine_line(context: &Context, words: &[String], slurmd: &Slurmd, findings: &Findings) {
    let [need, plugin, arguments @ ..] = words else { return };
    examine_plugin(Path::new(plugin), slurmd, findings);
    if need == "required" {
        findings.warning(
            "the SPANK plugin is required, so after an upgrade of Slurm nobody can submit a job",
            "make it optional in plugstack.conf",
        );
    }
    let setting = |key| arguments.iter().find_map(|word| word.strip_prefix(key));
    let binary = Path::new(setting("gpumode=").unwrap_or("/usr/bin/gpumode"));
    if !binary.is_absolute() || !binary.is_file() {
        findings.error(
            format!("the SPANK plugin runs gpumode={}, which is not there", binary.display()),
            "give the binary's whole path in plugstack.conf",
        );
    } else if is_trusted("the SPANK plugin's binary", binary, &slurmd.admins, findings) {
        check_same_installation("the SPANK plugin", binary, setting("config="), context, findings);
    }
}
