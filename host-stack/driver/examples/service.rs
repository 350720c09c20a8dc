//! A service and its client over encrypted UDP. It needs no privilege.

use std::time::Duration;

use homafab_host::{Code, Endpoint, Key, Status};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    // A real service takes its key from a file, with `Key::read`.
    let key = Key::from_secret(b"thirty-two or more secret bytes, the same on every host")?;
    let server = Endpoint::udp("127.0.0.1:0".parse()?).key(key.clone()).bind()?;
    let client = Endpoint::udp("127.0.0.1:0".parse()?).key(key).bind()?;

    let serve = server.serve_with(|request| {
        let name = request.payload().clone();
        async move {
            match &name[..] {
                b"colour" => Ok("blue".into()),
                _ => Err(Status::new(Code::NotFound, "there is no such key")),
            }
        }
    });
    let ask = async {
        let (address, timeout) = (server.local_addr(), Some(Duration::from_secs(5)));
        assert_eq!(client.invoke(address, "colour", timeout).await?, "blue");
        let failure = client.invoke(address, "shape", timeout).await.unwrap_err();
        assert_eq!(failure.to_string(), "NotFound: there is no such key");
        server.close(Duration::from_secs(1)).await;
        Ok(())
    };
    tokio::select! {
        result = ask => result,
        () = serve => Ok(()),
    }
}
