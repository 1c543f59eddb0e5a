//! The command lines of `qgpumode` and `qgpureset`.

use std::path::PathBuf;

use clap::{ArgMatches, Args, Parser, ValueHint};

use crate::os::text::any_bytes;

/// Set the compute mode of a GPU on this or another host
///
/// The mode is set at once, even under a job, and stays the GPU's idle mode until
/// `gpumode set --clear` or a reboot. It needs root on that host. Any failure exits 2.
#[derive(Parser)]
#[command(
    name = "qgpumode",
    override_usage = "qgpumode -H host -g gpuid -m mode",
    after_help = "\
Examples:
  qgpumode -H node7 -g 00000000:3B:00.0 -m 3
  qgpumode -H localhost -g 0-3 -m shared

With --local in place of -H, as a sudoers rule should have it, no --config may follow:
  sudo qgpumode --local -g 0 -m 3"
)]
pub struct ModeArgs {
    #[command(flatten)]
    pub target: Target,
    /// 0 or shared, 2 or prohibited, 3 or exclusive. 1 no longer exists, and gives 3
    #[arg(short, value_name = "mode", value_parser = any_bytes())]
    pub mode: String,
}

/// Clear the ECC error counts of a GPU on this or another host
///
/// It needs root on that host. Any failure exits 2.
#[derive(Parser)]
#[command(
    name = "qgpureset",
    override_usage = "qgpureset -H host -g gpuid -p|-v",
    after_help = "\
Examples:
  qgpureset -H node7 -g 00000000:3B:00.0 -v
  qgpureset -H localhost -g all -p

With --local in place of -H, as a sudoers rule should have it, no --config may follow:
  sudo qgpureset --local -g 0 -v"
)]
pub struct ResetArgs {
    #[command(flatten)]
    pub target: Target,
    /// The permanent counts, which cover the card's life
    #[arg(short)]
    pub permanent: bool,
    /// The volatile counts, since the driver was loaded
    #[arg(short)]
    pub volatile: bool,
}

#[derive(Args)]
pub struct Target {
    /// The GPU's host. Another than this one is reached through ssh
    #[arg(short = 'H', value_name = "host", value_parser = any_bytes())]
    #[arg(required_unless_present = "local", conflicts_with = "local", value_hint = ValueHint::Hostname)]
    pub host: Option<String>,
    /// A PCI bus id; or NVML indexes, UUIDs, /dev/nvidiaN, ranges or all
    #[arg(short, value_name = "gpuid", value_parser = any_bytes())]
    pub gpus: String,
    /// For sudo: act on this host, and take no -H, and no --config or --simulate after this
    #[arg(long)]
    pub local: bool,
    /// Read this configuration instead of /etc/gpumode/config.toml
    #[arg(long, value_name = "FILE", display_order = 100)]
    pub config: Option<PathBuf>,
    /// Work on a simulated node, with its spool and log, in this folder
    #[arg(long, value_name = "DIR", display_order = 101)]
    pub simulate: Option<PathBuf>,
}

/// Finds a `--config` or `--simulate` after `--local`. A sudoers rule that ends in `--local *`
/// cannot limit what follows, and these options would give its user more than GPUs.
pub fn forbidden_after_local(matches: &ArgMatches) -> Option<&'static str> {
    let local = matches.index_of("local").filter(|_| matches.get_flag("local"))?;
    ["config", "simulate"].into_iter().find(|option| matches.index_of(option) > Some(local))
}
