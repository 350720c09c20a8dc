//! P4Runtime for both ends: the generated bindings, table entries by name, and a client.
//!
//! A controller talks to a [`Target`]. That is a [`Client`] over gRPC, or a switch in the same
//! process. The client, TLS and the generated services need the feature `grpc`, which is on by default.
//!
//! ```
//! use homafab_p4runtime::{Action, Entry, Match};
//!
//! let entry = Entry::new("dscp_levels", [("dscp", Match::Exact(46))], Action::new("set_level", [("level", 7)]));
//! assert_eq!((entry.field("dscp"), entry.param("level")), (Some(Match::Exact(46)), Some(7)));
//! ```

#[cfg(feature = "grpc")]
mod client;
mod entry;
mod schema;
mod target;
#[cfg(feature = "grpc")]
mod tls;
pub mod value;

#[cfg(feature = "grpc")]
pub use client::{Client, ClientOptions};
pub use entry::{Action, Entry, Key, Match, MulticastGroup};
pub use schema::{ActionInfo, FieldInfo, MatchKind, Schema, TableInfo};
pub use target::{Error, Target};
#[cfg(feature = "grpc")]
pub use tls::{Tls, TlsError};
pub use tonic::{Code, Status};

/// The messages and services of the P4Runtime specification.
#[allow(missing_docs, clippy::all, rustdoc::all)]
pub mod proto {
    pub mod v1 {
        include!("generated/p4.v1.rs");
    }

    pub mod config {
        pub mod v1 {
            include!("generated/p4.config.v1.rs");
        }
    }
}

/// The largest gRPC message that either end accepts. A pipeline is the largest that is sent.
pub const MAX_MESSAGE: usize = 64 << 20;
