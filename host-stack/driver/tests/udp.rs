//! The tokio API over UDP, on loopback. Nothing here needs privilege.

#![cfg(target_os = "linux")]

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use homafab_host::{BindError, Bytes, Code, Config, Endpoint, Error, Key, Request, Status, UdpBuilder};
use rand::{RngExt, SeedableRng};
use tokio::net::UdpSocket;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

const LONG: Duration = Duration::from_secs(60);

fn local() -> UdpBuilder {
    // Other tests may keep this one from its core.
    let patient = |config: &mut Config| (config.timeout, config.at_most_once_window) = (LONG, LONG);
    Endpoint::udp("127.0.0.1:0".parse().unwrap()).configure(patient)
}

fn pair() -> (Endpoint, Endpoint, SocketAddr) {
    let server = local().bind().unwrap();
    (local().bind().unwrap(), server.clone(), server.local_addr())
}

fn body(tag: usize, length: usize) -> Bytes {
    (0..length).map(|index| (index * 31 / 7 + tag) as u8).collect()
}

async fn echo(server: Endpoint) {
    server.serve_with(|request| std::future::ready(Ok(request.payload().clone()))).await;
}

/// Starts a call, and returns it with its request as the server has it.
async fn start(client: &Endpoint, server: &Endpoint) -> (tokio::task::JoinHandle<Result<Bytes, Status>>, Request) {
    let (client, address) = (client.clone(), server.local_addr());
    (tokio::spawn(async move { client.invoke(address, "x", None).await }), server.accept().await.unwrap())
}

