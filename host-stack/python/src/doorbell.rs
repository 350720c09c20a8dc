//! How an endpoint's thread wakes an asyncio loop without the GIL.

use std::io::{Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;

use parking_lot::Mutex;
use pyo3::prelude::*;

/// A file descriptor that is readable while there are tokens to take.
#[pyclass(frozen, module = "homafab._native")]
pub(crate) struct Doorbell {
    /// The socket pair holds one byte if there are any, and else none. So neither end ever blocks.
    tokens: Mutex<Vec<u64>>,
    reader: UnixStream,
    writer: UnixStream,
}

impl Doorbell {
    pub(crate) fn ring(&self, token: u64) {
        let mut tokens = self.tokens.lock();
        tokens.push(token);
        if tokens.len() == 1 {
            let _ = (&self.writer).write_all(&[0]);
        }
    }
}

#[pymethods]
impl Doorbell {
    #[new]
    fn new() -> PyResult<Self> {
        let (reader, writer) = UnixStream::pair()?;
        Ok(Self { tokens: Mutex::default(), reader, writer })
    }

    fn fileno(&self) -> RawFd {
        self.reader.as_raw_fd()
    }

    /// The tokens of the operations that have ended since the last call.
    fn take(&self) -> PyResult<Vec<u64>> {
        let mut tokens = self.tokens.lock();
        if !tokens.is_empty() {
            (&self.reader).read_exact(&mut [0])?;
        }
        Ok(std::mem::take(&mut tokens))
    }
}
