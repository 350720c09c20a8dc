//! The P4Runtime service's methods.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use homafab_p4runtime::proto::v1::get_forwarding_pipeline_config_request::ResponseType;
use homafab_p4runtime::proto::v1::p4_runtime_server::P4Runtime;
use homafab_p4runtime::proto::v1::set_forwarding_pipeline_config_request::Action;
use homafab_p4runtime::proto::v1::stream_error::Details;
use homafab_p4runtime::proto::v1::write_request::Atomicity;
use homafab_p4runtime::proto::v1::{self as p4, stream_message_request, stream_message_response};
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Request, Response, Status, Streaming};

use super::arbitration::{Arbitration, Replies};
use super::cpu::Cpu;
use super::notices::Notices;
use crate::SharedSwitch;
use crate::control::Installed;

/// Keeps each message of a read far below the 4 MB that clients accept by default.
const ENTITIES_PER_RESPONSE: usize = 4096;
/// The most entities that one read may find.
const MAX_READ: usize = 1 << 20;

type Reply<T> = Result<Response<T>, Status>;

#[derive(Clone)]
pub(super) struct Service {
    switch: SharedSwitch,
    device_id: u64,
    arbitration: Arc<Mutex<Arbitration>>,
    streams: Arc<AtomicU64>,
    cpu: Cpu,
    notices: Notices,
}

/// The status of a batch in which something failed: one result for each update or query (sections 12.3 and 13.3).
fn batch_error(message: &str, results: Vec<Result<(), Status>>) -> Status {
    let detail = |result: Result<(), Status>| {
        let status = result.err().unwrap_or_else(|| Status::ok(""));
        let error =
            p4::Error { canonical_code: status.code() as i32, message: status.message().into(), ..Default::default() };
        prost_types::Any { type_url: "type.googleapis.com/p4.v1.Error".into(), value: error.encode_to_vec() }
    };
    let (code, details) = (Code::Unknown, results.into_iter().map(detail).collect());
    let status = tonic_types::Status { code: code as i32, message: message.into(), details };
    Status::with_details(code, message, status.encode_to_vec().into())
}

/// Only a fault in arbitration ends the stream. Any other is reported on it (section 16.6).
fn stream_error(status: &Status, details: Details) -> p4::StreamMessageResponse {
    let error = p4::StreamError {
        canonical_code: status.code() as i32,
        message: status.message().into(),
        details: Some(details),
        ..Default::default()
    };
    p4::StreamMessageResponse { update: Some(stream_message_response::Update::Error(error)) }
}

impl Service {
    pub(super) fn new(switch: SharedSwitch, device_id: u64, cpu: Cpu, notices: Notices) -> Self {
        Self { switch, device_id, arbitration: Arc::default(), streams: Arc::default(), cpu, notices }
    }

    pub(super) async fn forward_packets_in(self, mut frames: mpsc::Receiver<Vec<u8>>) {
        while let Some(frame) = frames.recv().await {
            let packet = self.switch.lock().installed.as_ref().and_then(|installed| installed.packet_in(&frame));
            if let Some(packet) = packet {
                self.tell_primary(stream_message_response::Update::Packet(packet));
            }
        }
    }

    pub(super) async fn forward_notices(self) {
        self.notices.clone().forward(self.switch.clone(), |update| self.tell_primary(update)).await
    }

    /// The message is lost if there is no primary, or if that has stopped reading.
    fn tell_primary(&self, update: stream_message_response::Update) {
        if let Some((_, primary)) = self.arbitration.lock().primary_stream() {
            let _ = primary.try_send(Ok(p4::StreamMessageResponse { update: Some(update) }));
        }
    }

    fn require_primary_stream(&self, stream: u64) -> Result<(), Status> {
        if self.arbitration.lock().primary_stream().is_none_or(|(primary, _)| primary != stream) {
            return Err(Status::permission_denied("only the primary controller may send packets and acknowledgements"));
        }
        Ok(())
    }

