//! `homafab tables` and `homafab top`, on a switch in this process.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Stdio;
use std::time::Duration;

use homafab_base::{Cutoffs, Level};
use homafab_controller::{Controller, Policy, Settings};
use homafab_p4runtime::proto::config::v1 as info;
use homafab_p4runtime::proto::v1::{self as p4, update};
use homafab_p4runtime::{Action, Client, ClientOptions, Entry, Match, Schema, Target};
use homafab_switch::live::Status;
use homafab_switch::{Server, ServerOptions, Switch, Units};
use serde_json::{Value, json};

use crate::common::{Finished, finish, homafab};

fn server() -> Server {
    Server::start(Switch::new([], Units::Bmv2, 0).into_shared(), ServerOptions::default()).unwrap()
}

/// It bids 0, which any other bid would match or beat.
fn primary(server: &Server) -> Client {
    Client::connect(ClientOptions { election_id: Some(0), ..ClientOptions::new(server.address().to_string()) }).unwrap()
}

fn run(server: &Server, command: &str) -> Finished {
    finish(&mut homafab(&format!("{command} --target {}", server.address())))
}

fn schema(client: &mut Client) -> Schema {
    Schema::new(&client.pipeline().unwrap().unwrap().p4info.unwrap()).unwrap()
}

fn write(client: &mut Client, kind: update::Type, entity: impl Into<p4::Entity>) {
    client.write(vec![p4::Update { r#type: kind.into(), entity: Some(entity.into()) }]).unwrap();
}

fn set_counter(client: &mut Client, name: &str, index: i64, packet_count: i64, byte_count: i64) {
    let (counter_id, data) =
        (schema(client).counter_id(name).unwrap(), Some(p4::CounterData { packet_count, byte_count }));
    write(client, update::Type::Modify, p4::CounterEntry { counter_id, index: Some(p4::Index { index }), data });
}

#[track_caller]
fn assert_has_lines(out: &str, expected: &[&str]) {
    let lines: Vec<_> = out.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    for expected in expected {
        assert!(lines.iter().any(|line| line == expected), "no line {expected:?} in\n{out}");
    }
}

pub(crate) fn tables_shows_homas_entries_and_leaves_the_controller_primary() {
    let server = server();
    let mut controller = Controller::install(primary(&server), false).unwrap();
    controller.configure(&Settings::default()).unwrap();
    controller.flood_to([1, 2].map(homafab_base::Port)).unwrap();
    controller.push(&Policy::uniform(Cutoffs::from_limits(Level::HIGHEST, &[200]))).unwrap();
    let client = controller.target();
    set_counter(client, "queue_marks", 15, 3, 0);

    let out = run(&server, "tables").succeeded();
    let depth = "depth=20..524287 -> congested() [priority 1]";
    assert_has_lines(&out, &["table dscp_levels", "dscp=8 -> set_level(level=1)", depth, "1 -> ports [1, 2]"]);
    let listed: Vec<Value> = serde_json::from_str(&run(&server, "tables --format json").succeeded()).unwrap();
    for table in schema(client).tables() {
        let stored = client.read(vec![p4::TableEntry { table_id: table.id, ..Default::default() }.into()]).unwrap();
        let entries = listed.iter().find(|it| it["name"] == *table.name).unwrap()["entries"].as_array().unwrap();
        assert_eq!(entries.len(), stored.len() + 1, "{}", table.name);
        assert_eq!(entries[stored.len()]["default"], true);
    }
    assert!(!out.contains("queue_marks"));
    assert_eq!(run(&server, "tables queue_marks").succeeded(), "counter queue_marks\n  [15] 3 packets, 0 bytes\n");
    run(&server, "tables cutofs").failed(2, "nothing called \"cutofs\"; it has ");

    // A change of primary would have reached this client by now.
    let mut top = homafab(&format!("top --format json --interval 10ms --target {}", server.address()));
    let mut top = top.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(top.stdout.take().unwrap()).lines();
    lines.next().unwrap().unwrap();
    client.listen(Duration::from_millis(10)).unwrap();
    set_counter(client, "queue_marks", 15, 4, 0);
    drop(lines);
    assert!(top.wait().unwrap().success(), "`top | head` ends quietly");
}

/// Installs the PTF suite's other program, with the P4Info of its table.
fn install_features(client: &mut Client) {
    let named =
        |id, name: &str| Some(info::Preamble { id, name: name.into(), alias: name.into(), ..Default::default() });
    let exact = Some(info::match_field::Match::MatchType(info::match_field::MatchType::Exact.into()));
    let port = info::action::Param { id: 1, name: "port".into(), bitwidth: 9, ..Default::default() };
    let (table, forward, nothing, counter) = (2 << 24 | 1, 1 << 24 | 1, 1 << 24 | 2, 19 << 24 | 1);
    let p4info = info::P4Info {
        tables: vec![info::Table {
            preamble: named(table, "macs"),
            match_fields: vec![info::MatchField {
                id: 1,
                name: "dst".into(),
                bitwidth: 48,
                r#match: exact,
                ..Default::default()
            }],
            action_refs: [forward, nothing].map(|id| info::ActionRef { id, ..Default::default() }).into(),
            direct_resource_ids: vec![counter],
            size: 1_024,
            ..Default::default()
        }],
        actions: vec![
            info::Action { preamble: named(forward, "forward"), params: vec![port] },
            info::Action { preamble: named(nothing, "NoAction"), params: vec![] },
        ],
        direct_counters: vec![info::DirectCounter {
            preamble: named(counter, "mac_traffic"),
            spec: None,
            direct_table_id: table,
        }],
        ..Default::default()
    };
    let p4_device_config = include_bytes!("../../bmv2-tests/programs/features.json").into();
    client.set_pipeline(p4::ForwardingPipelineConfig { p4info: Some(p4info), p4_device_config, cookie: None }).unwrap();
}

pub(crate) fn tables_and_top_read_any_program() {
    let server = server();
    let mut client = primary(&server);
    install_features(&mut client);
    let entry = Entry::new("macs", [("dst", Match::Exact(0x0800_0000_0111))], Action::new("forward", [("port", 3)]));
    let counter_data = Some(p4::CounterData { packet_count: 2, byte_count: 128 });
    let entry = p4::TableEntry { counter_data, ..schema(&mut client).encode(&entry).unwrap() };
    write(&mut client, update::Type::Insert, entry);

    let expected =
        ["table macs", "dst=08:00:00:00:01:11 -> forward(port=3) [2 packets, 128 bytes]", "default -> NoAction()"];
    assert_has_lines(&run(&server, "tables").succeeded(), &expected);
    let listed: Value = serde_json::from_str(&run(&server, "tables macs --format json").succeeded()).unwrap();
    assert_eq!(
        listed[0]["entries"][0],
        json!({
            "match": { "dst": { "value": "08:00:00:00:01:11" } },
            "action": { "name": "forward", "params": { "port": 3 } },
            "counter": { "packets": 2, "bytes": 128 },
        })
    );
    let out = run(&server, "top --count 1 --interval 10ms").succeeded();
    assert_has_lines(&out, &["mac_traffic dst=08:00:00:00:01:11 0 0 2 128"]);
    run(&server, "top --counter none").failed(2, "no counter \"none\"; it has [mac_traffic]");
}

/// A switch's status service. The switch drops five frames between one answer and the next.
fn serve_status() -> std::net::SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let mut status = Status::default();
    (status.recent_peak[7], status.pipeline_drops, status.pruned) = (3_000, 10, 8);
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            status.buffer_drops += 5;
            let _ = client.write_all(&serde_json::to_vec(&status).unwrap());
        }
    });
    address
}

