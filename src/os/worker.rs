//! Runs work that may never return, and gives up on it at a deadline.
//!
//! A driver call can block in the kernel, where no signal ends the call and the process cannot
//! finish exiting. So the work runs in a child that holds none of the scheduler's pipes. The child
//! reports as it goes, and the parent can exit alone.

use std::cell::RefCell;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::{Mutex, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::parallel::lock;
use super::{sys, text};

/// This much of the time limit is kept for reporting.
const RESERVE: Duration = Duration::from_millis(200);

/// A child that is done has this long to shut the driver down.
const TIME_TO_EXIT: Duration = Duration::from_secs(5);

/// The pipe to the parent. It is set only in the child.
static PARENT: OnceLock<Mutex<PipeWriter>> = OnceLock::new();

#[derive(Clone, Copy)]
pub struct Deadline {
    at: Instant,
    limit: Duration,
}

impl Deadline {
    pub fn after(start: Instant, limit: Duration) -> Self {
        Self { at: start + limit.saturating_sub(RESERVE), limit }
    }

    pub fn earlier_by(self, time: Duration) -> Self {
        Self { at: self.at - time, ..self }
    }

    pub fn time_left(self) -> Duration {
        self.at.saturating_duration_since(Instant::now())
    }

    /// The deadline for a side task, which gets a [`Self::share`] of the time left.
    pub fn shortened(self, parts: u32, most: Duration) -> Self {
        Self { at: Instant::now() + self.share(parts, most), ..self }
    }

    /// The deadline for a last task, which gets `time` even after the run's own time is up.
    pub fn at_least(self, time: Duration) -> Self {
        Self { at: self.at.max(Instant::now() + time), ..self }
    }

    /// One of `parts` of the time left, and no more than `most`.
    pub fn share(self, parts: u32, most: Duration) -> Duration {
        (self.time_left() / parts).min(most)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum WorkerError {
    #[error("no answer from {} within timeout_seconds ({})", listed(.awaited), .limit.as_secs())]
    TimedOut { awaited: Vec<String>, limit: Duration },
    #[error("the worker process ended{} while waiting for {}", by(*.signal), listed(.awaited))]
    Died { awaited: Vec<String>, signal: Option<Signal> },
    #[error("the worker process failed: {0}")]
    Failed(String),
    #[error("cannot run a worker process: {0}")]
    Io(#[from] io::Error),
}

impl WorkerError {
    /// Whether time ran out while the worker was waiting for neither the driver nor a lock.
    pub fn is_stall(&self) -> bool {
        matches!(self, Self::TimedOut { awaited, .. } if awaited.is_empty())
    }

    /// What the worker was waiting for when it was stopped or ended.
    pub fn awaited(&self) -> &[String] {
        match self {
            Self::TimedOut { awaited, .. } | Self::Died { awaited, .. } => awaited,
            Self::Failed(_) | Self::Io(_) => &[],
        }
    }
}

/// Names what a worker was waiting for, in a sentence.
pub fn listed(awaited: &[String]) -> String {
    if awaited.is_empty() { "the system".to_owned() } else { awaited.join(", ") }
}

fn by(signal: Option<Signal>) -> String {
    signal.map(|signal| format!(" by {signal}")).unwrap_or_default()
}

#[derive(Serialize, Deserialize)]
enum Message<E> {
    Event(E),
    Log(String),
    Waiting(String),
    Answered(String),
    Failed(String),
    Done,
}

/// Carries the work's events to the parent, from any thread.
pub struct Sender<'a, E>(&'a (dyn Fn(E) + Sync));

impl<E> Sender<'_, E> {
    pub fn send(&self, event: E) {
        (self.0)(event);
    }
}

/// Runs `work` in a child, and returns the events that it sent, even if it did not finish.
///
/// The child drops `resource` once the work is reported as done, so a driver that hangs or crashes
/// while shutting down spoils nothing.
pub fn run<R, E: Serialize + DeserializeOwned + Send>(
    deadline: Deadline,
    resource: R,
    work: impl FnOnce(&R, &Sender<E>),
) -> (Vec<E>, Result<(), WorkerError>) {
    // The model test shares its process with other tests' threads, so it must not fork.
    if cfg!(test) {
        let events = Mutex::new(Vec::new());
        work(&resource, &Sender(&|event| lock(&events).push(event)));
        return (std::mem::take(&mut lock(&events)), Ok(()));
    }
    let mut events = Vec::new();
    let supervise = || {
        let (reader, writer) = io::pipe()?;
        let child = sys::spawn_isolated(writer.as_raw_fd(), move |isolated| {
            PARENT.get_or_init(|| Mutex::new(writer));
            std::panic::set_hook(Box::new(|panic| send_note(Message::Failed(panic.to_string()))));
            if let Err(error) = isolated {
                return send_note(Message::Failed(format!("cannot isolate it: {error}")));
            }
            work(&resource, &Sender(&|event| send(&Message::Event(event))));
            send_note(Message::Done);
        })?;
        let received = receive(reader, deadline);
        // A driver that hangs while shutting down must leave the run time to finish.
        let status = reap(child, deadline.shortened(4, TIME_TO_EXIT));
        conclude(&received?, status, deadline, &mut events)
    };
    let result = supervise();
    (events, result)
}

/// Runs `question` in a child, and returns its answer, or the text of whatever kept it from one.
pub fn ask<T: Serialize + DeserializeOwned + Send, E: ToString>(
    deadline: Deadline,
    question: impl FnOnce() -> Result<T, E>,
) -> Result<T, String> {
    let (mut answers, finished) = run(deadline, (), |(), answers| {
        answers.send(question().map_err(|error| error.to_string()));
    });
    let silence = || finished.err().map(|error| error.to_string()).unwrap_or_default();
    answers.pop().unwrap_or_else(|| Err(silence()))
}

/// Reads until the child is done or has ended, or until time runs out.
fn receive(mut reader: PipeReader, deadline: Deadline) -> io::Result<Vec<u8>> {
    fcntl(&reader, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    let (mut received, done) = (Vec::new(), serde_json::to_vec(&Message::<()>::Done)?);
    loop {
        let time = PollTimeout::try_from(deadline.time_left()).unwrap_or(PollTimeout::MAX);
        match poll(&mut [PollFd::new(reader.as_fd(), PollFlags::POLLIN)], time) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(error) => return Err(error.into()),
        }
        match reader.read_to_end(&mut received) {
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
            Err(_) if !received.ends_with(&done) && !deadline.time_left().is_zero() => {}
            _ => return Ok(received),
        }
    }
}

/// How the child ended, or `StillAlive` if it had to be killed. A killed child is not waited for.
fn reap(child: Pid, deadline: Deadline) -> nix::Result<WaitStatus> {
    loop {
        let status = waitpid(child, Some(WaitPidFlag::WNOHANG))?;
        if status != WaitStatus::StillAlive {
            return Ok(status);
        }
        if deadline.time_left().is_zero() {
            // Killing the group also ends any program that the child is waiting for.
            return killpg(child, Signal::SIGKILL).map(|()| status);
        }
        thread::sleep(Duration::from_micros(50));
    }
}

fn conclude<E: DeserializeOwned>(
    received: &[u8],
    status: nix::Result<WaitStatus>,
    deadline: Deadline,
    events: &mut Vec<E>,
) -> Result<(), WorkerError> {
    let (mut awaited, mut failure) = (Vec::new(), None);
    // A kill can tear the last message.
    for message in serde_json::Deserializer::from_slice(received).into_iter().map_while(Result::ok)
    {
        match message {
            Message::Event(event) => events.push(event),
            Message::Log(line) => drop(io::stderr().write_all(line.as_bytes())),
            Message::Waiting(what) => awaited.push(what),
            Message::Answered(what) => {
                if let Some(place) = awaited.iter().position(|other| *other == what) {
                    awaited.remove(place);
                }
            }
            Message::Failed(cause) => drop(failure.get_or_insert(cause)),
            Message::Done => return Ok(()),
        }
    }
    let awaited = text::distinct(awaited);
    Err(match (failure, status) {
        (Some(cause), _) => WorkerError::Failed(cause),
        (_, Ok(WaitStatus::StillAlive)) => WorkerError::TimedOut { awaited, limit: deadline.limit },
        (_, Ok(WaitStatus::Signaled(_, signal, _))) => {
            WorkerError::Died { awaited, signal: Some(signal) }
        }
        _ => WorkerError::Died { awaited, signal: None },
    })
}

fn send<E: Serialize>(message: &Message<E>) {
    if let (Some(pipe), Ok(bytes)) = (PARENT.get(), serde_json::to_vec(message)) {
        // If the parent has gone there is nobody to tell, and a kill is on its way.
        let _ = lock(pipe).write_all(&bytes);
    }
}

fn send_note(message: Message<()>) {
    send(&message);
}

/// While this guard lives, a timeout or a crash is blamed on the thing that it names.
pub struct Waiting {
    /// What the thread waited for before. This is `None` if that was the same thing.
    outer: Option<String>,
}

thread_local! {
    static AWAITED: RefCell<String> = const { RefCell::new(String::new()) };
}

/// A guard inside another for the same thing costs no message, so one guard can cover many calls.
pub fn waiting_for(what: impl ToString) -> Waiting {
    let what = what.to_string();
    let outer = Some(AWAITED.replace(what.clone())).filter(|outer| *outer != what);
    if outer.is_some() {
        send_note(Message::Waiting(what));
    }
    Waiting { outer }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        if let Some(outer) = self.outer.take() {
            send_note(Message::Answered(AWAITED.replace(outer)));
        }
    }
}

/// Standard error, which the child reaches through its parent.
pub struct Stderr;

impl Write for Stderr {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if PARENT.get().is_none() {
            return io::stderr().write(bytes);
        }
        send_note(Message::Log(String::from_utf8_lossy(bytes).into_owned()));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
