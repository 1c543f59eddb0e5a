//! Runs a command on another host.
