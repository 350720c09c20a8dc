//! Back-pressure, limits, and peers that break the protocol.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use homafab_grpc::Channel;
use homafab_grpc::wire::{Frame, Kind};
use tokio_stream::StreamExt;
use tonic::{Code, Request};

use crate::generated::echo_client::EchoClient;
use crate::support::{Event, MAX_MESSAGE, Note, Pair, endless, endpoint, note, open_repeat, pattern, soon};

const SIZE: usize = 1_000;
/// The sender's read-ahead with tonic's last batch of 32 KiB, and up to three frames at the receiver.
const MOST_AHEAD: u64 = ((4 * MAX_MESSAGE + (33 << 10)) / SIZE) as u64;

/// Waits until a count has started to grow, and has stopped.
async fn settled(count: &AtomicU64) -> u64 {
    let mut last = 0;
    soon(async {
        loop {
            tokio::time::sleep(Duration::from_millis(100)).await;
            let now = count.load(Ordering::Relaxed);
            if now > 0 && now == last {
                return now;
            }
            last = now;
        }
    })
    .await
}

#[tokio::test]
async fn a_client_that_does_not_read_holds_the_service_back() {
    let mut pair = Pair::new();
    let request = Note { data: pattern(SIZE), count: 10 * MOST_AHEAD, ..note("") };
    let notes = pair.client.repeat(request).await.unwrap().into_inner();
    let made = settled(&pair.puppet.made).await;
    assert!(made <= MOST_AHEAD, "{made} notes");

    assert_eq!(pair.client.say(note("hi")).await.unwrap().into_inner(), note("hi"));
    let counts: Vec<_> = soon(notes.map(|note| note.unwrap().count).collect()).await;
    assert!(counts.into_iter().eq(0..10 * MOST_AHEAD));
}

#[tokio::test]
async fn a_service_that_does_not_read_holds_the_client_back() {
    let (pair, taken) = (Pair::new(), Arc::<AtomicU64>::default());
    let notes = tokio_stream::once(note("wait")).chain(endless(SIZE, taken.clone()).take(10 * MOST_AHEAD as usize));
    let mut client = pair.client.clone();
    let call = tokio::spawn(async move { client.collect(notes).await });
    let taken = settled(&taken).await;
    assert!(taken <= MOST_AHEAD, "{taken} notes");

    pair.puppet.gate.add_permits(1);
    assert_eq!(soon(call).await.unwrap().unwrap().into_inner().count, 1 + 10 * MOST_AHEAD);
}

#[tokio::test]
async fn calls_past_the_limit_are_refused_until_one_ends() {
    let mut pair = Pair::with(|server| server.max_calls(1));
    let notes = pair.client.repeat(note("stall")).await.unwrap();
    let status = pair.client.say(note("")).await.unwrap_err();
    assert_eq!(status.code(), Code::ResourceExhausted);
    assert_eq!(status.message(), "the server has 1 calls in progress, which is its limit");

    drop(notes);
    assert_eq!([pair.event().await, pair.event().await], [Event::Started, Event::Dropped]);
    pair.client.say(note("")).await.unwrap();
}

#[tokio::test]
async fn too_much_metadata_fails_the_call_from_either_side() {
    let mut pair = Pair::new();
    let mut request = Request::new(note(""));
    request.metadata_mut().insert("much", "x".repeat(20_000).parse().unwrap());
    for request in [request, Request::new(note("much metadata"))] {
        let status = pair.client.say(request).await.unwrap_err();
        assert_eq!(status.code(), Code::ResourceExhausted);
        assert_eq!(status.message(), "the metadata is longer than the limit of 16384 bytes");
    }
}

#[tokio::test]
async fn a_malformed_timeout_is_refused() {
    let mut request = Request::new(note(""));
    request.metadata_mut().insert("grpc-timeout", "soon".parse().unwrap());
    assert_eq!(Pair::new().client.say(request).await.unwrap_err().code(), Code::InvalidArgument);
}

#[tokio::test]
async fn a_request_that_is_not_grpc_gets_a_status() {
    let pair = Pair::new();
    let status = pair.endpoint.invoke(pair.server.local_addr(), "hello, server", None).await.unwrap_err();
    assert_eq!(status.message(), "this is not gRPC over Homa: there is no kind of frame 104");
}

#[tokio::test]
async fn a_server_that_is_not_grpc_gives_a_status() {
    let server = endpoint();
    let mut client = EchoClient::new(Channel::new(endpoint(), server.local_addr()));
    tokio::spawn(async move {
        while let Ok(request) = server.accept().await {
            let payload = request.payload().clone();
            request.respond(payload).await.unwrap();
        }
    });
    assert_eq!(client.say(note("")).await.unwrap_err().message(), "the server answered with Open, and not a Reply");
}

#[tokio::test]
async fn a_stream_answers_only_the_client_that_opened_it() {
    let mut pair = Pair::new();
    let stream = pair.exchange(&open_repeat(&Note { count: u64::MAX, ..note("") })).await.unwrap().stream;
    let owner = std::mem::replace(&mut pair.endpoint, endpoint());
    for kind in [Kind::Pull, Kind::Cancel] {
        let status = pair.exchange(&Frame::bare(kind, stream)).await.unwrap_err();
        assert_eq!(status.code(), homafab_host::Code::Unavailable);
    }
    pair.endpoint = owner;
    assert!(!pair.exchange(&Frame::bare(Kind::Pull, stream)).await.unwrap().data.is_empty());
}
