use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::eventfd::{EfdFlags, EventFd};

use super::now;
use super::stall_watch::StallWatch;
use crate::{Stall, Time};

const WAKER_TOKEN: u64 = u64::MAX;

/// A loop that finds no idle moment for this long is short of CPU, or was kept from it.
const OVERRUN: Duration = Duration::from_millis(5);

/// Waits for descriptors and nanosecond deadlines, and notices when its thread cannot keep up.
///
/// Waking an idle core can take a millisecond, so it polls for a while before it sleeps, and
/// wakes that much early.
pub struct Poller {
    epoll: Epoll,
    waker: Waker,
    events: Box<[EpollEvent]>,
    spin: Duration,
    last_idle: Time,
    overrun: Overrun,
    stalls: Option<StallWatch>,
}

/// The stretches of over 5 ms in which a thread had no idle moment.
#[derive(Clone, Copy, Debug, Default)]
pub struct Overrun {
    /// Their sum.
    pub total: Duration,
    /// The longest of them.
    pub longest: Duration,
}

/// Ends a [`Poller::wait`] from another thread.
#[derive(Clone, Debug)]
pub struct Waker(Arc<EventFd>);

impl Waker {
    /// Ends the current wait, or the next.
    pub fn wake(&self) {
        // This fails only when the count is full, and then a wake-up is pending anyway.
        let _ = self.0.write(1);
    }
}

impl Poller {
    /// A poller that polls for `spin` before it sleeps.
    pub fn new(spin: Duration) -> io::Result<Self> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let waker = Waker(Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?));
        epoll.add(&waker.0, EpollEvent::new(EpollFlags::EPOLLIN, WAKER_TOKEN))?;
        let events = vec![EpollEvent::empty(); 256].into();
        Ok(Self { epoll, waker, events, spin, last_idle: now(), overrun: Overrun::default(), stalls: None })
    }

    /// A handle that ends this poller's waits.
    pub fn waker(&self) -> Waker {
        self.waker.clone()
    }

    /// Reports `token` whenever the descriptor can be read.
    pub fn watch(&self, fd: impl AsFd, token: usize) -> io::Result<()> {
        Ok(self.epoll.add(fd, EpollEvent::new(EpollFlags::EPOLLIN, token as u64))?)
    }

    /// Sets whether a watched descriptor is also reported when it can be written.
    pub fn watch_writes(&self, fd: impl AsFd, token: usize, writes: bool) -> io::Result<()> {
        let flags = if writes { EpollFlags::EPOLLIN | EpollFlags::EPOLLOUT } else { EpollFlags::EPOLLIN };
        Ok(self.epoll.modify(fd, &mut EpollEvent::new(flags, token as u64))?)
    }

    /// Waits for a descriptor, the deadline or the waker. Fills `ready` and returns the time.
    pub fn wait(&mut self, deadline: Option<Time>, ready: &mut Vec<usize>) -> io::Result<Time> {
        ready.clear();
        let started = now();
        if let Some(stalls) = &mut self.stalls {
            stalls.end_work(started);
        }
        let mut turn_began = started;
        loop {
            let count = match self.epoll.wait(&mut self.events, EpollTimeout::ZERO) {
                Err(Errno::EINTR) => 0,
                result => result?,
            };
            let time = now();
            if let Some(stalls) = &mut self.stalls {
                stalls.note_gap(std::mem::replace(&mut turn_began, time), time);
            }
            for event in &self.events[..count] {
                match event.data() {
                    WAKER_TOKEN => drop(self.waker.0.read()),
                    token => ready.push(token as usize),
                }
            }
            if count > 0 || deadline.is_some_and(|deadline| deadline <= time) {
                if let Some(stalls) = &mut self.stalls {
                    stalls.begin_work(time);
                }
                return Ok(time);
            }
            self.note_idle(time);
            let nap = deadline.map(|deadline| deadline - (time + self.spin));
            if time - started < self.spin || nap == Some(Duration::ZERO) {
                std::thread::yield_now();
                continue;
            }
            match ppoll(&mut [PollFd::new(self.epoll.0.as_fd(), PollFlags::POLLIN)], nap.map(Into::into), None) {
                Ok(_) | Err(Errno::EINTR) => {}
                Err(error) => return Err(error.into()),
            }
            // Sleep is idle time, but only up to the deadline.
            self.last_idle = deadline.map_or_else(now, |deadline| deadline.min(now()));
            turn_began = self.last_idle;
        }
    }

    /// How the thread has fallen behind since the last call.
    pub fn take_overrun(&mut self) -> Overrun {
        self.note_idle(now());
        std::mem::take(&mut self.overrun)
    }

    /// Takes the stalls that the thread has had since the last call. The first call starts looking for them.
    pub fn take_stalls(&mut self) -> Vec<Stall> {
        self.stalls.get_or_insert_default().take()
    }

    fn note_idle(&mut self, time: Time) {
        let busy = time - std::mem::replace(&mut self.last_idle, time);
        if busy > OVERRUN {
            self.overrun.total += busy;
            self.overrun.longest = self.overrun.longest.max(busy);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_off_the_cpu_between_two_waits_is_a_stall() {
        let (mut poller, away) = (Poller::new(Duration::ZERO).unwrap(), Duration::from_millis(2));
        poller.take_stalls();
        poller.wait(Some(Time::ZERO), &mut Vec::new()).unwrap();
        std::thread::sleep(away);
        poller.wait(Some(Time::ZERO), &mut Vec::new()).unwrap();
        assert!(poller.take_stalls().iter().any(|stall| stall.length() > away / 2));
    }

    #[test]
    fn time_away_from_the_poller_is_overrun() {
        let mut poller = Poller::new(Duration::ZERO).unwrap();
        for away in [3 * OVERRUN, 2 * OVERRUN] {
            std::thread::sleep(away);
            poller.note_idle(now());
        }
        let overrun = poller.take_overrun();
        assert!(overrun.longest >= 3 * OVERRUN && overrun.total >= overrun.longest + 2 * OVERRUN, "{overrun:?}");
    }
}
