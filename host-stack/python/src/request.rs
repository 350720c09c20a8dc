//! A request in Python's hands.

use std::net::SocketAddr;
use std::time::Instant;

use bytes::Bytes;
use homafab_host::{Code, Status};
use parking_lot::Mutex;
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyMemoryView;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;

use crate::buffer::{self, Borrowed};
use crate::operation::{Operation, closed, outcome};
use crate::runtime::Spawner;

/// A task keeps the request and watches for its cancellation. It hands the request back when `release` is dropped.
struct Keeper {
    release: oneshot::Sender<()>,
    task: JoinHandle<homafab_host::Request>,
}

#[pyclass(frozen, module = "homafab._native")]
pub(crate) struct Request {
    peer: SocketAddr,
    payload: Bytes,
    deadline: Option<Instant>,
    max_message: usize,
    spawner: Spawner,
    /// Its sender goes when the keeper's task ends.
    cancellation: watch::Receiver<bool>,
    /// Until the request is answered.
    keeper: Mutex<Option<Keeper>>,
}

impl Request {
    pub(crate) fn new(request: homafab_host::Request, spawner: Spawner, max_message: usize) -> PyResult<Self> {
        let (peer, payload, deadline) = (request.peer(), request.payload().clone(), request.deadline());
        let ((release, released), (cancel, cancellation)) = (oneshot::channel(), watch::channel(false));
        let task = spawner.handle()?.spawn(async move {
            tokio::select! {
                _ = released => {}
                () = request.cancelled() => cancel.send_modify(|is_cancelled| *is_cancelled = true),
            }
            request
        });
        let keeper = Mutex::new(Some(Keeper { release, task }));
        Ok(Self { peer, payload, deadline, max_message, spawner, cancellation, keeper })
    }

    fn answer(&self, answer: Result<Bytes, Status>) -> PyResult<Operation> {
        let keeper = self.keeper.lock().take();
        let Keeper { release, task } =
            keeper.ok_or_else(|| PyRuntimeError::new_err("the request has been answered"))?;
        drop(release);
        let work = async move {
            let request = task.await.map_err(|_| closed())?;
            let sent = match answer {
                Ok(response) => request.respond(response).await,
                Err(status) => request.fail(status).await,
            };
            sent.map_err(|error| Status::new(Code::Unavailable, error.to_string()))
        };
        Operation::start(&self.spawner, async { outcome(work.await) })
    }
}

#[pymethods]
impl Request {
    #[getter]
    fn peer(&self) -> (String, u16) {
        (self.peer.ip().to_string(), self.peer.port())
    }

    #[getter]
    fn payload<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyMemoryView>> {
        buffer::view(py, self.payload.clone())
    }

    fn time_remaining(&self) -> Option<f64> {
        self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()).as_secs_f64())
    }

    /// Whether the client has stopped waiting, or the endpoint has closed, before any answer.
    fn is_cancelled(&self) -> bool {
        let has_keeper_ended = self.cancellation.has_changed().is_err();
        *self.cancellation.borrow() || (has_keeper_ended && self.keeper.lock().is_some())
    }

    /// Ends when the request is cancelled or answered.
    fn settled(&self) -> PyResult<Operation> {
        let mut cancellation = self.cancellation.clone();
        Operation::start(&self.spawner, async move {
            while cancellation.changed().await.is_ok() {}
            outcome(Ok(()))
        })
    }

    fn respond(&self, response: &Bound<'_, PyAny>) -> PyResult<Operation> {
        self.answer(Ok(Borrowed::new(response, self.max_message)?.give()))
    }

    fn fail(&self, code: u8, message: &str) -> PyResult<Operation> {
        let code = Code::from_number(code).ok_or_else(|| PyValueError::new_err(format!("there is no code {code}")))?;
        self.answer(Err(Status::new(code, message)))
    }
}
