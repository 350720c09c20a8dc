//! A future on the endpoint's threads, for which Python can block or await.

use std::sync::Arc;
use std::time::Duration;

use homafab_host::{Code, Status};
use parking_lot::{Condvar, Mutex};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use tokio::task::AbortHandle;

use crate::doorbell::Doorbell;
use crate::runtime::Spawner;

pyo3::import_exception!(homafab._status, StatusError);

/// An idle thread drops a task in microseconds. This only bounds the wait where no thread is left, after `fork`.
const CANCEL_WITHIN: Duration = Duration::from_secs(1);

/// Makes the Python value of an operation that has ended, on the thread that asks for it.
pub(crate) type Outcome = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;

/// The outcome of an operation whose result PyO3 can convert.
pub(crate) fn outcome<T: for<'py> IntoPyObject<'py> + Send + 'static>(result: Result<T, Status>) -> Outcome {
    Box::new(|py| result.map_err(raise)?.into_py_any(py))
}

pub(crate) fn raise(status: Status) -> PyErr {
    StatusError::new_err((status.code() as u8, status.message().to_owned()))
}

pub(crate) fn closed() -> Status {
    Status::new(Code::Unavailable, "the endpoint is closed")
}

pub(crate) fn seconds(name: &str, value: f64) -> PyResult<Duration> {
    Duration::try_from_secs_f64(value).map_err(|_| {
        PyValueError::new_err(format!("{name} must be a finite number of seconds from 0, and not {value}"))
    })
}

#[derive(Default)]
struct State {
    has_ended: bool,
    outcome: Option<Outcome>,
    listener: Option<(Py<Doorbell>, u64)>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    ended: Condvar,
}

/// Announces the end when it is dropped, so also when the task is cancelled or the endpoint's threads stop.
struct Ending {
    shared: Arc<Shared>,
    outcome: Option<Outcome>,
}

impl Drop for Ending {
    fn drop(&mut self) {
        let listener = {
            let mut state = self.shared.state.lock();
            (state.has_ended, state.outcome) = (true, self.outcome.take());
            state.listener.take()
        };
        self.shared.ended.notify_all();
        if let Some((doorbell, token)) = listener {
            doorbell.get().ring(token);
        }
    }
}

/// Something that the endpoint is doing.
#[pyclass(frozen, generic, module = "homafab._native")]
pub(crate) struct Operation {
    shared: Arc<Shared>,
    task: AbortHandle,
}

impl Operation {
    pub(crate) fn start(spawner: &Spawner, work: impl Future<Output = Outcome> + Send + 'static) -> PyResult<Self> {
        let shared = Arc::<Shared>::default();
        let ending = Ending { shared: shared.clone(), outcome: None };
        let task = spawner.handle()?.spawn(async move {
            // Declared first, so that it is dropped after the work, which may hold the caller's buffer.
            let mut ending = ending;
            let outcome = work.await;
            ending.outcome.replace(outcome);
        });
        Ok(Self { shared, task: task.abort_handle() })
    }

    fn wait_for(&self, py: Python<'_>, limit: Duration) -> bool {
        py.detach(|| {
            let mut state = self.shared.state.lock();
            self.shared.ended.wait_while_for(&mut state, |state| !state.has_ended, limit);
            state.has_ended
        })
    }

    fn take(&self) -> Option<Outcome> {
        self.shared.state.lock().outcome.take()
    }
}

#[pymethods]
impl Operation {
    /// Blocks without the GIL for up to `timeout` seconds. Returns whether the operation has ended.
    fn wait(&self, py: Python<'_>, timeout: f64) -> PyResult<bool> {
        Ok(self.wait_for(py, seconds("timeout", timeout)?))
    }

    /// Has the doorbell ring at the end. Returns false, and does nothing, if the operation has ended already.
    fn ring_at_end(&self, doorbell: Py<Doorbell>, token: u64) -> bool {
        let mut state = self.shared.state.lock();
        if !state.has_ended {
            state.listener = Some((doorbell, token));
        }
        !state.has_ended
    }

    /// Takes the result of an operation that has ended.
    fn result(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        self.take().ok_or_else(|| raise(closed()))?(py)
    }

    /// Ends the operation, and discards its result. The endpoint has then stopped reading the caller's buffer.
    fn cancel(&self, py: Python<'_>) {
        self.task.abort();
        self.wait_for(py, CANCEL_WITHIN);
        drop(self.take());
    }
}
