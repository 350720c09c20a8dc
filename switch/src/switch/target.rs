//! A switch as a P4Runtime target in the same process.

use homafab_p4runtime::proto::v1 as p4;
use homafab_p4runtime::{Error, Status, Target};

use super::{SharedSwitch, Switch};
use crate::control::Installed;

impl Switch {
    pub(crate) fn install(&mut self, installed: Installed) {
        // Only the program that parsed a packet could finish it.
        self.flush_queues();
        self.installed = Some(installed);
    }

    pub(crate) fn programmed(&mut self) -> Result<&mut Installed, Status> {
        self.installed.as_mut().ok_or_else(|| Status::failed_precondition("no pipeline has been installed"))
    }
}

impl Target for Switch {
    fn pipeline(&mut self) -> Result<Option<p4::ForwardingPipelineConfig>, Error> {
        Ok(self.installed.as_ref().map(|Installed { config, .. }| p4::ForwardingPipelineConfig {
            p4info: config.p4info.clone(),
            cookie: config.cookie,
            p4_device_config: Vec::new(),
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
        entities.iter().try_for_each(|query| installed.read(query, &mut found))?;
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
