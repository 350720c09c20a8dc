//! A tonic service and its client, over Homa on loopback. Run it with `cargo run -p homafab-grpc --example echo`
//!
//! Only the lines that `main` marks would differ over TCP.

#[allow(unreachable_pub)]
#[rustfmt::skip]
mod generated;

use generated::Note;
use generated::echo_client::EchoClient;
use generated::echo_server::{Echo, EchoServer};
use homafab_grpc::{Channel, Endpoint, Server};
use tokio_stream::StreamExt;
use tonic::codegen::BoxStream;
use tonic::{Code, Request, Response, Status, Streaming};

fn note(text: impl Into<String>) -> Note {
    Note { text: text.into(), ..Note::default() }
}

struct Service;

#[tonic::async_trait]
impl Echo for Service {
    type RepeatStream = BoxStream<Note>;
    type ChatStream = Streaming<Note>;

    async fn say(&self, request: Request<Note>) -> Result<Response<Note>, Status> {
        let client = request.remote_addr().ok_or_else(|| Status::internal("the client has no address"))?;
        match request.into_inner().text.as_str() {
            "" => Err(Status::invalid_argument("say something")),
            text => Ok(Response::new(note(format!("{} says {text}", client.ip())))),
        }
    }

    async fn repeat(&self, request: Request<Note>) -> Result<Response<Self::RepeatStream>, Status> {
        let Note { text, count, .. } = request.into_inner();
        Ok(Response::new(Box::pin(tokio_stream::iter(0..count).map(move |_| Ok(note(&text))))))
    }

    async fn collect(&self, request: Request<Streaming<Note>>) -> Result<Response<Note>, Status> {
        let (mut notes, mut all) = (request.into_inner(), String::new());
        while let Some(note) = notes.message().await? {
            all += &note.text;
        }
        Ok(Response::new(note(all)))
    }

    async fn chat(&self, request: Request<Streaming<Note>>) -> Result<Response<Self::ChatStream>, Status> {
        Ok(Response::new(request.into_inner()))
    }
}

async fn texts(notes: Streaming<Note>) -> Result<Vec<String>, Status> {
    notes.map(|note| Ok(note?.text)).collect().await
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    // Over TCP: Server::builder().add_service(EchoServer::new(Service)).serve(address)
    let endpoint = Endpoint::bind_udp("127.0.0.1:0".parse()?)?;
    let address = endpoint.local_addr();
    tokio::spawn(Server::new(EchoServer::new(Service)).serve(endpoint));

    // Over TCP: EchoClient::connect(url).await?
    let mut client = EchoClient::new(Channel::new(Endpoint::bind_udp("127.0.0.1:0".parse()?)?, address));

    assert_eq!(client.say(note("hello")).await?.into_inner().text, "127.0.0.1 says hello");
    assert_eq!(client.say(note("")).await.unwrap_err().code(), Code::InvalidArgument);

    let repeated = client.repeat(Note { count: 3, ..note("ho") }).await?;
    assert_eq!(texts(repeated.into_inner()).await?, ["ho", "ho", "ho"]);

    let syllables = || tokio_stream::iter(["Ho", "ma"]).map(note);
    assert_eq!(client.collect(syllables()).await?.into_inner().text, "Homa");
    assert_eq!(texts(client.chat(syllables()).await?.into_inner()).await?, ["Ho", "ma"]);

    println!("all four kinds of call went over Homa to {address}");
    Ok(())
}

#[test]
fn runs() {
    main().unwrap();
}
