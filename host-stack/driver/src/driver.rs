//! An engine on an interface, for a program that has its own event loop.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use homafab_base::Time;
use homafab_base::io::Drops;
use homafab_proto::{Body, Homa};

use crate::link::Link;

/// A Homa engine on an interface, with no thread.
///
/// Call [`receive`](Self::receive) when its descriptor can be read. Call
/// [`transmit`](Self::transmit) after that, after any use of the engine, and at the engine's
/// [`next_wake`](homafab_base::packet::PacketEngine::next_wake).
pub struct Driver<B: Body> {
    pub(crate) engine: Homa<B>,
    pub(crate) link: Link,
}

impl<B: Body> Driver<B> {
    /// The engine.
    pub fn engine(&mut self) -> &mut Homa<B> {
        &mut self.engine
    }

    /// Hands the engine a batch of the frames that have arrived.
    pub fn receive(&mut self, now: Time) -> io::Result<()> {
        self.link.receive(&mut self.engine, now)
    }

    /// Sends what the engine has ready.
    pub fn transmit(&mut self, now: Time) {
        self.link.collect(&mut self.engine, now);
        self.link.send(now);
        self.link.report(&mut self.engine, now);
    }

    /// The frames that the host itself has lost.
    pub fn drops(&mut self) -> Drops {
        self.link.drops()
    }
}

impl<B: Body> AsFd for Driver<B> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.link.as_fd()
    }
}
