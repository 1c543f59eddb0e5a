//! `gpumode doctor`

use crate::cli::SiteArgs;

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_args: &Args, _site: &SiteArgs) -> u8 {
    super::FAILURE
}
