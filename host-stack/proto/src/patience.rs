//! How long fast repair waits before it takes a missing packet for lost, and not for late.
//!
//! The wait is `1.25 + debt / 2048` RTTs. Each packet that turns out to have been sent twice in vain adds 512 to the debt,
//! and each that arrives once takes 1 off. So where packets are merely late, the wait grows until only one in 512 is
//! copied. RACK's reordering window (RFC 8985, section 6.2) adapts to the same signal.
//!
//! Short messages do not queue where long ones do, so each kind of wait has a debt of its own.

use homafab_base::Level;

/// With this debt the wait is 21 RTTs, which is past the usual RTO.
const MAX_DEBT: u32 = 20 * DEBT_PER_RTT;
const DEBT_PER_RTT: u32 = 2_048;
const DEBT_PER_COPY: u32 = 512;
const LEAST_WAIT: u32 = DEBT_PER_RTT * 5 / 4;

/// What is being waited for.
#[derive(Clone, Copy)]
pub(crate) enum Wait {
    /// The rest of a message whose length has this level in the cutoffs.
    ForRest(Level),
    /// A response, to a request of up to two packets or to a longer one.
    ForResponse { is_long: bool },
}

impl Wait {
    pub(crate) const FOR_RESPONSES: [Self; 2] =
        [Self::ForResponse { is_long: false }, Self::ForResponse { is_long: true }];

    fn index(self) -> usize {
        match self {
            Self::ForRest(level) => level.index(),
            Self::ForResponse { is_long } => Level::COUNT + usize::from(is_long),
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Patience([u32; Level::COUNT + 2]);

impl Patience {
    /// That many RTTs, in whichever unit `rtt` is.
    #[inline]
    pub(crate) fn times(&self, wait: Wait, rtt: u64) -> u64 {
        rtt.saturating_mul((LEAST_WAIT + self.0[wait.index()]).into()) / u64::from(DEBT_PER_RTT)
    }

    pub(crate) fn note_needless_copy(&mut self, wait: Wait) {
        self.0[wait.index()] = (self.0[wait.index()] + DEBT_PER_COPY).min(MAX_DEBT);
    }

    /// A packet has arrived once, for a message of this level.
    #[inline]
    pub(crate) fn note_packet(&mut self, level: Level) {
        for wait in Wait::FOR_RESPONSES.into_iter().chain([Wait::ForRest(level)]) {
            self.0[wait.index()] = self.0[wait.index()].saturating_sub(1);
        }
    }
}
