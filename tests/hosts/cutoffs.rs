//! `homafab cutoffs` against `homafab switch`, with traffic on real interfaces.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use homafab_base::frame::{IpHeader, IpPacket};
use homafab_base::io::{FrameIo, PacketSocket, interface};
use homafab_base::{Cutoffs, Level};
use homafab_controller::{Controller, Policy};
use homafab_p4runtime::{Client, ClientOptions};
use homafab_proto::wire::{Content, Data, PROTOCOL, Packet};
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::common::{Daemon, Finished, finish, homafab};
use crate::wire::Namespace;

pub(crate) const TARGET: &str = "--target 127.0.0.1:9559";

/// A namespace with two interfaces, each joined to a host. The thread ends up in the first.
pub(crate) fn wired() -> [Namespace; 3] {
    let spaces = [(); 3].map(|()| Namespace::create());
    for host in 1..=2 {
        spaces[0].join(&format!("port{host}"), &spaces[host], 1500, &[&format!("10.0.0.{host}/24")]);
    }
    spaces[0].enter();
    spaces
}

pub(crate) fn switch(arguments: &str) -> Daemon {
    let switch = Daemon::start(&mut homafab(&format!("switch {arguments}")));
    switch.wait_for("serves P4Runtime");
    switch
}

pub(crate) fn cutoffs(arguments: &str) -> Finished {
    finish(&mut homafab(&format!("cutoffs {arguments}")))
}

pub(crate) fn json(arguments: &str) -> Value {
    serde_json::from_str(&cutoffs(&format!("{arguments} --format json")).succeeded()).unwrap()
}

