//! gRPC calls between endpoints on loopback.

#![cfg(target_os = "linux")]

mod calls;
mod endings;
#[allow(unreachable_pub)]
#[rustfmt::skip]
#[path = "../../examples/echo/generated.rs"]
mod generated;
mod limits;
mod support;
mod wire;
