//! The tables that tell the program how fast its links are, so that it can keep account of their backlogs.

use homafab_base::{ByteSize, Link, Port};
use homafab_p4runtime::value::mask;
use homafab_p4runtime::{Action, Entry, Match, Target};

use crate::program::{TRIMMING, VIRTUAL_QUEUES};
use crate::settings::DEPTH_BITS;
use crate::{Change, Controller, DepthUnit, Error};

/// One, with the program's 32 bits of fraction.
pub(crate) const ONE: u128 = 1 << 32;

/// What a link sends in one tick of the switch's clock, with the program's fraction.
pub(crate) fn bytes_per_tick(link: &Link, unit: DepthUnit) -> u128 {
    ONE * u128::from(link.rate.bps()) / u128::from(8 * unit.scales().1)
}

impl<T: Target> Controller<T> {
    /// Has these ports mark ECN by a virtual queue that drains at their link's rate, and all others by real depth.
    ///
    /// `None` stands for every port that is not named.
    pub fn set_virtual_queues(
        &mut self,
        links: &[(Option<Port>, Link)],
        buffer: ByteSize,
        unit: DepthUnit,
    ) -> Result<Vec<Change>, Error> {
        let (bytes, ticks) = unit.scales();
        let per_byte = ONE / u128::from(bytes);
        self.set_by_port(VIRTUAL_QUEUES, links, |link| {
            let params = [
                ("per_byte", per_byte),
                ("per_frame", per_byte * u128::from(link.overhead)),
                ("per_tick", per_byte * u128::from(link.rate.bps()) / u128::from(8 * ticks)),
                ("limit", (per_byte * u128::from(buffer.0)).min(mask(DEPTH_BITS) * ONE)),
            ];
            Action::new("use_virtual_queue", params)
        })
    }

    /// Has these ports, and no others, trim the packets of hosts that opted in once half of `buffer` is in use.
    ///
    /// `None` stands for every port that is not named.
    pub fn set_trimming(
        &mut self,
        links: &[(Option<Port>, Link)],
        buffer: ByteSize,
        unit: DepthUnit,
    ) -> Result<Vec<Change>, Error> {
        self.set_trimming_by_port(&Vec::from_iter(links.iter().map(|(port, link)| (*port, (*link, buffer)))), unit)
    }

    /// The same with a buffer for each port.
    #[doc(hidden)]
    pub fn set_trimming_by_port(
        &mut self,
        ports: &[(Option<Port>, (Link, ByteSize))],
        unit: DepthUnit,
    ) -> Result<Vec<Change>, Error> {
        self.set_by_port(TRIMMING, ports, |(link, buffer)| {
            let buffer = u128::from(buffer.0).clamp(16, mask(32));
            let params = [
                ("per_tick", bytes_per_tick(link, unit)),
                ("per_byte", (8 * ONE).div_ceil(buffer)),
                ("buffer", buffer),
                ("overhead", link.overhead.into()),
            ];
            Action::new("trim_by_backlog", params)
        })
    }

    pub(crate) fn set_by_port<S>(
        &mut self,
        table: &str,
        ports: &[(Option<Port>, S)],
        action: impl Fn(&S) -> Action,
    ) -> Result<Vec<Change>, Error> {
        let entry = |(port, setting): &(Option<Port>, S)| {
            let key = port.map(|port| ("port", Match::Ternary(port.0.into(), mask(9))));
            Entry::new(table, key, action(setting)).with_priority(1 + i32::from(key.is_some()))
        };
        let wanted: Vec<_> = ports.iter().map(entry).collect();
        self.converge(|this| this.table_changes(table, &wanted))
    }
}
