//! Files, processes, users, deadlines, logs and text. `sys` has this folder's `unsafe` code.

pub mod accounts;
pub mod clock;
pub mod confinement;
pub mod csv;
pub mod environment;
pub mod files;
pub mod host;
pub mod hostlist;
pub mod identity;
pub mod limits;
pub mod output;
pub mod own_folders;
pub mod parallel;
pub mod process;
pub mod program;
pub mod progress;
pub mod sys;
pub mod syslog;
pub mod text;
pub mod trust;
pub mod users_file;
pub mod wait;
pub mod watchdog;
pub mod worker;
