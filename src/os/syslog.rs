//! The one line that each run leaves behind, since schedulers discard a hook's output.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockType, UnixAddr, sockopt};
use nix::sys::time::TimeVal;

use super::text;

const LONGEST_LINE: usize = 4000;
const DAEMON_FACILITY: u8 = 3 << 3;
/// syslog(3) would wait for ever on a log daemon that has stalled.
const LONGEST_WAIT: TimeVal = TimeVal::new(0, 50_000);

#[derive(Clone, Copy)]
pub enum Severity {
    Error = 3,
    Warning = 4,
    Notice = 5,
    Info = 6,
}

pub enum Syslog {
    Socket(PathBuf),
    /// A simulated node logs to a file.
    File(PathBuf),
}

impl Syslog {
    /// A log that cannot be written never fails a job.
    pub fn write(&self, severity: Severity, message: &str) {
        let message = text::one_line(message, LONGEST_LINE);
        let line = format!("gpumode[{}]: {message}\n", std::process::id());
        let written = match self {
            Self::File(path) => append(path, &line),
            Self::Socket(path) => {
                let line = format!("<{}>{line}", DAEMON_FACILITY | severity as u8);
                match send(path, SockType::Datagram, &line) {
                    Err(Errno::EPROTOTYPE) => send(path, SockType::Stream, &line),
                    sent => sent,
                }
                .map_err(io::Error::from)
            }
        };
        if let Err(error) = written {
            log::debug!("cannot write to syslog: {error}");
        }
    }
}

fn send(path: &Path, kind: SockType, line: &str) -> nix::Result<()> {
    let socket = socket::socket(AddressFamily::Unix, kind, SockFlag::SOCK_CLOEXEC, None)?;
    socket::setsockopt(&socket, sockopt::SendTimeout, &LONGEST_WAIT)?;
    socket::connect(socket.as_raw_fd(), &UnixAddr::new(path)?)?;
    socket::send(socket.as_raw_fd(), line.as_bytes(), MsgFlags::MSG_NOSIGNAL).map(drop)
}

fn append(path: &Path, line: &str) -> io::Result<()> {
    let mut options = OpenOptions::new();
    options.append(true).create(true).custom_flags(OFlag::O_NOFOLLOW.bits());
    options.open(path)?.write_all(line.as_bytes())
}
