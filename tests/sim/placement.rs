//! Where an entry runs, and how long its transfers may be.

use std::collections::BTreeSet;
use std::fs;

use crate::common::finish;
use crate::common::race::{folder_with, read_json, run_in, sound_runs};

#[test]
fn entries_keep_to_their_hosts_and_a_permutation_pairs_each_once() {
    let folder = folder_with(
        "backend: sim\ntopology: { hosts: 12, link: 100Gbit }\ntransports: [homa, dctcp]\ntraffic:\n\
         - { name: a, pattern: incast, hosts: [h2-h3, h12], to: h12, sizes: 1KB, rounds: 1 }\n\
         - { name: b, pattern: all-reduce, hosts: 3, sizes: 3KB, rounds: 1 }\n\
         - { name: c, pattern: permutation, hosts: 6, placement: random, sizes: 1KB, rounds: 1 }",
    );
    finish(&mut run_in(&folder, "--out out")).succeeded();
    sound_runs(&folder.path().join("out"));
    let rows = fs::read_to_string(folder.path().join("out/messages.csv")).unwrap();
    let hosts = |entry: &str, column: usize| {
        let own = rows.lines().filter(|row| row.starts_with(&format!("homa,{entry},")));
        BTreeSet::from_iter(own.map(|row| row.split(',').nth(column).unwrap()[1..].parse::<u32>().unwrap()))
    };
    assert_eq!([hosts("a", 3), hosts("a", 4)], [[2, 3].into(), [12].into()]);
    assert_eq!(hosts("b", 3), [1, 4, 5].into());
    assert_eq!([hosts("c", 3), hosts("c", 4)], [(6..=11).collect(), (6..=11).collect()]);
}

#[test]
fn a_transfer_has_any_size_and_max_size_caps_it() {
    let folder = folder_with(
        "backend: sim\ntopology: { hosts: 4, link: 100Gbit, mtu: 9000 }\ntransports: [homa, dctcp, roce]\ntraffic:\n\
         - { pattern: incast, hosts: 2, sizes: 150MB, rounds: 1 }\n\
         - { pattern: incast, hosts: 2, sizes: sizes.csv, max_size: 1MB, rounds: 30 }",
    );
    fs::write(folder.path().join("sizes.csv"), "size,count\n1000,1\n9000000000,1\n").unwrap();
    finish(&mut run_in(&folder, "--out out")).succeeded();
    for run in read_json(&folder.path().join("out/results.json"))["runs"].as_array().unwrap() {
        let (long, capped) = (&run["traffic"][0], &run["traffic"][1]);
        assert_eq!(long["sent"], 1);
        assert!((12_000.0..12_800.0).contains(&long["finish_us"].as_f64().unwrap()), "{}", long["finish_us"]);
        assert_eq!(capped["buckets"][1]["max_bytes"], 1_000_000);
        assert_eq!(capped["capped"], capped["buckets"][1]["count"]);
    }
}
