//! `gpumode fleet`

mod card;
mod chart;
mod page;

use std::io;

use serde_json::json;

use super::check::{UNKNOWN, nagios_line, nagios_state};
use super::read_site;
use crate::node::context::RunContext;
use crate::node::fleet::{Concern, Fleet};
use crate::node::health::Level;
use crate::node::history::Skipped;
use crate::node::site::{NodeFile, Reader};
use crate::os::{clock, hostlist, output, text};

#[derive(clap::Args)]
#[command(after_help = "\
This reads site_dir, and works on any host.

Exit status, except with --gpu: 0 OK, 1 WARNING, 2 CRITICAL, 3 UNKNOWN

Examples:
  gpumode fleet
  gpumode fleet --html >gpus.html
  gpumode fleet --gpu GPU-b27e5d14")]
pub struct Args {
    /// Tell the life of the card with this UUID or serial number, for its supplier
    #[arg(long, value_name = "UUID|SERIAL")]
    gpu: Option<String>,
    /// Print every node's verdict as JSON
    #[arg(long)]
    json: bool,
    /// Print a web page that has the last 30 days' GPU hours too, and needs no server
    #[arg(long, conflicts_with_all = ["json", "gpu"])]
    html: bool,
}

pub fn run(args: &Args, context: &RunContext) -> u8 {
    let fail = |error: String| {
        match args.json || args.html || args.gpu.is_some() {
            true => output::complain(error),
            false => print_line(format!("GPUMODE UNKNOWN: {error}")),
        }
        UNKNOWN
    };
    let shown = read_site(context, fail, |reader| {
        if !reader.sees_all() {
            let why = "only root, the folder's account and its group may see the whole fleet";
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, why));
        }
        let (files, skipped) = reader.nodes()?;
        skipped.sentences().into_iter().for_each(output::complain);
        match &args.gpu {
            Some(name) => card::print(name.trim(), &files, args.json, reader),
            None => print(files, &skipped, args, reader),
        }
    });
    shown.unwrap_or_else(|status| status)
}

fn print(files: Vec<NodeFile>, skipped: &Skipped, args: &Args, reader: &Reader) -> io::Result<u8> {
    let now = clock::unix_seconds();
    let fleet = Fleet::of(files, now);
    let is_incomplete = fleet.nodes.is_empty() || !skipped.files.is_empty();
    let (word, status) = nagios_state(fleet.level().max(is_incomplete.then_some(Level::Unknown)));
    let summary = match (skipped.files.len(), fleet.nodes.is_empty()) {
        (0, true) => "no node has reported yet".to_owned(),
        (0, false) => fleet.attention_in_words(),
        (unread, _) if fleet.attention.is_empty() => text::counted(unread, "unreadable file"),
        (unread, _) => {
            format!("{}, {}", fleet.attention_in_words(), text::counted(unread, "unreadable file"))
        }
    };
    if args.html {
        output::print(page::of(&fleet, (word, &summary), now, reader)?);
    } else if args.json {
        let Fleet { attention, nodes } = &fleet;
        let unread = skipped.files.len();
        let report = json!({"level": word, "unreadable_files": unread, "attention": attention, "nodes": nodes});
        output::print(format_args!("{report:#}"));
    } else {
        let (nodes, gpus) = (fleet.nodes.len(), fleet.gpu_count());
        let (nodes, gpus) = (text::counted(nodes, "node"), text::counted(gpus, "GPU"));
        print_line(format!("GPUMODE {word}: {nodes}, {gpus}: {summary}"));
        for (kind, concerns) in fleet.by_kind() {
            output::print(format_args!("\n{}:", kind.heading()));
            concerns.iter().for_each(print_concern);
        }
    }
    Ok(status)
}

fn print_concern(Concern { nodes, serial, text, remedy, .. }: &Concern) {
    print_line(format!("  {}: {text}", hostlist::compressed(nodes)));
    serial.iter().for_each(|serial| print_line(format!("    Serial number: {serial}")));
    print_line(format!("    To do: {remedy}"));
}

fn print_line(line: String) {
    output::print(nagios_line(&line));
}
