//! A service that does as each note's text says, and tells the test what it has seen.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use homafab_grpc::wire::{Frame, Head, Kind, Start};
use homafab_grpc::{Channel, Endpoint, Server};
use homafab_host::Config;
use http::HeaderMap;
use http::uri::PathAndQuery;
use prost::Message;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio_stream::wrappers::ReceiverStream;
use tokio_stream::{Stream, StreamExt};
use tonic::codegen::BoxStream;
use tonic::metadata::MetadataMap;
use tonic::{Code, Request, Response, Status, Streaming};

pub(crate) use crate::generated::Note;
use crate::generated::echo_client::EchoClient;
use crate::generated::echo_server::{Echo, EchoServer};

/// Small, so that a test needs few bytes to fill it.
pub(crate) const MAX_MESSAGE: usize = 40_000;
/// Only a test that fails waits this long.
const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) fn note(text: &str) -> Note {
    Note { text: text.into(), ..Note::default() }
}

/// Bytes in which any that were moved, lost or repeated would show.
pub(crate) fn pattern(length: usize) -> Bytes {
    (0..length).map(|index| (index ^ (index >> 8) ^ (index >> 16)) as u8).collect()
}

/// Notes without end, and a count of how many have been taken.
pub(crate) fn endless(size: usize, taken: Arc<AtomicU64>) -> impl Stream<Item = Note> {
    let data = pattern(size);
    tokio_stream::iter(0..).map(move |count| {
        taken.fetch_add(1, Ordering::Relaxed);
        Note { count, data: data.clone(), ..Note::default() }
    })
}

pub(crate) async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("it never happened")
}

#[derive(Debug, PartialEq)]
pub(crate) enum Event {
    Started,
    /// A handler, or the stream that it returned, has been dropped.
    Dropped,
    /// A request's stream has ended, properly or with this code.
    RequestEnded(Option<Code>),
}

/// Reports the life of whatever holds it.
struct Witness(mpsc::UnboundedSender<Event>);

impl Drop for Witness {
    fn drop(&mut self) {
        let _ = self.0.send(Event::Dropped);
    }
}

#[derive(Clone)]
pub(crate) struct Puppet {
    events: mpsc::UnboundedSender<Event>,
    /// A handler that is told to "wait" takes a permit.
    pub gate: Arc<Semaphore>,
    /// How many notes `repeat` has made.
    pub made: Arc<AtomicU64>,
}

fn detailed_failure() -> Status {
    let mut metadata = MetadataMap::new();
    metadata.insert("retry-after", "3".parse().unwrap());
    Status::with_details_and_metadata(Code::NotFound, "100% gone: ünknown", pattern(300), metadata)
}

impl Puppet {
    pub(crate) fn new() -> (Self, mpsc::UnboundedReceiver<Event>) {
        let (events, seen) = mpsc::unbounded_channel();
        (Self { events, gate: Arc::new(Semaphore::new(0)), made: Arc::default() }, seen)
    }

    pub(crate) fn service(&self) -> EchoServer<Self> {
        EchoServer::new(self.clone())
    }

    fn witness(&self) -> Witness {
        let _ = self.events.send(Event::Started);
        Witness(self.events.clone())
    }

    async fn obey(&self, note: &Note) -> Result<(), Status> {
        match note.text.as_str() {
            "fail" => return Err(detailed_failure()),
            "panic" => panic!("as the test asked"),
            "wait" => self.gate.acquire().await.unwrap().forget(),
            _ => {}
        }
        Ok(())
    }
}

#[tonic::async_trait]
impl Echo for Puppet {
    type RepeatStream = BoxStream<Note>;
    type ChatStream = ReceiverStream<Result<Note, Status>>;

    /// Returns the note, and the request's metadata.
    async fn say(&self, request: Request<Note>) -> Result<Response<Note>, Status> {
        let _witness = self.witness();
        let addresses = format!("{:?} {:?}", request.remote_addr(), request.local_addr());
        let (mut metadata, _, mut note) = request.into_parts();
        self.obey(&note).await?;
        match note.text.as_str() {
            "addresses" => note.text = addresses,
            "much metadata" => drop(metadata.insert("much", "x".repeat(20_000).parse().unwrap())),
            _ => {}
        }
        Ok(Response::from_parts(metadata, note, Default::default()))
    }

    /// Sends the note's data `count` times. Then it fails, ends with trailers or stalls, if the text says so.
    async fn repeat(&self, request: Request<Note>) -> Result<Response<Self::RepeatStream>, Status> {
        let (witness, Note { text, data, count }) = (self.witness(), request.into_inner());
        let notes = endless(data.len(), self.made.clone()).take(count as usize).map(Ok);
        let ending: BoxStream<Note> = match text.as_str() {
            "fail" => Box::pin(tokio_stream::once(Err(detailed_failure()))),
            "trailers" => {
                let trailers = detailed_failure().metadata().clone();
                Box::pin(tokio_stream::once(Err(Status::with_metadata(Code::Ok, "", trailers))))
            }
            "stall" => Box::pin(tokio_stream::pending()),
            _ => Box::pin(tokio_stream::empty()),
        };
        Ok(Response::new(Box::pin(notes.chain(ending).map(move |note| {
            let _ = &witness;
            note
        }))))
    }

