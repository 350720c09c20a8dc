//! The CPU port: packets between the controller's stream and the data plane.

use std::sync::{Arc, OnceLock};

use tokio::sync::mpsc;
use tonic::Status;

/// How many packets may wait in each direction. More are dropped.
const BACKLOG: usize = 1024;

/// The data plane's end of a server's CPU port.
pub struct CpuPort {
    to_controller: mpsc::Sender<Vec<u8>>,
    from_controller: mpsc::Receiver<Vec<u8>>,
}

impl CpuPort {
    /// Gives the primary controller a frame that the program sent to the CPU port. Returns false if it is dropped.
    pub fn packet_in(&self, frame: &[u8]) -> bool {
        self.to_controller.try_send(frame.into()).is_ok()
    }

    /// Takes a frame that a controller sent.
    pub fn packet_out(&mut self) -> Option<Vec<u8>> {
        self.from_controller.try_recv().ok()
    }
}

type Wake = Box<dyn Fn() + Send + Sync>;

/// The server's end.
#[derive(Clone)]
pub(super) struct Cpu {
    to_switch: mpsc::Sender<Vec<u8>>,
    /// Set once a data plane has taken its end.
    pub wake: Arc<OnceLock<Wake>>,
}

impl Cpu {
    /// Both ends, and the frames for the controller.
    pub(super) fn new() -> (Self, CpuPort, mpsc::Receiver<Vec<u8>>) {
        let ((to_switch, from_controller), (to_controller, frames)) = (mpsc::channel(BACKLOG), mpsc::channel(BACKLOG));
        (Self { to_switch, wake: Arc::default() }, CpuPort { to_controller, from_controller }, frames)
    }

    pub(super) fn packet_out(&self, frame: Vec<u8>) -> Result<(), Status> {
        let wake = self.wake.get().ok_or_else(|| Status::failed_precondition("the switch has no CPU port"))?;
        self.to_switch.try_send(frame).map_err(|_| Status::resource_exhausted("the CPU port's queue is full"))?;
        wake();
        Ok(())
    }
}
