//! Messages over connections: the parts that TCP, iWARP and RoCE share. A congestion control needs none of this.
//!
//! A [`Dispatcher`] chooses each message's connection. A [`Body`] is its bytes, which a [`Reader`] checks at the far
//! end. On a byte stream, a [`Framing`] turns bodies into the records of an [`Outbox`], and back.

mod body;
mod dispatcher;
mod framing;
mod outbox;

pub use body::{Arrival, Body, Reader};
pub use dispatcher::{Dispatcher, Pooling, Route};
pub use framing::{BackToBack, Framing};
pub use outbox::{Outbox, Record};
