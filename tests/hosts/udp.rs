//! Homa over UDP across routers and our switch, and its commands.

use std::net::SocketAddr;
use std::os::unix::process::CommandExt;

use homafab_base::Cutoffs;
use homafab_host::{Endpoint, Error, Key, UdpBuilder};
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::api::{block_on, body, echo};
use crate::common::machine::NOBODY;
use crate::common::{Daemon, finish, homafab};
use crate::cutoffs::{TARGET, cutoffs, get, json, switch, wired};
use crate::wire::{Namespace, add_address, ip};

const SECRET: &str = "0123456789abcdef0123456789abcdef";

fn bind(host: &Namespace, address: &str, is_sealed: bool) -> Endpoint {
    host.enter();
    let key = Key::from_secret(SECRET.as_bytes()).ok().filter(|_| is_sealed);
    key.into_iter().fold(Endpoint::udp(address.parse().unwrap()), UdpBuilder::key).bind().unwrap()
}

/// Two hosts with an MTU of 9,000, in both versions of IP, and a router between them.
fn routed() -> [Namespace; 3] {
    let [router, a, b] = [(); 3].map(|()| Namespace::create());
    for (number, host) in [(1, &a), (2, &b)] {
        let name = format!("port{number}");
        router.join(&name, host, 9_000, &[&format!("10.{number}.0.1/24"), &format!("fd0{number}::1/64")]);
        ip(&format!("route add default via 10.{number}.0.9; route add default via fd0{number}::9"));
        router.enter();
        add_address(&name, &format!("10.{number}.0.9/24"));
        add_address(&name, &format!("fd0{number}::9/64"));
    }
    for setting in ["ipv4/ip_forward", "ipv6/conf/all/forwarding"] {
        std::fs::write(format!("/proc/sys/net/{setting}"), "1").unwrap();
    }
    [router, a, b]
}

pub(crate) fn packets_shrink_to_what_a_route_or_a_router_allows() {
    for (is_sealed, any, server) in
        [(false, "0.0.0.0", "10.2.0.1"), (true, "[::]", "[fd02::1]"), (true, "[::]", "10.2.0.1")]
    {
        // The client learns of the narrow link from ICMP, and the server from its own routes.
        let [router, a, b] = routed();
        router.enter();
        ip("route replace 10.2.0.0/24 dev port2 mtu lock 1400; route add fd02::1/128 dev port2 mtu lock 1400");
        b.enter();
        ip("route replace default via 10.2.0.9 mtu 1300; route replace default via fd02::9 mtu 1300");
        block_on(async {
            let (client, listener) = (bind(&a, &format!("{any}:0"), is_sealed), bind(&b, "[::]:4000", is_sealed));
            tokio::spawn(echo(listener.clone()));
            let server: SocketAddr = format!("{server}:4000").parse().unwrap();
            for size in [5_000, 1_000_000] {
                let response = client.call(server, body(1, size)).await;
                assert_eq!(response.map(|response| response == body(1, size)), Ok(true), "{size} bytes to {server}");
            }
            assert_eq!([&client, &listener].map(|end| end.metrics().mtu_reductions), [1, 1]);
            assert_eq!(client.call((server.ip(), 4001).into(), "x").await, Err(Error::PortUnreachable));
        });
    }
}

pub(crate) fn a_server_answers_from_the_address_that_was_called_and_no_route_is_named() {
    let [_router, a, b] = routed();
    b.enter();
    add_address("eth0", "10.2.0.2/24");
    add_address("eth0", "fd02::2/64");
    for (any, is_sealed) in [("0.0.0.0", false), ("[::]", false), ("[::]", true)] {
        block_on(async {
            let server = bind(&b, &format!("{any}:4000"), is_sealed);
            tokio::spawn(echo(server.clone()));
            let hosts = ["10.2.0.1", "10.2.0.2", "[fd02::1]", "[fd02::2]"];
            for host in hosts.into_iter().filter(|host| any == "[::]" || !host.starts_with('[')) {
                for side in [&a, &b] {
                    let client = bind(side, "[::]:0", is_sealed);
                    let response = client.call(format!("{host}:4000").parse().unwrap(), body(2, 30_000)).await;
                    assert_eq!(response.map(|response| response.len()), Ok(30_000), "{host} on {any}");
                }
            }
        });
    }
    block_on(async {
        let alone = bind(&Namespace::create(), "0.0.0.0:0", false);
        assert_eq!(alone.call("10.9.9.9:4000".parse().unwrap(), "x").await, Err(Error::HostUnreachable));
    });
}

