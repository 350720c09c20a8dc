//! A P4Runtime server that behaves as those of hardware do, in front of an embedded switch.
//!
//! It elects its primary by the specification (section 5.3): it remembers the highest id that it has ever seen, and
//! promotes nobody. It takes a while to install a program, and takes any device configuration for the built-in one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use homafab_base::{ByteSize, Port};
use homafab_controller::Program;
use homafab_p4runtime::Target;
use homafab_p4runtime::proto::v1::p4_runtime_server::{P4Runtime, P4RuntimeServer};
use homafab_p4runtime::proto::v1::{self as p4, entity::Entity, stream_message_request, stream_message_response};
use homafab_switch::{PortConfig, SharedSwitch, Switch, Units};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::server::{Server, TcpIncoming};
use tonic::{Code, Request, Response, Status, Streaming};

type Answer<T> = Result<Response<T>, Status>;
type Notices = mpsc::UnboundedSender<Result<p4::StreamMessageResponse, Status>>;

#[derive(Default)]
pub(crate) struct State {
    /// By election id.
    controllers: BTreeMap<u128, Notices>,
    highest: u128,
    pub install_time: Duration,
    /// How many counter cells have been asked for by their index.
    pub indexed_reads: usize,
}

impl State {
    pub(crate) fn primary(&self) -> Option<u128> {
        self.controllers.contains_key(&self.highest).then_some(self.highest)
    }

    fn tell(&self, id: u128) {
        let code = match self.primary() {
            None => Code::NotFound,
            Some(primary) if primary == id => Code::Ok,
            Some(_) => Code::AlreadyExists,
        };
        let update = stream_message_response::Update::Arbitration(p4::MasterArbitrationUpdate {
            election_id: Some(self.highest.into()),
            status: Some(tonic_types::Status { code: code as i32, ..Default::default() }),
            ..Default::default()
        });
        let _ = self.controllers[&id].send(Ok(p4::StreamMessageResponse { update: Some(update) }));
    }

    fn tell_all(&self) {
        self.controllers.keys().for_each(|id| self.tell(*id));
    }
}

#[derive(Clone)]
pub(crate) struct Device {
    id: u64,
    pub switch: SharedSwitch,
    pub state: Arc<Mutex<State>>,
}

impl Device {
    /// Serves a switch with ports 1 and 2 on 127.0.0.1:9559 of this thread's namespace.
    pub(crate) fn start(id: u64) -> Self {
        let ports = [1, 2].map(|port| (Port(port), PortConfig { link: None, buffer: ByteSize(1 << 20) }));
        let device = Self { id, switch: Switch::new(ports, Units::Bmv2, 1).into_shared(), state: Arc::default() };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let incoming = runtime.block_on(async { TcpIncoming::bind(([127, 0, 0, 1], 9559).into()) }).unwrap();
        let router = Server::builder().add_service(P4RuntimeServer::new(device.clone()));
        std::thread::spawn(move || runtime.block_on(router.serve_with_incoming(incoming.with_nodelay(Some(true)))));
        device
    }

    fn require_primary(&self, id: Option<p4::Uint128>) -> Result<(), Status> {
        let is_primary = id.is_some() && id.map(u128::from) == self.state.lock().primary();
        if is_primary { Ok(()) } else { Err(Status::permission_denied("not the primary")) }
    }

    async fn follow(self, mut requests: Streaming<p4::StreamMessageRequest>, notices: Notices) {
        let mut held = None;
        while let Ok(Some(request)) = requests.message().await {
            let Some(stream_message_request::Update::Arbitration(bid)) = request.update else { continue };
            let (id, mut state) = (u128::from(bid.election_id.unwrap()), self.state.lock());
            if bid.device_id != self.id {
                let _ = notices.send(Err(Status::not_found(format!("there is no device {}", bid.device_id))));
                break;
            }
            if held != Some(id) && state.controllers.contains_key(&id) {
                let _ = notices.send(Err(Status::invalid_argument("that election id is taken")));
                break;
            }
            if let Some(earlier) = held.replace(id) {
                state.controllers.remove(&earlier);
            }
            state.controllers.insert(id, notices.clone());
            if id >= state.highest {
                state.highest = id;
                state.tell_all();
            } else {
                state.tell(id);
            }
        }
        let (Some(id), mut state) = (held, self.state.lock()) else { return };
        state.controllers.remove(&id);
        if id == state.highest {
            state.tell_all();
        }
    }
}

fn refused(error: homafab_p4runtime::Error) -> Status {
    Status::unknown(error.to_string())
}

#[tonic::async_trait]
impl P4Runtime for Device {
    type ReadStream = tokio_stream::Once<Result<p4::ReadResponse, Status>>;
    type StreamChannelStream = UnboundedReceiverStream<Result<p4::StreamMessageResponse, Status>>;

    async fn stream_channel(
        &self,
        request: Request<Streaming<p4::StreamMessageRequest>>,
    ) -> Answer<Self::StreamChannelStream> {
        let (notices, stream) = mpsc::unbounded_channel();
        tokio::spawn(self.clone().follow(request.into_inner(), notices));
        Ok(Response::new(stream.into()))
    }

    async fn write(&self, request: Request<p4::WriteRequest>) -> Answer<p4::WriteResponse> {
        self.require_primary(request.get_ref().election_id)?;
        self.switch.lock().write(request.into_inner().updates).map_err(refused)?;
        Ok(Response::new(p4::WriteResponse::default()))
    }

    async fn read(&self, request: Request<p4::ReadRequest>) -> Answer<Self::ReadStream> {
        let queries = request.into_inner().entities;
        let is_indexed =
            |query: &&p4::Entity| matches!(&query.entity, Some(Entity::CounterEntry(cell)) if cell.index.is_some());
        self.state.lock().indexed_reads += queries.iter().filter(is_indexed).count();
        let entities = self.switch.lock().read(queries).map_err(refused)?;
        Ok(Response::new(tokio_stream::once(Ok(p4::ReadResponse { entities }))))
    }

    async fn set_forwarding_pipeline_config(
        &self,
        request: Request<p4::SetForwardingPipelineConfigRequest>,
    ) -> Answer<p4::SetForwardingPipelineConfigResponse> {
        self.require_primary(request.get_ref().election_id)?;
        let install_time = self.state.lock().install_time;
        tokio::time::sleep(install_time).await;
        let mut config = request.into_inner().config.unwrap();
        config.p4_device_config = Program::default().device_config().into();
        self.switch.lock().set_pipeline(config).map_err(refused)?;
        Ok(Response::new(p4::SetForwardingPipelineConfigResponse::default()))
    }

    async fn get_forwarding_pipeline_config(
        &self,
        request: Request<p4::GetForwardingPipelineConfigRequest>,
    ) -> Answer<p4::GetForwardingPipelineConfigResponse> {
        if request.get_ref().device_id != self.id {
            return Err(Status::not_found(format!("there is no device {}", request.get_ref().device_id)));
        }
        let config = self.switch.lock().pipeline().map_err(refused)?;
        Ok(Response::new(p4::GetForwardingPipelineConfigResponse { config }))
    }

    async fn capabilities(&self, _: Request<p4::CapabilitiesRequest>) -> Answer<p4::CapabilitiesResponse> {
        Err(Status::unimplemented("the controller never asks"))
    }
}
