//! Files of sizes, as people write them.

use std::io::Read;

use homafab_controller::{Interpolation, Kind, ReadOptions, Reading, Unit};

fn read(text: &str) -> Result<Reading, String> {
    Reading::read(text.as_bytes(), &ReadOptions::default()).map_err(|error| error.to_string())
}

/// Reads a file as `--column` and `--kind` would.
fn read_with(text: &str, column: Option<&str>, kind: Option<Kind>) -> Result<Reading, String> {
    let mut options = ReadOptions::default();
    options.kind = kind;
    Reading::read_column(text.as_bytes(), column, &options).map_err(|error| error.to_string())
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
        // Probabilities first.
        ("0.5 100\n0.75 1500\n1.0 20000", Kind::Cdf),
        ("50% 100\n75% 1500\n100% 20000", Kind::Cdf),
        ("0.25,1500\n0.5,100\n0.25,20000", Kind::Histogram),
        ("Anteil;bytes\n50;100\n75;1500\n100;20000", Kind::Cdf),
        ("count,value\n2,100\n1,1500\n1,20000", Kind::Histogram),
        // Logs, whose other columns are not weights.
        ("bytes,latency_us\n100,9\n20000,80\n100,11\n1500,20", Kind::List),
        ("time,bytes,retry_count\n1,100,0\n2,20000,3\n3,100,0\n4,1500,1", Kind::List),
        ("n,bytes\n1,100\n2,1500\n3,100\n4,20000", Kind::List),
        ("time bytes\n3 100\n5 100\n8 1500\n9 20000", Kind::List),
        ("group_size,msg_size\n8,100\n8,100\n8,1500\n8,20000", Kind::List),
        ("op,bytes\nget,100\nput,100\nop,bytes\nget,1500\nput,20000", Kind::List),
        ("bytes,response_bytes\n100,100\n1500,20000", Kind::List),
        // Quotes.
        ("note,bytes\n\"a\nb\",100\n\"\r\n\r\n# c\",100\n\"say \"\"7\"\"\",1500\n5\" disk,20000", Kind::List),
        ("bytes,note\n100,\"retried\n7, then ok\"\n100,a\n1500,b\n20000,c", Kind::List),
        ("# a,\"b\n\"size\n(KB)\", \"count\"\n0.1, \"2,000\"\n1.5, \"1,000\"\n20, \"1,000\"", Kind::Histogram),
        // Units in names.
        ("size (KB)  cdf\n0.1 0.5\n1.5 0.75\n20 1", Kind::Cdf),
        ("KB,flows\n0.1,2\n1.5,1\n20,1", Kind::Histogram),
        ("packet_size,count\n100,2\n1500,1\n20000,1", Kind::Histogram),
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
        ("size (GB)\n1\n2000", "line 3: the size 2000 is past the limit"),
        ("bytes,note\n100,a\n200,\"b\n300,c", "line 3: a quote in this row is never closed"),
        ("bytes,note\r100,\"a\r\rb\"\rx,c", "line 5: the size \"x\" is not a number"),
    ];
    for (text, cause) in cases {
        let error = read(text).err().unwrap_or_else(|| panic!("{text:?} was read"));
        assert!(error.contains(cause), "{text:?}: {error}");
    }
    let endless = Reading::read(std::io::repeat(b'1'), &ReadOptions::default());
    assert!(endless.unwrap_err().to_string().contains("limit of 1 MiB"));
    let unclosed = format!("bytes,note\n50,a\n100,\"{}", "200,a long note\n".repeat(100_000));
    assert!(read(&unclosed).unwrap_err().starts_with("line 3: the row is longer than the limit of 1 MiB"));
}

