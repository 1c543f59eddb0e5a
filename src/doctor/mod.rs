//! Examines an installation.
