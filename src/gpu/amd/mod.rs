//! AMD's side of the driver traits. It reads and writes the files that amdgpu has in sysfs, and loads
//! no library.

mod device;
mod host;
mod log;
pub mod metrics;
mod model;
mod ras;
mod readings;
mod sysfs;
#[cfg(test)]
mod tests;
mod topology;

pub use host::AmdBackend;
pub use log::CardEvent;
pub use readings::{Activity, BadPages, Part, RenderNodes, Ticks};
