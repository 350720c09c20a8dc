//! The threads of one run. Each is lent its own partition for a phase, and gives it back.

use std::io;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::partition::{Partition, Phase};

/// How long a thread polls before it sleeps. Waking an idle core takes as long as a short phase.
const SPIN: Duration = Duration::from_micros(500);

/// `None` once the other side has gone.
fn receive<T>(receiver: &Receiver<T>) -> Option<T> {
    let started = Instant::now();
    loop {
        match receiver.try_recv() {
            Err(TryRecvError::Empty) if started.elapsed() < SPIN => thread::yield_now(),
            Err(_) => return receiver.recv().ok(),
            Ok(item) => return Some(item),
        }
    }
}

struct Worker {
    jobs: Sender<(Box<Partition>, Phase)>,
    done: Receiver<Box<Partition>>,
    thread: JoinHandle<()>,
}

/// A worker for each partition but the first, which is the caller's. They end when this is dropped.
pub(crate) struct Crew(Vec<Worker>);

impl Crew {
    pub(crate) fn start(partitions: usize) -> io::Result<Self> {
        let start = |_| {
            let ((jobs, to_do), (finished, done)) = (mpsc::channel::<(Box<Partition>, Phase)>(), mpsc::channel());
            let thread = thread::Builder::new().name("sim".into()).spawn(move || {
                while let Some((mut partition, phase)) = receive(&to_do) {
                    partition.run(phase);
                    // It fails only if the run has been given up.
                    let _ = finished.send(partition);
                }
            })?;
            Ok(Worker { jobs, done, thread })
        };
        (1..partitions).map(start).collect::<io::Result<_>>().map(Self)
    }

    /// Runs a phase on every partition at once. A panic of a worker's goes on in the caller.
    #[allow(clippy::vec_box, reason = "a partition is sent to its thread in every phase")]
    pub(crate) fn run(&mut self, partitions: &mut Vec<Box<Partition>>, phase: Phase) {
        for (worker, partition) in self.0.iter().zip(partitions.drain(1..)) {
            // A worker that has gone is noticed below.
            let _ = worker.jobs.send((partition, phase));
        }
        partitions[0].run(phase);
        for index in 0..self.0.len() {
            match receive(&self.0[index].done) {
                Some(partition) => partitions.push(partition),
                None => {
                    let panic = self.0.remove(index).thread.join().err();
                    std::panic::resume_unwind(panic.unwrap_or_else(|| Box::new("a thread of the simulator has ended")));
                }
            }
        }
    }
}