pub(crate) fn top_gives_rates_marks_and_drops() {
    let server = server();
    let mut controller = Controller::install(primary(&server), false).unwrap();
    let client = controller.target();
    let port_2_level_7 = 8 * 2 + 7;
    set_counter(client, "queue_traffic", port_2_level_7, 1_000, 100_000);
    let options = format!("top --interval 10ms --status-addr {}", serve_status());
    let out = run(&server, &format!("{options} --count 1")).succeeded();
    assert_has_lines(&out, &["2 7 0 0 0 0 1000 0 0", "pipeline drops 0 2", "fullest port, bytes 0 0 0 0 0 0 0 3000"]);

    let mut top = homafab(&format!("{options} --format json --target {}", server.address()));
    let mut top = top.stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(top.stdout.take().unwrap()).lines();
    let mut intervals = lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    let counted =
        |interval: &Value, rate: &Value| (interval["seconds"].as_f64().unwrap() * rate.as_f64().unwrap()).round();
    let first = intervals.next().unwrap();
    let drops = first["frames"].as_array().unwrap().iter().find(|it| it["name"] == "buffer_drops").unwrap();
    assert_eq!(counted(&first, &drops["frames_per_second"]), 5.0);

    // Whichever intervals the changes fall in, rate x time adds up to them.
    set_counter(client, "queue_traffic", port_2_level_7, 1_500, 160_000);
    set_counter(client, "queue_marks", port_2_level_7, 40, 0);
    let (rates, mut sums) = (["packets_per_second", "bits_per_second", "marks_per_second"], [0.0; 3]);
    let mut settled = 0;
    for interval in intervals.by_ref() {
        let queue = &interval["queues"][0];
        sums = std::array::from_fn(|at| sums[at] + counted(&interval, &queue[rates[at]]));
        settled += usize::from(queue["marks"] == 40);
        if settled == 2 {
            break;
        }
    }
    assert_eq!(sums, [500.0, 480_000.0, 40.0]);

    // It follows a new program, and ends with an error when the switch goes.
    install_features(client);
    assert!(intervals.any(|interval| interval["queues"] == json!([])));
    drop(server);
    intervals.for_each(drop);
    assert_eq!(top.wait().unwrap().code(), Some(1));
}

pub(crate) fn a_switch_that_cannot_be_read_is_named() {
    let server = server();
    for command in ["tables", "top"] {
        run(&server, command).failed(1, "no program has been installed");
        run(&server, &format!("{command} --device-id 7")).failed(1, "--device-id names another");
        finish(&mut homafab(&format!("{command} --target localhost"))).failed(2, "write HOST:PORT");
        let silent = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut command = homafab(&format!("{command} --timeout 50ms --target {}", silent.local_addr().unwrap()));
        finish(&mut command).failed(1, "no answer within 50ms");
    }
}
