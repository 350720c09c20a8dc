//! Packet in and out: between P4Runtime's metadata and the header that the program sees.

use homafab_p4runtime::Status;
use homafab_p4runtime::proto::v1 as p4;
use homafab_p4runtime::value;

use super::Installed;
use crate::pipeline::bits;

impl Installed {
    /// The frame to put on the CPU port.
    pub(crate) fn packet_out(&self, packet: &p4::PacketOut) -> Result<Vec<u8>, Status> {
        let fields = self.loaded.schema.packet_header("packet_out");
        if let Some(extra) = packet.metadata.iter().find(|given| fields.iter().all(|f| f.id != given.metadata_id)) {
            return Err(Status::invalid_argument(format!("packet_out has no field with id {}", extra.metadata_id)));
        }
        let mut frame = Vec::new();
        let mut writer = bits::Writer::appending(&mut frame);
        for field in fields {
            let given = packet.metadata.iter().find(|given| given.metadata_id == field.id);
            writer
                .bits(given.map_or(Ok(0), |given| value::decode(&given.value, field.width, &field.name))?, field.width);
        }
        writer.finish();
        frame.extend(&packet.payload);
        Ok(frame)
    }

    /// What the controller gets for a frame from the CPU port. `None` if it is shorter than its header.
    pub(crate) fn packet_in(&self, frame: &[u8]) -> Option<p4::PacketIn> {
        let (mut offset, mut metadata) = (0, Vec::new());
        for field in self.loaded.schema.packet_header("packet_in") {
            let value = value::encode(bits::read(frame, offset, field.width));
            metadata.push(p4::PacketMetadata { metadata_id: field.id, value });
            offset += field.width as usize;
        }
        Some(p4::PacketIn { payload: frame.get(offset.div_ceil(8)..)?.into(), metadata })
    }
}
