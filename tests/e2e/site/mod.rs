//! `site_dir`: every node's entries and verdict in one folder.

mod asking;
mod delivery;
mod fleet;
pub mod harness;
mod page;
mod privacy;