#[test]
fn an_ambiguous_file_is_refused_with_a_flag_that_then_reads_it() {
    struct Case {
        text: &'static str,
        advice: &'static str,
        column: Option<&'static str>,
        kind: Option<Kind>,
        mean: f64,
    }
    let column = |text, advice, column, mean| Case { text, advice, column: Some(column), kind: None, mean };
    let kind = |text, advice, kind, mean| Case { text, advice, column: None, kind: Some(kind), mean };
    let cases = [
        kind("bytes,x\n100,3\n500,1", "`--kind histogram`", Kind::Histogram, 200.0),
        kind("bytes,x\n100,3\n500,1", "`--kind list`", Kind::List, 300.0),
        kind("bytes,x\n100,300\n500,100", "`--kind list`", Kind::List, 300.0),
        column("bytes,x\n100,3\n500,1", "`--column 1`", "1", 300.0),
        column("op,bytes,hop_count\na,100,3\nb,500,1", "\"hop_count\" may or may not", "bytes", 300.0),
        column("packets,bytes\n1,100\n2,2000", "any of \"packets\", \"bytes\"", "Bytes", 1_050.0),
        column("day,In Tokens,out\nMon,100,7\nTue,500,9", "`--column NAME`", "in_tokens", 300.0),
        kind("Größe;Anzahl\n100;3\n500;1", "`--kind histogram`", Kind::Histogram, 200.0),
        column("100 9\n700 80\n100 11", "may be a log or a histogram", "1", 300.0),
        column("1 100 9\n2 700 80\n3 100 11", "`--column N`", "2", 300.0),
        column("get,100\nput,500", "`--column 2`", "2", 300.0),
        column("50 1000\n100 3000", "`--column 2`", "2", 2_000.0),
        column("50 1000\n75 3000\n100 7000", "`--column 2`", "2", 3_000.0),
    ];
    for Case { text, advice, column, kind, mean } in cases {
        let error = read(text).err().unwrap_or_else(|| panic!("{text:?} was read"));
        assert!(error.contains(advice), "{text:?}: {error}");
        assert_eq!(read_with(text, column, kind).map(|reading| reading.mean.round()), Ok(mean), "{text:?}");
    }
}

#[test]
fn kind_cdf_never_takes_probabilities_for_sizes() {
    let fractions = read_with("0.0 0\n0.5 1000\n0.9 20000\n1.0 500000", None, Some(Kind::Cdf));
    assert_eq!(fractions.unwrap().mean.round(), 30_450.0);
    let percent = "0 0\n50 1000\n90 20000\n100 500000";
    assert!(read_with(percent, None, Some(Kind::Cdf)).unwrap_err().contains("`--column 2`"));
    assert_eq!(read_with(percent, Some("2"), Some(Kind::Cdf)).unwrap().mean.round(), 30_450.0);
}

#[test]
fn a_column_that_is_not_there_is_refused_with_those_that_are() {
    let error = |text, column| read_with(text, Some(column), None).unwrap_err();
    assert_eq!(error("a,b\n1,2", "c"), "there is no column \"c\": the header has \"a\", \"b\"");
    assert!(error("1,2\n3,4", "3").ends_with("use `--column 1` to `--column 2`"));
    assert!(error("a,a\n1,2", "a").starts_with("several columns are named \"a\""));
}

#[test]
fn whatever_is_not_read_is_noted() {
    let cases = [
        ("time,bytes,status\n1,100,ok\n2,300,ok", "the sizes are from \"bytes\"; not read: \"time\", \"status\""),
        ("size,count,cdf\n100,1,0.5\n300,1,1", "weighted by \"cdf\"; not read: \"count\""),
        ("x,y\n100,0.5\n300,1", "the sizes are from \"x\", weighted by \"y\""),
        ("size (bits)\n800\n1600", "the sizes are from \"size (bits)\""),
        ("In kilobytes\nsize,count\n100,1\n300,1", "line 1, \"In kilobytes\", was taken for a title"),
        ("# size_kb cdf\n100 0.5\n300 1", "line 1 is a comment"),
        ("size,count\n100,1\n300,1\nTotal,2", "totals or comments: 1, the last on line 4"),
        ("0.5 100\n1 300", "the sizes are from column 2, weighted by column 1"),
    ];
    for (text, note) in cases {
        let notes = read(text).unwrap().notes.join("\n");
        assert!(notes.contains(note), "{text:?}: {notes}");
    }
    assert_eq!(read("Message size (bytes),Count\n100,1").unwrap().notes, [""; 0]);
}

#[test]
fn a_quoted_line_break_is_read_wherever_it_falls() {
    let rows = "100,\"a\n7,b\"\n300,c\n".repeat(1_000);
    for padding in ["", "200,x\n", "200,x\n200,y\n"] {
        assert_eq!(read(&format!("bytes,note\n{padding}{rows}")).unwrap().mean.round(), 200.0);
    }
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
#[cfg(not(feature = "captures"))]
fn a_capture_is_refused_without_its_feature() {
    let error = Reading::read(&[0xD4, 0xC3, 0xB2, 0xA1][..], &ReadOptions::default()).unwrap_err();
    assert!(error.to_string().contains("feature `captures`"), "{error}");
}

#[test]
#[cfg(feature = "captures")]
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
        let column = *[None, None, Some("2"), Some("size")].choose(&mut rng).unwrap();
        let kind = *[None, None, Some(Kind::Cdf), Some(Kind::Histogram), Some(Kind::List)].choose(&mut rng).unwrap();
        if let Ok(reading) = read_with(&text, column, kind) {
            readable += 1;
            assert!(homafab_controller::Plan::compute(&reading.distribution, 8, 1_000).mean_bytes > 0.0, "{text:?}");
        }
    }
    assert!(readable > 500, "{readable}");
}
