//! A trace of any format, once it has been read: operations, and what each waits for.

use std::time::Duration;

use homafab_workload::collective::{Kind, Layout};
use serde::{Deserialize, Serialize};

/// The index of a node in its graph.
pub(crate) type NodeId = u32;

/// The most operations in a trace, over all its ranks.
pub(crate) const MAX_NODES: usize = 5_000_000;
/// The latest start, and the longest computation.
pub(crate) const HOUR: Duration = Duration::from_secs(3_600);
/// The stream of a rank's CPU. Its time does not count as the GPU's.
pub(crate) const CPU_STREAM: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, Hash, Deserialize, Serialize)]
pub(crate) enum Action {
    /// Ends when it has arrived, or its response has.
    Send {
        to: u32,
        bytes: u64,
        response: Option<u64>,
    },
    Compute {
        stream: u32,
        duration: Duration,
    },
    /// The members of a group each have a node with the same `number`.
    Collective {
        kind: Kind,
        bytes: u64,
        group: u32,
        number: u32,
    },
    /// Fires a trigger, whose waits are at the rank `at`.
    Fire {
        trigger: u32,
        at: u32,
    },
    /// Ends when its trigger has fired `count` times more.
    Wait {
        trigger: u32,
        count: u32,
    },
    /// Ends at once. A receive is one of these, after its send.
    Join,
}

#[derive(Clone, Debug, Hash, Deserialize, Serialize)]
pub(crate) struct Node {
    pub rank: u32,
    pub action: Action,
    /// It starts no earlier than this, from the start of the measurement.
    pub start: Duration,
    /// And not before these have ended, at whichever rank.
    pub after: Vec<NodeId>,
    /// Whether all the later nodes of its rank wait for it.
    pub blocks: bool,
}

impl Node {
    pub(crate) fn new(rank: u32, action: Action) -> Self {
        Self { rank, action, start: Duration::ZERO, after: Vec::new(), blocks: false }
    }
}

/// Who takes part in a collective.
#[derive(Clone, Debug, PartialEq, Hash, Deserialize, Serialize)]
pub(crate) enum Members {
    Listed(Vec<u32>),
    /// Every rank, each in its group.
    Divided(Layout),
}

#[derive(Clone, Debug, Default, Hash, Deserialize, Serialize)]
pub(crate) struct Graph {
    /// In the order of their starts, and each after those that it waits for.
    pub nodes: Vec<Node>,
    pub groups: Vec<Members>,
    /// If given, the nodes are all rank 0's, and this many ranks each run them.
    pub copies: Option<u32>,
    /// What the user should know of how it was read.
    pub notes: Vec<String>,
}
