//! The C library calls this `main` directly.
//!
//! Rust's own start-up reads /proc/self/maps and gives each thread a second stack, only to name a
//! stack overflow before it aborts. That is a good part of what a job without GPUs costs. The parts
//! of it that gpumode needs are in `gpumode::run`.
#![no_main]
#![allow(unsafe_code)]

#[cfg(not(target_env = "gnu"))]
compile_error!("NVIDIA's library needs glibc, and only glibc hands this program its arguments");

/// Rust's usual exit status after a panic.
const PANICKED: u8 = 101;

// SAFETY: with `no_main`, nothing else has this name.
#[unsafe(no_mangle)]
extern "C" fn main() -> ! {
    std::process::exit(std::panic::catch_unwind(gpumode::run).unwrap_or(PANICKED).into())
}
