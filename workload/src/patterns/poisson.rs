//! Single messages that arrive as a Poisson process.

use homafab_base::settings::SettingError;
use homafab_topology::HostId;
use rand::RngExt;

use super::collectives::CollectiveJob;
use super::dealer;
use super::senders::{Fan, Senders};
use crate::collective::Kind;
use crate::program::{Op, Rank};
use crate::site::Site;
use crate::traffic::{Draw, Pace, Pacing, Pattern, Shape};

/// Timeouts allow for this many of the longest messages reaching a host at once.
const BURST: u32 = 2;

/// One process for the whole entry, whose every arrival goes between a random pair.
fn arrivals(pattern: impl Pattern + 'static, senders: Vec<HostId>, hosts: u32, mut draw: Draw) -> Vec<Rank> {
    let Pace::Rate { per_second, active } = draw.pace.clone() else { return Vec::new() };
    let (mut seconds, mut order) = (active.start, 0);
    dealer::ranks(senders, move |hands| {
        // The gaps are exponential: -ln(U) / rate.
        seconds -= (1.0 - draw.rng.random::<f64>()).ln() / per_second;
        if seconds >= active.end {
            return false;
        }
        let [sender, receiver] = pattern.random_pair(hosts, &mut draw);
        let size = draw.next_size();
        hands.give(sender, draw.sleep_until(seconds).blocking());
        hands.give(sender, Op::Send(draw.transfer(receiver, size, order)).after([]));
        order += 1;
        true
    })
}

/// Several hosts send to one.
#[derive(Clone, Debug)]
pub struct FanIn(Fan, u32);

impl FanIn {
    /// Fills in the defaults, and checks the settings.
    pub fn build(settings: &mut Senders, site: &Site) -> Result<Box<dyn Pattern>, SettingError> {
        Ok(Box::new(Self(settings.complete(site)?, site.hosts())))
    }
}

impl Pattern for FanIn {
    fn shape(&self) -> Shape {
        Shape::new(Pacing::Poisson, 1, BURST)
    }

    fn ranks(&self, draw: Draw) -> Vec<Rank> {
        let Self(fan, hosts) = self;
        arrivals(self.clone(), fan.senders(), *hosts, draw)
    }

    fn random_pair(&self, _: u32, draw: &mut Draw) -> [HostId; 2] {
        self.0.random_pair(draw)
    }
}

/// Every host sends to every other.
#[derive(Clone, Debug)]
pub struct AllToAll {
    hosts: u32,
}

impl AllToAll {
    /// Poisson arrivals, which have no settings; or with `rounds`, the collective.
    pub fn build(settings: &mut CollectiveJob, site: &Site) -> Result<Box<dyn Pattern>, SettingError> {
        if site.has_rounds {
            return settings.build(Kind::AllToAll, site);
        }
        if *settings != CollectiveJob::default() {
            return Err(SettingError::new("these keys are for the collective, which runs in steps: give `rounds`"));
        }
        Ok(Box::new(Self { hosts: site.hosts() }))
    }
}

impl Pattern for AllToAll {
    fn shape(&self) -> Shape {
        Shape { receivers_send: true, ..Shape::new(Pacing::Poisson, self.hosts, BURST) }
    }

    fn ranks(&self, draw: Draw) -> Vec<Rank> {
        arrivals(self.clone(), (0..self.hosts).map(HostId).collect(), self.hosts, draw)
    }
}
