//! `site_dir`: every node's entries and verdict in one folder.

mod asking;
mod delivery;
mod doctor;
mod fleet;
pub mod harness;
mod layout;
mod page;
mod privacy;
mod schedulers;
