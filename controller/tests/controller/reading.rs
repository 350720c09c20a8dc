//! Files of sizes, as people write them.

use std::io::Read;

use homafab_controller::{Interpolation, Kind, ReadOptions, Reading, Unit};

fn read(text: &str) -> Result<Reading, String> {
    Reading::read(text.as_bytes(), &ReadOptions::default()).map_err(|error| error.to_string())
}

#[test]
fn every_way_of_writing_one_distribution_reads_the_same() {
    // Half of the messages have 100 bytes, a quarter 1,500 and a quarter 20,000.
    let cases = [
        ("100 0.5\n1500 0.75\n20000 1\n", Kind::Cdf),
        ("100,50\n1500,75\n20000,100", Kind::Cdf),
        ("100\t50 %\r1500\t75 %\r20000\t100 %\r", Kind::Cdf),
        ("\u{FEFF}Sizes, from 2024\r\n;;\r\nGröße;Anteil\r\n100;0,5\r\n\r\n1.500;0,75\r\n20.000;1\r\n", Kind::Cdf),
        ("100 0,5\n1500 0,75\n20000 1", Kind::Cdf),
        ("# made by hand\n\"bytes\",\"cdf\"\n\"100\",\"0.5\"\n\"1,500\",\"0.75\" \n\"20,000\",\"1\"", Kind::Cdf),
        ("100 B   0.5 # short\n1.5 KB  0.75\n20kb    1.0\n", Kind::Cdf),
        ("cdf | size (KB)\n0.5 | 0.1\n0.75 | 1.5\n1 | 20", Kind::Cdf),
        ("5425\n50 0\n100 0.5\n1500 0.75\n2e4 1", Kind::Cdf),
        ("100 1 0.25\n100 1 0.5\n1500 1 0.75\n20000 1 1", Kind::Cdf),
        ("20000 1\n1500 0.75\n100 0.5", Kind::Cdf),
        ("Flow sizes\n100 0.5\n1500 0.75\n20000 1", Kind::Cdf),
        ("response_bytes,bytes,status\n,100,ok\n1500,100,ok\n,20000,ok", Kind::List),
        ("100 2\n1500 1\n20000 1", Kind::Histogram),
        ("1500,0.25\n100,0.5\n20000,0.25", Kind::Histogram),
        ("Size,Count\n20000,50\n1500,50\n100,100\nTotal,200", Kind::Histogram),
        ("100\n20000\n100\n1500\n", Kind::List),
        ("size\n100\n20,000\n100\n1,500\n", Kind::List),
        ("100, 100, 1500, 20000", Kind::List),
        ("transport,traffic,bytes,response_bytes\nhoma,\"a, b\",100,1500\nhoma,c,20000,\ntcp,c,100,\n", Kind::List),
    ];
    for (text, kind) in cases {
        let reading = read(text).unwrap_or_else(|error| panic!("{text:?}: {error}"));
        let quartiles = [0.4, 0.7, 0.9].map(|draw| reading.distribution.sample(draw));
        assert_eq!((reading.kind, reading.mean.round(), quartiles), (kind, 5_425.0, [100, 1_500, 20_000]), "{text:?}");
    }
    let utf16: Vec<u8> = "\u{FEFF}100\t0.5\r\n300\t1".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(Reading::read(utf16.as_slice(), &ReadOptions::default()).unwrap().mean, 200.0);
}

