//! Lets the lab change the links of a switch in another process, and read what has crossed them.
//!
//! A client sends a JSON list of changes and closes its side. The answer is a JSON list with each port's traffic.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use serde::de::DeserializeOwned;

use crate::{LinkChange, PortTraffic, SharedSwitch};

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_BYTES: u64 = 64 << 20;

fn read<T: DeserializeOwned>(stream: &TcpStream) -> io::Result<T> {
    stream.set_read_timeout(Some(TIMEOUT))?;
    Ok(serde_json::from_str(&io::read_to_string(stream.take(MAX_BYTES))?)?)
}

fn answer(switch: &SharedSwitch, mut client: TcpStream) -> io::Result<()> {
    let changes: Vec<LinkChange> = read(&client)?;
    let traffic = {
        let mut switch = switch.lock();
        for change in &changes {
            switch.change_link(change);
        }
        switch.port_traffic()
    };
    client.set_write_timeout(Some(TIMEOUT))?;
    client.write_all(&serde_json::to_vec(&traffic)?)
}

/// Serves on a thread of its own, for as long as the process lives.
#[doc(hidden)]
pub fn serve_link_control(address: SocketAddr, switch: SharedSwitch) -> io::Result<()> {
    let listener = TcpListener::bind(address)?;
    std::thread::Builder::new().name("links".into()).spawn(move || {
        for client in listener.incoming().flatten() {
            // A client that sends nonsense, or has gone, gets no answer.
            let _ = answer(&switch, client);
        }
    })?;
    Ok(())
}

/// Makes these changes, which may be none, and returns what each port has seen.
#[doc(hidden)]
pub fn control_links(address: SocketAddr, changes: &[LinkChange]) -> io::Result<Vec<PortTraffic>> {
    let mut stream = TcpStream::connect_timeout(&address, TIMEOUT)?;
    stream.write_all(&serde_json::to_vec(changes)?)?;
    stream.shutdown(Shutdown::Write)?;
    read(&stream)
}
