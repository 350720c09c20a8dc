//! Notices that a packet socket's interface has been deleted.
//!
//! The kernel gives the socket one `ENETDOWN` when the interface goes down, which is no failure: frames come again once it
//! is up. A deleted interface goes down first, and the kernel then unbinds the socket without a word. So from the first
//! `ENETDOWN` on, we ask the socket at intervals whether it is still bound.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use socket2::Socket;

use super::sys;

const INTERVAL: Duration = Duration::from_millis(250);

pub(super) struct Presence {
    interface: String,
    has_been_down: bool,
    alarm: Option<Alarm>,
}

/// A descriptor that is readable when the socket is, and when it is time to ask again.
struct Alarm {
    either: Epoll,
    timer: TimerFd,
}

impl Presence {
    /// For an owner that polls, or that follows the interface by other means.
    pub(super) fn new(interface: &str) -> Self {
        Self { interface: interface.into(), has_been_down: false, alarm: None }
    }

    /// For an owner that sleeps on the [`descriptor`](Self::descriptor).
    pub(super) fn with_alarm(interface: &str, socket: &Socket) -> io::Result<Self> {
        let either = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_CLOEXEC | TimerFlags::TFD_NONBLOCK)?;
        for descriptor in [socket.as_fd(), timer.as_fd()] {
            either.add(descriptor, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
        }
        Ok(Self { alarm: Some(Alarm { either, timer }), ..Self::new(interface) })
    }

    pub(super) fn descriptor<'a>(&'a self, socket: &'a Socket) -> BorrowedFd<'a> {
        self.alarm.as_ref().map_or(socket.as_fd(), |alarm| alarm.either.0.as_fd())
    }

    /// Takes an error that the socket has given, and passes it on unless it only means that there is nothing to read.
    pub(super) fn note(&mut self, error: io::Error) -> io::Result<()> {
        match error.kind() {
            io::ErrorKind::NetworkDown => self.has_been_down = true,
            io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut | io::ErrorKind::Interrupted => {}
            _ => return Err(error),
        }
        self.set_alarm()
    }

    /// Finds out why a socket has nothing to read, and fails if it never will.
    pub(super) fn check(&mut self, socket: &Socket) -> io::Result<()> {
        match socket.take_error()? {
            Some(error) => self.note(error)?,
            None => self.set_alarm()?,
        }
        if self.has_been_down && !sys::is_bound(socket)? {
            return Err(io::Error::new(io::ErrorKind::NotFound, format!("interface {} was deleted", self.interface)));
        }
        Ok(())
    }

    /// This also silences an alarm that has rung.
    fn set_alarm(&self) -> io::Result<()> {
        if let Some(alarm) = self.alarm.as_ref().filter(|_| self.has_been_down) {
            alarm.timer.set(Expiration::OneShot(INTERVAL.into()), TimerSetTimeFlags::empty())?;
        }
        Ok(())
    }
}