    fn packet_out(&self, stream: u64, packet: &p4::PacketOut) -> Result<(), Status> {
        self.require_primary_stream(stream)?;
        self.cpu.packet_out(self.switch.lock().running()?.packet_out(packet)?)
    }

    /// Does what section 14 says for each action.
    fn configure(&self, action: Action, config: Option<p4::ForwardingPipelineConfig>) -> Result<(), Status> {
        if action == Action::Commit && config.is_none() {
            let mut switch = self.switch.lock();
            let saved = switch.saved.take().ok_or_else(|| Status::not_found("no pipeline has been saved"))?;
            switch.install(*saved);
            return Ok(());
        }
        if matches!(action, Action::Commit | Action::Unspecified) {
            return Err(Status::invalid_argument("the request needs an action, and a config unless that is COMMIT"));
        }
        // Packets go on through the old program while the new one is compiled.
        let seed = self.switch.lock().seed;
        let (mut installed, mut switch) = (Installed::new(config.unwrap_or_default(), seed)?, self.switch.lock());
        if let (Action::ReconcileAndCommit, Ok(old)) = (action, switch.running()) {
            installed.take_over(old)?;
        }
        match action {
            Action::VerifyAndSave => switch.saved = Some(Box::new(installed)),
            Action::VerifyAndCommit | Action::ReconcileAndCommit => switch.install(installed),
            _ => {}
        }
        Ok(())
    }

    fn check_device(&self, device_id: u64) -> Result<(), Status> {
        if device_id == self.device_id {
            Ok(())
        } else {
            Err(Status::not_found(format!("this is device {}, not device {device_id}", self.device_id)))
        }
    }

    async fn follow(
        &self,
        stream: u64,
        mut requests: Streaming<p4::StreamMessageRequest>,
        replies: &Replies,
    ) -> Result<(), Status> {
        while let Some(request) = requests.message().await? {
            use stream_message_request::Update;
            let unknown = || Err(Status::unimplemented("the stream carries arbitration, packets and digests' acks"));
            let (result, details) = match request.update {
                Some(Update::Arbitration(bid)) => {
                    self.check_device(bid.device_id)?;
                    self.arbitration.lock().bid(self.device_id, stream, bid.election_id.map(Into::into), replies)?;
                    continue;
                }
                Some(Update::Packet(packet)) => (
                    self.packet_out(stream, &packet),
                    Details::PacketOut(p4::PacketOutError { packet_out: Some(packet) }),
                ),
                Some(Update::DigestAck(ack)) => (
                    self.require_primary_stream(stream).and_then(|()| self.switch.lock().acknowledge(&ack)),
                    Details::DigestListAck(p4::DigestListAckError { digest_list_ack: Some(ack) }),
                ),
                Some(Update::Other(other)) => (unknown(), Details::Other(p4::StreamOtherError { other: Some(other) })),
                None => (unknown(), Details::Other(p4::StreamOtherError { other: None })),
            };
            if let Err(status) = result {
                let _ = replies.try_send(Ok(stream_error(&status, details)));
            }
        }
        Ok(())
    }
}

#[tonic::async_trait]
impl P4Runtime for Service {
    type ReadStream = tokio_stream::Iter<std::vec::IntoIter<Result<p4::ReadResponse, Status>>>;
    type StreamChannelStream = ReceiverStream<Result<p4::StreamMessageResponse, Status>>;

    async fn write(&self, request: Request<p4::WriteRequest>) -> Reply<p4::WriteResponse> {
        let request = request.into_inner();
        self.check_device(request.device_id)?;
        self.arbitration.lock().require_primary(request.election_id)?;
        if request.atomicity() != Atomicity::ContinueOnError {
            return Err(Status::unimplemented("batches are not atomic: use CONTINUE_ON_ERROR"));
        }
        self.switch.lock().programmed()?;
        // The lock is taken for each update, so that a long batch holds no packet up.
        let results: Vec<_> =
            request.updates.iter().map(|update| self.switch.lock().programmed()?.write(update)).collect();
        self.notices.changed.notify_one();
        if results.iter().all(Result::is_ok) {
            Ok(Response::new(p4::WriteResponse {}))
        } else {
            Err(batch_error("an update failed", results))
        }
    }

