//! The thread that drives a raw endpoint. It alone has the interface.

use std::cell::RefCell;
use std::io;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

use homafab_base::Time;
use homafab_base::io::{Poller, now};

use crate::driver::Driver;
use crate::endpoint::Endpoint;
use crate::link::Link;
use crate::message::Message;
use crate::shared::Shared;

/// How long the thread polls before it sleeps, as Linux's `poll_usecs`.
const SPIN: Duration = Duration::from_micros(50);

struct Kick(homafab_base::io::Waker);

impl Wake for Kick {
    fn wake(self: Arc<Self>) {
        self.0.wake();
    }
}

pub(crate) fn start(Driver { engine, link }: Driver<Message>) -> io::Result<Endpoint> {
    let poller = Poller::new(SPIN)?;
    poller.watch(&link, 0)?;
    let shared = Shared::new(engine);
    let (own, is_running) = (Arc::clone(&shared), shared.drivers.subscribe());
    let thread = std::thread::Builder::new().name("homa".into()).spawn(move || {
        if let Err(error) = run(&own, RefCell::new(link), poller) {
            tracing::error!("the Homa endpoint has closed: {error}");
        }
        own.close();
        drop(is_running);
    })?;
    Ok(Endpoint::new(shared, Some(thread)))
}

fn run(shared: &Shared, link: RefCell<Link>, mut poller: Poller) -> io::Result<()> {
    let (mut ready, mut deadline, mut received) = (Vec::new(), Some(Time::ZERO), Ok(()));
    let kick = Waker::from(Arc::new(Kick(poller.waker())));
    loop {
        poller.wait(deadline, &mut ready)?;
        let next = shared.turn(
            &kick,
            |engine, now| {
                link.borrow_mut().report(engine, now);
                if !ready.is_empty() {
                    received = link.borrow_mut().receive(engine, now);
                }
            },
            |engine, now| link.borrow_mut().collect(engine, now),
        );
        link.borrow_mut().send(now());
        if next.is_closed || received.is_err() {
            return received;
        }
        deadline = if link.borrow().has_report() { Some(Time::ZERO) } else { next.wake };
    }
}
