//! A key-value cache over Homa, with short lookups racing long writes on one endpoint.
//!
//! It needs no root in a namespace of its own:
//!
//! ```sh
//! cargo build --release -p homafab-host --example kv_cache
//! unshare -rn sh -c 'ip link set lo up && target/release/examples/kv_cache lo'
//! ```

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::Instant;

use bytes::{Buf, BufMut, Bytes};
use homafab_host::{Endpoint, Error};

// A request is one of these, a key of eight bytes, and for PUT the value.
const GET: u8 = 0;
const PUT: u8 = 1;
// A response is one of these, and for FOUND the value.
const FOUND: u8 = 0;
const NOTHING: u8 = 1;

async fn serve(endpoint: Endpoint) -> Result<(), Error> {
    let mut cache: HashMap<u64, Bytes> = HashMap::new();
    loop {
        let request = endpoint.accept().await?;
        let mut rest = request.payload().clone();
        let found = match (rest.try_get_u8(), rest.try_get_u64()) {
            (Ok(GET), Ok(key)) => cache.get(&key).cloned(),
            (Ok(PUT), Ok(key)) => {
                cache.insert(key, rest);
                None
            }
            _ => None,
        };
        request.respond(found.map_or(vec![NOTHING], |value| [&[FOUND], &value[..]].concat())).await?;
    }
}

#[derive(Clone)]
struct Cache {
    endpoint: Endpoint,
    server: SocketAddr,
}

impl Cache {
    async fn ask(&self, operation: u8, key: u64, value: &[u8]) -> Result<Option<Bytes>, Error> {
        let mut request = vec![operation];
        request.put_u64(key);
        request.put_slice(value);
        let mut response = self.endpoint.call(self.server, request).await?;
        Ok((response.get_u8() == FOUND).then_some(response))
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let interface = std::env::args().nth(1).unwrap_or("lo".into());
    let server = Endpoint::bind(&interface, 4000)?;
    let cache = Cache { endpoint: Endpoint::bind(&interface, 0)?, server: server.local_addr() };
    tokio::spawn(serve(server));
    cache.ask(PUT, 0, b"a short value").await?;

    let writer = cache.clone();
    let writes = tokio::spawn(async move {
        for key in 1..=200 {
            writer.ask(PUT, key, &vec![key as u8; 500_000]).await?;
        }
        Ok::<_, Error>(())
    });
    let mut times = Vec::new();
    while times.is_empty() || !writes.is_finished() {
        let start = Instant::now();
        assert_eq!(cache.ask(GET, 0, b"").await?.as_deref(), Some(&b"a short value"[..]));
        times.push(start.elapsed());
    }
    writes.await??;
    assert_eq!(cache.ask(GET, 7, b"").await?, Some(vec![7; 500_000].into()));

    times.sort();
    let [median, p99] = [50, 99].map(|percent| times[times.len() * percent / 100]);
    println!("{} lookups beside 100 MB of writes: median {median:.0?}, P99 {p99:.0?}", times.len());
    Ok(())
}
