//! Calls that run to their end.

use homafab_grpc::{Channel, Endpoint, Key, Server};
use tokio_stream::StreamExt;
use tonic::body::Body;
use tonic::codegen::StdError;
use tonic::metadata::MetadataValue;
use tonic::service::Routes;
use tonic::transport::server::TcpIncoming;
use tonic::{Code, Request, Status};

use crate::generated::echo_client::EchoClient;
use crate::generated::echo_server::EchoServer;
use crate::support::{MAX_MESSAGE, Note, Pair, Puppet, endpoint, note, pattern, soon};

#[tokio::test]
async fn a_unary_call_is_one_homa_rpc() {
    let mut pair = Pair::new();
    let sizes = [0, 1, 5_000, MAX_MESSAGE - 200];
    for size in sizes {
        let sent = Note { data: pattern(size), ..note("") };
        assert_eq!(pair.client.say(sent.clone()).await.unwrap().into_inner(), sent);
    }
    assert_eq!(pair.client.say(note("fail")).await.unwrap_err().code(), Code::NotFound);
    assert_eq!(pair.server.metrics().requests_accepted, sizes.len() as u64 + 1);
}

#[tokio::test]
async fn messages_of_every_length_around_the_limit_arrive_whole() {
    let mut pair = Pair::new();
    for size in (MAX_MESSAGE - 130..MAX_MESSAGE + 10).chain([2 * MAX_MESSAGE, 1_000_000]) {
        let sent = Note { data: pattern(size), ..note("") };
        assert!(pair.client.say(sent.clone()).await.unwrap().into_inner() == sent, "{size} bytes");
    }
}

#[tokio::test]
async fn the_service_sees_both_addresses() {
    let mut pair = Pair::new();
    let expected = format!("{:?} {:?}", Some(pair.endpoint.local_addr()), Some(pair.server.local_addr()));
    assert_eq!(pair.client.say(note("addresses")).await.unwrap().into_inner().text, expected);
}

#[tokio::test]
async fn a_streams_small_messages_keep_their_order_and_share_rpcs() {
    let mut pair = Pair::new();
    let notes = tokio_stream::iter(0..20_000).map(|count| Note { count, ..note("") });
    let answers = pair.client.chat(notes).await.unwrap().into_inner();
    let counts: Vec<_> = answers.map(|note| note.unwrap().count).collect().await;
    assert!(counts.into_iter().eq(0..20_000));

    let before = pair.server.metrics().requests_accepted;
    let answers = pair.client.repeat(Note { count: 20_000, ..note("") }).await.unwrap().into_inner();
    let counts: Vec<_> = answers.map(|note| note.unwrap().count).collect().await;
    assert!(counts.into_iter().eq(0..20_000));
    let rpcs = pair.server.metrics().requests_accepted - before;
    assert!(rpcs < 20_000 / 16, "{rpcs} RPCs");
}

#[tokio::test]
async fn each_side_of_a_chat_can_wait_for_the_other() {
    let mut pair = Pair::new();
    let (notes, mut answers) = pair.chat().await;
    for text in ["one", "two", "three"] {
        notes.send(note(text)).await.unwrap();
        assert_eq!(soon(answers.message()).await.unwrap(), Some(note(text)));
    }
    drop(notes);
    assert_eq!(soon(answers.message()).await.unwrap(), None);
}

#[tokio::test]
async fn streams_at_once_do_not_mix() {
    let (pair, mut tasks) = (Pair::new(), tokio::task::JoinSet::new());
    for size in (1..=40).map(|index| index * 1_000) {
        let mut client = pair.client.clone();
        tasks.spawn(async move {
            let notes = vec![Note { data: pattern(size), ..note("") }; 3];
            let all = client.collect(tokio_stream::iter(notes)).await.unwrap().into_inner();
            assert!(all.data == pattern(size).repeat(3), "{size} bytes");
        });
    }
    soon(tasks.join_all()).await;
}

fn describe(status: Status) -> String {
    format!(
        "{:?} {:?} {:?} {:?}",
        status.code(),
        status.message(),
        status.details(),
        status.metadata().get("retry-after")
    )
}

