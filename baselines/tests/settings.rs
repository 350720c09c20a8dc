//! The rivals' settings, what they ask of the fabric, and where they refuse to run.

use std::time::Duration;

use homafab_base::units::Span;
use homafab_base::{BitRate, ByteSize};
use homafab_baselines::transports::{self, HpccSettings, RoceSettings, RoceSrSettings, SwiftSettings, UetSettings};
use homafab_transport::{Path, Settings, Transport, reliable};

fn path() -> Path {
    Path::new(BitRate::from_mbps(100_000), Duration::from_micros(4))
}

fn completed<S: Settings>(change: impl FnOnce(&mut S)) -> Result<S, Option<&'static str>> {
    let mut settings = S::defaults(&path());
    change(&mut settings);
    settings.complete(&path()).map_err(|error| error.key)?;
    Ok(settings)
}

fn keys(settings: impl Settings) -> Vec<String> {
    serde_json::to_value(settings).unwrap().as_object().unwrap().keys().cloned().collect()
}

#[test]
fn sections_have_the_keys_of_the_experiment_file() {
    assert_eq!(
        keys(reliable::Settings::defaults(&path())),
        ["rto_min", "connections", "ecn", "ecn_threshold", "dctcp_threshold", "short_bytes"]
    );
    assert_eq!(
        keys(RoceSettings::defaults(&path())),
        ["pfc", "dcqcn", "timeout", "queue_pairs", "ecn_threshold", "mark_on_dequeue", "short_bytes"]
    );
}

#[test]
fn a_value_out_of_range_names_its_key() {
    assert_eq!(completed::<reliable::Settings>(|tcp| tcp.connections = 0), Err(Some("connections")));
    assert_eq!(completed::<RoceSettings>(|roce| roce.ecn_threshold = ByteSize(1 << 30)), Err(Some("ecn_threshold")));
}

#[test]
fn roces_timeout_is_longer_under_pfc_unless_it_is_given() {
    let timeout =
        |pfc, given| completed::<RoceSettings>(|roce| (roce.pfc, roce.timeout) = (pfc, given)).unwrap().timeout;
    assert!(timeout(true, None) > timeout(false, None));
    let given = Some(Span(Duration::from_millis(3)));
    assert_eq!(timeout(true, given), given);
}

#[test]
fn roce_takes_the_largest_payload_that_fits() {
    let mtus = [576, 1_500, 9_000].map(|mtu| {
        let mut path = path();
        path.mtu = mtu;
        transports::roce(&RoceSettings::defaults(&path), &path).unwrap().needs().mtu
    });
    assert_eq!(mtus, [512 + 44, 1_024 + 44, 4_096 + 44]);
}

#[test]
fn the_models_keep_their_own_packets_unless_an_mtu_is_given() {
    let payloads = |mtu, is_given| {
        let mut path = path();
        (path.mtu, path.is_mtu_given) = (mtu, is_given);
        let settings = RoceSettings::defaults(&path);
        [transports::infiniband, transports::omni_path].map(|build| build(&settings, &path).unwrap().needs().mtu - 44)
    };
    assert_eq!(payloads(1_500, false), [4_096, 8_192]);
    assert_eq!(payloads(1_500, true), [1_024, 1_024]);
    assert_eq!(payloads(576, true), [512, 512]);
    assert_eq!(payloads(9_216, true), [4_096, 8_192]);
}

#[test]
fn thresholds_are_a_few_packets_at_any_mtu() {
    let mut path = Path::new(BitRate::from_mbps(1_000), Duration::from_micros(4));
    path.mtu = 9_216;
    let (tcp, roce) = (reliable::Settings::defaults(&path), RoceSettings::defaults(&path));
    assert_eq!([tcp.ecn_threshold, tcp.short_bytes, roce.short_bytes], [ByteSize(2 * 9_216); 3]);
    assert_eq!(roce.ecn_threshold, ByteSize(8 * 9_216));
}

#[test]
fn what_cannot_run_says_why() {
    let (mut path, roce) = (path(), RoceSettings::defaults(&path()));
    let bbr = transports::tcp_bbr(&reliable::Settings::defaults(&path), &path).unwrap();
    assert!(bbr.obstacle().unwrap().contains("no model of BBR"));
    assert_eq!(transports::infiniband(&roce, &path).unwrap().obstacle(), None);
    path.has_faults = true;
    assert!(transports::infiniband(&roce, &path).unwrap().obstacle().unwrap().contains("faults"));
    path.is_live = true;
    assert!(transports::omni_path(&roce, &path).unwrap().obstacle().unwrap().contains("--backend sim"));
    path.is_routed = true;
    assert!(transports::roce_v1(&roce, &path).err().unwrap().message.contains("routed"));
}

#[test]
fn dctcp_is_marked_from_a_quarter_of_the_bdp_and_cubic_from_half() {
    // The BDP is 50 KB.
    let settings = reliable::Settings::defaults(&path());
    let threshold = |transport: Box<dyn Transport>| transport.needs().marking.unwrap().threshold;
    assert_eq!(threshold(transports::tcp(&settings, &path()).unwrap()), ByteSize(25_000));
    assert_eq!(threshold(transports::dctcp(&settings, &path()).unwrap()), ByteSize(12_500));
    assert_eq!(threshold(transports::iwarp(&settings, &path()).unwrap()), ByteSize(12_500));
}

#[test]
fn uets_defaults_are_those_of_htsim_and_follow_from_whether_switches_trim() {
    // htsim's reference fabric, whose BDP is 29 packets of 4,150 link bytes.
    let mut path = Path::new(BitRate::from_mbps(100_000), Duration::from_nanos(9_348));
    (path.mtu, path.buffer) = (4_112, ByteSize(1_000_000));
    let on = |path: Path| {
        let mut settings = UetSettings::defaults(&path);
        settings.complete(&path).unwrap();
        (settings, [settings.target_delay, settings.timeout].map(|span| span.unwrap().0.as_nanos()))
    };
    let (settings, times) = on(path);
    assert_eq!([settings.trim_threshold, settings.ecn_threshold], [29, 24].map(|packets| ByteSize(packets * 4_150)));
    assert_eq!(times, [7_011, 72_768]);
    path.is_stock = true;
    assert_eq!(on(path).1, [9_348, 175_000]);
}

/// Every experiment completes every section, so a default out of range would refuse a race that does not use it.
#[test]
fn defaults_are_in_range_on_the_most_extreme_paths() {
    fn check<S: Settings>(path: &Path) {
        assert_eq!(S::defaults(path).complete(path), Ok(()), "{} on {path:?}", S::SECTION);
    }
    for (bps, nanos) in [(1_000, 30_000_000_000), (1_000_000_000_000, 1), (51_200_000_000_000, 2_000_000_000)] {
        for (mtu, buffer) in [(576, 4 << 10), (9_216, 2 * 9_216), (1_500, 1 << 30)] {
            let mut path = Path::new(BitRate::from_bps(bps), Duration::from_nanos(nanos));
            (path.mtu, path.buffer) = (mtu, ByteSize(buffer));
            check::<UetSettings>(&path);
            check::<RoceSrSettings>(&path);
            check::<SwiftSettings>(&path);
            check::<HpccSettings>(&path);
        }
    }
}
