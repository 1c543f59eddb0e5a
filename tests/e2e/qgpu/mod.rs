//! qgpu