/// What a client sees of metadata, statuses and trailers.
async fn transcript<T>(mut client: EchoClient<T>) -> Vec<String>
where
    T: tonic::client::GrpcService<Body, ResponseBody = Body, Error: Into<StdError>>,
{
    let mut request = Request::new(note("hello"));
    request.metadata_mut().append("tag", "a".parse().unwrap());
    request.metadata_mut().append("tag", "b".parse().unwrap());
    request.metadata_mut().insert_bin("trace-bin", MetadataValue::from_bytes(&[0, 255, 10]));
    let metadata = client.say(request).await.unwrap().into_parts().0;
    let tags: Vec<_> = metadata.get_all("tag").iter().collect();
    let mut lines = vec![format!("{tags:?} {:?}", metadata.get_bin("trace-bin").unwrap().to_bytes().unwrap())];

    lines.push(describe(client.say(note("fail")).await.unwrap_err()));
    lines.push(describe(client.collect(tokio_stream::iter([note(""), note("fail")])).await.unwrap_err()));
    lines.push(format!("{:?}", client.collect(tokio_stream::empty()).await.unwrap().into_inner()));
    // tonic's own limit on a message is 4 MiB.
    lines.push(describe(client.say(Note { data: vec![0; 5 << 20].into(), ..note("") }).await.unwrap_err()));

    for (text, size) in [("fail", 10), ("fail", MAX_MESSAGE), ("trailers", 10), ("trailers", MAX_MESSAGE)] {
        let mut notes = client.repeat(Note { data: pattern(size), count: 2, ..note(text) }).await.unwrap().into_inner();
        for count in 0..2 {
            assert_eq!(notes.message().await.unwrap().unwrap().count, count);
        }
        lines.push(match notes.trailers().await {
            Ok(trailers) => format!("{:?}", trailers.unwrap().get("retry-after")),
            Err(status) => describe(status),
        });
    }
    lines
}

#[tokio::test]
async fn a_client_sees_the_same_as_over_tcp() {
    let pair = Pair::new();
    let listener = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap().with_nodelay(Some(true));
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(tonic::transport::Server::builder().serve_with_incoming(pair.puppet.service(), listener));
    let tcp = tonic::transport::Endpoint::from_shared(url).unwrap().connect().await.unwrap();

    let over_homa = soon(transcript(pair.client.clone())).await;
    assert_eq!(over_homa, soon(transcript(EchoClient::new(tcp))).await);
    assert_eq!(over_homa[0], r#"["a", "b"] b"\0\xff\n""#);
    assert!(over_homa[1].starts_with(r#"NotFound "100% gone: ünknown" [0, 1, 2, "#), "{}", over_homa[1]);
}

#[tokio::test]
async fn routes_and_interceptors_work() {
    let check = |request: Request<()>| match request.metadata().get("token") {
        Some(_) => Ok(request),
        None => Err(Status::unauthenticated("no token")),
    };
    let sign = |mut request: Request<()>| {
        request.metadata_mut().insert("token", "secret".parse().unwrap());
        Ok(request)
    };
    let [server, empty] = [endpoint(), endpoint()];
    let [channel, to_empty] = [&server, &empty].map(|server| Channel::new(endpoint(), server.local_addr()));
    tokio::spawn(Server::new(Routes::new(EchoServer::with_interceptor(Puppet::new().0, check))).serve(server));
    tokio::spawn(Server::new(Routes::default()).serve(empty));

    assert_eq!(EchoClient::new(channel.clone()).say(note("")).await.unwrap_err().code(), Code::Unauthenticated);
    assert_eq!(EchoClient::with_interceptor(channel, sign).say(note("hi")).await.unwrap().into_inner(), note("hi"));
    assert_eq!(EchoClient::new(to_empty).say(note("")).await.unwrap_err().code(), Code::Unimplemented);
}

#[tokio::test]
async fn streams_work_between_endpoints_with_a_key() {
    let bind = || Endpoint::udp(([127, 0, 0, 1], 0).into()).key(Key::from_secret(&[7; 32]).unwrap()).bind().unwrap();
    let server = bind();
    let mut client = EchoClient::new(Channel::new(bind(), server.local_addr()));
    tokio::spawn(Server::new(Puppet::new().0.service()).serve(server));
    let notes = vec![Note { data: pattern(700_000), ..note("") }; 3];
    let all = soon(client.collect(tokio_stream::iter(notes))).await.unwrap().into_inner();
    assert!(all.data == pattern(700_000).repeat(3));
}
