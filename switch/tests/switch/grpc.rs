//! The P4Runtime server, through the real client.

use std::time::Duration;

use homafab_p4runtime::proto::v1::{Update, update::Type};
use homafab_p4runtime::{Action, Client, ClientOptions, Code, Entry, Error, Match, Schema, Target};
use homafab_switch::{Server, ServerOptions};

use crate::bench::bare_switch;
use crate::loading::pipeline;

fn server() -> Server {
    Server::start(bare_switch().into_shared(), ServerOptions::default()).unwrap()
}

fn connect(server: &Server, device_id: u64, election_id: u128) -> Result<Client, Error> {
    Client::connect(ClientOptions {
        device_id,
        election_id: Some(election_id),
        ..ClientOptions::new(server.address().to_string())
    })
}

#[test]
fn a_batch_goes_on_after_errors_and_reports_each_with_its_index() {
    let server = server();
    let mut client = connect(&server, 1, 1).unwrap();
    assert!(
        matches!(client.write(vec![Update::default()]), Err(Error::Refused(s)) if s.code() == Code::FailedPrecondition)
    );
    let config = pipeline(homafab_p4src::BMV2_JSON.into());
    let schema = Schema::new(config.p4info.as_ref().unwrap()).unwrap();
    client.set_pipeline(config).unwrap();

    let level = |level| Action::new("set_level", [("level", level)]);
    let dscp = |dscp, to| Entry::new("dscp_levels", [("dscp", Match::Exact(dscp))], level(to));
    let cutoff = |range| Entry::new("cutoffs", [("bank", Match::Exact(0)), ("length", range)], level(1));
    let batch = [
        (Type::Insert, dscp(1, 1), Code::Ok),
        (Type::Insert, dscp(1, 2), Code::AlreadyExists),
        (Type::Modify, dscp(2, 2), Code::NotFound),
        (Type::Insert, dscp(64, 2), Code::InvalidArgument),
        (Type::Insert, dscp(3, 8), Code::InvalidArgument),
        (Type::Insert, dscp(3, 1).with_priority(1), Code::InvalidArgument),
        (Type::Insert, cutoff(Match::Range(1, 5)), Code::InvalidArgument),
        (Type::Insert, cutoff(Match::Range(0, 0xFFFFF)).with_priority(1), Code::InvalidArgument),
        (Type::Modify, Entry::default_of("cutoffs", level(1)), Code::PermissionDenied),
        (
            Type::Insert,
            Entry::new("spraying", [], Action::new("set_spraying", [("enabled", 1)])),
            Code::InvalidArgument,
        ),
        (Type::Modify, dscp(1, 5), Code::Ok),
    ];
    let update = |(kind, entry, _): &(Type, Entry, Code)| Update {
        r#type: (*kind).into(),
        entity: Some(schema.encode(entry).unwrap().into()),
    };
    let Err(Error::Updates(failures)) = client.write(batch.iter().map(update).collect()) else { panic!("no failures") };
    let expected = batch.iter().map(|(.., code)| *code).enumerate().filter(|(_, code)| *code != Code::Ok);
    assert_eq!(
        failures.iter().map(|(index, status)| (*index, status.code())).collect::<Vec<_>>(),
        expected.collect::<Vec<_>>()
    );
    let stored = vec![schema.encode(&dscp(1, 5)).unwrap().into()];
    assert_eq!(client.read(stored.clone()).unwrap(), stored);
}

#[test]
fn the_highest_election_id_is_primary_and_the_backup_takes_over() {
    let server = server();
    let mut backup = connect(&server, 1, 5).unwrap();
    let primary = connect(&server, 1, 1 << 64).unwrap();
    assert!(primary.require_primary().is_ok());
    let denied = backup.set_pipeline(pipeline(homafab_p4src::BMV2_JSON.into()));
    assert!(matches!(denied, Err(Error::Refused(status)) if status.code() == Code::PermissionDenied));
    let mut becomes = |is_primary: bool| {
        (0..500)
            .any(|_| backup.listen(Duration::from_millis(10)).is_ok() && backup.require_primary().is_ok() == is_primary)
    };
    assert!(becomes(false));
    drop(primary);
    assert!(becomes(true));
}

#[test]
fn a_taken_election_id_and_a_wrong_device_are_named() {
    let server = server();
    let _first = connect(&server, 1, 5).unwrap();
    assert!(connect(&server, 1, 5).err().unwrap().to_string().contains("already has election id 5"));
    assert!(connect(&server, 7, 6).err().unwrap().to_string().contains("this is device 1, not device 7"));
}
