//! The receiver's half of RCCC: one pacer hands out credit at the link's rate, to each sender in turn.
//!
//! A sender that has been granted all that it asked for moves to an idle list. That list is served only when nobody is
//! asking, and until each has a window's worth in hand.

use std::collections::VecDeque;
use std::time::Duration;

use homafab_base::Time;
use homafab_transport::trimming::Trimmed;

use super::config::{Config, Credit};
use super::wire::ahead;

/// The share of the link that credit is granted for. The rest is for ACKs and trimmed headers.
const UTILISATION: f64 = 0.99;
const PACKETS_PER_PULL: u64 = 4;
/// What a pull is charged at least, so that those which only repeat a total are paced too.
const LEAST_CHARGE: u64 = 1_024;

#[derive(Clone, Copy, Default)]
struct Account {
    /// Both are totals in bytes, which wrap.
    granted: u32,
    target: u32,
    /// The one after the highest PSN that has been seen, whole or trimmed.
    seen: u32,
    is_drained: bool,
    is_active: bool,
    is_idle: bool,
}

impl Account {
    fn wanted(&self) -> u64 {
        ahead(self.target, self.granted).max(0) as u64
    }
}

/// What a packet says of its sender's needs.
pub(super) struct Demand {
    pub target: u32,
    /// Bytes that the sender does not know yet that it must send again.
    pub trimmed: u64,
    /// Whether it has nothing more to send.
    pub is_drained: bool,
    /// The packet's PSN. A probe has none, and gets a pull even if nothing is owed, in case the last was lost.
    pub psn: Option<u32>,
}

pub(super) struct Pull {
    pub receiver: usize,
    pub granted: u32,
    pub seen: u32,
}

/// Slows the credit when the bottleneck is in the core, which credit at the last hop's rate would overrun.
struct CoreWatch {
    /// The share of the full rate, from `least_rate` to 1.
    rate: f64,
    /// A little under what the core can carry for each host when all are busy.
    least_rate: f64,
    /// The smoothed share of marked packets.
    congestion: f64,
    calm_periods: i32,
    period_ends: Time,
    counts: Counts,
}

#[derive(Default)]
struct Counts {
    packets: f64,
    whole: f64,
    marked: f64,
    trimmed_in_core: f64,
}

impl CoreWatch {
    const TOLERATED: f64 = 0.3;
    const STEP: f64 = 0.01;
    /// After this many periods with no packet, the rate is back at 1.
    const RECOVERY: u32 = 10;

    fn catch_up(&mut self, now: Time, period: Duration) {
        self.period_ends = self.period_ends.max(now - period * Self::RECOVERY);
        while self.period_ends <= now {
            self.period_ends += period;
            let Counts { packets, whole, marked, trimmed_in_core } = std::mem::take(&mut self.counts);
            self.congestion = (self.congestion + marked / whole.max(1.0)) / 2.0;
            if trimmed_in_core > 0.0 || self.congestion > Self::TOLERATED {
                self.rate -= trimmed_in_core / packets.max(1.0);
                self.rate *= 1.0 - (self.congestion - Self::TOLERATED).max(0.0) / 2.0;
                self.calm_periods = 0;
            } else {
                self.rate += Self::STEP * if marked == 0.0 { 2f64.powi(self.calm_periods) } else { 1.0 };
                self.calm_periods = (self.calm_periods + 1).min(7);
            }
            self.rate = self.rate.clamp(self.least_rate, 1.0);
        }
    }
}

pub(super) struct Pacer {
    window: u64,
    /// By the index of the connection's receiver.
    accounts: Vec<Account>,
    active: VecDeque<usize>,
    idle: VecDeque<usize>,
    next_at: Time,
    core: Option<CoreWatch>,
}