    /// Joins the notes' data, and counts them.
    async fn collect(&self, request: Request<Streaming<Note>>) -> Result<Response<Note>, Status> {
        let (_witness, mut notes) = (self.witness(), request.into_inner());
        let (mut data, mut count) = (Vec::new(), 0);
        while let Some(note) = notes.message().await? {
            self.obey(&note).await?;
            data.extend_from_slice(&note.data);
            count += 1;
        }
        Ok(Response::new(Note { data: data.into(), count, ..Note::default() }))
    }

    /// Returns each note, from a task that outlives the call. After "enough" it reads no more.
    async fn chat(&self, request: Request<Streaming<Note>>) -> Result<Response<Self::ChatStream>, Status> {
        let (this, mut notes) = (self.clone(), request.into_inner());
        let (answers, response) = mpsc::channel(1);
        tokio::spawn(async move {
            let ending = loop {
                match notes.message().await {
                    Ok(Some(note)) if note.text == "enough" => {
                        drop(notes);
                        this.gate.acquire().await.unwrap().forget();
                        return drop(answers.send(Ok(note)).await);
                    }
                    Ok(Some(note)) => drop(answers.send(Ok(note)).await),
                    ending => break ending.err().map(|status| status.code()),
                }
            };
            let _ = this.events.send(Event::RequestEnded(ending));
        });
        Ok(Response::new(ReceiverStream::new(response)))
    }
}

pub(crate) fn endpoint() -> Endpoint {
    let builder = Endpoint::udp(SocketAddr::from(([127, 0, 0, 1], 0)));
    let adjust = |config: &mut Config| {
        config.max_message = MAX_MESSAGE as u32;
        // A server gives up on a silent client after this, which is 15 s by default.
        config.at_most_once_window = config.timeout;
    };
    builder.configure(adjust).bind().unwrap()
}

/// A server and a client.
pub(crate) struct Pair {
    pub puppet: Puppet,
    pub server: Endpoint,
    pub endpoint: Endpoint,
    pub client: EchoClient<Channel>,
    pub serving: JoinHandle<()>,
    events: mpsc::UnboundedReceiver<Event>,
    shutdown: Option<oneshot::Sender<()>>,
}

impl Pair {
    pub(crate) fn new() -> Self {
        Self::with(|server| server)
    }

    pub(crate) fn with(adjust: impl FnOnce(Server) -> Server) -> Self {
        let ((puppet, events), server, endpoint) = (Puppet::new(), endpoint(), endpoint());
        let (shutdown, signal) = oneshot::channel();
        let signal = async { drop(signal.await) };
        let serving = tokio::spawn(adjust(Server::new(puppet.service())).serve_with_shutdown(server.clone(), signal));
        let client = EchoClient::new(Channel::new(endpoint.clone(), server.local_addr()));
        Self { puppet, server, endpoint, client, serving, events, shutdown: Some(shutdown) }
    }

    /// Returns once the server has begun to refuse calls.
    pub(crate) async fn shut_down(&mut self) {
        self.shutdown = None;
        let status = self.client.say(note("late")).await.unwrap_err();
        assert_eq!(status.code(), Code::Unavailable, "{status:?}");
    }

    pub(crate) async fn event(&mut self) -> Event {
        soon(self.events.recv()).await.unwrap()
    }

    /// Opens a chat. Returns where to put notes, and the answers.
    pub(crate) async fn chat(&mut self) -> (mpsc::Sender<Note>, Streaming<Note>) {
        let (notes, request) = mpsc::channel(1);
        (notes, self.client.chat(ReceiverStream::new(request)).await.unwrap().into_inner())
    }

    /// Sends a frame as a client of our own making, and returns the reply.
    pub(crate) async fn exchange(&self, frame: &Frame) -> Result<Frame, homafab_host::Status> {
        let reply = self.endpoint.invoke(self.server.local_addr(), frame.emit(0).unwrap(), None).await?;
        Ok(Frame::parse(reply).unwrap())
    }
}

/// A whole request for `Repeat`.
pub(crate) fn open_repeat(note: &Note) -> Frame {
    let start = Start::Path(PathAndQuery::from_static("/echo.Echo/Repeat"));
    let data = [&[0][..], &(note.encoded_len() as u32).to_be_bytes(), &note.encode_to_vec()].concat();
    let head = Some(Head { start, headers: HeaderMap::new() });
    Frame { kind: Kind::Open, stream: 0, head, trailers: Some(HeaderMap::new()), data: data.into() }
}
