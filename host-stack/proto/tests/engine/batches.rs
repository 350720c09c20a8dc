//! Batches of packets against single frames.

use bytes::Bytes;
use homafab_base::packet::{Batch, PacketEngine};
use homafab_base::{Engine, Time};
use homafab_proto::Homa;

use crate::net::{body, config, extended};

/// Runs ten echo calls back to back, with every seventh frame lost, and returns each frame with its time.
fn transcript(mut take: impl FnMut(&mut Homa<Bytes>, Time) -> Vec<Vec<u8>>) -> Vec<(Time, Vec<u8>)> {
    let mut hosts = [1, 2].map(|n| Homa::new(([10, 0, 0, n], 4000).into(), extended(config(10_000)), 2).unwrap());
    let (server, mut now, mut frames) = (hosts[1].local_addr(), Time::ZERO, Vec::new());
    for tag in 0..10 {
        hosts[0].call(now, server, body(tag, 1 + 5_000 * tag as usize)).unwrap();
    }
    while let Some(due) = hosts.iter().filter_map(PacketEngine::next_wake).min() {
        now = now.max(due);
        for from in 0..2 {
            for frame in take(&mut hosts[from], now) {
                if frames.len() % 7 != 3 {
                    hosts[1 - from].receive(now, &frame);
                }
                frames.push((now, frame));
            }
            while let Some((rpc, request)) = hosts[1].accept() {
                hosts[1].respond(now, rpc, request).unwrap();
            }
        }
    }
    assert_eq!(hosts[0].metrics().calls_completed, 10);
    frames
}

#[test]
fn any_batch_holds_the_same_bytes_as_single_frames() {
    let single = transcript(|engine, now| {
        let mut frame = Vec::new();
        std::iter::from_fn(|| engine.transmit(now, &mut frame).map(|_| frame.clone())).collect()
    });
    // An eliding batch too, since `Bytes` must never be elided.
    for mut batch in [Batch::new(1), Batch::new(3), Batch::eliding(64)] {
        let batched = transcript(|engine, now| {
            let mut frames = Vec::new();
            loop {
                batch.clear();
                engine.send_packets(now, &mut batch);
                for packet in batch.packets() {
                    let mut frame = Vec::new();
                    packet.write_frame(&mut frame);
                    frames.push(frame);
                }
                if !batch.is_full() {
                    return frames;
                }
            }
        });
        assert!(batched == single);
    }
}