    async fn read(&self, request: Request<p4::ReadRequest>) -> Reply<Self::ReadStream> {
        let request = request.into_inner();
        self.check_device(request.device_id)?;
        self.switch.lock().programmed()?;
        let mut found = Vec::new();
        let read = |query| {
            if found.len() > MAX_READ {
                return Err(Status::resource_exhausted(format!("a read may find at most {MAX_READ} entities")));
            }
            found.append(&mut self.switch.lock().programmed()?.read(query)?);
            Ok(())
        };
        let results: Vec<_> = request.entities.iter().map(read).collect();
        let response = |chunk: &[p4::Entity]| Ok(p4::ReadResponse { entities: chunk.to_vec() });
        let mut responses: Vec<_> = found.chunks(ENTITIES_PER_RESPONSE).map(response).collect();
        match results.iter().find_map(|result| Some(format!("a read failed: {}", result.as_ref().err()?.message()))) {
            Some(message) => responses.push(Err(batch_error(&message, results))),
            // Clients that were written for PI count on one response at least.
            None if found.is_empty() => responses.push(response(&[])),
            None => {}
        }
        Ok(Response::new(tokio_stream::iter(responses)))
    }

    async fn set_forwarding_pipeline_config(
        &self,
        request: Request<p4::SetForwardingPipelineConfigRequest>,
    ) -> Reply<p4::SetForwardingPipelineConfigResponse> {
        let request = request.into_inner();
        self.check_device(request.device_id)?;
        self.arbitration.lock().require_primary(request.election_id)?;
        self.configure(request.action(), request.config)?;
        self.notices.changed.notify_one();
        Ok(Response::new(p4::SetForwardingPipelineConfigResponse {}))
    }

    async fn get_forwarding_pipeline_config(
        &self,
        request: Request<p4::GetForwardingPipelineConfigRequest>,
    ) -> Reply<p4::GetForwardingPipelineConfigResponse> {
        let request = request.into_inner();
        self.check_device(request.device_id)?;
        let wanted = request.response_type();
        let config =
            self.switch.lock().installed.as_ref().and_then(|installed| installed.config.as_ref()).map(|config| {
                let with_p4info = matches!(wanted, ResponseType::All | ResponseType::P4infoAndCookie);
                let with_json = matches!(wanted, ResponseType::All | ResponseType::DeviceConfigAndCookie);
                p4::ForwardingPipelineConfig {
                    p4info: config.p4info.as_ref().filter(|_| with_p4info).cloned(),
                    p4_device_config: if with_json { config.p4_device_config.clone() } else { Vec::new() },
                    cookie: config.cookie,
                }
            });
        Ok(Response::new(p4::GetForwardingPipelineConfigResponse { config }))
    }

    async fn stream_channel(
        &self,
        request: Request<Streaming<p4::StreamMessageRequest>>,
    ) -> Reply<Self::StreamChannelStream> {
        let (replies, receiver) = mpsc::channel(1024);
        let (service, stream) = (self.clone(), self.streams.fetch_add(1, Ordering::Relaxed));
        tokio::spawn(async move {
            let result = service.follow(stream, request.into_inner(), &replies).await;
            service.arbitration.lock().leave(service.device_id, stream);
            if let Err(status) = result {
                let _ = replies.send(Err(status)).await;
            }
        });
        Ok(Response::new(ReceiverStream::new(receiver)))
    }

    async fn capabilities(&self, _: Request<p4::CapabilitiesRequest>) -> Reply<p4::CapabilitiesResponse> {
        Ok(Response::new(p4::CapabilitiesResponse { p4runtime_api_version: "1.3.0".into(), experimental: None }))
    }
}
