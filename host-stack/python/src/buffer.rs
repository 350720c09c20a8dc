//! Messages between Python's buffers and `Bytes`, with no copy.

use std::ffi::c_int;

use bytes::Bytes;
use pyo3::buffer::PyUntypedBuffer;
use pyo3::exceptions::PyValueError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyMemoryView;

/// The memory of a Python object.
pub(crate) struct Borrowed {
    /// While this view lives, the object may neither move nor free its memory. Any thread may drop it: without the
    /// GIL, PyO3 puts the release off until Python next calls this module.
    _view: Py<PyMemoryView>,
    address: usize,
    length: usize,
    is_writable: bool,
}

impl Borrowed {
    /// Borrows a message of 1 to `max_message` bytes.
    pub(crate) fn new(object: &Bound<'_, PyAny>, max_message: usize) -> PyResult<Self> {
        let view = PyMemoryView::from(object)?;
        let buffer = PyUntypedBuffer::get(&view)?;
        let length = buffer.len_bytes();
        if !(1..=max_message).contains(&length) {
            return Err(PyValueError::new_err(format!("a message is 1 to {max_message} bytes, and not {length}")));
        }
        if !buffer.is_c_contiguous() {
            return Err(PyValueError::new_err("a message must be contiguous in memory: copy it with bytes()"));
        }
        let (address, is_writable) = (buffer.buf_ptr().expose_provenance(), !buffer.readonly());
        Ok(Self { _view: view.unbind(), address, length, is_writable })
    }

    /// For a caller who waits until the endpoint has done with the message.
    pub(crate) fn lend(self) -> Bytes {
        Bytes::from_owner(self)
    }

    /// For a caller who goes on meanwhile, and would be right to fill a writable buffer again.
    pub(crate) fn give(self) -> Bytes {
        if self.is_writable { Bytes::copy_from_slice(self.as_ref()) } else { self.lend() }
    }
}

impl AsRef<[u8]> for Borrowed {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: The view is private, so nobody releases it, and it keeps these contiguous bytes in place. That nobody
        // writes to them meanwhile is the caller's duty, as it is for `socket.send` or `hashlib`, which also read
        // without the GIL. The endpoint only copies them into packets, and decides nothing by their values.
        unsafe { std::slice::from_raw_parts(std::ptr::with_exposed_provenance(self.address), self.length) }
    }
}

/// Owns a message that has arrived, for as long as any `memoryview` of it lives.
#[pyclass(frozen, module = "homafab._native")]
struct Message(Bytes);

#[pymethods]
impl Message {
    unsafe fn __getbuffer__(this: Bound<'_, Self>, view: *mut ffi::Py_buffer, flags: c_int) -> PyResult<()> {
        let bytes = &this.get().0;
        let (start, length) = (bytes.as_ptr().cast_mut().cast(), bytes.len() as ffi::Py_ssize_t);
        // SAFETY: Python passes a view to fill. The call marks it read-only, refuses a request for a writable one, and
        // gives it a reference to this object, whose bytes never change.
        match unsafe { ffi::PyBuffer_FillInfo(view, this.as_ptr(), start, length, 1, flags) } {
            0 => Ok(()),
            _ => Err(PyErr::fetch(this.py())),
        }
    }
}

/// A read-only `memoryview` of a message.
pub(crate) fn view(py: Python<'_>, message: Bytes) -> PyResult<Bound<'_, PyMemoryView>> {
    PyMemoryView::from(Bound::new(py, Message(message))?.as_any())
}
