//! An endpoint, with the threads that run it.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use homafab_host::{BindError, BitRate};
use parking_lot::Mutex;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyOSError, PyValueError};
use pyo3::prelude::*;
use tokio::runtime::Runtime;
use tokio::sync::mpsc;

use crate::buffer::{self, Borrowed};
use crate::key::Key;
use crate::operation::{Operation, Outcome, closed, outcome, raise, seconds};
use crate::request::Request;
use crate::runtime::Spawner;

const MAX_WORKERS: usize = 64;

fn socket_address((host, port): (String, u16)) -> PyResult<SocketAddr> {
    let invalid = |_| PyValueError::new_err(format!("{host:?} is not an IP address: see socket.getaddrinfo"));
    Ok(SocketAddr::new(host.parse::<IpAddr>().map_err(invalid)?, port))
}

/// With an errno, `OSError` picks its subclass as it does for a socket.
fn bind_error(error: BindError) -> PyErr {
    let errno = match &error {
        BindError::Config(_) => return PyValueError::new_err(error.to_string()),
        BindError::PortInUse(_) => Some(libc::EADDRINUSE),
        BindError::Address(_, cause) | BindError::Io(cause) => cause.raw_os_error(),
        _ => None,
    };
    PyOSError::new_err((errno, error.to_string()))
}

/// A request that an `accept` has taken. If Python cancels that `accept` too late, the request goes to the next.
struct Accepted {
    request: Option<homafab_host::Request>,
    put_back: mpsc::UnboundedSender<homafab_host::Request>,
}

impl Drop for Accepted {
    fn drop(&mut self) {
        if let Some(request) = self.request.take() {
            let _ = self.put_back.send(request);
        }
    }
}

/// What an endpoint has until it stops.
struct Running {
    endpoint: homafab_host::Endpoint,
    put_back: mpsc::UnboundedSender<homafab_host::Request>,
    unclaimed: Arc<tokio::sync::Mutex<mpsc::UnboundedReceiver<homafab_host::Request>>>,
    runtime: Runtime,
}

#[pyclass(frozen, module = "homafab._native")]
pub(crate) struct Endpoint {
    local: SocketAddr,
    #[pyo3(get)]
    max_message: usize,
    spawner: Spawner,
    running: Mutex<Option<Running>>,
}

impl Endpoint {
    fn endpoint(&self) -> PyResult<homafab_host::Endpoint> {
        self.spawner.handle()?;
        self.running.lock().as_ref().map(|running| running.endpoint.clone()).ok_or_else(|| raise(closed()))
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        if self.spawner.is_inherited() {
            // It would wait for threads that are not there.
            std::mem::forget(self.running.get_mut().take());
        }
    }
}

#[pymethods]
impl Endpoint {
    #[new]
    fn new(
        address: (String, u16),
        key: Option<PyRef<'_, Key>>,
        rate: Option<&str>,
        round_trip: Option<f64>,
        max_message: Option<u32>,
        workers: usize,
    ) -> PyResult<Self> {
        if !(1..=MAX_WORKERS).contains(&workers) {
            return Err(PyValueError::new_err(format!("workers must be 1 to {MAX_WORKERS}, and not {workers}")));
        }
        let mut builder = homafab_host::Endpoint::udp(socket_address(address)?).workers(workers);
        if let Some(key) = key {
            builder = builder.key(key.0.clone());
        }
        if let Some(rate) = rate {
            builder = builder.rate(rate.parse::<BitRate>().map_err(|error| PyValueError::new_err(error.to_string()))?);
        }
        if let Some(round_trip) = round_trip {
            builder = builder.round_trip(seconds("round_trip", round_trip)?);
        }
        if let Some(max_message) = max_message {
            builder = builder.configure(move |config| config.max_message = max_message);
        }
        let (runtime, spawner) = Spawner::start(workers)?;
        let endpoint = {
            let _inside = runtime.enter();
            builder.bind().map_err(bind_error)?
        };
        let (local, max_message) = (endpoint.local_addr(), endpoint.max_message());
        let (put_back, unclaimed) = mpsc::unbounded_channel();
        let running = Running { endpoint, put_back, unclaimed: Arc::new(unclaimed.into()), runtime };
        Ok(Self { local, max_message, spawner, running: Mutex::new(Some(running)) })
    }

    #[getter]
    fn address(&self) -> (String, u16) {
        (self.local.ip().to_string(), self.local.port())
    }

    /// As JSON.
    fn metrics(&self) -> PyResult<String> {
        Ok(serde_json::to_string(&self.endpoint()?.metrics()).map_err(io::Error::from)?)
    }

    fn call(&self, peer: (String, u16), request: &Bound<'_, PyAny>, timeout: Option<f64>) -> PyResult<Operation> {
        let (peer, request) = (socket_address(peer)?, Borrowed::new(request, self.max_message)?.lend());
        let timeout = timeout.map(|timeout| seconds("timeout", timeout)).transpose()?;
        let endpoint = self.endpoint()?;
        Operation::start(&self.spawner, async move {
            let response = endpoint.invoke(peer, request, timeout).await;
            Box::new(|py: Python<'_>| buffer::view(py, response.map_err(raise)?)?.into_py_any(py)) as Outcome
        })
    }

    /// Fails only when the endpoint has closed.
    fn accept(&self) -> PyResult<Operation> {
        let endpoint = self.endpoint()?;
        let queue = self.running.lock().as_ref().map(|it| (it.put_back.clone(), it.unclaimed.clone()));
        let (put_back, unclaimed) = queue.ok_or_else(|| raise(closed()))?;
        let (spawner, max_message) = (self.spawner.clone(), self.max_message);
        Operation::start(&self.spawner, async move {
            let request = tokio::select! {
                biased;
                request = async { unclaimed.lock().await.recv().await } => request,
                request = endpoint.accept() => request.ok(),
            };
            let mut accepted = Accepted { request, put_back };
            Box::new(move |py: Python<'_>| {
                let request = accepted.request.take().ok_or_else(|| raise(closed()))?;
                drop(accepted);
                Request::new(request, spawner, max_message)?.into_py_any(py)
            }) as Outcome
        })
    }

    /// Refuses new work, and ends when what is in hand has been delivered.
    fn drain(&self, grace: f64) -> PyResult<Operation> {
        let (grace, endpoint) = (seconds("grace", grace)?, self.endpoint()?);
        Operation::start(&self.spawner, async move {
            endpoint.close(grace).await;
            outcome(Ok(()))
        })
    }

    /// Stops the threads, which ends every operation and frees the port.
    fn stop(&self, py: Python<'_>) -> PyResult<()> {
        self.spawner.handle()?;
        let running = self.running.lock().take();
        if let Some(Running { endpoint, runtime, .. }) = running {
            py.detach(|| drop((endpoint, runtime)));
        }
        Ok(())
    }
}
