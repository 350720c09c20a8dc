//! Each format of trace: what it sends and when, and what it says of a bad file.

mod common;

use std::io::Write;
use std::time::Duration;

use homafab_workload::Log;
use prost::encoding::{bytes, encode_varint, string, uint64};
use serde_json::{Value, json};

/// A message's sender and receiver from 0, its bytes, and its start in nanoseconds.
type Sent = (u32, u32, u64, u64);

fn sent(log: &Log) -> Vec<Sent> {
    let mut all = Vec::from_iter(
        log.records.iter().map(|it| (it.client.0, it.server.0, it.bytes, (it.start - log.origin).as_nanos() as u64)),
    );
    all.sort_by_key(|(from, to, _, start)| (*start, *from, *to));
    all
}

fn log_of(name: &str, text: impl AsRef<[u8]>, mut keys: Value) -> Result<Log, String> {
    keys["file"] = name.into();
    common::read("trace", keys, &[(name, text.as_ref())], None).map(common::replay)
}

fn replay(name: &str, text: impl AsRef<[u8]>) -> Vec<Sent> {
    sent(&log_of(name, text, json!({})).unwrap())
}

/// Each case replaces some text, and gives what the error must say after the file's name.
#[track_caller]
fn assert_refusals(name: &str, text: &str, cases: &[(&str, &str, &str)]) {
    for (from, to, expected) in cases {
        let error = log_of(name, text.replacen(from, to, 1), json!({})).map(drop).expect_err(to);
        assert!(error.starts_with(&format!("{name}, {expected}")), "{error}");
    }
}

const CSV: &str =
    "start_us,src,dst,bytes,response_bytes,id,after\n2.5,h1,h2,1500,,a,\n0,2,3,100,200,b,\n,h4,h1,7,,c,a b\n";
const CSV_SENT: [Sent; 3] = [(2, 3, 100, 0), (0, 1, 1_500, 2_500), (3, 0, 7, 4_000)];

#[test]
fn a_csv_row_starts_at_its_time_and_after_the_rows_that_it_names() {
    assert_eq!(replay("t.csv", CSV), CSV_SENT);
    let faster = log_of("t.csv", CSV.replace("src", "client"), json!({ "speed": 5, "columns": { "src": "client" } }));
    assert_eq!(sent(&faster.unwrap())[1], (0, 1, 1_500, 500));
}

#[test]
fn a_csv_as_people_save_it_reads_like_a_clean_one() {
    let european = CSV.replace(',', ";").replace("2.5", "2,5").replace("1500", "1.500").replace('\n', "\r\n");
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(CSV.as_bytes()).unwrap();
    let saved = [
        format!("\u{FEFF}Monday's log;;\r\n;;\r\n{european};;;\r\n").into_bytes(),
        CSV.replace("start_us", "\"Start (us)\"").replace("1500", " \"1,500\"").replace('\n', "\r").into_bytes(),
        CSV.replace("2.5", "1700000000000002.5").replace("\n0,", "\n1700000000000000,").into_bytes(),
        format!("\u{FEFF}{}", CSV.replace(',', "\t")).encode_utf16().flat_map(u16::to_le_bytes).collect(),
        gzip.finish().unwrap(),
    ];
    for file in saved {
        assert_eq!(replay("t.csv", file), CSV_SENT);
    }
}

#[test]
fn a_duration_leaves_out_later_rows_and_those_that_wait_for_them() {
    let traffic =
        common::read("trace", json!({ "file": "t.csv" }), &[("t.csv", CSV.as_bytes())], Some(Duration::from_micros(2)));
    assert_eq!(sent(&common::replay(traffic.unwrap())), CSV_SENT[..1]);
}