pub(crate) fn get(address: &str, path: &str) -> String {
    let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    write!(stream, "GET {path} HTTP/1.1\r\nHost: test\r\n\r\n").unwrap();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

pub(crate) fn a_push_makes_a_bare_switch_forward_and_classify() {
    let spaces = wired();
    let _switch = switch("-i 1@port1 -i 2@port2 --rate 100Mbit");
    assert!(cutoffs(&format!("push w3 {TARGET} --dry-run")).succeeded().contains("would install the P4 program"));
    cutoffs(&format!("show {TARGET}")).failed(1, "no program yet");
    assert!(cutoffs(&format!("push w3 {TARGET}")).succeeded().contains("installed the P4 program"));
    assert!(cutoffs(&format!("push w3 {TARGET}")).succeeded().contains("nothing to change"));
    let numbers = json("compute w3")["cutoffs"].to_string().replace(['[', ']'], "");
    assert!(cutoffs(&format!("push --cutoffs {numbers} {TARGET}")).succeeded().contains("nothing to change"));
    cutoffs(&format!("push --cutoffs {numbers} --priorities 4 {TARGET}")).failed(2, "only the first 4");
    cutoffs(&format!("push --cutoffs 1,2 {TARGET}")).failed(2, "eight numbers");
    cutoffs(&format!("push w5 {TARGET} --destination 10.0.0.2")).succeeded();

    spaces[2].enter();
    let server = Daemon::start(&mut homafab("serve -i eth0 --port 4000"));
    server.wait_for("serving");
    spaces[1].enter();
    finish(&mut homafab("ping 10.0.0.2:4000 -i eth0 --size 30000 --count 4")).succeeded();
    spaces[0].enter();
    let (shown, w3, w5) = (json(&format!("show {TARGET}")), json("compute w3"), json("compute w5"));
    assert_eq!((&shown["cutoffs"], &shown["destinations"]["10.0.0.2"]), (&w3["cutoffs"], &w5["cutoffs"]));
    for (port, plan) in [(1, w3), (2, w5)] {
        let level = serde_json::from_value::<Cutoffs>(plan["cutoffs"].clone()).unwrap().level_for(30_000).get();
        let queue =
            shown["queues"].as_array().unwrap().iter().find(|queue| queue["port"] == port && queue["level"] == level);
        assert!(queue.unwrap()["bytes"].as_u64() > Some(120_000), "{shown}");
    }
}

pub(crate) fn a_thousand_pushes_under_traffic_lose_and_misclassify_nothing() {
    // For these lengths no two of the four sets of cutoffs agree, and none gives the sender's level 0.
    const LENGTHS: [u32; 2] = [150, 250];
    let plans = [[&[100, 200][..], &[]], [&[10, 20, 30, 200], &[10, 20, 30, 40, 50]]].map(|[own, shared]| {
        let mut policy = Policy::uniform(Cutoffs::from_limits(Level::HIGHEST, shared));
        policy.destinations.insert([10, 0, 0, 2].into(), Cutoffs::from_limits(Level::HIGHEST, own));
        policy
    });
    let spaces = wired();
    let _switch = switch("-i 1@port1 -i 2@port2");
    cutoffs(&format!("push w1 {TARGET}")).succeeded();
    let mut controller = Controller::attach(
        Client::connect(ClientOptions { election_id: Some(2), ..ClientOptions::new("127.0.0.1:9559") }).unwrap(),
    )
    .unwrap();
    controller.push(&plans[0]).unwrap();
    let [mut from, mut to] =
        [1, 2].map(|host| (spaces[host].enter(), PacketSocket::open(&interface("eth0").unwrap()).unwrap()).1);

    let mut by_plan = [0; 2];
    std::thread::scope(|scope| {
        let pusher = scope
            .spawn(|| (1..=1_000).for_each(|push| assert!(!controller.push(&plans[push % 2]).unwrap().is_empty())));
        while !pusher.is_finished() {
            for (host, message_length) in [2, 7].into_iter().flat_map(|host| LENGTHS.map(|length| (host, length))) {
                let data = Data {
                    message_length,
                    incoming: 1,
                    offset: 0,
                    ack: None,
                    cutoff_version: 0,
                    retransmit: false,
                    extensions: Default::default(),
                    payload: b"x",
                };
                let (packet, mut frame) =
                    (Packet { src_port: 1, dst_port: 1, sender_id: 2, content: Content::Data(data) }, Vec::new());
                IpHeader { src: [10, 0, 0, 1].into(), dst: [10, 0, 0, host].into(), protocol: PROTOCOL, tos: 0 }
                    .build(&mut frame, |frame| packet.emit(frame));
                from.send(&frame);
            }
            from.flush();
            let (mut awaited, start) = (4, Instant::now());
            while awaited > 0 {
                assert!(start.elapsed() < Duration::from_secs(30), "a packet was lost");
                std::thread::yield_now();
                to.receive(&mut |frame| {
                    let Some(ip) = IpPacket::from_frame(frame).ok().filter(|ip| ip.header.protocol == PROTOCOL) else {
                        return;
                    };
                    let Content::Data(data) = Packet::parse(ip.payload).unwrap().content else { return };
                    let fits = |plan: &Policy| {
                        plan.cutoffs_for(Some(ip.header.dst)).unwrap().level_for(data.message_length) == ip.level()
                    };
                    by_plan[plans.iter().position(fits).expect("a packet met a mix of plans")] += 1;
                    awaited -= 1;
                })
                .unwrap();
            }
        }
    });
    eprintln!("packets by each plan: {by_plan:?}");
    assert!(by_plan.iter().all(|packets| *packets > 0));
}

pub(crate) fn watch_measures_pushes_tells_hosts_and_outlives_the_switch_and_its_primary() {
    let spaces = wired();
    let mut first_switch = switch("-i 1@port1 -i 2@port2");
    let admin = Daemon::start(&mut homafab("serve -i lo --port 1 --admin 9560"));
    admin.wait_for("serving");
    let watch = |arguments: &str| {
        Daemon::start(&mut homafab(&format!("cutoffs watch {TARGET} --interval 50ms --min-messages 20 {arguments}")))
    };
    let mut primary = watch("--election-id 5 --metrics 9561 --host 127.0.0.1:9560 --priorities 3");
    primary.wait_for("P4 program newly installed");
    cutoffs(&format!("push w1 {TARGET}")).failed(1, "another controller is primary, with election id 5");

    spaces[2].enter();
    let server = Daemon::start(&mut homafab("serve -i eth0 --port 4000"));
    server.wait_for("serving");
    spaces[1].enter();
    finish(&mut homafab("ping 10.0.0.2:4000 -i eth0 --size 20 --count 30")).succeeded();
    spaces[0].enter();
    let (expected, start) = (serde_json::json!([1_000_000, 1_000_000, 1_000_000, 0, 0, 0, 0, 0]), Instant::now());
    while !get("127.0.0.1:9561", "/metrics").contains("homafab_pushes_total{switch=\"127.0.0.1:9559\"} 1") {
        assert!(start.elapsed() < Duration::from_secs(60), "watch never pushed");
    }
    assert!(get("127.0.0.1:9560", "/cutoffs").contains(&expected.to_string()));

    first_switch.stop(Signal::SIGKILL);
    primary.wait_for("trying again");
    let _second_switch = switch("-i 1@port1 -i 2@port2");
    primary.wait_for("P4 program newly installed");
    assert_eq!(json(&format!("show {TARGET}"))["cutoffs"], expected);

    let backup = watch("--election-id 2");
    backup.wait_for("standing by");
    assert!(primary.stop(Signal::SIGINT).contains("messages of new sizes"));
    backup.wait_for("primary, and watching");
}

pub(crate) fn a_dead_or_wrong_target_is_named() {
    Namespace::create();
    cutoffs(&format!("push w1 {TARGET}")).failed(1, "Connection refused");
    cutoffs("show --target nonsense").failed(2, "HOST:PORT");
    let _silent = TcpListener::bind("127.0.0.1:9000").unwrap();
    cutoffs("watch --target 127.0.0.1:9000").failed(1, "no answer within 4s");
    cutoffs("push w1 --target 127.0.0.1:9000 --timeout 50ms").failed(1, "no answer within 50ms");
    let _switch = switch("");
    cutoffs(&format!("push w1 {TARGET} --device-id 3")).failed(1, "this is device 1, not device 3");
    cutoffs(&format!("push w1 {TARGET} --host 127.0.0.1:9560")).failed(1, "admin service at 127.0.0.1:9560");
    cutoffs(&format!("show {TARGET}")).failed(1, "no program yet");
}

pub(crate) fn one_push_programs_a_whole_fabric_or_none_of_it() {
    Namespace::create();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "topology: { kind: leaf-spine, leaves: 2, spines: 1, hosts_per_leaf: 2 }").unwrap();
    let fabric = format!("{TARGET} --topology {}", file.path().display());
    let _leaves = [9559, 9560].map(|port| switch(&format!("--grpc-addr 127.0.0.1:{port}")));
    cutoffs(&format!("push w4 {fabric}")).failed(1, "spine1: cannot reach");
    cutoffs(&format!("show {TARGET}")).failed(1, "no program yet");
    let _spine = switch("--grpc-addr 127.0.0.1:9561");
    assert_eq!(cutoffs(&format!("push w4 {fabric}")).succeeded().matches("installed the P4 program").count(), 3);
    let own = cutoffs(&format!("push w1 {fabric} --destination 10.0.0.3")).succeeded();
    assert!(own.contains("leaf1: nothing to change") && own.contains("leaf2: made and verified"), "{own}");
    cutoffs(&format!("push w1 {fabric} --destination 10.0.0.9")).failed(2, "no host 10.0.0.9");
}

