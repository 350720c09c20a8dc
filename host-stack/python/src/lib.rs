//! `homafab._native`: endpoints whose every slow step is an [`Operation`](operation::Operation), for which the
//! Python half then blocks or awaits.
//!
//! The endpoint's threads never take the GIL. So busy Python code cannot delay a grant or look like a dead peer, the
//! endpoint's locks cannot deadlock with the GIL, and the interpreter may exit at any time.

#![cfg(all(feature = "extension", target_os = "linux"))]

#[allow(unsafe_code)]
mod buffer;
mod doorbell;
mod endpoint;
mod key;
mod operation;
mod request;
mod runtime;

#[pyo3::pymodule(name = "_native")]
mod native {
    #[pymodule_export]
    use crate::{doorbell::Doorbell, endpoint::Endpoint, key::Key, operation::Operation, request::Request};
}
