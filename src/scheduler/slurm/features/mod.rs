//! What a node's GPUs are, for its scheduler.
//!
//! `survey` asks the driver and `scontrol` the controller. The rest only put the answers in a
//! scheduler's words.

pub mod conf_lines;
pub mod features;
pub mod load_values;
mod names;
pub mod scontrol;
mod weight;

pub use crate::gpu::GpuFacts;
pub use names::NodeName;
pub use weight::WeightMask;
