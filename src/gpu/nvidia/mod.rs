//! NVIDIA's side of the driver traits.

mod host;
mod library;
mod nvml;
mod procfs;
mod unwrapped;

pub use host::{NvidiaBackend, is_gpu, is_loaded};
