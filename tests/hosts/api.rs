//! The tokio API, on real interfaces.

use std::net::SocketAddr;
use std::time::Duration;

use homafab_host::{BindError, Bytes, Code, Endpoint, Error};
use tokio::task::JoinSet;
use tower_service::Service;

use crate::wire::{Namespace, add_address, icmp_errors_sent, ip};

pub(crate) fn block_on<T>(test: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(Duration::from_secs(120), test).await.expect("the test hung") })
}

pub(crate) fn body(tag: usize, length: usize) -> Bytes {
    (0..length).map(|index| (index * 31 / 7 + tag) as u8).collect()
}

pub(crate) async fn echo(server: Endpoint) {
    while let Ok(request) = server.accept().await {
        let payload = request.payload().clone();
        request.respond(payload).await.unwrap();
    }
}

fn on_loopback() -> (Endpoint, Endpoint, SocketAddr) {
    Namespace::create();
    let server = Endpoint::bind("lo", 4000).unwrap();
    let address = server.local_addr();
    (Endpoint::bind("lo", 0).unwrap(), server, address)
}

async fn until(mut condition: impl FnMut() -> bool) {
    while !condition() {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

pub(crate) fn calls_cross_a_router_in_both_versions_of_ip_and_no_kernel_objects() {
    for (mtu, left, right, length) in
        [(576, "10.1.0.", "10.2.0.", 24), (9000, "fd01::", "fd02::", 64), (1280, "fd01::", "fd02::", 64)]
    {
        let (router, a, b) = (Namespace::create(), Namespace::create(), Namespace::create());
        for setting in ["ipv4/ip_forward", "ipv6/conf/all/forwarding"] {
            router.enter();
            std::fs::write(format!("/proc/sys/net/{setting}"), "1").unwrap();
        }
        for (name, host, prefix) in [("a", &a, left), ("b", &b, right)] {
            router.join(name, host, mtu, &[&format!("{prefix}1/{length}")]);
            ip(&format!("route add default via {prefix}9"));
            router.enter();
            add_address(name, &format!("{prefix}9/{length}"));
        }
        let patient = |builder: homafab_host::Builder| {
            builder.configure(|config| config.timeout = Duration::from_secs(10)).bind().unwrap()
        };
        b.enter();
        // One end on pnet's channel, and the other on the ring.
        let server = patient(Endpoint::builder("eth0").port(4000).portable());
        a.enter();
        let (client, address) = (patient(Endpoint::builder("eth0")), server.local_addr());
        block_on(async {
            tokio::spawn(echo(server));
            for size in [1, 1_424, 100_000, 1_000_000] {
                assert!(
                    client.call(address, body(size, size)).await == Ok(body(size, size)),
                    "{size} bytes at MTU {mtu}"
                );
            }
            assert_eq!(client.call((address.ip(), 4001).into(), "x").await, Err(Error::PortUnreachable));
            assert_eq!([&a, &b].map(|host| (host.enter(), icmp_errors_sent()).1), [0, 0]);
            let router_itself = SocketAddr::new(format!("{left}9").parse().unwrap(), 4000);
            assert_eq!(client.call(router_itself, "x").await, Err(Error::ProtocolUnreachable));
        });
    }
}

pub(crate) fn thousands_of_concurrent_calls_wait_for_memory_and_get_their_own_answers() {
    Namespace::create();
    let small = |port| {
        Endpoint::builder("lo").port(port).configure(|config| (config.memory, config.max_message) = (2 << 20, 50_000))
    };
    let (client, server) = (small(0).bind().unwrap(), Endpoint::bind("lo", 4000).unwrap());
    let address = server.local_addr();
    block_on(async {
        let mut calls = JoinSet::new();
        for tag in 0..3_000 {
            let (client, request) = (client.clone(), body(tag, 1 + tag * 7));
            calls.spawn(async move { client.call(address, request.clone()).await == Ok(request) });
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
        assert!((1..300).contains(&client.metrics().rpcs) && client.metrics().memory <= 1 << 19);
        tokio::spawn(echo(server));
        assert!(calls.join_all().await.into_iter().all(|is_right| is_right));
        assert_eq!(client.metrics().calls_completed, 3_000);
    });
}

pub(crate) fn a_deadline_or_a_drop_cancels_a_call_at_both_ends() {
    let (client, server, address) = on_loopback();
    block_on(async {
        assert_eq!(client.call_within(address, "x", Duration::from_millis(30)).await, Err(Error::DeadlineExceeded));
        let caller = client.clone();
        let call = tokio::spawn(async move { caller.call(address, "y").await });
        let request = loop {
            let request = server.accept().await.unwrap();
            if request.payload() == "y" {
                break request;
            }
        };
        assert_eq!(request.peer(), client.local_addr());
        call.abort();
        until(|| client.metrics().rpcs + server.metrics().rpcs == 0).await;
        assert_eq!(request.respond("late").await, Ok(()));
    });
}

/// Here and not as a doctest, which could not be reported as ignored where namespaces are forbidden.
pub(crate) fn the_example_of_the_docs_runs() {
    Namespace::create();
    crate::hello::main().unwrap();
}

pub(crate) fn each_failure_has_its_own_error() {
    let (client, server, address) = on_loopback();
    assert!(matches!(Endpoint::bind("lo", 4000), Err(BindError::PortInUse(4000))));
    assert!(Endpoint::bind("eth9", 1).unwrap_err().to_string().contains("there are: lo"));
    assert!(matches!(
        Endpoint::builder("lo").configure(|config| config.overcommit = 0).bind(),
        Err(BindError::Config(_))
    ));
    block_on(async {
        assert_eq!(client.call(address, "").await, Err(Error::BadSize { length: 0, max: 1_000_000 }));
        assert_eq!(client.call("[::1]:4000".parse().unwrap(), "x").await, Err(Error::BadAddress));
        assert_eq!(client.call("10.9.9.9:4000".parse().unwrap(), "x").await, Err(Error::HostUnreachable));
        assert_eq!(server.call(client.local_addr(), "x").await, Err(Error::PortUnreachable));
        let (result, ()) = tokio::join!(client.call(address, "x"), async { drop(server.accept().await) });
        assert_eq!(result, Err(Error::Status(Code::Internal)));
        // A driver that is never run holds its port, and says nothing.
        let _silent = Endpoint::builder("lo").port(4001).open::<Bytes>().unwrap();
        assert_eq!(client.call((address.ip(), 4001).into(), "x").await, Err(Error::TimedOut));
    });
    drop(server);
    assert!(Endpoint::bind("lo", 4000).is_ok());
}

pub(crate) fn tower_services_work_at_both_ends() {
    let (client, front, front_address) = on_loopback();
    let back = Endpoint::bind("lo", 4001).unwrap();
    let to_back = front.service(back.local_addr());
    block_on(async {
        tokio::spawn(echo(back));
        tokio::spawn(async move { front.serve(to_back).await });
        assert!(client.service(front_address).call(body(1, 70_000)).await == Ok(body(1, 70_000)));
    });
}
