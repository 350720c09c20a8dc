//! Calls that end early: deadlines, cancellation, peers that go away, and shutdown.

use std::sync::Arc;
use std::time::Duration;

use homafab_grpc::Channel;
use homafab_grpc::wire::{Frame, Kind};
use tokio_stream::StreamExt;
use tonic::{Code, Request};

use crate::generated::echo_client::EchoClient;
use crate::support::{Event, Note, Pair, endless, endpoint, note, open_repeat, soon};

/// Long enough for a call to start on a busy machine.
const DEADLINE: Duration = Duration::from_millis(500);

fn with_deadline(note: Note) -> Request<Note> {
    let mut request = Request::new(note);
    request.set_timeout(DEADLINE);
    request
}

#[tokio::test]
async fn a_deadline_ends_a_unary_call_at_both_ends() {
    let mut pair = Pair::new();
    assert_eq!(pair.client.say(with_deadline(note("wait"))).await.unwrap_err().code(), Code::DeadlineExceeded);
    assert_eq!([pair.event().await, pair.event().await], [Event::Started, Event::Dropped]);
}

#[tokio::test]
async fn a_deadline_ends_a_stream_that_has_begun() {
    let mut pair = Pair::new();
    let mut notes = pair.client.repeat(with_deadline(Note { count: 1, ..note("stall") })).await.unwrap().into_inner();
    assert!(notes.message().await.unwrap().is_some());
    assert_eq!(soon(notes.message()).await.unwrap_err().code(), Code::DeadlineExceeded);
    assert_eq!([pair.event().await, pair.event().await], [Event::Started, Event::Dropped]);
}

#[tokio::test]
async fn a_channels_timeout_holds_where_the_requests_is_longer() {
    let pair = Pair::new();
    let channel = Channel::new(pair.endpoint.clone(), pair.server.local_addr()).timeout(DEADLINE);
    let mut request = Request::new(note("wait"));
    request.metadata_mut().insert("grpc-timeout", "99999999H".parse().unwrap());
    assert_eq!(soon(EchoClient::new(channel).say(request)).await.unwrap_err().code(), Code::DeadlineExceeded);
}

#[tokio::test]
async fn dropping_a_unary_call_drops_its_handler() {
    let mut pair = Pair::new();
    let mut client = pair.client.clone();
    let call = tokio::spawn(async move { client.say(note("wait")).await });
    assert_eq!(pair.event().await, Event::Started);
    call.abort();
    assert_eq!(pair.event().await, Event::Dropped);
}

#[tokio::test]
async fn dropping_a_response_drops_the_services_stream() {
    let mut pair = Pair::new();
    for sent in [note("stall"), Note { count: u64::MAX, ..note("") }] {
        drop(pair.client.repeat(sent).await.unwrap());
        assert_eq!([pair.event().await, pair.event().await], [Event::Started, Event::Dropped]);
    }
}

#[tokio::test]
async fn a_request_stream_that_is_cut_short_does_not_look_complete() {
    let mut pair = Pair::new();
    let (_notes, answers) = pair.chat().await;
    drop(answers);
    assert_eq!(pair.event().await, Event::RequestEnded(Some(Code::Aborted)));

    let (notes, _answers) = pair.chat().await;
    drop(notes);
    assert_eq!(pair.event().await, Event::RequestEnded(None));
}

#[tokio::test]
async fn a_status_reaches_a_client_that_is_still_sending() {
    let mut pair = Pair::new();
    for _ in 0..10 {
        let notes = tokio_stream::once(note("fail")).chain(endless(10_000, Arc::default()));
        assert_eq!(soon(pair.client.collect(notes)).await.unwrap_err().code(), Code::NotFound);
    }
}

#[tokio::test]
async fn a_service_that_stops_reading_stops_the_request_and_still_answers() {
    let mut pair = Pair::new();
    let (notes, mut answers) = pair.chat().await;
    soon(async { while notes.send(note("enough")).await.is_ok() {} }).await;
    pair.puppet.gate.add_permits(1);
    assert_eq!(soon(answers.message()).await.unwrap(), Some(note("enough")));
}

