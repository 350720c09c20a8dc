//! The threads of one endpoint.

use std::io;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use tokio::runtime::{Builder, Handle, Runtime};

/// Spawns tasks on an endpoint's threads. Once those have stopped, a task is dropped at once.
#[derive(Clone)]
pub(crate) struct Spawner {
    handle: Handle,
    process: u32,
}

impl Spawner {
    pub(crate) fn start(threads: usize) -> io::Result<(Runtime, Self)> {
        let runtime =
            Builder::new_multi_thread().worker_threads(threads).thread_name("homafab").enable_all().build()?;
        let spawner = Self { handle: runtime.handle().clone(), process: std::process::id() };
        Ok((runtime, spawner))
    }

    /// A child of `fork` has the endpoint's memory, and none of its threads.
    pub(crate) fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }

    pub(crate) fn handle(&self) -> PyResult<&Handle> {
        if self.is_inherited() {
            return Err(PyRuntimeError::new_err("an endpoint does not survive fork(): open another in this process"));
        }
        Ok(&self.handle)
    }
}
