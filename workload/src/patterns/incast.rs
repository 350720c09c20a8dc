//! Rounds in which many hosts send to one at the same instant.

use std::iter::once;

use homafab_base::settings::SettingError;
use homafab_topology::HostId;

use super::senders::{Fan, Senders};
use crate::program::{Instruction, Op, OpId, Rank};
use crate::site::Site;
use crate::traffic::{Draw, Pace, Pacing, Pattern, Shape};

/// One client's part in every round. `servers` has each of its servers, with that message's place in the round.
pub(super) fn rank(client: HostId, servers: Vec<(u64, HostId)>, width: u32, mut draw: Draw) -> Rank {
    let (pace, timing, count) = (draw.pace.clone(), draw.clone(), servers.len() as u64);
    let clients = (u64::from(width) / count) as u32;
    let mut sends = move |round: u64| -> Vec<Instruction> {
        let send = |(place, server): &(u64, HostId)| {
            let order = round * u64::from(width) + place;
            let size = draw.nth_size(order);
            Op::Send(draw.transfer(*server, size, order)).after([])
        };
        servers.iter().map(send).collect()
    };
    match pace {
        Pace::Rate { per_second, active } => {
            // One round falls on the start of the measurement, or of the entry, however long the period is.
            let (period, anchor) = ((f64::from(width) / per_second).min(f64::MAX), active.start.max(0.0));
            let starts = (((active.start - anchor) / period) as i64..).map(move |round| anchor + round as f64 * period);
            let rounds = starts.take_while(move |seconds| *seconds < active.end).zip(0..);
            let program = rounds
                .flat_map(move |(seconds, round)| once(timing.sleep_until(seconds).blocking()).chain(sends(round)));
            Rank::new(client, program)
        }
        Pace::Rounds(rounds) => {
            let program = (0..u64::from(rounds)).flat_map(move |round| {
                // The program opens with a sleep, and each round has its sends and a barrier.
                let first_send: OpId = 1 + round * (count + 1);
                let barrier = Op::Barrier { tag: round, ranks: clients }.after(first_send..first_send + count);
                sends(round).into_iter().chain([barrier.blocking()])
            });
            Rank::new(client, once(Op::SleepUntil(timing.warmup).blocking()).chain(program))
        }
    }
}

/// All the senders send to the receiver at once.
#[derive(Debug)]
pub struct Incast(Fan);

impl Incast {
    /// Fills in the defaults, and checks the settings.
    pub fn build(settings: &mut Senders, site: &Site) -> Result<Box<dyn Pattern>, SettingError> {
        Ok(Box::new(Self(settings.complete(site)?)))
    }
}

impl Pattern for Incast {
    fn shape(&self) -> Shape {
        Shape::new(Pacing::Rounds, 1, self.0.width())
    }

    fn ranks(&self, draw: Draw) -> Vec<Rank> {
        let senders = (0..).zip(self.0.senders());
        senders
            .map(|(place, sender)| rank(sender, vec![(place, self.0.receiver)], self.0.width(), draw.clone()))
            .collect()
    }

    fn random_pair(&self, _: u32, draw: &mut Draw) -> [HostId; 2] {
        self.0.random_pair(draw)
    }
}

/// The receiver calls all the senders at once, and they answer with the sizes.
#[derive(Debug)]
pub struct Gather(Fan);

impl Gather {
    /// Fills in the defaults, and checks the settings.
    pub fn build(settings: &mut Senders, site: &Site) -> Result<Box<dyn Pattern>, SettingError> {
        Ok(Box::new(Self(settings.complete(site)?)))
    }
}

impl Pattern for Gather {
    fn shape(&self) -> Shape {
        Shape { pulls: true, ..Shape::new(Pacing::Rounds, 1, self.0.width()) }
    }

    fn ranks(&self, draw: Draw) -> Vec<Rank> {
        vec![rank(self.0.receiver, (0..).zip(self.0.senders()).collect(), self.0.width(), draw)]
    }

    fn random_pair(&self, _: u32, draw: &mut Draw) -> [HostId; 2] {
        self.0.random_pair(draw)
    }
}
