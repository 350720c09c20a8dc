//! Ctrl-C and SIGTERM, for commands that are not async.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use homafab_base::io::Waker;

#[derive(Clone, Default)]
pub(super) struct Stop(Arc<(AtomicBool, OnceLock<Waker>)>);

impl Stop {
    /// Starts to catch the signals, and perhaps the end of standard input.
    pub(super) fn catch(at_end_of_input: bool) -> io::Result<Self> {
        let (stop, runtime) = (Self::default(), super::runtime()?);
        let (interruption, on_signal) = (runtime.block_on(async { super::interruption() })?, stop.clone());
        std::thread::spawn(move || {
            runtime.block_on(interruption);
            on_signal.ask();
        });
        if at_end_of_input {
            let on_end = stop.clone();
            std::thread::spawn(move || {
                let _ = io::copy(&mut io::stdin(), &mut io::sink());
                on_end.ask();
            });
        }
        Ok(stop)
    }

    fn ask(&self) {
        self.0.0.store(true, Ordering::SeqCst);
        self.0.1.get().inspect(|waker| waker.wake());
    }

    /// Has a stop wake a loop. The loop must check [`is_asked`](Self::is_asked) before it first waits.
    pub(super) fn wakes(&self, waker: Waker) {
        self.0.1.get_or_init(|| waker);
    }

    pub(super) fn is_asked(&self) -> bool {
        self.0.0.load(Ordering::SeqCst)
    }
}
