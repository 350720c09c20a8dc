//! The secret that a group of endpoints shares.

use std::path::PathBuf;

use homafab_host::KeyError;
use pyo3::exceptions::{PyOSError, PyValueError};
use pyo3::prelude::*;

/// A secret of at least 32 random bytes. Endpoints that share one encrypt their packets, and refuse all others.
#[pyclass(frozen, module = "homafab")]
pub(crate) struct Key(pub homafab_host::Key);

fn refused(error: KeyError) -> PyErr {
    match &error {
        KeyError::Unreadable(_, cause) => PyOSError::new_err((cause.raw_os_error(), error.to_string())),
        _ => PyValueError::new_err(error.to_string()),
    }
}

#[pymethods]
impl Key {
    #[new]
    fn new(secret: &[u8]) -> PyResult<Self> {
        homafab_host::Key::from_secret(secret).map(Self).map_err(refused)
    }

    /// Reads the file that `homafab serve --key` takes.
    #[staticmethod]
    fn read(path: PathBuf) -> PyResult<Self> {
        homafab_host::Key::read(path).map(Self).map_err(refused)
    }
}
