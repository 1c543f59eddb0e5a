//! `qgpumode` and `qgpureset`: the binary under Torque's names.

/// `None` if the binary was not called by either name.
pub fn run_if_named() -> Option<u8> {
    None
}
