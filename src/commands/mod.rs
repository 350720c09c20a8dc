//! One file for each command, and the arguments that several share.

mod backend;
pub(crate) mod compose;
pub(crate) mod container;
pub(crate) mod cutoffs;
pub(crate) mod decode;
pub(crate) mod doctor;
mod host;
pub(crate) mod ping;
pub(crate) mod run;
pub(crate) mod serve;
pub(crate) mod stf;
mod stop;
pub(crate) mod switch;
pub(crate) mod tofino;

use std::io;

use tokio::signal::unix::{SignalKind, signal};

pub(crate) fn runtime() -> io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

/// Starts to catch Ctrl-C and SIGTERM, and returns a future that ends at the first.
fn interruption() -> io::Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