#[test]
fn what_is_wrong_or_ambiguous_is_refused_with_its_line() {
    let cases = [
        ("", "line 1: the file is empty"),
        ("100 0.5\r\n\r\n200 0.4\r\n300 1", "line 3: the CDF falls from 0.5 to 0.4"),
        ("100 50\n200 40\n300 100", "line 2: the CDF falls"),
        ("100 0.5\n200 NaN\n300 1", "line 2: the weight \"NaN\" is not a number"),
        ("100 oops\n200 0.7\n300 1", "line 1: the weight \"oops\" is not a number"),
        ("size,count\nn/a,5\n200,1", "line 2: the size \"n/a\" is not a number"),
        ("size,count\n#DIV/0!,5\n200,1", "line 2: the size \"#DIV/0!\" is not a number"),
        ("size,count\n,5\n200,1", "line 2: the size is missing"),
        ("bytes,cdf\n100,\n200,1", "line 2: the weight is missing"),
        ("bytes,cdf\n100,\n200,", "line 2: the weight is missing"),
        ("size\n100\n-5\n", "line 3: the size -5 is negative"),
        ("100 0.2\n50 0.4\n300 1", "line 2: the sizes of a CDF must rise"),
        ("100 0.2\n200 0.7", "line 2: the CDF ends at 0.7"),
        ("100 5\n200 7", "`--kind cdf` or `--kind histogram`"),
        ("100,250\n200,125", "`--kind list` or `--kind histogram`"),
        ("100\n1.500\n", "line 2: the dot in 1.500"),
        ("5KB\n3pkts", "line 2: bytes and packets are mixed"),
        ("100\n1e30", "line 2: the size 1e30 is past the limit"),
        ("0\n0", "no message of one byte"),
        ("just\nwords", "no row of numbers"),
    ];
    for (text, cause) in cases {
        let error = read(text).err().unwrap_or_else(|| panic!("{text:?} was read"));
        assert!(error.contains(cause), "{text:?}: {error}");
    }
    let endless = Reading::read(std::io::repeat(b'1'), &ReadOptions::default());
    assert!(endless.unwrap_err().to_string().contains("limit of 1 MiB"));
}

#[test]
fn what_a_file_leaves_open_is_noted_with_its_flag_until_that_is_given() {
    let table = "0 0\n10 0.5\n30 1";
    let open = read(table).unwrap();
    assert_eq!((open.interpolation, open.mean), (Interpolation::Linear, 12.5));
    assert!(open.notes[0].contains("--unit packets") && open.notes[1].contains("20.0 as steps and 12.5 as lines"));

    let mut options = ReadOptions::default();
    (options.unit, options.interpolation) = (Some(Unit::Packets), Some(Interpolation::Step));
    let settled = Reading::read(table.as_bytes(), &options).unwrap();
    assert_eq!(settled.to_string(), "a step CDF of 3 rows in packets; mean 20.0 packets, or 29200 bytes");
    assert!(settled.notes.is_empty());
}

#[test]
fn a_capture_counts_each_message_once() {
    let capture = include_bytes!("../../../host-stack/proto/tests/captures/linux-ipv6.pcapng");
    let reading = Reading::read(&capture[..], &ReadOptions::default()).unwrap();
    assert_eq!((reading.kind, reading.rows, reading.mean.round()), (Kind::Capture, 8, 3_703.0));
}

/// Lines of sizes that are all different, made as they are read.
struct Generated(std::ops::Range<u64>);

impl Read for Generated {
    fn read(&mut self, mut buffer: &mut [u8]) -> std::io::Result<usize> {
        let line = self.0.next().map_or(String::new(), |index| format!("{}\n", 1_000_000 + 2 * index));
        std::io::Write::write(&mut buffer, line.as_bytes())
    }
}

#[test]
fn a_long_list_is_not_held() {
    let sizes = std::io::BufReader::new(Generated(0..500_001));
    let heap = allocation_counter::measure(|| {
        assert_eq!(Reading::read(sizes, &ReadOptions::default()).unwrap().mean.round(), 1_500_000.0)
    });
    assert!(heap.bytes_max < 1 << 20, "{heap:?}");
}

#[test]
fn no_jumble_of_cells_causes_a_panic() {
    use rand::seq::IndexedRandom;
    use rand::{RngExt, SeedableRng};
    let pieces = [
        "\n", "\n", "\n", " ", ",", ";", "\t", "\"", "0", "1", "100", "0.5", ".", "-", "%", "KB", "size", "cdf", "#",
        "é", "1e308", "nan",
    ];
    let (mut rng, mut readable) = (rand_chacha::ChaCha8Rng::seed_from_u64(1), 0);
    for _ in 0..50_000 {
        let text: String = (0..rng.random_range(0..14)).map(|_| *pieces.choose(&mut rng).unwrap()).collect();
        if let Ok(reading) = read(&text) {
            readable += 1;
            assert!(homafab_controller::Plan::compute(&reading.distribution, 8, 1_000).mean_bytes > 0.0, "{text:?}");
        }
    }
    assert!(readable > 500, "{readable}");
}
