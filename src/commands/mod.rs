//! One file for each command, and the arguments that several share.

#[cfg(target_os = "linux")]
pub(crate) mod agent;
mod backend;
#[cfg(target_os = "linux")]
pub(crate) mod calibrate;
pub(crate) mod completions;
#[cfg(target_os = "linux")]
pub(crate) mod compose;
mod connection;
#[cfg(target_os = "linux")]
pub(crate) mod container;
pub(crate) mod cutoffs;
pub(crate) mod decode;
pub(crate) mod dissector;
#[cfg(target_os = "linux")]
pub(crate) mod doctor;
#[cfg(target_os = "linux")]
pub(crate) mod drop_in;
mod ending;
#[cfg(target_os = "linux")]
mod host;
pub(crate) mod init;
#[cfg(target_os = "linux")]
pub(crate) mod perf;
#[cfg(target_os = "linux")]
pub(crate) mod ping;
mod reader;
pub(crate) mod report;
pub(crate) mod run;
pub(crate) mod schema;
#[cfg(target_os = "linux")]
pub(crate) mod serve;
pub(crate) mod stf;
#[cfg(target_os = "linux")]
mod stop;
#[cfg(target_os = "linux")]
pub(crate) mod switch;
pub(crate) mod tables;
pub(crate) mod tofino;
pub(crate) mod top;

use std::io;

use homafab_base::Port;

fn port(text: &str) -> Result<Port, String> {
    text.parse().ok().map(Port).filter(|port| *port <= Port::MAX).ok_or("a port is from 0 to 510".into())
}

pub(crate) fn runtime() -> io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

/// Starts to catch Ctrl-C and SIGTERM, and returns a future that ends at the first.
#[cfg(unix)]
fn interruption() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn interruption() -> io::Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}
