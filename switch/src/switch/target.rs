//! A switch as a P4Runtime target in the same process.

use homafab_base::{Port, Time};
use homafab_p4runtime::proto::v1 as p4;
use homafab_p4runtime::{Error, Status, Target};

use super::{SharedSwitch, Switch};
use crate::control::{Installed, Notice};

impl Switch {
    pub(crate) fn install(&mut self, mut installed: Installed) {
        // Only the program that parsed a packet could finish it.
        self.flush_queues();
        installed.set_ports_down(&self.ports_down);
        (self.installed, self.saved) = (Some(installed), None);
    }

    /// The program that packets go through, if a controller can work with it.
    pub(crate) fn running(&mut self) -> Result<&mut Installed, Status> {
        let described = self.installed.as_mut().filter(|installed| installed.config.is_some());
        described.ok_or_else(|| Status::failed_precondition("no pipeline has been installed"))
    }

    /// The program that reads and writes are for: one that has been saved, or else the running one.
    pub(crate) fn programmed(&mut self) -> Result<&mut Installed, Status> {
        match self.saved {
            Some(ref mut saved) => Ok(saved),
            None => self.running(),
        }
    }

    /// Runs BMv2 JSON with its constant entries and default actions, until a controller installs a pipeline.
    pub fn load_json(&mut self, json: &[u8]) -> Result<(), Error> {
        self.install(Installed::without_p4info(json, self.seed)?);
        Ok(())
    }

    /// Has the interpreter run a pipeline, for tests that hold machine code to it.
    #[doc(hidden)]
    pub fn set_interpreted_pipeline(&mut self, config: p4::ForwardingPipelineConfig) -> Result<(), Error> {
        self.install(Installed::new(config, self.seed)?.interpreted(self.seed));
        Ok(())
    }

    /// While a port is down, selectors leave out the members that watch it.
    #[doc(hidden)]
    pub fn set_port_is_up(&mut self, port: Port, is_up: bool) {
        let port = u32::from(port.0);
        let has_changed = if is_up { self.ports_down.remove(&port) } else { self.ports_down.insert(port) };
        if let Some(installed) = self.installed.as_mut().filter(|_| has_changed) {
            installed.set_ports_down(&self.ports_down);
        }
    }

    /// Digests, idle timeouts and log lines that are due, and when more will be even if no packet comes.
    #[doc(hidden)]
    pub fn take_notices(&mut self, now: Time) -> (Vec<Notice>, Option<Time>) {
        self.installed.as_mut().map(|installed| installed.take_notices(now)).unwrap_or_default()
    }

    /// Lets the digests of a list be sent again.
    #[doc(hidden)]
    pub fn acknowledge(&mut self, ack: &p4::DigestListAck) -> Result<(), Status> {
        self.running()?.acknowledge(ack)
    }
}

impl Target for Switch {
    fn pipeline(&mut self) -> Result<Option<p4::ForwardingPipelineConfig>, Error> {
        Ok(self.installed.as_ref().and_then(|installed| installed.config.as_ref()).map(|config| {
            p4::ForwardingPipelineConfig {
                p4info: config.p4info.clone(),
                cookie: config.cookie,
                p4_device_config: Vec::new(),
            }
        }))
    }

    fn set_pipeline(&mut self, config: p4::ForwardingPipelineConfig) -> Result<(), Error> {
        self.install(Installed::new(config, self.seed)?);
        Ok(())
    }

    fn write(&mut self, updates: Vec<p4::Update>) -> Result<(), Error> {
        let installed = self.programmed()?;
        let results = updates.iter().map(|update| installed.write(update));
        let failures: Vec<_> = results.enumerate().filter_map(|(index, result)| Some((index, result.err()?))).collect();
        if failures.is_empty() { Ok(()) } else { Err(Error::Updates(failures)) }
    }

    fn read(&mut self, entities: Vec<p4::Entity>) -> Result<Vec<p4::Entity>, Error> {
        let (installed, mut found) = (self.programmed()?, Vec::new());
        for query in &entities {
            found.append(&mut installed.read(query)?);
        }
        Ok(found)
    }
}

impl Target for SharedSwitch {
    fn pipeline(&mut self) -> Result<Option<p4::ForwardingPipelineConfig>, Error> {
        self.lock().pipeline()
    }

    fn set_pipeline(&mut self, config: p4::ForwardingPipelineConfig) -> Result<(), Error> {
        self.lock().set_pipeline(config)
    }

    fn write(&mut self, updates: Vec<p4::Update>) -> Result<(), Error> {
        self.lock().write(updates)
    }

    fn read(&mut self, entities: Vec<p4::Entity>) -> Result<Vec<p4::Entity>, Error> {
        self.lock().read(entities)
    }
}