impl Pacer {
    pub(super) fn new(credit: Credit) -> Self {
        let core = CoreWatch {
            rate: 1.0,
            least_rate: (0.9 / credit.oversubscription).max(CoreWatch::STEP),
            congestion: 0.0,
            calm_periods: 0,
            period_ends: Time::ZERO,
            counts: Counts::default(),
        };
        Self {
            window: credit.window,
            accounts: Vec::new(),
            active: VecDeque::new(),
            idle: VecDeque::new(),
            next_at: Time::ZERO,
            core: (credit.oversubscription > 1.0).then_some(core),
        }
    }

    /// Counts a data packet towards the state of the core.
    pub(super) fn observe(&mut self, now: Time, is_marked: bool, trimmed: Option<Trimmed>, config: &Config) {
        let Some(core) = &mut self.core else { return };
        core.catch_up(now, config.path.rtt * 3 / 2);
        core.counts.packets += 1.0;
        core.counts.whole += f64::from(trimmed.is_none());
        core.counts.marked += f64::from(trimmed.is_none() && is_marked);
        core.counts.trimmed_in_core += f64::from(trimmed == Some(Trimmed::InCore));
    }

    pub(super) fn ask(&mut self, receiver: usize, demand: &Demand) {
        self.accounts.resize(self.accounts.len().max(receiver + 1), Account::default());
        let account = &mut self.accounts[receiver];
        let asked = ahead(demand.target, account.granted).max(0) as u64;
        // No sender needs more than a window of new data and one to send again.
        let wanted = (account.wanted().max(asked) + demand.trimmed).min(2 * self.window);
        if wanted > 0 {
            account.target = account.granted.wrapping_add(wanted as u32);
        } else if ahead(demand.target, account.target) > 0 {
            account.target = demand.target;
        }
        account.is_drained = demand.is_drained;
        if let Some(psn) = demand.psn.filter(|psn| ahead(*psn, account.seen) >= 0) {
            account.seen = psn.wrapping_add(1);
        }
        let is_ahead = ahead(account.granted, account.target) as i64 >= self.window as i64;
        if wanted > 0 || demand.psn.is_none() {
            if !std::mem::replace(&mut account.is_active, true) {
                self.active.push_back(receiver);
            }
        } else if !account.is_drained && !is_ahead && !std::mem::replace(&mut account.is_idle, true) {
            self.idle.push_back(receiver);
        }
    }

    pub(super) fn deadline(&self) -> Option<Time> {
        (!self.active.is_empty() || !self.idle.is_empty()).then_some(self.next_at)
    }

    /// The next sender's turn, and its credit.
    fn next_turn(&mut self, most: u64) -> Option<(usize, u64)> {
        if let Some(receiver) = self.active.pop_front() {
            self.accounts[receiver].is_active = false;
            return Some((receiver, self.accounts[receiver].wanted().min(most)));
        }
        loop {
            let receiver = self.idle.pop_front()?;
            self.accounts[receiver].is_idle = false;
            if !self.accounts[receiver].is_drained {
                return Some((receiver, most));
            }
        }
    }

    pub(super) fn poll(&mut self, now: Time, config: &Config) -> Option<Pull> {
        if self.next_at > now {
            return None;
        }
        let (receiver, credit) = self.next_turn(PACKETS_PER_PULL * config.packet())?;
        let rate = UTILISATION * self.core.as_ref().map_or(1.0, |core| core.rate);
        let gap = config.path.link.time_for((credit.max(LEAST_CHARGE) as f64 / rate) as u64);
        self.next_at = self.next_at.max(now - config.path.send_ahead()) + gap;
        let account = &mut self.accounts[receiver];
        account.granted = account.granted.wrapping_add(credit as u32);
        let Account { granted, target, seen, is_drained, .. } = *account;
        // That puts it back in whichever list it now belongs in.
        self.ask(receiver, &Demand { target, trimmed: 0, is_drained, psn: Some(seen.wrapping_sub(1)) });
        Some(Pull { receiver, granted, seen })
    }
}
