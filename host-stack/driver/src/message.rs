//! What an endpoint's engine carries: the application's bytes, and a label beside them.

use std::ops::Range;

use bytes::Bytes;
use homafab_base::Time;
use homafab_proto::wire::Label;
use homafab_proto::{Body, Pieces, RpcId};

use crate::buffers;

#[derive(Debug)]
pub(crate) struct Message {
    pub bytes: Bytes,
    /// Linux Homa sends none.
    pub label: Option<Label>,
    /// For a request that has arrived: its timeout, counted from its first packet.
    pub deadline: Option<Time>,
}

impl Message {
    pub(crate) fn new(bytes: Bytes, label: Option<Label>) -> Self {
        Self { bytes, label, deadline: None }
    }
}

pub(crate) struct Arriving {
    pieces: Pieces,
    label: Option<Label>,
    deadline: Option<Time>,
}

impl Body for Message {
    type Partial = Arriving;

    fn length(&self) -> usize {
        self.bytes.len()
    }

    fn read(&self, range: Range<usize>, frame: &mut Vec<u8>) {
        self.bytes.read(range, frame);
    }

    fn shared(&self) -> Option<&Bytes> {
        Some(&self.bytes)
    }

    fn label(&self) -> Option<Label> {
        self.label
    }

    fn note_label(arriving: &mut Arriving, now: Time, label: Label) {
        if arriving.label.is_none() {
            arriving.label = Some(label);
            arriving.deadline = label.timeout().map(|timeout| now + timeout);
        }
    }

    fn begin(_: RpcId, length: usize) -> Arriving {
        Arriving { pieces: Pieces::new(length, buffers::take), label: None, deadline: None }
    }

    #[inline]
    fn write(arriving: &mut Arriving, offset: usize, bytes: &[u8]) {
        Bytes::write(&mut arriving.pieces, offset, bytes);
    }

    fn finish(Arriving { pieces, label, deadline }: Arriving) -> Self {
        Self { bytes: buffers::lend(pieces.into_buffer()), label, deadline }
    }

    fn held(&self) -> usize {
        self.bytes.held()
    }

    fn held_partial(arriving: &Arriving) -> usize {
        Bytes::held_partial(&arriving.pieces)
    }
}