async fn until(mut condition: impl FnMut() -> bool) {
    let wait = async {
        while !condition() {
            sleep(Duration::from_millis(1)).await;
        }
    };
    timeout(LONG, wait).await.expect("it never came to pass");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn many_clients_get_their_own_answers_from_several_workers_plain_and_sealed() {
    for key in [None, Key::from_secret(&[1; 32]).ok()] {
        let bind = || key.clone().into_iter().fold(local(), UdpBuilder::key).bind().unwrap();
        let (server, mut calls) = (bind(), JoinSet::new());
        let address = server.local_addr();
        tokio::spawn(echo(server.clone()));
        for peer in 0..6 {
            let client = bind();
            for (tag, length) in (10 * peer..).zip([1, 9_000, 9_132, 60_001, 300_000, 1_000_000]) {
                let (client, request) = (client.clone(), body(tag, length));
                calls.spawn(
                    async move { client.call(address, request.clone()).await.map(|response| response == request) },
                );
            }
        }
        assert_eq!(calls.join_all().await, [Ok(true); 36]);
        assert_eq!(server.metrics().requests_accepted, 36);
    }
}

/// Relays between one client and a server, as a NAT would. It loses, repeats and delays a fifth of the packets each.
async fn bad_path(relay: UdpSocket, server: SocketAddr) {
    let (relay, mut rng) = (Arc::new(relay), rand_chacha::ChaCha8Rng::seed_from_u64(1));
    let (mut client, mut buffer) = (server, vec![0; 65_536]);
    while let Ok((length, from)) = relay.recv_from(&mut buffer).await {
        let to = if from == server { client } else { server };
        if from != server {
            client = from;
        }
        for _ in 0..usize::from(!rng.random_bool(0.2)) * (1 + usize::from(rng.random_bool(0.2))) {
            let (relay, packet, is_late) = (Arc::clone(&relay), buffer[..length].to_vec(), rng.random_bool(0.2));
            tokio::spawn(async move {
                if is_late {
                    sleep(Duration::from_millis(3)).await;
                }
                relay.send_to(&packet, to).await
            });
        }
    }
}

#[tokio::test]
async fn each_request_runs_once_through_a_nat_that_loses_repeats_and_reorders() {
    for key in [None, Key::from_secret(&[1; 32]).ok()] {
        let bind = || key.clone().into_iter().fold(local(), UdpBuilder::key).bind().unwrap();
        let (client, server, relay) = (bind(), bind(), UdpSocket::bind("127.0.0.1:0").await.unwrap());
        let (address, runs) = (relay.local_addr().unwrap(), Arc::new(Mutex::new(Vec::new())));
        tokio::spawn(bad_path(relay, server.local_addr()));
        let seen = Arc::clone(&runs);
        tokio::spawn(async move {
            let handler = |request: &Request| {
                seen.lock().unwrap().push((request.payload()[0], request.peer()));
                std::future::ready(Ok(request.payload().clone()))
            };
            server.serve_with(handler).await;
        });
        let call = |tag| {
            let (client, request) = (client.clone(), body(tag, 1 + tag * tag * 40));
            async move { client.call(address, request.clone()).await.map(|response| response == request) }
        };
        assert_eq!((0..50).map(call).collect::<JoinSet<_>>().join_all().await, [Ok(true); 50]);
        let mut runs = runs.lock().unwrap().clone();
        runs.sort();
        assert_eq!(runs, (0..50).map(|tag| (tag, address)).collect::<Vec<_>>());
        assert!(client.metrics().packets_retransmitted > 0);
    }
}

#[tokio::test]
async fn every_way_for_a_handler_to_fail_gives_a_status() {
    let (client, server, address) = pair();
    let endpoint = server.clone();
    tokio::spawn(async move {
        let handler = |request: &Request| {
            let what = request.payload().clone();
            async move {
                match &what[..] {
                    b"fail" => Err(Status::new(Code::PermissionDenied, "not for you")),
                    b"panic" => panic!("as the test asks"),
                    _ => Ok(vec![0; 2_000_000].into()),
                }
            }
        };
        endpoint.serve_with(handler).await;
    });
    assert_eq!(client.invoke(address, "fail", None).await, Err(Status::new(Code::PermissionDenied, "not for you")));
    assert_eq!(client.call(address, "fail").await, Err(Error::Status(Code::PermissionDenied)));
    assert_eq!(client.call(address, "panic").await, Err(Error::Status(Code::Internal)));
    let too_long = client.invoke(address, "long", None).await.unwrap_err();
    assert!(too_long.message().contains("not 2000000"), "{too_long}");
    assert_eq!(server.metrics().requests_failed, 4);
}

#[tokio::test]
async fn a_tower_services_error_crosses_two_hops() {
    let (client, front, address) = pair();
    let nobody = std::net::UdpSocket::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    assert_eq!(client.call(nobody, "x").await, Err(Error::PortUnreachable));
    tokio::spawn(async move { front.serve(front.service(nobody)).await });
    let failure = client.invoke(address, "x", None).await;
    assert_eq!(failure, Err(Status::new(Code::Unavailable, Error::PortUnreachable.to_string())));
}

#[tokio::test]
async fn the_server_sees_the_peer_the_deadline_and_a_cancellation() {
    let (client, server, address) = pair();
    let (call, request) = start(&client, &server).await;
    assert_eq!((request.peer(), request.deadline()), (client.local_addr(), None));
    assert!(timeout(Duration::from_millis(30), request.cancelled()).await.is_err());
    call.abort();
    timeout(LONG, request.cancelled()).await.unwrap();
    assert_eq!(server.metrics().requests_abandoned, 1);

    let before = Instant::now();
    let request = tokio::select! {
        result = client.call_within(address, "y", LONG) => panic!("{result:?}"),
        request = server.accept() => request.unwrap(),
    };
    let deadline = request.deadline().unwrap();
    assert!((before + LONG / 2..Instant::now() + LONG.mul_f64(1.002)).contains(&deadline));
}

#[tokio::test]
async fn a_handler_is_dropped_at_the_deadline() {
    let (client, server, address) = pair();
    let (alive, mut handlers) = mpsc::channel::<()>(1);
    let mut alive = Some(alive);
    tokio::spawn(async move {
        let handler = |_: &Request| {
            let alive = alive.take();
            async move {
                alive.as_ref().unwrap().send(()).await.unwrap();
                std::future::pending().await
            }
        };
        server.serve_with(handler).await;
    });
    let failure = client.invoke(address, "x", Some(Duration::from_millis(300))).await.unwrap_err();
    assert_eq!(failure.code(), Code::DeadlineExceeded);
    assert_eq!(handlers.recv().await, Some(()));
    assert_eq!(timeout(LONG, handlers.recv()).await, Ok(None));
}

#[tokio::test]
async fn closing_delivers_what_is_in_hand_turns_the_rest_away_and_frees_the_port() {
    let (client, server, address) = pair();
    let (call, request) = start(&client, &server).await;
    let closer = server.clone();
    let closing = tokio::spawn(async move { closer.close(LONG).await });
    assert_eq!(server.accept().await.unwrap_err(), Error::Closed);
    assert_eq!(client.call(address, "late").await, Err(Error::Status(Code::Unavailable)));
    assert!(!closing.is_finished());
    request.respond(body(1, 1_000_000)).await.unwrap();
    timeout(LONG / 2, closing).await.unwrap().unwrap();
    assert!(call.await.unwrap() == Ok(body(1, 1_000_000)));
    assert_eq!(server.call(client.local_addr(), "x").await, Err(Error::Closed));
    Endpoint::bind_udp(address).unwrap();
}

#[tokio::test]
async fn what_outlasts_the_grace_is_cut_off() {
    let (client, server, _) = pair();
    let (call, request) = start(&client, &server).await;
    server.close(Duration::from_millis(20)).await;
    timeout(LONG, request.cancelled()).await.unwrap();
    assert_eq!(request.respond("late").await, Err(Error::Closed));
    assert_eq!(call.await.unwrap().unwrap_err().code(), Code::Unavailable);
}

#[tokio::test]
async fn a_short_call_passes_long_ones_that_wait_for_memory() {
    let small = |config: &mut Config| (config.memory, config.max_message) = (4 << 20, 500_000);
    let (client, deaf, server) =
        (local().configure(small).bind().unwrap(), local().bind().unwrap(), local().bind().unwrap());
    let (long, short) = (deaf.local_addr(), server.local_addr());
    tokio::spawn(echo(server));
    // Lengths that go down to a sliver, so that they would fill the pool to the brim if they could.
    let call = |length| {
        let client = client.clone();
        async move { client.call(long, vec![0; length]).await.map(|response| response.len()) }
    };
    let lengths = [500_000, 500_000, 21_000, 20_000, 400_000];
    let calls: JoinSet<_> = lengths.into_iter().map(call).collect();
    until(|| client.metrics().messages_waiting + client.metrics().rpcs == 5).await;
    assert!(client.metrics().messages_waiting > 0);
    assert_eq!(timeout(LONG, client.call(short, "short")).await, Ok(Ok("short".into())));

    tokio::spawn(echo(deaf));
    let answered: Result<usize, _> = calls.join_all().await.into_iter().sum();
    assert_eq!(answered, Ok(lengths.iter().sum()));
    assert_eq!(client.metrics().messages_waiting, 0);
}

#[tokio::test]
async fn each_call_and_each_request_has_a_span() {
    #[derive(Clone, Default)]
    struct Log(Arc<Mutex<Vec<u8>>>);

    impl std::io::Write for Log {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0.lock().unwrap().write(bytes)
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }

    let log = Log::default();
    let writer = log.clone();
    // Global, because tracing remembers for all threads whether anyone listens.
    let subscriber =
        tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG).with_writer(move || writer.clone());
    subscriber.with_span_events(tracing_subscriber::fmt::format::FmtSpan::CLOSE).init();
    let (client, server, address) = pair();
    tokio::spawn(echo(server));
    client.call(address, "12345").await.unwrap();
    let has = |text: String| String::from_utf8_lossy(&log.0.lock().unwrap()).contains(&text);
    until(|| has(format!("homa.call{{peer={address} bytes=5 id="))).await;
    until(|| has(format!("homa.serve{{peer={} bytes=5 id=", client.local_addr()))).await;
}

#[test]
fn each_mistake_in_binding_is_named() {
    assert!(matches!(local().bind(), Err(BindError::NoRuntime)));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let _inside = runtime.enter();
    let taken = local().workers(2).bind().unwrap();
    assert!(matches!(Endpoint::udp(taken.local_addr()).workers(2).bind(), Err(BindError::PortInUse(_))));
    let key = Key::from_secret(&[1; 32]).unwrap();
    for (builder, cause) in [
        (Endpoint::udp("192.0.2.1:0".parse().unwrap()), "cannot bind 192.0.2.1:0"),
        (local().workers(0), "workers must be"),
        (local().configure(|config| config.as_tcp = true), "as_tcp must be"),
        (local().key(key).configure(|config| config.trim = true), "trim must be"),
    ] {
        let error = builder.bind().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
