//! JSON, a line at a time, over the two pipes of an SSH connection.
//!
//! A dead machine or a cut cable closes no pipe. So each end writes an empty line whenever it has had nothing to say for
//! a second, and takes a long silence for the end.

use std::io::{self, BufRead, Read, Write};
use std::os::fd::AsFd;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, ppoll};
use serde::Serialize;
use serde::de::DeserializeOwned;

const HEARTBEAT: Duration = Duration::from_secs(1);
pub(super) const LONGEST_SILENCE: Duration = Duration::from_secs(10);
/// The longest line is an experiment with all its traces.
const MAX_LINE: u64 = 1 << 30;

/// A pipe whose reads fail with [`io::ErrorKind::TimedOut`] after a silence.
pub(super) struct Watched<R> {
    pub pipe: R,
    pub longest_silence: Duration,
}

impl<R: Read + AsFd> Read for Watched<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut watched = [PollFd::new(self.pipe.as_fd(), PollFlags::POLLIN)];
        if ppoll(&mut watched, Some(self.longest_silence.into()), None)? == 0 {
            let cause = format!("it has been silent for {} s", self.longest_silence.as_secs());
            return Err(io::Error::new(io::ErrorKind::TimedOut, cause));
        }
        self.pipe.read(buffer)
    }
}

/// Waits for the next message. The end of the input is an error.
pub(super) fn read<T: DeserializeOwned>(input: &mut impl BufRead) -> io::Result<T> {
    loop {
        let mut line = Vec::new();
        input.take(MAX_LINE).read_until(b'\n', &mut line)?;
        match line.as_slice() {
            b"\n" => {}
            [.., b'\n'] => return Ok(serde_json::from_slice(&line)?),
            _ => return Err(io::ErrorKind::UnexpectedEof.into()),
        }
    }
}

/// Writes the messages, and heartbeats between them, until either the channel or the pipe is closed.
pub(super) fn write_all<T: Serialize>(messages: &Receiver<T>, mut output: impl Write) -> io::Result<()> {
    loop {
        let mut line = match messages.recv_timeout(HEARTBEAT) {
            Ok(message) => serde_json::to_vec(&message)?,
            Err(RecvTimeoutError::Timeout) => Vec::new(),
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        };
        line.push(b'\n');
        output.write_all(&line)?;
    }
}