#[test]
fn a_bad_csv_is_named_with_its_line() {
    let long = "9".repeat(2 << 20);
    let cases = [
        ("h2", "h9", "line 2: in `dst`, there is no host \"h9\""),
        ("h2", "h1", "line 2: a host cannot send to itself"),
        ("1500", "1,500,,", "line 2: the row has 10 cells"),
        ("1500", "-3", "line 2: in `bytes`, it must be a whole number"),
        ("1500", "\"15", "line 2: a quote in this row is not closed"),
        ("1500", &long, "line 2: the line is longer"),
        ("2.5", "4e9", "line 2: 4000 s is past the limit of an hour"),
        (",a,", ",a,c", "line 2: this is in a cycle"),
        ("a b", "a z", "line 4: in `after`, no row has the id \"z\""),
        (",b,", ",a,", "line 3: in `id`, an earlier row"),
        ("2.5", "#REF!", "line 2: in `start_us`, it must be a number"),
        ("dst", "to", "line 1: the header lacks `dst`"),
    ];
    assert_refusals("t.csv", CSV, &cases);
    assert_refusals("t.csv", &CSV.replace(',', ";"), &[("2.5", "2.500", "line 2: in `start_us`, 2.500 may have")]);
}

const MATRIX: &str = "Nodes 4\nConnections 5\nTriggers 2
0->1 id 1 start 1 size 100 send_done_trigger 1 recv_done_trigger 2
1->2 id 2 start 0 size 300 send_done_trigger 1 recv_done_trigger 2
2->3 trigger 1 size 10
3->0 trigger 2 size 20
3->1 trigger 2 size 30
trigger id 1 barrier count 2
trigger id 2 multishot
";

#[test]
fn htsims_triggers_start_its_flows() {
    let expected = [(1, 2, 300, 0), (3, 0, 20, 300), (0, 1, 100, 1_000), (2, 3, 10, 1_100), (3, 1, 30, 1_100)];
    assert_eq!(replay("t.cm", MATRIX), expected);
    assert!(replay("t.cm", MATRIX.replace("barrier count 2", "oneshot")).contains(&(2, 3, 10, 300)));
    assert!(sent(&log_of("t.cm", MATRIX, json!({ "time_unit": "ns" })).unwrap()).contains(&(0, 1, 100, 1)));
    let cases = [
        ("2->3", "2->4", "line 6: there is no node 4"),
        ("Connections 5", "Connections 6", "line 2: the header has 6 connections, and the file 5"),
        ("count 2", "count 3", "line 6: this waits for a trigger"),
        ("3 trigger 1", "3 trigger 7", "line 6: no line defines trigger 7"),
        (" size 10\n", "\n", "line 6: the flow has no `size`"),
    ];
    assert_refusals("t.cm", MATRIX, &cases);
}

const GOAL: &str = "num_ranks 2 // a comment
rank 0 {
a: calc 100
b: calc 200 /* on the same
   stream */
c: send 50b to 1 tag 7 nic 0
c requires b
d: send 60b to 1 tag 8
d irequires c
}
rank 1 {
a: recv 60b from -1 tag -1
b: recv 50b from 0 tag 7
c: send 5b to 0
c requires a
}";

#[test]
fn a_goal_schedule_keeps_its_requirements() {
    assert_eq!(replay("t.goal", GOAL), [(0, 1, 50, 300), (0, 1, 60, 300), (1, 0, 5, 360)]);
    assert_eq!(replay("t.goal", GOAL.replace("200", "200 cpu 1"))[0], (0, 1, 50, 200));
    let cases = [
        ("from 0 tag 7", "from 0 tag 9", "line 13: no send matches this receive of rank 1, from rank 0 with tag 9"),
        ("num_ranks 2", "num_ranks 3", "line 1: `num_ranks` is 3, and rank 2 is missing"),
        ("num_ranks 2", "num_ranks 5", "line 1: there is no host for rank 4"),
        ("c requires b", "c requires z", "line 7: rank 0 has no label \"z\""),
        ("a: calc 100", "a: recv 5b from 1\nb requires a", "line 3: this is in a cycle"),
        ("c requires a\n}", "", "line 11: the block of rank 1 is never closed"),
    ];
    assert_refusals("t.goal", GOAL, &cases);
}

