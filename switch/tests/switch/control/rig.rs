//! `bmv2-tests/programs/control.p4` on two switches at once, one with machine code and one with the interpreter.

use std::time::Duration;

use homafab_base::{ByteSize, Port, Time};
use homafab_p4runtime::proto::config::v1::{P4Info, Preamble};
use homafab_p4runtime::proto::v1::entity::Entity;
use homafab_p4runtime::proto::v1::update::Type;
use homafab_p4runtime::proto::v1::{self as p4, table_action};
use homafab_p4runtime::{Action, Code, Entry, Error, Match, Schema, Target};
use homafab_switch::{Notice, PortConfig, Switch, Units};
use prost::Message;

pub(crate) const JSON: &[u8] = include_bytes!("../../../../bmv2-tests/programs/control.json");
const P4INFO: &[u8] = include_bytes!("../../../../bmv2-tests/programs/control.p4info.bin");

#[derive(Clone, Copy)]
pub(super) enum Op {
    Pass,
    Profile,
    Select,
    Learn,
    Flow,
    Check,
    Detour,
    Fixed = 8,
}

pub(super) fn frame(op: Op, key: u8, flow: u8) -> Vec<u8> {
    vec![0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 9, 0x88, 0xB6, op as u8, key, flow, 0]
}

pub(super) struct Rig {
    switches: [Switch; 2],
    pub p4info: P4Info,
    schema: Schema,
    now: Time,
}

pub(super) fn id_of(preamble: &Option<Preamble>) -> u32 {
    preamble.as_ref().unwrap().id
}

impl Rig {
    /// Frames go to port 1.
    pub(super) fn new() -> Self {
        let p4info = P4Info::decode(P4INFO).unwrap();
        let config =
            p4::ForwardingPipelineConfig { p4info: Some(p4info.clone()), p4_device_config: JSON.into(), cookie: None };
        let ports = [1, 2].map(|port| (Port(port), PortConfig { link: None, buffer: ByteSize(10_000) }));
        let mut switches = [(); 2].map(|()| Switch::new(ports, Units::Bmv2, 1));
        switches[0].set_pipeline(config.clone()).unwrap();
        switches[1].set_interpreted_pipeline(config).unwrap();
        let mut rig = Self { switches, schema: Schema::new(&p4info).unwrap(), p4info, now: Time::ZERO };
        let route = Entry::new("macs", [("dst", Match::Exact(1))], Action::new("forward", [("port", 1)]));
        rig.insert(Entity::TableEntry(rig.schema.encode(&route).unwrap()));
        rig
    }

    /// Does the same to both switches, which must agree.
    #[track_caller]
    pub(super) fn both<T: PartialEq + std::fmt::Debug>(&mut self, act: impl FnMut(&mut Switch) -> T) -> T {
        let [compiled, interpreted] = self.switches.each_mut().map(act);
        assert_eq!(compiled, interpreted);
        compiled
    }

    pub(super) fn write(&mut self, kind: Type, entity: Entity) -> Code {
        let update = p4::Update { r#type: kind.into(), entity: Some(p4::Entity { entity: Some(entity) }) };
        self.both(|switch| match switch.write(vec![update.clone()]) {
            Ok(()) => Code::Ok,
            Err(Error::Updates(failures)) => failures[0].1.code(),
            Err(other) => panic!("{other}"),
        })
    }

    #[track_caller]
    pub(super) fn insert(&mut self, entity: Entity) {
        assert_eq!(self.write(Type::Insert, entity), Code::Ok);
    }

    #[track_caller]
    pub(super) fn modify(&mut self, entity: Entity) {
        assert_eq!(self.write(Type::Modify, entity), Code::Ok);
    }

    pub(super) fn read(&mut self, query: Entity) -> Vec<Entity> {
        let found = self.both(|switch| switch.read(vec![p4::Entity { entity: Some(query.clone()) }]).unwrap());
        found.into_iter().filter_map(|entity| entity.entity).collect()
    }

    pub(super) fn pass(&mut self, frame: &[u8]) -> Vec<(u16, Vec<u8>)> {
        let now = self.now;
        self.both(|switch| {
            let mut sent = Vec::new();
            switch.receive(now, Port(2), frame, &mut |_, port, frame| sent.push((port.0, frame.to_vec())));
            let counts = switch.counts();
            assert_eq!(counts.received + counts.copies, counts.sent + counts.dropped());
            sent
        })
    }

    /// The result that a request comes back with.
    #[track_caller]
    pub(super) fn ask(&mut self, op: Op, key: u8, flow: u8) -> u8 {
        let [(_, answer)] = &self.pass(&frame(op, key, flow))[..] else { panic!("one frame should leave") };
        answer[17]
    }

    /// Lets time pass as the server does, waking at each deadline.
    pub(super) fn wait(&mut self, milliseconds: u64) -> Vec<Notice> {
        let (end, mut all) = (self.now + Duration::from_millis(milliseconds), Vec::new());
        loop {
            let now = self.now;
            let (notices, deadline) = self.both(|switch| switch.take_notices(now));
            all.extend(notices);
            if now == end {
                return all;
            }
            self.now = deadline.map_or(end, |deadline| deadline.min(end));
        }
    }

    /// An action with one parameter.
    pub(super) fn action(&self, name: &str, argument: u8) -> p4::Action {
        let action = self.p4info.actions.iter().find(|action| action.preamble.as_ref().unwrap().name == name).unwrap();
        let params = vec![p4::action::Param { param_id: 1, value: vec![argument] }];
        p4::Action { action_id: id_of(&action.preamble), params }
    }

    pub(super) fn answer(&self, result: u8) -> Option<table_action::Type> {
        Some(table_action::Type::Action(self.action("answer", result)))
    }

    /// An entry of a table whose one field is called `key`.
    pub(super) fn entry(&self, table: &str, key: u8, action: Option<table_action::Type>) -> p4::TableEntry {
        let named = Entry::new(table, [("key", Match::Exact(key.into()))], Action::new("answer", [("result", 0)]));
        let action = action.map(|action| p4::TableAction { r#type: Some(action) });
        p4::TableEntry { action, ..self.schema.encode(&named).unwrap() }
    }

    /// A read of all a table's entries.
    pub(super) fn all(&self, table: &str) -> p4::TableEntry {
        p4::TableEntry { table_id: self.schema.table(table).unwrap().id, ..Default::default() }
    }
}
