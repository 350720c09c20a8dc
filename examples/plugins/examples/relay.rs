//! Adds a traffic pattern to the lab: a message that each host passes on to the next, as in pipeline parallelism.

use homafab_base::settings::SettingError;
use homafab_topology::HostId;
use homafab_workload::{Draw, Op, Pacing, Pattern, Rank, Shape};

/// It has no settings of its own.
#[derive(serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
struct Settings {}

#[derive(Debug)]
struct Relay {
    hosts: u32,
}

impl Pattern for Relay {
    fn shape(&self) -> Shape {
        // In each step, all hosts but the first get one message.
        Shape::new(Pacing::Steps, self.hosts - 1, 1)
    }

    fn ranks(&self, draw: Draw) -> Vec<Rank> {
        let rank = |host: u32| {
            let (mut draw, start) = (draw.clone(), Op::SleepUntil(draw.warmup).blocking());
            // Steps are made only as the rank gets to them.
            let steps = (0..draw.rounds()).flat_map(move |step| {
                let size = draw.nth_size(step);
                let send = Op::Send(draw.transfer(HostId(host + 1), size, step).tagged(step));
                let receive = Op::Receive { tag: step, count: u32::from(host > 0) };
                [receive.blocking(), send.blocking()]
            });
            Rank::new(HostId(host), [start].into_iter().chain(steps))
        };
        (0..self.hosts - 1).map(rank).collect()
    }
}

fn build(_: &mut Settings, hosts: u32) -> Result<Box<dyn Pattern>, SettingError> {
    Ok(Box::new(Relay { hosts }))
}

fn main() -> std::process::ExitCode {
    let mut registry = homafab::Registry::default();
    registry.pattern("relay", build);
    homafab::main(registry)
}
