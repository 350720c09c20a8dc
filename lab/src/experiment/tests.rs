use super::*;

const MINIMAL: &str = "topology: { hosts: 3 }\ntraffic:\n  - { pattern: incast, sizes: 10KB, load: 0.5 }\n";

fn parse(text: &str) -> Result<Experiment, String> {
    Experiment::parse(text, Path::new("test.yaml")).map_err(|error| error.to_string())
}

#[test]
fn the_filled_in_form_reads_back_as_the_same_experiment() {
    let rich = "
topology: { kind: leaf-spine, leaves: 2, spines: 2, hosts_per_leaf: 3, link: 10Gbit, uplink: 40Gbit }
faults: { loss: 1% }
traffic:
  - { name: '=a, b', pattern: gather, to: h6, sizes: 64KiB, rounds: 3 }
  - { pattern: all-to-all, sizes: 100, rate: 2.5/s, response: 1KB }
";
    for text in [MINIMAL, rich] {
        let experiment = parse(text).unwrap();
        assert_eq!(parse(&serde_json::to_string(&experiment).unwrap()), Ok(experiment));
    }
}

#[test]
fn a_file_as_windows_saves_it_reads_like_a_clean_one() {
    let saved = format!("\u{FEFF}# Title\r\n\r\n{}", MINIMAL.replace('\n', "\r\n"));
    let respelled = saved.replace("incast", "Incast").replace("10KB", "10 kb").replace("0.5", "50%");
    assert_eq!(parse(&respelled), parse(MINIMAL));
}

#[test]
fn rounds_have_no_warm_up_and_set_the_duration() {
    let experiment = parse(&MINIMAL.replace("load: 0.5", "rounds: 100")).unwrap();
    assert_eq!((experiment.warmup, experiment.duration), (Duration::ZERO, Duration::from_millis(175)));
}

#[test]
fn each_mistake_is_named_with_its_line_and_its_fix() {
    let cases = [
        ("sizes:", "szies:", 3, "did you mean `sizes`?"),
        ("traffic:", "homa.overcommit: 2\ntraffic:", 2, "`homa: { overcommit: ... }`"),
        ("10KB", "10 furlongs", 3, "one of B, KB, KiB"),
        ("10KB", "2000GB", 3, "from 1B to 1"),
        ("sizes:", "to: h4, sizes:", 3, "the hosts are h1 to h3"),
        ("sizes:", "hosts: h2-h3, to: h1, sizes:", 3, "h1 is not among this entry's `hosts`"),
        ("sizes:", "placement: random, sizes:", 3, "as in `hosts: 8`"),
        ("0.5", "1.2", 3, "from 0 to 1, as in 0.8"),
        ("0.5", ".nan", 3, "from 0 to 1"),
        ("0.5", "0.5, rounds: 2", 3, "exactly one of"),
        ("load: 0.5", "rate: 1e12/s", 3, "the limit is 5000000"),
        ("hosts: 3", "hosts: 1", 1, "in `topology.hosts`, it must be from 2 to 510"),
        ("traffic:", "homa: { overcommit: many }\ntraffic:", 2, "in `homa.overcommit`, it must be a whole number"),
        ("traffic:", "roce: { queue_pairs: 65 }\ntraffic:", 2, "in `roce.queue_pairs`, it must be from 1 to 64"),
        ("0.5", "0.5, compute: 1ms", 3, "in `traffic[0]`, unknown key \"compute\""),
        ("hosts: 3", "hosts: 3, link: 100", 1, "as in 100Mbit"),
        ("hosts: 3", "hosts: 3, kind: ring", 1, "star, leaf-spine"),
        ("traffic:", "transports: [homa, quic]\ntraffic:", 2, "homa, homa-linux, homa-udp, tcp, tcp-bbr"),
        ("traffic:", "seed: 1\nseed: 2\ntraffic:", 3, "duplicate"),
        ("pattern: incast, ", "", 3, "`pattern` is missing"),
    ];
    for (from, to, line, fix) in cases {
        let error = parse(&MINIMAL.replace(from, to)).unwrap_err();
        assert!(error.starts_with(&format!("test.yaml, line {line},")) && error.contains(fix), "{to}: {error}");
    }
    assert!(parse("# nothing\n").unwrap_err().contains("empty"));
}

fn sweep(keys: &str) -> Result<Sweep, String> {
    Sweep::parse(&format!("{MINIMAL}{keys}"), Path::new("test.yaml"), Overrides::default())
        .map_err(|error| error.to_string())
}

#[test]
fn any_key_can_be_swept_and_values_keep_their_spelling() {
    let keys = "sweep: { topology.link: [1Gbit], topology.hosts: [4], faults.loss: [0.010], traffic.traffic1.to: [h2] }\n\
                cases: [{ name: no, transports: [udp, roce] }]";
    let (label, experiment) = sweep(keys).unwrap().points.remove(0);
    assert_eq!(label.folder(), "no_faults.loss=0.010_topology.hosts=4_topology.link=1Gbit_traffic.traffic1.to=h2");
    let filled = &experiment.filled;
    let values = [
        &filled["topology"]["link"],
        &filled["topology"]["hosts"],
        &filled["faults"]["loss"],
        &filled["traffic"][0]["to"],
    ];
    assert_eq!(json!(values), json!(["1Gbit", 4, 0.01, "h2"]));
    assert_eq!(experiment.transports(), [Transport::Udp, Transport::Roce]);
}

#[test]
fn a_swept_key_that_does_not_exist_is_refused_at_its_line() {
    for (key, fix) in
        [("topology.lnik", "did you mean `link`?"), ("traffic.bulk.to", "no traffic entry"), ("seed.x", "single value")]
    {
        let error = sweep(&format!("sweep: {{ {key}: [1] }}")).unwrap_err();
        assert!(error.starts_with("test.yaml, line 4,"), "{error}");
        assert!(error.contains(fix), "{error}");
    }
}

#[test]
fn anchors_and_merges_work_and_deep_nesting_is_refused() {
    let text = "topology: { hosts: 3 }\ntraffic:\n  - &a { name: a, pattern: incast, sizes: 1000, load: &l 0.50 }\n  - { <<: *a, name: b, load: *l }";
    assert_eq!(parse(text).unwrap().filled["traffic"][1]["load"], 0.5);
    assert!(parse(&"[".repeat(100_000)).is_err());
}

#[test]
fn a_transport_that_replaces_a_built_in_one_may_bring_its_own_settings() {
    #[derive(serde::Deserialize, Serialize, schemars::JsonSchema)]
    struct Own {
        gain: u32,
    }
    impl homafab_transport::Settings for Own {
        const SECTION: &'static str = "swift";

        fn defaults(_: &homafab_transport::Path) -> Self {
            Self { gain: 7 }
        }
    }
    let mut registry = crate::Registry::default();
    registry.transport("swift", |_: &Own, path| homafab_baselines::transports::udp(path));
    let sweep = registry.parse(MINIMAL, Path::new("test.yaml"), Overrides::default()).unwrap();
    assert_eq!(sweep.single().unwrap().filled["swift"], json!({ "gain": 7 }));
}
