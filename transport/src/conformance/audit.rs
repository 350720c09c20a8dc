//! Holds the hosts' events against the messages that were sent.

use std::collections::BTreeMap;

use homafab_topology::HostId;

use crate::{Event, Message, MessageId};

struct Record {
    message: Message,
    has_request: bool,
    has_response: bool,
}

impl Record {
    /// The part that is still to arrive, if any.
    fn awaited(&self) -> Option<&'static str> {
        if !self.has_request {
            return Some("request");
        }
        (self.message.response.is_some() && !self.has_response).then_some("response")
    }

    fn describe(&self, part: &str) -> String {
        let Message { id, server, entry, bytes, response, .. } = self.message;
        let answer = response.map_or("one-way".into(), |bytes| format!("{bytes} back"));
        let (sequence, client) = (id.sequence, id.client);
        format!("the {part} of message {sequence} from {client} to {server} (entry {entry}, {bytes} bytes, {answer})")
    }
}

#[derive(Default)]
pub(super) struct Audit {
    records: BTreeMap<MessageId, Record>,
    /// By sender and receiver: the bytes that packets have brought, less those of the messages that were reported.
    unclaimed: BTreeMap<(HostId, HostId), u64>,
}

impl Audit {
    pub(super) fn start(&mut self, message: Message) {
        self.records.insert(message.id, Record { message, has_request: false, has_response: false });
    }

    pub(super) fn count_packet(&mut self, from: HostId, to: HostId, bytes: usize) {
        *self.unclaimed.entry((from, to)).or_default() += bytes as u64;
    }

    /// The length of the response that a request should get.
    pub(super) fn response_to(&self, id: MessageId) -> Option<u32> {
        self.records.get(&id)?.message.response
    }

    /// Takes what a host has told its application, and says what is wrong with it.
    pub(super) fn check(&mut self, host: HostId, event: Event, is_reliable: bool) -> Result<(), String> {
        let (Event::Request { id, .. } | Event::Response { id, .. } | Event::Failed(id)) = event;
        let Some(record) = self.records.get_mut(&id) else {
            return Err(format!("{host} reported message {} from {}, which was never sent", id.sequence, id.client));
        };
        let Message { server, bytes, response, .. } = record.message;
        let (part, from, to, bytes, is_intact, is_repeat) = match event {
            Event::Request { is_intact, .. } => {
                ("request", id.client, server, bytes, is_intact, std::mem::replace(&mut record.has_request, true))
            }
            Event::Response { is_intact, .. } => {
                let Some(bytes) = response.filter(|_| record.has_request) else {
                    return Err(format!("{} arrived, and was never sent", record.describe("response")));
                };
                ("response", server, id.client, bytes, is_intact, std::mem::replace(&mut record.has_response, true))
            }
            Event::Failed(_) if is_reliable || host != id.client => {
                return Err(format!("{host} gave up on {}", record.describe(record.awaited().unwrap_or("end"))));
            }
            Event::Failed(_) => return Ok(()),
        };
        let unclaimed = self.unclaimed.entry((from, to)).or_default();
        let problem = if host != to {
            format!("arrived at {host}")
        } else if is_repeat {
            "arrived twice".into()
        } else if !is_intact {
            "arrived damaged".into()
        } else if *unclaimed < u64::from(bytes) {
            "was reported before packets had brought that many bytes".into()
        } else {
            *unclaimed -= u64::from(bytes);
            return Ok(());
        };
        Err(format!("{} {problem}", record.describe(part)))
    }

    /// Names the first request or response that has not arrived.
    pub(super) fn first_missing(&self) -> Option<String> {
        self.records.values().find_map(|record| Some(record.describe(record.awaited()?)))
    }
}