#[tokio::test]
async fn a_handler_that_panics_fails_only_its_call() {
    let mut pair = Pair::new();
    soon(pair.client.say(note("panic"))).await.unwrap_err();
    let notes = tokio_stream::once(note("panic")).chain(tokio_stream::pending());
    soon(pair.client.collect(notes)).await.unwrap_err();
    assert_eq!(pair.client.say(note("hi")).await.unwrap().into_inner(), note("hi"));
}

#[tokio::test]
async fn a_stream_is_dropped_when_its_client_goes_silent() {
    let mut pair = Pair::new();
    let (server, (release, released)) = (pair.server.local_addr(), std::sync::mpsc::channel::<()>());
    // The client has a runtime of its own. It stops running, and so sends no word of its end.
    let client = std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let _notes = runtime.block_on(async {
            let mut client = EchoClient::new(Channel::new(endpoint(), server));
            let mut notes = client.repeat(Note { count: u64::MAX, ..note("") }).await.unwrap().into_inner();
            while notes.message().await.unwrap().unwrap().count < 20_000 {}
            notes
        });
        let _ = released.recv();
    });
    assert_eq!([pair.event().await, pair.event().await], [Event::Started, Event::Dropped]);
    drop(release);
    client.join().unwrap();
}

#[tokio::test]
async fn a_stream_that_its_client_never_takes_up_is_dropped_and_one_that_is_only_idle_is_not() {
    let mut pair = Pair::new();
    let (notes, mut answers) = pair.chat().await;
    let stream = pair.exchange(&open_repeat(&note("stall"))).await.unwrap().stream;
    assert_eq!([pair.event().await, pair.event().await], [Event::Started, Event::Dropped]);
    assert_eq!(
        pair.exchange(&Frame::bare(Kind::Pull, stream)).await.unwrap_err().code(),
        homafab_host::Code::Unavailable
    );

    notes.send(note("still here")).await.unwrap();
    assert_eq!(soon(answers.message()).await.unwrap(), Some(note("still here")));
}

#[tokio::test]
async fn a_stream_fails_when_its_server_goes() {
    let mut pair = Pair::new();
    let (_notes, mut answers) = pair.chat().await;
    pair.serving.abort();
    drop(pair.server);
    soon(answers.message()).await.unwrap_err();
}

#[tokio::test]
async fn a_shutdown_lets_calls_and_streams_finish() {
    let mut pair = Pair::new();
    let (notes, mut answers) = pair.chat().await;
    let mut client = pair.client.clone();
    let call = tokio::spawn(async move { client.say(note("wait")).await });
    assert_eq!(pair.event().await, Event::Started);
    pair.shut_down().await;

    pair.puppet.gate.add_permits(1);
    assert_eq!(soon(call).await.unwrap().unwrap().into_inner(), note("wait"));
    notes.send(note("more")).await.unwrap();
    assert_eq!(soon(answers.message()).await.unwrap(), Some(note("more")));
    assert!(!pair.serving.is_finished());

    drop(notes);
    assert_eq!(soon(answers.message()).await.unwrap(), None);
    soon(pair.serving).await.unwrap();
}

#[tokio::test]
async fn calls_that_outlast_the_grace_fail_as_unavailable() {
    let mut pair = Pair::with(|server| server.grace(Duration::from_millis(50)));
    let (_notes, mut answers) = pair.chat().await;
    let mut client = pair.client.clone();
    let call = tokio::spawn(async move { client.say(note("wait")).await });
    assert_eq!(pair.event().await, Event::Started);
    pair.shut_down().await;

    assert_eq!(soon(call).await.unwrap().unwrap_err().code(), Code::Unavailable);
    assert_eq!(soon(answers.message()).await.unwrap_err().code(), Code::Unavailable);
    soon(pair.serving).await.unwrap();
}
