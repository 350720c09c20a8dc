//! Every rival that can be simulated, through loss, duplication, reordering and incast.

use homafab_base::settings::SettingError;
use homafab_baselines::transports::{self, Balancing, RoceSettings, RoceSrSettings, UetSettings};
use homafab_transport::{Path, Settings, Transport, conformance};

type Build<S> = fn(&S, &Path) -> Result<Box<dyn Transport>, SettingError>;

fn check<S: Settings>(build: Build<S>, change: fn(&mut S)) {
    let make = |path: &Path| {
        let mut settings = S::defaults(path);
        change(&mut settings);
        settings.complete(path).unwrap();
        build(&settings, path).unwrap()
    };
    conformance::check(make).assert_passed();
}

macro_rules! with_defaults {
    ($($name:ident),*) => {$(
        #[test]
        fn $name() {
            check(transports::$name, |_| {});
        }
    )*};
}

with_defaults!(tcp, tcp_prio, dctcp, iwarp, roce, roce_prio, roce_v1, infiniband, omni_path);
with_defaults!(uet, uet_prio, uet_rccc, roce_sr, roce_sr_prio, swift, hpcc);

fn check_at_both_ends<S: Settings>(build: Build<S>) {
    for mtu in [576, 9_216] {
        conformance::check_with_mtu(mtu, |path| build(&S::defaults(path), path).unwrap()).assert_passed();
    }
}

#[test]
fn tcp_and_iwarp_at_the_smallest_and_the_largest_mtu() {
    for build in [transports::tcp, transports::dctcp, transports::iwarp] {
        check_at_both_ends(build);
    }
}

#[test]
fn roce_and_the_models_at_the_smallest_and_the_largest_mtu() {
    for build in [transports::roce, transports::roce_v1, transports::infiniband, transports::omni_path] {
        check_at_both_ends(build);
    }
}

#[test]
fn udp_at_the_smallest_and_the_largest_mtu() {
    for mtu in [576, 9_216] {
        conformance::check_with_mtu(mtu, |path| transports::udp(path).unwrap()).assert_passed();
    }
}

#[test]
fn tcp_on_one_connection() {
    check(transports::tcp, |settings| settings.connections = 1);
}

#[test]
fn iwarp_on_one_connection() {
    check(transports::iwarp, |settings| settings.connections = 1);
}

#[test]
fn roce_without_pfc() {
    check(transports::roce, |settings: &mut RoceSettings| settings.pfc = false);
}

#[test]
fn uet_with_mrcs_rule_and_reps_on_one_warm_connection() {
    check(transports::uet, |uet: &mut UetSettings| {
        (uet.mrc, uet.balancing, uet.connections, uet.warm) = (true, Balancing::Reps, 1, true);
    });
}

#[test]
fn uet_rccc_without_trimming() {
    check(transports::uet_rccc, |settings: &mut UetSettings| settings.trim = false);
}

#[test]
fn roce_sr_without_pfc() {
    check(transports::roce_sr, |settings: &mut RoceSrSettings| settings.pfc = false);
}

#[test]
fn hpcc_with_its_longer_headers_at_the_smallest_and_the_largest_mtu() {
    check_at_both_ends(transports::hpcc);
}

#[test]
fn udp() {
    conformance::check(|path| transports::udp(path).unwrap()).assert_passed();
}
