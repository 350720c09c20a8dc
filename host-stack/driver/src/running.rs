//! What keeps an endpoint open: its clones, and the requests that it has handed out.

use std::net::SocketAddr;
use std::sync::Arc;
use std::thread::JoinHandle;

use crate::shared::Shared;

pub(crate) struct Running {
    pub shared: Arc<Shared>,
    pub local: SocketAddr,
    thread: Option<JoinHandle<()>>,
}

impl Running {
    pub(crate) fn new(shared: Arc<Shared>, thread: Option<JoinHandle<()>>) -> Self {
        Self { local: shared.inspect(|state| state.engine.local_addr()), shared, thread }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.shared.close();
        // Waiting means that a raw endpoint's port is free as soon as this returns. The thread has one turn left.
        if let Some(thread) = self.thread.take().filter(|thread| thread.thread().id() != std::thread::current().id()) {
            let _ = thread.join();
        }
    }
}
