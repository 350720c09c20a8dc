//! gRPC over Homa. A tonic service and its client change only how they connect.
//!
//! A [`Channel`] takes the place of `tonic::transport::Channel`, and a [`Server`] that of `tonic::transport::Server`.
//! A unary call is one Homa RPC. A stream, or a message too long for one RPC, takes several.
//!
//! ```no_run
//! use homafab_grpc::{Channel, Endpoint, Server};
//! use tonic::service::Routes;
//!
//! # async fn example(routes: Routes) -> Result<(), Box<dyn std::error::Error>> {
//! let address = "10.0.0.1:4000".parse()?;
//!
//! // On the server, with a generated `GreeterServer` or with tonic's `Routes` of several:
//! Server::new(routes).serve(Endpoint::bind_udp(address)?).await;
//!
//! // On the client, for a generated `GreeterClient::new(channel)`:
//! let channel = Channel::new(Endpoint::bind_udp("0.0.0.0:0".parse()?)?, address);
//! # Ok(())
//! # }
//! ```

#![cfg(target_os = "linux")]

mod channel;
mod incoming;
mod outgoing;
mod server;
mod status;
mod timeout;
#[doc(hidden)]
pub mod wire;

pub use channel::Channel;
pub use homafab_host::{Endpoint, Key};
pub use server::Server;
