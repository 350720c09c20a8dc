//! The raw endpoint on paths whose MTU is not the interface's, and toward its own host.

use std::net::SocketAddr;
use std::time::Duration;

use homafab_host::{Endpoint, Error};

use crate::api::{block_on, body, echo};
use crate::wire::{Namespace, add_address, ip};

/// A client and a server on one bridge, with these MTUs. A bridge drops what is too long, and sends no ICMP.
///
/// The thread ends up in the client's namespace.
fn bridged(client_mtu: u32, server_mtu: u32) -> (Endpoint, Endpoint, [Namespace; 3]) {
    let (bridge, a, b) = (Namespace::create(), Namespace::create(), Namespace::create());
    bridge.join("a", &a, client_mtu, &["10.0.0.1/24"]);
    bridge.join("b", &b, server_mtu, &["10.0.0.2/24"]);
    let server = bind(4000, true);
    bridge.enter();
    ip("link add br0 type bridge; link set dev a master br0; link set dev b master br0; link set br0 up");
    a.enter();
    (bind(0, true), server, [bridge, a, b])
}

fn bind(port: u16, probe_mtu: bool) -> Endpoint {
    let builder = Endpoint::builder("eth0").port(port).configure(move |config| {
        config.timeout = Duration::from_secs(10);
        config.probe_mtu &= probe_mtu;
    });
    builder.bind().unwrap()
}

async fn call(client: &Endpoint, server: SocketAddr, length: usize) {
    let result = client.call(server, body(length, length)).await;
    assert!(result == Ok(body(length, length)), "{length} bytes: {:?}", result.err());
}

pub(crate) fn hosts_with_unequal_mtus_find_the_smaller() {
    for (client_mtu, server_mtu, reductions) in [(9_000, 1_500, [1, 0]), (1_500, 9_000, [0, 1]), (9_216, 9_216, [0, 0])]
    {
        let (client, server, _namespaces) = bridged(client_mtu, server_mtu);
        block_on(async {
            tokio::spawn(echo(server.clone()));
            for length in [20_000, 300_000] {
                call(&client, server.local_addr(), length).await;
            }
        });
        assert_eq!([&client, &server].map(|end| end.metrics().mtu_reductions), reductions);
    }
}

pub(crate) fn what_the_kernel_knows_of_an_mtu_is_obeyed() {
    // With no probes, nothing but the kernel's word can get these calls through.
    for command in ["route add 10.0.0.2 dev eth0 mtu 1500", "link set eth0 mtu 1500"] {
        let (_, server, _namespaces) = bridged(9_000, 1_500);
        let client = bind(0, false);
        ip(command);
        block_on(async {
            tokio::spawn(echo(server.clone()));
            call(&client, server.local_addr(), 100_000).await;
        });
    }
    let (client, server, _namespaces) = bridged(1_500, 1_500);
    ip("route add 10.0.0.2 dev eth0 mtu lock 500");
    let result = block_on(client.call(server.local_addr(), body(1, 5_000)));
    assert_eq!(result, Err(Error::PacketTooBig { mtu: 500 }));
}

pub(crate) fn a_routers_too_big_shrinks_packets_in_both_versions_of_ip() {
    for (left, right, length) in [("10.1.0.", "10.2.0.", 24), ("fd01::", "fd02::", 64)] {
        let (router, a, b) = (Namespace::create(), Namespace::create(), Namespace::create());
        for (name, host, prefix, mtu) in [("a", &a, left, 9_000), ("b", &b, right, 1_300)] {
            router.join(name, host, mtu, &[&format!("{prefix}1/{length}")]);
            ip(&format!("route add default via {prefix}9"));
            router.enter();
            add_address(name, &format!("{prefix}9/{length}"));
        }
        for setting in ["ipv4/ip_forward", "ipv6/conf/all/forwarding"] {
            std::fs::write(format!("/proc/sys/net/{setting}"), "1").unwrap();
        }
        b.enter();
        let server = bind(4000, false);
        a.enter();
        let client = bind(0, false);
        block_on(async {
            tokio::spawn(echo(server.clone()));
            call(&client, server.local_addr(), 100_000).await;
        });
        assert_eq!(client.metrics().mtu_reductions, 1);
    }
}

pub(crate) fn a_call_to_the_hosts_own_address_points_to_loopback() {
    let (client, _server, _namespaces) = bridged(1_500, 1_500);
    for address in ["10.0.0.1:4000", "127.0.0.1:4000"] {
        let error = block_on(client.call(address.parse().unwrap(), "x")).unwrap_err();
        assert_eq!(error, Error::OwnAddress);
        assert!(error.to_string().contains("loopback"));
    }
}
