//! What the hosts' applications do, whether the clock is real or virtual.

mod homa;
mod routes;

pub(crate) use homa::HomaApp;
pub(crate) use routes::{Route, Routes};
