//! A client for rdma-core's `ibv_rc_pingpong -g GID`, over RoCEv2 and IPv4, with that program's default MTU.
//!
//! ```sh
//! cargo run --example rc_pingpong -- INTERFACE SERVER SERVER_MAC BYTES ITERATIONS
//! ```

#[cfg(not(target_os = "linux"))]
fn main() {
    eprintln!("it needs Linux");
}

#[cfg(target_os = "linux")]
fn main() -> Result<(), Box<dyn std::error::Error>> {
    use std::io::{Read, Write};
    use std::net::{Ipv4Addr, TcpStream, UdpSocket};
    use std::time::Duration;

    use homafab_base::frame::set_macs;
    use homafab_base::io::{FrameIo, PacketSocket, Poller, interface, now};
    use homafab_base::{BitRate, Engine, Level};
    use homafab_baselines::roce::{Address, Config, PORT, Peer, Roce};
    use homafab_baselines::verbs::{Device, Operation, Work};

    const EXCHANGE_PORT: u16 = 18_515;
    const PSN: u32 = 0xFF_FF00;

    let [name, server, mac, bytes, iterations] = &Vec::from_iter(std::env::args().skip(1))[..] else {
        return Err("usage: rc_pingpong INTERFACE SERVER SERVER_MAC BYTES ITERATIONS".into());
    };
    let (interface, bytes, iterations) = (interface(name)?, bytes.parse::<usize>()?, iterations.parse::<u64>()?);
    let theirs = Address { ip: server.parse::<Ipv4Addr>()?.into(), mac: mac.parse()? };
    let mut exchange = TcpStream::connect((theirs.ip, EXCHANGE_PORT))?;
    let ours = Address { ip: exchange.local_addr()?.ip(), mac: interface.mac.unwrap_or_default() };
    // Otherwise the kernel would answer with ICMP.
    let _placeholder = UdpSocket::bind((ours.ip, PORT))?;
    let (mut socket, mut poller) = (PacketSocket::open(&interface)?, Poller::new(Duration::ZERO)?);
    poller.watch(&socket, 0)?;

    let mut config = Config::new(BitRate::from_mbps(1_000));
    config.retries = 100;
    let mut roce = Roce::new(ours, config);
    let queue = roce.verbs().create_queue();
    let pair = roce.create_pair(queue, Level::LOWEST, PSN);
    let gid = ours.ip.to_string().parse::<Ipv4Addr>()?.to_ipv6_mapped().to_bits();
    exchange.write_all(format!("0000:{:06x}:{PSN:06x}:{gid:032x}\0", pair.number()).as_bytes())?;
    let mut reply = [0; 52];
    exchange.read_exact(&mut reply)?;
    let field = |at: usize| u32::from_str_radix(&String::from_utf8_lossy(&reply[at..at + 6]), 16);
    roce.connect(pair, Peer { address: theirs, queue_pair: field(5)?, psn: field(12)? });
    exchange.write_all(b"done\0")?;

    let [ping, pong] = [0x5A, 0].map(|byte| roce.verbs().regions.register(vec![byte; bytes], &[]));
    let (mut frame, mut ready) = (Vec::new(), Vec::new());
    for id in 0..iterations {
        roce.verbs().post_receive(pair, id, pong)?;
        roce.post(pair, Work { id, local: ping, operation: Operation::Send })?;
        let mut completed = 0;
        while completed < 2 {
            let time = poller.wait(roce.deadline(), &mut ready)?;
            socket.receive(&mut |frame| roce.receive(time, frame))?;
            while roce.transmit(now(), &mut frame).is_some() {
                set_macs(&mut frame, ours.mac, theirs.mac);
                socket.send(&frame);
            }
            socket.flush();
            while let Some(completion) = roce.verbs().poll(queue) {
                completed += completion.result.map(|()| 1)?;
            }
        }
        // The server sends from the buffer that it received into.
        if roce.verbs().regions.get(pong.key).map(|memory| std::mem::replace(memory, vec![0; bytes]))
            != Some(vec![0x5A; bytes])
        {
            return Err(format!("message {id} came back changed").into());
        }
    }
    println!("{iterations} round trips of {bytes} bytes, with {} packets sent again", roce.retransmissions());
    Ok(())
}