/// A node's type, microseconds, dependencies and attributes. Its id is its place in the file.
type ChakraNode<'a> = (u64, u64, &'a [u64], &'a [(&'a str, u64)]);

fn chakra(nodes: &[ChakraNode<'_>]) -> Vec<u8> {
    let mut file = vec![0];
    for (id, (kind, micros, dependencies, attributes)) in (0..).zip(nodes) {
        let mut node = Vec::new();
        for (tag, value) in [(1, id), (3, *kind), (7, *micros)] {
            uint64::encode(tag, &value, &mut node);
        }
        uint64::encode_packed(5, dependencies, &mut node);
        for (name, value) in *attributes {
            let mut attribute = Vec::new();
            string::encode(1, &name.to_string(), &mut attribute);
            uint64::encode(9, value, &mut attribute);
            bytes::encode(10, &attribute, &mut node);
        }
        encode_varint(node.len() as u64, &mut file);
        file.extend(node);
    }
    file
}

#[test]
fn chakras_ranks_meet_in_their_sends_and_collectives() {
    let all_gather: &[_] = &[("comm_type", 2), ("comm_size", 40)];
    let first =
        chakra(&[(4, 2, &[], &[]), (5, 0, &[0], &[("comm_dst", 1), ("comm_size", 500)]), (7, 0, &[], all_gather)]);
    let second = chakra(&[(7, 0, &[1], all_gather), (6, 0, &[], &[("comm_src", 0)])]);
    let read =
        |files: &[(&str, &[u8])]| common::read("trace", json!({ "file": "t.0.et" }), files, None).map(common::replay);
    let log = read(&[("t.0.et", &first), ("t.1.et", &second)]).unwrap();
    assert_eq!(sent(&log), [(0, 1, 40, 0), (0, 1, 500, 2_000), (1, 0, 40, 2_500)]);
    assert_eq!(log.entries[0].step_times, [2_500, 2_540].map(Duration::from_nanos));

    let error = |files: &[(&str, &[u8])]| read(files).unwrap_err();
    assert!(error(&[("t.0.et", &first), ("t.2.et", &second)]).contains("rank 1 is missing"));
    assert!(
        error(&[("t.0.et", &first)]).starts_with("t.0.et, node 1: its `comm_dst` is rank 1, whose file is missing")
    );
    assert!(error(&[("t.0.et", &first), ("t.1.et", &[0])]).starts_with("t.0.et, node 2: this is collective 1"));
    assert!(error(&[("t.0.et", &first), ("t.1.et", &second[..9])]).starts_with("t.1.et, record 2"));
}

#[test]
fn each_of_chakras_collectives_runs_on_copies_of_one_rank() {
    // By `comm_type`, the bytes that four ranks send for a `comm_size` of 400.
    for (kind, bytes) in (0..).zip([2_400, 1_200, 4_800, 1_200, 300, 1_200, 1_200, 1_200, 1_200, 24]) {
        let file = chakra(&[(7, 0, &[], &[("comm_type", kind), ("comm_size", 400)])]);
        let log = log_of("t.0.et", file, json!({ "ranks": 4 })).unwrap();
        assert_eq!(log.records.iter().map(|record| record.bytes).sum::<u64>(), bytes, "{kind}");
    }
}

const SIMAI: &str = "HYBRID_TRANSFORMER model_parallel_NPU_group: 2 ep: 1 pp: 1 all_gpus: 4 pp_comm 0
2
first  -1 1000 ALLGATHER 200 1000 NONE 0 1000 NONE 0 100
second -1 1000 NONE 0 1000 NONE 0 1000 REDUCESCATTER 20000 100
";

#[test]
fn simais_weight_gradients_overlap_with_the_backward_pass() {
    let log = log_of("t.txt", SIMAI, json!({})).unwrap();
    let of_first = Vec::from_iter(sent(&log).into_iter().filter(|(from, ..)| *from == 0));
    assert_eq!(of_first, [(0, 1, 100, 1_000), (0, 2, 10_000, 4_100)]);
    assert_eq!(log.entries[0].step_times, [Duration::from_nanos(14_100); 4]);
    let cases = [
        ("ALLGATHER", "GOSSIP", "line 3: there is no collective"),
        ("\n2\n", "\n3\n", "line 2: this says 3 rows, and the file has 2"),
        ("all_gpus: 4", "all_gpus: 8", "line 1: the job has 8 GPUs, and this entry 4 hosts"),
        ("ep: 1", "ep: 4", "line 1: the ranks must be a multiple"),
    ];
    assert_refusals("t.txt", SIMAI, &cases);
}

#[test]
fn aicbs_collectives_run_in_turn() {
    let text = "[rank0 ~ rank3]\ncomm_type,comm_group,comm_group_size,msg_size\n\
                CommType.broadcast,CommGroup.tp_group,2,70\nCommType.all_gather,CommGroup.dp_group,2,20\n";
    let log = log_of("t.csv", text, json!({ "format": "simai" })).unwrap();
    assert_eq!(sent(&log)[..4], [(0, 1, 70, 0), (2, 3, 70, 0), (0, 2, 10, 70), (1, 3, 10, 70)]);
}

fn serve(name: &str, text: &str, tensor_parallel: u32) -> Result<Log, String> {
    let keys = json!({
        "file": name, "tensor_parallel": tensor_parallel, "layers": 2, "kv_bytes_per_token": "4B", "prefill_rate": 1e8,
        "token_time": "1us", "token_bytes": "50B",
    });
    common::read("inference", keys, &[(name, text.as_bytes())], None).map(common::replay)
}

#[test]
fn a_kv_cache_goes_layer_by_layer_and_a_known_prefix_is_not_computed_again() {
    let text = r#"{"timestamp": 5, "input_length": 1000, "output_length": 3, "hash_ids": [1, 2]}
                  {"timestamp": 6, "input_length": 1000, "output_length": 1, "hash_ids": [1, 3]}"#;
    let log = serve("t.jsonl", text, 1).unwrap();
    let (cache, tokens) = ([(0, 2, 2_000, 5_000), (0, 2, 2_000, 10_000)], [(2, 3, 50, 13_000), (2, 3, 50, 14_100)]);
    assert_eq!(sent(&log), [cache, tokens, [(0, 3, 2_000, 1_002_440), (0, 3, 2_000, 1_004_880)]].concat());
    let waits = |log: &Log| {
        Vec::from_iter(
            log.entries[0]
                .first_tokens
                .iter()
                .flatten()
                .map(|it| [it.total, it.on_network].map(|time| time.as_nanos())),
        )
    };
    assert_eq!(waits(&log), [[12_000, 2_000], [6_880, 2_000]]);
    assert_eq!(log.entries[0].step_times, [Duration::from_nanos(1_100); 2]);
    // Two GPUs each send half.
    assert_eq!(waits(&serve("t.jsonl", text, 2).unwrap())[0], [11_000, 1_000]);
    assert!(
        serve("t.jsonl", &text.replace("\"output_length\": 1,", ""), 1).unwrap_err().starts_with("t.jsonl, line 2")
    );
}

#[test]
fn azures_requests_count_from_the_first() {
    let text =
        "TIMESTAMP,ContextTokens,GeneratedTokens\n2023-11-30 23:59:59.9999900,100,1\n2023-12-01 00:00:00.5,200,1\n";
    let starts = Vec::from_iter(sent(&serve("t.csv", text, 1).unwrap()).into_iter().map(|(.., start)| start));
    assert_eq!(starts, [500, 1_000, 500_011_000, 500_012_000]);
    let error = serve("t.csv", &text.replace("2023-12-01", "01/12/2023"), 1).unwrap_err();
    assert!(error.starts_with("t.csv, line 3: in `TIMESTAMP`"), "{error}");
}
