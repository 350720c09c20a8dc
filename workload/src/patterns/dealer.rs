//! Programs for ranks whose messages come from one random stream, which must be drawn in order.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use homafab_topology::HostId;

use crate::program::{Instruction, OpId, Rank};

/// The instructions that each host has been dealt, and has not read.
pub(super) struct Hands {
    unread: Vec<VecDeque<Instruction>>,
    dealt: Vec<OpId>,
}

impl Hands {
    pub(super) fn give(&mut self, host: HostId, instruction: Instruction) -> OpId {
        self.unread[host.index()].push_back(instruction);
        self.dealt[host.index()] += 1;
        self.dealt[host.index()] - 1
    }
}

/// A rank for each of `clients`. One that has run out calls `deal`, which gives out a little more, or returns false.
pub(super) fn ranks(clients: Vec<HostId>, deal: impl FnMut(&mut Hands) -> bool + Send + 'static) -> Vec<Rank> {
    let hosts = clients.iter().map(|host| host.index() + 1).max().unwrap_or(0);
    let table = Arc::new(Mutex::new((
        Hands { unread: (0..hosts).map(|_| VecDeque::new()).collect(), dealt: vec![0; hosts] },
        deal,
    )));
    let rank = |host: HostId| {
        let table = Arc::clone(&table);
        let next = move || {
            let (hands, deal) = &mut *table.lock().unwrap_or_else(PoisonError::into_inner);
            while hands.unread[host.index()].is_empty() && deal(hands) {}
            hands.unread[host.index()].pop_front()
        };
        Rank::new(host, std::iter::from_fn(next))
    };
    clients.into_iter().map(rank).collect()
}
