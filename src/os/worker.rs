//! Runs work that may never return, and gives up on it at a deadline.
//!
//! A driver call can block in the kernel, where no signal ends the call and the process cannot
//! finish exiting. So the work runs in a child that holds none of the scheduler's pipes. The child
//! reports as it goes, and the parent can exit alone.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::marker::PhantomData;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::awaited::Board;
pub use super::awaited::waiting_for;
use super::parallel::lock;
use super::sys;

/// This much of the time limit is kept for reporting.
const RESERVE: Duration = Duration::from_millis(200);

/// How long a child with a full pipe may have to wait.
const NAP: Duration = Duration::from_millis(10);

/// What a delay is blamed on when the worker had named nothing that it was waiting for.
const SYSTEM: &str = "the system";

/// [`Message::Done`] as it is sent. Every other message ends with a brace.
const DONE: &[u8] = b"\"Done\"";

/// The pipe to the parent. It is set only in the child, which closes it when the work is done.
static PARENT: OnceLock<Mutex<Option<PipeWriter>>> = OnceLock::new();

/// Children that have done their work, and may still be shutting the driver down. The list exists
/// only within [`reaping_last`].
static EXITING: Mutex<Option<Vec<(Pid, Deadline)>>> = Mutex::new(None);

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

    /// One of `parts` of the time left, and no more than `most`.
    pub fn share(self, parts: u32, most: Duration) -> Duration {
        (self.time_left() / parts).min(most)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum WorkerError {
    #[error("no answer from {awaited} within timeout_seconds ({})", .limit.as_secs())]
    TimedOut { awaited: String, limit: Duration },
    #[error("the worker process ended{} while waiting for {awaited}", by(*.signal))]
    Died { awaited: String, signal: Option<Signal> },
    #[error("the worker process failed: {0}")]
    Failed(String),
    #[error("cannot run a worker process: {0}")]
    Io(#[from] io::Error),
}

impl WorkerError {
    /// Whether time ran out while the worker was waiting for neither the driver nor a lock.
    pub fn is_stall(&self) -> bool {
        matches!(self, Self::TimedOut { awaited, .. } if awaited == SYSTEM)
    }
}

fn by(signal: Option<Signal>) -> String {
    signal.map(|signal| format!(" by {signal}")).unwrap_or_default()
}

#[derive(Serialize, Deserialize)]
enum Message<E> {
    Event(E),
    Log(String),
    Failed(String),
    Done,
}

/// Carries the work's events to the parent, from any thread.
pub struct Sender<E>(PhantomData<fn(E)>);

impl<E: Serialize> Sender<E> {
    pub fn send(&self, event: E) {
        send(&Message::Event(event));
    }
}

/// Runs `work` in a child, and returns the events that it sent, even if it did not finish.
pub fn run<R, E: Serialize + DeserializeOwned>(
    deadline: Deadline,
    resource: R,
    work: impl FnOnce(&R, &Sender<E>),
) -> (Vec<E>, Result<(), WorkerError>) {
    Worker::start(resource, None, work).finish(deadline)
}

/// A child at work, or the reason why there is none.
#[must_use = "only `finish` reaps the child"]
pub struct Worker<E>(io::Result<(Pid, PipeReader, Arc<Board>)>, PhantomData<E>);

impl<E: Serialize + DeserializeOwned> Worker<E> {
    /// Of this process's descriptors, the child keeps only `input`.
    ///
    /// The child drops `resource` once the work is reported as done, so a driver that hangs or
    /// crashes while shutting down spoils nothing.
    pub fn start<R>(resource: R, input: Option<RawFd>, work: impl FnOnce(&R, &Sender<E>)) -> Self {
        let spawn = |(reader, writer): (PipeReader, PipeWriter)| {
            let kept = Vec::from_iter(input.into_iter().chain([writer.as_raw_fd()]));
            let board = Arc::new(Board::new()?);
            let own_board = board.clone();
            let child = sys::spawn_isolated(&kept, move |isolated| {
                own_board.adopt();
                PARENT.get_or_init(|| Mutex::new(Some(writer)));
                std::panic::set_hook(Box::new(|panic| {
                    send_note(Message::Failed(panic.to_string()))
                }));
                if let Err(error) = isolated {
                    return send_note(Message::Failed(format!("cannot isolate it: {error}")));
                }
                work(&resource, &Sender(PhantomData));
                send_note(Message::Done);
                drop(PARENT.get().map(|pipe| lock(pipe).take()));
            })?;
            Ok((child, reader, board))
        };
        Self(io::pipe().and_then(spawn), PhantomData)
    }

    /// Waits a moment, and says whether the child is still at work.
    pub fn is_slow(&self) -> bool {
        self.0.as_ref().is_ok_and(|(_, reader, _)| !closes_within(reader, NAP))
    }

    pub fn finish(self, deadline: Deadline) -> (Vec<E>, Result<(), WorkerError>) {
        let mut events = Vec::new();
        let supervise = || {
            let (child, reader, board) = self.0?;
            let received = receive(reader, deadline);
            let is_done = received.as_ref().is_ok_and(|received| received.ends_with(DONE));
            let awaited = if is_done { Vec::new() } else { board.names() };
            let status = match &mut *lock(&EXITING) {
                Some(exiting) if is_done => {
                    exiting.push((child, deadline));
                    Ok(WaitStatus::StillAlive)
                }
                _ => reap(child, deadline),
            };
            conclude(&received?, &awaited, status, deadline, &mut events)
        };
        let result = supervise();
        (events, result)
    }
}

/// Runs `question` in a child, and returns its answer, or the text of whatever kept it from one.
pub fn ask<T: Serialize + DeserializeOwned, E: ToString>(
    deadline: Deadline,
    question: impl FnOnce() -> Result<T, E>,
) -> Result<T, String> {
    let (mut answers, finished) = run(deadline, (), |(), answers| {
        answers.send(question().map_err(|error| error.to_string()));
    });
    let silence = || finished.err().map(|error| error.to_string()).unwrap_or_default();
    answers.pop().unwrap_or_else(|| Err(silence()))
}

/// Reads until the child closes the pipe or time runs out.
fn receive(mut reader: PipeReader, deadline: Deadline) -> io::Result<Vec<u8>> {
    fcntl(&reader, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    let mut received = Vec::new();
    loop {
        closes_within(&reader, deadline.time_left().min(NAP));
        match reader.read_to_end(&mut received) {
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
            Err(_) if !deadline.time_left().is_zero() => {}
            _ => return Ok(received),
        }
    }
}

/// Only the pipe's closing wakes this process. Waking for each message would slow the child.
fn closes_within(reader: &PipeReader, time: Duration) -> bool {
    let time = PollTimeout::try_from(time).unwrap_or(PollTimeout::ZERO);
    poll(&mut [PollFd::new(reader.as_fd(), PollFlags::empty())], time) == Ok(1)
}

/// Runs `work`, which goes on as soon as each of its workers is done, while that worker still exits.
/// All are reaped in the end, since a container's first process may reap no orphan.
pub fn reaping_last<T>(work: impl FnOnce() -> T) -> T {
    *lock(&EXITING) = Some(Vec::new());
    let result = work();
    for (child, deadline) in lock(&EXITING).take().unwrap_or_default() {
        let _ = reap(child, deadline);
    }
    result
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
    awaited: &[String],
    status: nix::Result<WaitStatus>,
    deadline: Deadline,
    events: &mut Vec<E>,
) -> Result<(), WorkerError> {
    let mut failure = None;
    // A kill can tear the last message.
    for message in serde_json::Deserializer::from_slice(received).into_iter().map_while(Result::ok)
    {
        match message {
            Message::Event(event) => events.push(event),
            Message::Log(line) => drop(io::stderr().write_all(line.as_bytes())),
            Message::Failed(cause) => drop(failure.get_or_insert(cause)),
            Message::Done => return Ok(()),
        }
    }
    let awaited = if awaited.is_empty() { SYSTEM.to_owned() } else { awaited.join(", ") };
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
        let _ = lock(pipe).as_mut().map(|pipe| pipe.write_all(&bytes));
    }
}

fn send_note(message: Message<()>) {
    send(&message);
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
