//! How a lab's message rides in an RPC: its name in the RPC id, and its bytes made and checked on the fly.
//!
//! A call's id is `(client + 1) << 32`, plus twice the message's sequence. So message 3 of `h1` is `0x1_0000_0006`.

use std::ops::Range;

use homafab_base::packet::Payload;
use homafab_topology::HostId;
use homafab_transport::payload::{Check, Integrity};
use homafab_transport::{MessageId, payload};

use crate::{Body, RpcId};

/// The client's RPC id for a message. `None` past the 2^31 messages of one host that ids have room for.
pub(super) fn rpc_id(id: MessageId) -> Option<u64> {
    Some((u64::from(id.client.0) + 1) << 32 | u64::from(id.sequence.checked_mul(2)?))
}

/// The message that an RPC id stands for, at either end.
pub(super) fn message_id(rpc: RpcId) -> Option<MessageId> {
    let client = ((rpc.id >> 32) as u32).checked_sub(1)?;
    Some(MessageId { client: HostId(client), sequence: rpc.id as u32 / 2 })
}

/// A request or a response whose bytes are never held.
pub(super) struct Generated {
    key: u64,
    length: u32,
    /// How it has arrived.
    pub integrity: Integrity,
}

impl Generated {
    pub(super) fn new(id: MessageId, is_response: bool, length: u32) -> Self {
        Self { key: payload::key(id, is_response), length, integrity: Integrity::Intact }
    }
}

pub(super) struct Arriving {
    check: Check,
    length: u32,
}

impl Body for Generated {
    type Partial = Arriving;

    fn length(&self) -> usize {
        self.length as usize
    }

    fn read(&self, range: Range<usize>, out: &mut Vec<u8>) {
        payload::generate(self.key, range, out);
    }

    fn may_elide(&self) -> bool {
        true
    }

    fn begin(rpc: RpcId, length: usize) -> Arriving {
        // What arrives at a client is a response. The host discards an RPC that stands for no message.
        let key = message_id(rpc).map_or(0, |id| payload::key(id, rpc.is_client()));
        Arriving { check: Check::new(key, length), length: length as u32 }
    }

    fn write(arriving: &mut Arriving, offset: usize, bytes: &[u8]) {
        arriving.check.add(offset, Payload::new(bytes, 0));
    }

    #[inline]
    fn write_elided(arriving: &mut Arriving, offset: usize, length: usize) {
        arriving.check.add(offset, Payload::new(&[], length));
    }

    /// What has arrived is never sent on, so it needs no key.
    fn finish(Arriving { check, length }: Arriving) -> Self {
        Self { key: 0, length, integrity: check.finish() }
    }

    fn held(&self) -> usize {
        0
    }

    fn held_partial(_: &Arriving) -> usize {
        0
    }
}
