//! Which controller is primary (P4Runtime specification, section 5).
//!
//! As in PI, and unlike the specification, the best backup takes over when the primary leaves.

use std::collections::BTreeMap;

use homafab_p4runtime::proto::v1::{self as p4, stream_message_response::Update};
use tokio::sync::mpsc;
use tonic::{Code, Status};

const MAX_CONTROLLERS: usize = 16;

pub(super) type Replies = mpsc::Sender<Result<p4::StreamMessageResponse, Status>>;

/// The controllers that have bid, by the number of their stream.
#[derive(Default)]
pub(super) struct Arbitration {
    controllers: BTreeMap<u64, (Option<u128>, Replies)>,
}

impl Arbitration {
    fn primary(&self) -> Option<u128> {
        self.controllers.values().filter_map(|(id, _)| *id).max()
    }

    pub(super) fn primary_stream(&self) -> Option<(u64, Replies)> {
        let primary = self.primary()?;
        let (stream, (_, replies)) = self.controllers.iter().find(|(_, (id, _))| *id == Some(primary))?;
        Some((*stream, replies.clone()))
    }

    /// A controller without an election id is always a backup.
    pub(super) fn bid(
        &mut self,
        device_id: u64,
        stream: u64,
        id: Option<u128>,
        replies: &Replies,
    ) -> Result<(), Status> {
        if let Some(id) = id
            && self.controllers.iter().any(|(other, (taken, _))| *other != stream && *taken == Some(id))
        {
            return Err(Status::invalid_argument(format!("another controller already has election id {id}")));
        }
        if self.controllers.len() >= MAX_CONTROLLERS && !self.controllers.contains_key(&stream) {
            return Err(Status::resource_exhausted(format!("{MAX_CONTROLLERS} controllers are connected already")));
        }
        let before = self.primary();
        self.controllers.insert(stream, (id, replies.clone()));
        let changed = self.primary() != before;
        self.announce(device_id, |other| changed || other == stream);
        Ok(())
    }

    pub(super) fn leave(&mut self, device_id: u64, stream: u64) {
        let before = self.primary();
        self.controllers.remove(&stream);
        let changed = self.primary() != before;
        self.announce(device_id, |_| changed);
    }

    /// As in PI, a request needs no election id while no controller has one.
    pub(super) fn require_primary(&self, id: Option<p4::Uint128>) -> Result<(), Status> {
        if id.map(u128::from) == self.primary() {
            Ok(())
        } else {
            Err(Status::permission_denied("only the primary controller may change the switch"))
        }
    }

    fn announce(&self, device_id: u64, to: impl Fn(u64) -> bool) {
        let primary = self.primary();
        for (_, (id, replies)) in self.controllers.iter().filter(|(stream, _)| to(**stream)) {
            let (code, message) = match primary {
                None => (Code::NotFound, "there is no primary"),
                Some(_) if *id == primary => (Code::Ok, "you are primary"),
                Some(_) => (Code::AlreadyExists, "another controller is primary"),
            };
            let update = Update::Arbitration(p4::MasterArbitrationUpdate {
                device_id,
                role: None,
                election_id: primary.map(Into::into),
                status: Some(tonic_types::Status { code: code as i32, message: message.into(), details: Vec::new() }),
            });
            // A controller that has stopped reading misses the news; its writes are still checked.
            let _ = replies.try_send(Ok(p4::StreamMessageResponse { update: Some(update) }));
        }
    }
}