pub(crate) fn the_switch_gives_sealed_messages_their_levels_and_a_black_hole_is_found() {
    let spaces = wired();
    // Nothing tells the second host that the first takes less.
    ip("link set port2 mtu 9000");
    let _switch = switch("-i 1@port1 -i 2@port2 --rate 100Mbit");
    cutoffs(&format!("push w5 {TARGET}")).succeeded();
    spaces[2].enter();
    ip("link set eth0 mtu 9000");
    block_on(async {
        let (server, client) = (bind(&spaces[1], "10.0.0.1:4000", true), bind(&spaces[2], "10.0.0.2:0", true));
        tokio::spawn(echo(server.clone()));
        for _ in 0..4 {
            assert_eq!(
                client.call(server.local_addr(), body(3, 30_000)).await.map(|response| response.len()),
                Ok(30_000)
            );
        }
        assert!(client.metrics().mtu_reductions > 0);
    });
    spaces[0].enter();
    let (shown, plan) = (json(&format!("show {TARGET}")), json("compute w5"));
    let level = serde_json::from_value::<Cutoffs>(plan["cutoffs"].clone()).unwrap().level_for(30_000).get();
    // The hosts' own cutoffs give that length level 4.
    assert_ne!(level, 4);
    let queue = shown["queues"].as_array().unwrap().iter().find(|queue| queue["port"] == 2 && queue["level"] == level);
    assert!(queue.unwrap()["bytes"].as_u64() > Some(120_000), "{shown}");
}

pub(crate) fn serve_and_ping_need_no_privilege_and_name_a_wrong_key() {
    Namespace::create();
    let folder = tempfile::tempdir().unwrap();
    std::fs::set_permissions(&folder, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    for (name, secret) in [("right", SECRET), ("wrong", &SECRET.to_uppercase()), ("short", "hunter2")] {
        std::fs::write(folder.path().join(name), secret).unwrap();
    }
    // In a user namespace there is no other user to become.
    let has_users = std::fs::read_to_string("/proc/self/uid_map").unwrap().contains("4294967295");
    let binary = folder.path().join("homafab");
    std::fs::copy(crate::common::BINARY, &binary).unwrap();
    let command = |arguments: &str| {
        let mut command = std::process::Command::new(&binary);
        command.args(arguments.split_whitespace()).current_dir(&folder);
        if has_users {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    };
    let mut server = Daemon::start(&mut command("serve --udp [::]:4000 --key right --admin 9560"));
    server.wait_for("serving Homa");
    for host in ["127.0.0.1", "[::1]", "localhost"] {
        let ping = finish(&mut command(&format!("ping {host}:4000 --udp --key right --size 1MB --count 2")));
        assert!(ping.succeeded().contains("2 calls, 2 answered"));
    }
    for key in ["--key wrong", ""] {
        let refused = finish(&mut command(&format!("ping 127.0.0.1:4000 --udp --count 1 {key}")));
        assert_eq!(refused.status, Some(1));
        assert!(refused.out.contains("another key"), "{refused:?}");
    }
    finish(&mut command("ping 127.0.0.1:4000 --udp --key short")).failed(2, "at least 32 bytes");
    finish(&mut command("ping 127.0.0.1:4000 -i lo --key right")).failed(2, "cannot be used with");
    finish(&mut command("serve --udp 127.0.0.1:4000")).failed(1, "port 4000 is in use");
    assert!(get("127.0.0.1:9560", "/metrics").contains("\nhomafab_host_requests_accepted_total 6\n"));
    assert_eq!(server.stop(Signal::SIGINT), "answered 6 requests\n");
}

pub(crate) fn perf_measures_both_transports_and_its_figures_agree() {
    Namespace::create();
    let server = Daemon::start(&mut homafab("perf --listen 127.0.0.1:4000 --threads 2"));
    server.wait_for("serving");
    let perf = |arguments: &str| finish(&mut homafab(&format!("perf 127.0.0.1:{arguments}")));
    for how in ["--transport tcp", "--peers 2 --threads 2"] {
        let json =
            perf(&format!("4000 {how} --size 100KB --response 2KB --concurrency 4 --duration 500ms --format json"));
        let figures: Value = serde_json::from_str(&json.succeeded()).unwrap();
        let figure = |name: &str| figures[name].as_f64().unwrap();
        assert_eq!(figure("calls_per_second"), 2.0 * figure("calls"));
        assert_eq!(figure("goodput_bps"), figure("calls_per_second") * 8.0 * 102_000.0);
        assert!(0.0 < figure("p50_us"));
        assert!(figure("p50_us") <= figure("p99_us"));
        assert!(figure("cpu_seconds") > 0.0);
    }
    perf("4001").failed(1, "nothing serves that Homa port");
    perf("4001 --transport tcp").failed(1, "cannot connect");
    perf("4000 --size 2MB").failed(2, "--max-message");
    perf("4000 --response 2MB --max-message 2MB").failed(1, "responses of 1 to 1000000 bytes");
}
