//! The verbs, over both transports.

mod rig;

use homafab_base::{BitRate, Engine, Faults, Level, MacAddr, Time};
use homafab_baselines::roce::{Address, Config, Peer, Roce, Version};
use homafab_baselines::verbs::{Access, Device, Error, Key, Operation, Remote, Slice, Work};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rig::{Link, iwarp, roce};

const ALL: &[Access] = &[Access::Read, Access::Write, Access::Atomic];
const SIZE: usize = 20_000;

fn at(slice: Slice, address: usize) -> Remote {
    Remote { key: slice.key, address: address as u64 }
}

fn random_bytes(rng: &mut ChaCha8Rng, length: usize) -> Vec<u8> {
    (0..length).map(|_| rng.random()).collect()
}

/// Posts random work, and holds every completion and every byte to what doing it in order gives.
fn random_work_is_done_in_order_and_once(link: &mut impl Link, rng: &mut ChaCha8Rng, has_atomics: bool) {
    // A Read that is repeated may see later Writes, so Reads have a region of their own.
    let (source, mut model) = (random_bytes(rng, SIZE), vec![0; SIZE]);
    let [readable, writable] = [source.clone(), model.clone()].map(|bytes| link.register(1, bytes, ALL));
    let (mut expected, mut sent) = (Vec::new(), Vec::new());
    for id in 0..60 {
        let (address, counter) = (rng.random_range(0..SIZE / 2), 8 * rng.random_range(0..3));
        let length = [0, 1, 1_024, 1_424, rng.random_range(0..SIZE / 2)][rng.random_range(0..5)];
        let (bytes, found) = (random_bytes(rng, length), u64::from_le_bytes(*model[counter..].first_chunk().unwrap()));
        let (operation, before, after) = match rng.random_range(0..if has_atomics { 5 } else { 3 }) {
            0 => (Operation::Send, bytes.clone(), bytes.clone()),
            1 => {
                model[address..][..length].copy_from_slice(&bytes);
                (Operation::Write(at(writable, address)), bytes.clone(), bytes.clone())
            }
            2 => (Operation::Read(at(readable, address)), bytes.clone(), source[address..][..length].into()),
            kind => {
                let (place, guess) = (at(writable, counter), found ^ rng.random_range(0..2));
                let (operation, new) = match kind {
                    3 => (Operation::FetchAdd(place, id + 1), found.wrapping_add(id + 1)),
                    _ => (Operation::CompareSwap(place, guess, id), if guess == found { id } else { found }),
                };
                model[counter..][..8].copy_from_slice(&new.to_le_bytes());
                (operation, vec![0xEE; 8], found.to_le_bytes().into())
            }
        };
        if operation == Operation::Send {
            link.post_receive(id, SIZE);
            sent.push((id, bytes));
        }
        let (local, pair) = (link.register(0, before, &[]), link.pair());
        link.device(0).post(pair, Work { id, local, operation }).unwrap();
        expected.push((id, after));
    }
    link.run();
    assert!(link.finished(0) == expected && link.finished(1) == sent);
    assert!(link.device(1).verbs().regions.deregister(writable.key) == Some(model));
}

#[test]
fn under_loss_duplication_and_reordering_memory_ends_up_right_and_each_atomic_runs_once() {
    for seed in 0..60 {
        let (chance, mut rng) = ((seed % 4) as f64 * 0.05, ChaCha8Rng::seed_from_u64(seed));
        let faults = Faults { loss: chance, duplicate: chance, reorder: chance };
        let version = if seed % 3 == 0 { Version::V1 } else { Version::V2 };
        random_work_is_done_in_order_and_once(&mut roce(version, faults, seed, u32::MAX), &mut rng, true);
    }
}

#[test]
fn iwarp_does_the_same_however_tcp_cuts_the_stream() {
    for seed in 0..20 {
        random_work_is_done_in_order_and_once(&mut iwarp(seed), &mut ChaCha8Rng::seed_from_u64(seed), false);
    }
}

