//! NVIDIA's side of the driver traits.

mod calls;
mod failure;
mod host;
mod library;
mod nvml;
mod procfs;

pub use host::{NvidiaBackend, is_barred};
