//! `site_dir`: every node's entries and verdict in one folder.

mod asking;
mod delivery;
pub mod harness;
mod privacy;
