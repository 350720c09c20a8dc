//! A server and its client in one process. Run it with
//! `unshare -rn sh -c 'ip link set lo up && cargo run -p homafab-host --example hello'`

use homafab_host::Endpoint;

/// Makes one call over loopback.
#[tokio::main(flavor = "current_thread")]
pub async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let server = Endpoint::bind("lo", 4000)?;
    tokio::spawn(async move {
        while let Ok(request) = server.accept().await {
            let greeting = [b"hello, ", &request.payload()[..]].concat();
            let _ = request.respond(greeting).await;
        }
    });

    let client = Endpoint::bind("lo", 0)?;
    let response = client.call("127.0.0.1:4000".parse()?, "world").await?;
    assert_eq!(response, "hello, world");
    Ok(())
}