pub(crate) fn mutual_tls_admits_only_clients_with_a_certificate() {
    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
    Namespace::create();
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, pem: String| std::fs::write(folder.path().join(name), pem).unwrap();
    let [ours, _] = ["ca", "other"].map(|name| {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(rcgen::DnType::CommonName, name);
        let issuer = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        write(name, issuer.pem());
        issuer
    });
    let key = KeyPair::generate().unwrap();
    write("cert", CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &ours).unwrap().pem());
    write("key", key.serialize_pem());
    let at = folder.path().display();
    let identity = format!("--tls-cert {at}/cert --tls-key {at}/key");
    let _switches = [format!("{identity} --tls-ca {at}/ca"), format!("{identity} --grpc-addr 127.0.0.1:9560")]
        .map(|arguments| switch(&arguments));

    cutoffs(&format!("push w1 {TARGET} --tls-ca {at}/ca {identity}")).succeeded();
    cutoffs(&format!("push w1 --target 127.0.0.1:9560 --tls-ca {at}/ca")).succeeded();
    cutoffs(&format!("show {TARGET} --tls-ca {at}/ca")).failed(1, "cannot reach");
    cutoffs(&format!("show {TARGET}")).failed(1, "cannot reach");
    cutoffs(&format!("show {TARGET} --tls-ca {at}/other {identity}")).failed(1, "certificate");
    cutoffs(&format!("show {TARGET} --tls-ca {at}/key")).failed(2, "holds no CERTIFICATE");
}