/// Tries forbidden work, with a Read behind it. Returns their results, once it has seen that no memory changed.
fn trespass(
    mut link: impl Link,
    allowed: &[Access],
    length: usize,
    operation: impl Fn(Slice) -> Operation,
) -> Vec<Result<(), Error>> {
    let (target, pair) = (link.register(1, vec![1; 2_048], allowed), link.pair());
    link.post_receive(9, 4);
    let (readable, local) = (link.register(1, vec![2; length], ALL), link.register(0, vec![3; length], &[]));
    for (id, operation) in (0..).zip([operation(target), Operation::Read(at(readable, 0))]) {
        link.device(0).post(pair, Work { id, local, operation }).unwrap();
    }
    link.run();
    assert_eq!(link.device(1).verbs().regions.get(target.key), Some(&mut vec![1; 2_048]));
    assert_eq!(link.device(0).verbs().regions.get(local.key), Some(&mut vec![3; length]));
    assert_eq!(link.device(0).post(pair, Work { id: 2, local, operation: Operation::Send }), Err(Error::Flushed));
    assert!(link.completions(1).iter().map(|completion| completion.result.is_err()).eq([true]));
    link.completions(0).iter().map(|completion| completion.result).collect()
}

#[test]
fn a_wrong_key_or_place_or_right_gets_its_error_and_touches_nothing() {
    fn wrong_key(target: Slice) -> Remote {
        Remote { key: Key(target.key.0 ^ 1), address: 0 }
    }
    type Case = (&'static [Access], usize, fn(Slice) -> Operation, Error);
    let cases: [Case; 12] = [
        (ALL, 8, |target| Operation::Write(wrong_key(target)), Error::RemoteAccess),
        (ALL, 8, |target| Operation::Read(wrong_key(target)), Error::RemoteAccess),
        (ALL, 8, |target| Operation::Write(at(target, 2_041)), Error::RemoteAccess),
        (ALL, 8, |target| Operation::Write(at(target, usize::MAX - 3)), Error::RemoteAccess),
        (ALL, 2_049, |target| Operation::Read(at(target, 0)), Error::RemoteAccess),
        (&[Access::Read], 8, |target| Operation::Write(at(target, 0)), Error::RemoteAccess),
        (&[Access::Write], 8, |target| Operation::Read(at(target, 0)), Error::RemoteAccess),
        (ALL, 5, |_| Operation::Send, Error::RemoteInvalidRequest),
        // iWARP has no atomics, and does not know a Write's length from its first segment.
        (ALL, 2_049, |target| Operation::Write(at(target, 0)), Error::RemoteAccess),
        (ALL, 8, |target| Operation::FetchAdd(at(target, 2_048), 1), Error::RemoteAccess),
        (&[Access::Read, Access::Write], 8, |target| Operation::FetchAdd(at(target, 0), 1), Error::RemoteAccess),
        (ALL, 8, |target| Operation::CompareSwap(at(target, 4), 0, 1), Error::RemoteInvalidRequest),
    ];
    for (seed, (allowed, length, operation, error)) in (0..).zip(cases) {
        let link = roce(Version::V2, Faults { loss: 0.3, ..Faults::default() }, seed, u32::MAX);
        assert_eq!(trespass(link, allowed, length, operation), [Err(error), Err(Error::Flushed)], "case {seed}");
        if seed < 8 {
            let first_failure = trespass(iwarp(seed), allowed, length, operation).into_iter().find(Result::is_err);
            assert_eq!(first_failure, Some(Err(error)), "case {seed}");
        }
    }
}

#[test]
fn a_send_waits_for_its_receive_and_a_dead_peer_ends_the_retries() {
    for (loss, result) in [(0.0, Ok(())), (1.0, Err(Error::RetriesExceeded))] {
        let mut link = roce(Version::V2, Faults { loss, ..Faults::default() }, 1, 7);
        let (local, pair) = (link.register(0, vec![7; 3_000], &[]), link.pair());
        link.device(0).post(pair, Work { id: 1, local, operation: Operation::Send }).unwrap();
        link.run_for(std::time::Duration::from_millis(50));
        link.post_receive(2, 3_000);
        link.run();
        assert!(link.completions(0).iter().map(|completion| completion.result).eq([result]));
    }
}

#[test]
fn work_on_memory_that_is_not_registered_is_refused_when_posted() {
    let mut link = iwarp(1);
    let (local, pair) = (link.register(0, vec![0; 8], &[]), link.pair());
    let mut post = |local, operation| link.device(0).post(pair, Work { id: 0, local, operation });
    assert_eq!(post(Slice { length: 9, ..local }, Operation::Send), Err(Error::LocalProtection));
    assert_eq!(post(local, Operation::FetchAdd(Remote::default(), 1)), Err(Error::Unsupported));
}

/// From the ethertype on: our Send, the ACK and the Send of Linux 6.1's `rdma_rxe`, and the ACK that it took from us.
const WITH_LINUX: [&str; 4] = [
    "0800 4500003000004000401126a90a0900010a090002 c01112b7001c0000 0430ffff0000001180ffff00 5a000000 7bbd54d1",
    "0800 45000030d991400040114d170a0900020a090001 c12112b7001c0000 1100ffff0000001100ffff00 1f000001 2b1f85ae",
    "0800 45000030d992400040114d160a0900020a090001 c12112b7001c0000 0430ffff0000001180364560 5a000000 ccc1d7de",
    "0800 4500003000004000401126a90a0900010a090002 c01112b7001c0000 1100ffff0000001100364560 1f000001 677f9d72",
];

#[test]
fn a_recorded_exchange_with_linux_replays_byte_for_byte() {
    let frames = WITH_LINUX.map(|text| {
        let digits = "00".repeat(12) + &text.replace(' ', "");
        Vec::from_iter((0..digits.len()).step_by(2).map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap()))
    });
    let [ours, theirs] = [1, 2].map(|host| Address { ip: [10, 9, 0, host].into(), mac: MacAddr::zero() });
    let (mut roce, mut frame) = (Roce::new(ours, Config::new(BitRate::from_mbps(1_000))), Vec::new());
    let queue = roce.verbs().create_queue();
    let pair = roce.create_pair(queue, Level::LOWEST, 0xFF_FF00);
    roce.connect(pair, Peer { address: theirs, queue_pair: 0x11, psn: 0x36_4560 });
    let [ping, pong] = [0x5A, 0].map(|byte| roce.verbs().regions.register(vec![byte], &[]));
    roce.verbs().post_receive(pair, 2, pong).unwrap();
    roce.post(pair, Work { id: 1, local: ping, operation: Operation::Send }).unwrap();
    assert!(roce.transmit(Time::ZERO, &mut frame).is_some() && frame == frames[0]);

    let later = Time::from_nanos(10_000);
    // No cut of a frame, and no change past its UDP header, gets by the ICRC.
    for at in 0..frames[2].len() {
        let mut damaged = frames[2].clone();
        damaged[at] ^= 1;
        roce.receive(later, if at >= 42 && at != 46 { &damaged } else { &damaged[..at] });
    }
    assert_eq!(roce.verbs().poll(queue), None);
    frames[1..3].iter().for_each(|frame| roce.receive(later, frame));
    assert!(roce.transmit(later, &mut frame).is_some() && frame == frames[3]);
    assert!(
        std::iter::from_fn(|| roce.verbs().poll(queue)).map(|it| (it.id, it.result)).eq([(1, Ok(())), (2, Ok(()))])
    );
    assert_eq!(roce.verbs().regions.deregister(pong.key), Some(vec![0x5A]));
}
