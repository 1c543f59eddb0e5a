//! What the cases of every scheduler share.

pub mod doctor;
pub mod node;
pub mod service;
pub mod submission;
