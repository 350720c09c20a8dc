//! `homafab decode`, on captures of the Linux module.

mod common;

use common::{finish, homafab};
use serde_json::Value;

const CAPTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/host-stack/proto/tests/captures");

fn decode(arguments: &str) -> common::Finished {
    finish(homafab(&format!("decode {arguments}")).current_dir(CAPTURES))
}

#[test]
fn pcap_and_pcapng_print_as_text() {
    let v4 = decode("linux-ipv4.pcap").succeeded();
    assert!(v4.contains("> 10.0.0.1:4000  level 6  id") && v4.contains("DATA 1424+1 of 1425, incoming 1425"), "{v4}");
    assert!(v4.contains("CUTOFFS [0, 0, 0, 0, 1000000, 15000, 2800, 200], version 1"));
    assert!(decode("linux-ipv6.pcapng").succeeded().contains("> [fd00::1]:4000"));
}

#[test]
fn payload_lengths_come_from_the_ip_header_when_the_capture_kept_less() {
    let packets: Vec<Value> =
        serde_json::from_str(&decode("linux-1mb-headers.pcap --format json").succeeded()).unwrap();
    let from_linux = packets.iter().filter(|packet| packet["type"] == "DATA" && packet["src"] == "10.0.0.2");
    assert_eq!(from_linux.map(|packet| packet["payload_bytes"].as_u64().unwrap()).sum::<u64>(), 1_000_000);
    assert!(packets.iter().any(|packet| packet["error"] == "the capture kept only 56 of its 80 bytes"));
}

#[test]
fn a_cut_capture_gives_what_it_has_and_says_so() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, &std::fs::read(format!("{CAPTURES}/linux-ipv4.pcap")).unwrap()[..5_000]).unwrap();
    let cut = decode(&format!("{} --format json", file.path().display()));
    cut.failed(2, "cut short after");
    assert!(!serde_json::from_str::<Vec<Value>>(&cut.out).unwrap().is_empty());
    decode("README.md").failed(2, "not a pcap or pcapng file");
}
