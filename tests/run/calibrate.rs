//! `homafab calibrate`. How well its costs predict is for `validation/hosts.py`, on an idle machine.

use crate::common::race::{folder_with, read_json, run_in};
use crate::common::{finish, homafab};

pub(crate) fn it_writes_costs_that_slow_a_simulation() {
    let folder = folder_with(
        "backend: sim\ntopology: { hosts: 2, link: 400Gbit }\ntransports: [homa]\n\
         sweep: { host_model: [none, costs.yaml] }\ntraffic: [{ pattern: incast, sizes: 100KB, rounds: 3 }]",
    );
    let calibrate = |options: &str| finish(homafab(&format!("calibrate {options}")).current_dir(&folder));
    calibrate("--transports hona").failed(2, "homa");
    calibrate("--out e.yaml").failed(2, "e.yaml exists");
    calibrate("--out nowhere/costs.yaml").failed(2, "cannot write");
    let printed = calibrate("--transports homa --repeats 1 --out costs.yaml").succeeded();
    assert!(printed.contains("homa: { per_packet: "), "{printed}");

    finish(&mut run_in(&folder, "--out out")).succeeded();
    let [free, costly] = ["none", "costs.yaml"].map(|model| {
        let results = read_json(&folder.path().join(format!("out/host_model={model}/results.json")));
        results["runs"][0]["traffic"][0]["p50_us"].as_f64().unwrap()
    });
    // No machine passes 70 packets through two veth pairs, one by one, in the 4 us that these links take.
    assert!(costly > 2.0 * free, "{costly} us, against {free} us");
}
