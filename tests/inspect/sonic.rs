//! `homafab cutoffs compute --format sonic`

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Map, Value, json};

use crate::common::{Finished, finish, homafab};

fn sonic(options: &str) -> Finished {
    finish(&mut homafab(&format!("cutoffs compute w4 --format sonic {options}")))
}

fn config(options: &str) -> Value {
    serde_json::from_str(&sonic(options).succeeded()).unwrap()
}

pub(crate) fn the_tables_give_each_level_a_strict_queue() {
    let options = "--ports Ethernet0-8/4,Ethernet-BP1 --uplinks Ethernet64 --unsched-bytes 60000 --priorities 4";
    let config = config(options);
    let ports: Vec<_> = config["PORT_QOS_MAP"].as_object().unwrap().keys().collect();
    assert_eq!(ports, ["Ethernet0", "Ethernet4", "Ethernet8", "Ethernet-BP1", "Ethernet64"]);
    // Follows a packet through the tables, as the switch does.
    let follow = |table: &str, name: &Value| config[table][name.as_str().unwrap()].clone();
    for port in ports {
        let maps = &config["PORT_QOS_MAP"][port];
        for (dscp, level) in [(0, "0"), (8, "1"), (16, "2"), (24, "3"), (56, "3"), (46, "0")] {
            let class = &follow("DSCP_TO_TC_MAP", &maps["dscp_to_tc_map"])[dscp.to_string()];
            assert_eq!(follow("TC_TO_QUEUE_MAP", &maps["tc_to_queue_map"])[class.as_str().unwrap()], level);
            let queue = &config["QUEUE"][format!("{port}|{level}")];
            assert_eq!(follow("SCHEDULER", &queue["scheduler"]), json!({ "type": "STRICT" }));
            let marking = queue.get("wred_profile").map(|name| follow("WRED_PROFILE", name));
            let threshold = marking.map(|profile| profile["green_min_threshold"].clone());
            assert_eq!(threshold, (port == "Ethernet64").then(|| json!("30000")));
        }
    }

    let sysctl = finish(&mut homafab("cutoffs compute w4 --format sysctl --unsched-bytes 60000 --priorities 4"));
    assert!(sonic(options).err.contains(&sysctl.succeeded()));
    assert!(sonic("").err.contains("Ethernet0 and Ethernet4 are examples"));
    assert_eq!(self::config("--ecn-threshold 1MB")["WRED_PROFILE"]["HOMA"]["red_max_threshold"], "1000000");
}

pub(crate) fn bad_ports_are_refused() {
    sonic("--ports Ethernet0|3").failed(2, "as SONiC names it");
    sonic("--ports 1,2").failed(2, "as SONiC names it");
    sonic("--ports Ethernet8-0").failed(2, "a range must rise");
    sonic("--ports Ethernet0-4000000000").failed(2, "at most 4096 ports");
    sonic("--ports Ethernet0-8 --uplinks Ethernet4").failed(2, "Ethernet4 is in both");
    finish(&mut homafab("cutoffs compute w4 --ports Ethernet0")).failed(2, "need `--format sonic`");
    let target = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let push = format!("cutoffs push w4 --format sonic --target {}", target.local_addr().unwrap());
    finish(&mut homafab(&push)).failed(2, "use `cutoffs compute --format sonic`");
}

/// A table, its YANG module and its keys, and for a map the leaves of its pairs.
type Model<'a> = (&'a str, &'a str, &'a [&'a str], Option<[&'a str; 2]>);

const MODELS: [Model<'_>; 8] = [
    ("PORT", "sonic-port", &["name"], None),
    ("DSCP_TO_TC_MAP", "sonic-dscp-tc-map", &["name"], Some(["dscp", "tc"])),
    ("TC_TO_QUEUE_MAP", "sonic-tc-queue-map", &["name"], Some(["tc", "qindex"])),
    ("TC_TO_PRIORITY_GROUP_MAP", "sonic-tc-priority-group-map", &["name"], Some(["tc", "pg"])),
    ("SCHEDULER", "sonic-scheduler", &["name"], None),
    ("WRED_PROFILE", "sonic-wred-profile", &["name"], None),
    ("PORT_QOS_MAP", "sonic-port-qos-map", &["ifname"], None),
    ("QUEUE", "sonic-queue", &["ifname", "qindex"], None),
];

/// CONFIG_DB's tables as YANG data. XML has no types, so it is the models that judge each value.
fn as_xml(config: &Value) -> String {
    let leaf = |name: &str, text: &str| format!("<{name}>{text}</{name}>");
    let mut xml = String::new();
    for (table, rows) in config.as_object().unwrap() {
        let (_, module, keys, pair) = MODELS.iter().find(|(known, ..)| known == table).unwrap();
        xml += &format!("<{module} xmlns='http://github.com/sonic-net/{module}'><{table}>");
        for (key, row) in rows.as_object().unwrap() {
            let keys = keys.iter().zip(key.split('|')).map(|(name, text)| leaf(name, text));
            let leaves = row.as_object().unwrap().iter().map(|(name, value)| match (pair, value.as_str().unwrap()) {
                (Some([from, to]), text) => leaf(table, &(leaf(from, name) + &leaf(to, text))),
                (None, text) => leaf(name, text),
            });
            xml += &leaf(&format!("{table}_LIST"), &keys.chain(leaves).collect::<String>());
        }
        xml += &format!("</{table}></{module}>");
    }
    xml
}

/// `HOMAFAB_SONIC_YANG` names a folder of the models, such as /usr/local/yang-models of a SONiC switch.
pub(crate) fn the_tables_follow_sonics_yang_models() {
    let (models, folder) =
        (PathBuf::from(std::env::var_os("HOMAFAB_SONIC_YANG").unwrap()), tempfile::tempdir().unwrap());
    let validate = |config: &Value| {
        fs::write(folder.path().join("config.xml"), as_xml(config)).unwrap();
        let modules = MODELS.iter().map(|model| model.1).chain(["sonic-device_metadata"]);
        let mut command = Command::new("yanglint");
        command.args(["-t", "config", "-p"]).arg(&models).args(modules.map(|name| models.join(format!("{name}.yang"))));
        finish(command.arg(folder.path().join("config.xml")))
    };
    for options in ["", "--ports Ethernet0-60/4 --uplinks Ethernet64-124/4 --priorities 3 --ecn-threshold 1GiB"] {
        let mut config = config(options);
        // The ports are the switch's own.
        let port = |lane: u32| (format!("Ethernet{lane}"), json!({ "lanes": lane.to_string(), "speed": "100000" }));
        config["PORT"] = Map::from_iter((0..128).step_by(4).map(port)).into();
        validate(&config).succeeded();
        for (pointer, wrong) in [
            ("/SCHEDULER/HOMA/type", "PRIORITY"),
            ("/QUEUE/Ethernet0|7/scheduler", "X"),
            ("/DSCP_TO_TC_MAP/HOMA/8", "99"),
        ] {
            let mut config = config.clone();
            *config.pointer_mut(pointer).unwrap() = wrong.into();
            let refused = validate(&config);
            let table = pointer.split('/').nth(1).unwrap();
            assert!(refused.status != Some(0) && refused.err.contains(&format!("{table}_LIST")), "{refused:?}");
        }
    }
}
