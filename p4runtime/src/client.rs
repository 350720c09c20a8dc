use std::time::Duration;

use prost::Message;
use tokio::runtime::Runtime;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};
use tonic::{Code, Status, Streaming};

use crate::proto::v1::p4_runtime_client::P4RuntimeClient;
use crate::proto::v1::{self as p4, stream_message_request, stream_message_response};
use crate::{Error, MAX_MESSAGE, Target};

/// A batch's results come back in trailers, where gRPC usually allows 8 KB, and the specification
/// budgets 100 bytes for each.
const UPDATES_PER_WRITE: usize = 48;
/// Installing a program may take this many times the deadline: on Tofino it restarts the chip's driver.
const PIPELINE_DEADLINES: u32 = 30;

/// How to reach a switch.
#[derive(Clone, Debug)]
pub struct ClientOptions {
    /// The server, as `HOST:PORT`.
    pub target: String,
    /// Which of the server's devices.
    pub device_id: u64,
    /// This controller's bid to be primary: the highest wins. Without one it can only read.
    ///
    /// A server that follows the specification refuses any id below the highest that it has ever seen, even once
    /// that controller has left. While it has no primary, the client bids again with the sum of that id and this one.
    pub election_id: Option<u128>,
    /// The deadline for connecting, and for each request. Installing a program may take 30 times as long.
    pub timeout: Duration,
    /// `None` is plain text.
    pub tls: Option<ClientTlsConfig>,
}

impl ClientOptions {
    /// Device 1 in plain text, with election id 1 and a deadline of four seconds.
    pub fn new(target: impl Into<String>) -> Self {
        Self { target: target.into(), device_id: 1, election_id: Some(1), timeout: Duration::from_secs(4), tls: None }
    }

    fn unreachable(&self, cause: impl Into<String>) -> Error {
        Error::Unreachable { target: self.target.clone(), cause: cause.into() }
    }

    /// Tells a broken connection from an answer of the switch.
    fn classify(&self, status: Status) -> Error {
        if std::error::Error::source(&status).is_some() {
            self.unreachable(root_cause(&status))
        } else if matches!(status.code(), Code::Unavailable | Code::Cancelled) {
            self.unreachable(status.message())
        } else {
            Error::Refused(status)
        }
    }

    fn finish<T>(&self, runtime: &Runtime, work: impl Future<Output = Result<T, Status>>) -> Result<T, Error> {
        self.finish_within(self.timeout, runtime, work)
    }

    fn finish_within<T>(
        &self,
        timeout: Duration,
        runtime: &Runtime,
        work: impl Future<Output = Result<T, Status>>,
    ) -> Result<T, Error> {
        match runtime.block_on(async { tokio::time::timeout(timeout, work).await }) {
            Ok(result) => result.map_err(|status| self.classify(status)),
            Err(_) => Err(self.unreachable(format!("no answer within {timeout:?}"))),
        }
    }
}

fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

impl From<u128> for p4::Uint128 {
    fn from(id: u128) -> Self {
        Self { high: (id >> 64) as u64, low: id as u64 }
    }
}

impl From<p4::Uint128> for u128 {
    fn from(id: p4::Uint128) -> Self {
        u128::from(id.high) << 64 | u128::from(id.low)
    }
}

fn bid(device_id: u64, election_id: u128) -> p4::StreamMessageRequest {
    let bid = p4::MasterArbitrationUpdate { device_id, election_id: Some(election_id.into()), ..Default::default() };
    p4::StreamMessageRequest { update: Some(stream_message_request::Update::Arbitration(bid)) }
}

/// This controller's part in the election of a primary (specification, section 5.3).
struct Arbitration {
    bids: mpsc::UnboundedSender<p4::StreamMessageRequest>,
    results: Streaming<p4::StreamMessageResponse>,
    device_id: u64,
    first_bid: u128,
    /// The latest bid, which writes must quote.
    election_id: u128,
    /// The id that outranks ours, unless this controller is primary.
    outranked_by: Option<u128>,
}

impl Arbitration {
    async fn join(rpc: &mut P4RuntimeClient<Channel>, device_id: u64, election_id: u128) -> Result<Self, Status> {
        let (bids, requests) = mpsc::unbounded_channel();
        bids.send(bid(device_id, election_id)).expect("the receiver is at hand");
        let results = rpc.stream_channel(UnboundedReceiverStream::new(requests)).await?.into_inner();
        let mut this = Self { bids, results, device_id, first_bid: election_id, election_id, outranked_by: None };
        this.next_result().await?;
        Ok(this)
    }

    /// Waits until the server says who is primary. If it says that nobody is, this bids again and waits on.
    async fn next_result(&mut self) -> Result<(), Status> {
        let closed = || Status::unavailable("the switch closed the stream");
        loop {
            let message = self.results.message().await?.ok_or_else(closed)?;
            let Some(stream_message_response::Update::Arbitration(result)) = message.update else { continue };
            let code = result.status.map_or(Code::Ok, |status| Code::from(status.code));
            let highest = result.election_id.map_or(0, u128::from);
            self.outranked_by = (code != Code::Ok).then_some(highest);
            // Bidding above the highest shuts out late writes of the controller that has left. Adding our own id
            // keeps several backups in their order, and no two of them make the same bid.
            let next_bid = highest.saturating_add(self.first_bid.max(1));
            if code != Code::NotFound || next_bid <= self.election_id {
                return Ok(());
            }
            self.election_id = next_bid;
            self.bids.send(bid(self.device_id, next_bid)).map_err(|_| closed())?;
        }
    }
}

/// A blocking P4Runtime client. It must not be used inside an async runtime.
pub struct Client {
    rpc: P4RuntimeClient<Channel>,
    /// `None` for a client that only reads.
    arbitration: Option<Arbitration>,
    options: ClientOptions,
    runtime: Runtime,
}

impl Client {
    /// Connects, and takes part in arbitration if the options have an election id.
    ///
    /// Losing the arbitration is no error: the client is then a backup, which can read.
    pub fn connect(options: ClientOptions) -> Result<Self, Error> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| options.unreachable(error.to_string()))?;
        let scheme = if options.tls.is_some() { "https" } else { "http" };
        let mut endpoint = Endpoint::from_shared(format!("{scheme}://{}", options.target))
            .map_err(|_| options.unreachable("the address is not HOST:PORT"))?;
        if let Some(tls) = options.tls.clone() {
            endpoint = endpoint.tls_config(tls).map_err(|error| options.unreachable(root_cause(&error)))?;
        }
        let (rpc, arbitration) = options.finish(&runtime, async {
            let channel = endpoint.connect().await.map_err(|error| Status::unavailable(root_cause(&error)))?;
            let mut rpc = P4RuntimeClient::new(channel).max_decoding_message_size(MAX_MESSAGE);
            let Some(election_id) = options.election_id else { return Ok((rpc, None)) };
            let arbitration = Arbitration::join(&mut rpc, options.device_id, election_id).await?;
            Ok((rpc, Some(arbitration)))
        })?;
        Ok(Self { rpc, arbitration, options, runtime })
    }

    fn election_id(&self) -> Option<p4::Uint128> {
        self.arbitration.as_ref().map(|arbitration| arbitration.election_id.into())
    }

    /// Fails unless this controller was primary when the switch last said.
    pub fn require_primary(&self) -> Result<(), Error> {
        match self.arbitration {
            Some(Arbitration { outranked_by: Some(primary), election_id: ours, .. }) => {
                Err(Error::NotPrimary { primary, ours })
            }
            _ => Ok(()),
        }
    }

    /// Follows the arbitration for `duration`, and takes over if the primary leaves. Fails as soon as the connection breaks.
    pub fn listen(&mut self, duration: Duration) -> Result<(), Error> {
        let follow = async {
            let Some(arbitration) = &mut self.arbitration else { return std::future::pending().await };
            loop {
                if let Err(status) = arbitration.next_result().await {
                    return status;
                }
            }
        };
        match self.runtime.block_on(async { tokio::time::timeout(duration, follow).await }) {
            Ok(status) => Err(self.options.classify(status)),
            Err(_) => Ok(()),
        }
    }
}

/// The failures among the results that a failed write carries, one for each update (section 12.3).
fn failed_updates(status: &Status, first: usize) -> Vec<(usize, Status)> {
    let details = tonic_types::Status::decode(status.details()).unwrap_or_default().details;
    let results = details.iter().map(|detail| p4::Error::decode(detail.value.as_slice()).unwrap_or_default());
    (first..)
        .zip(results)
        .filter(|(_, result)| result.canonical_code != Code::Ok as i32)
        .map(|(index, result)| (index, Status::new(Code::from(result.canonical_code), result.message)))
        .collect()
}

impl Target for Client {
    fn pipeline(&mut self) -> Result<Option<p4::ForwardingPipelineConfig>, Error> {
        let response_type = p4::get_forwarding_pipeline_config_request::ResponseType::P4infoAndCookie.into();
        let request = p4::GetForwardingPipelineConfigRequest { device_id: self.options.device_id, response_type };
        match self.options.finish(&self.runtime, self.rpc.get_forwarding_pipeline_config(request)) {
            Ok(response) => Ok(response.into_inner().config.filter(|config| config.p4info.is_some())),
            // PI's answer before the first program is installed.
            Err(Error::Refused(status)) if status.code() == Code::FailedPrecondition => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn set_pipeline(&mut self, config: p4::ForwardingPipelineConfig) -> Result<(), Error> {
        self.require_primary()?;
        let request = p4::SetForwardingPipelineConfigRequest {
            device_id: self.options.device_id,
            election_id: self.election_id(),
            action: p4::set_forwarding_pipeline_config_request::Action::VerifyAndCommit.into(),
            config: Some(config),
            ..Default::default()
        };
        let timeout = self.options.timeout.saturating_mul(PIPELINE_DEADLINES);
        self.options.finish_within(timeout, &self.runtime, self.rpc.set_forwarding_pipeline_config(request)).map(drop)
    }

    fn write(&mut self, updates: Vec<p4::Update>) -> Result<(), Error> {
        self.require_primary()?;
        for (index, batch) in updates.chunks(UPDATES_PER_WRITE).enumerate() {
            let request = p4::WriteRequest {
                device_id: self.options.device_id,
                election_id: self.election_id(),
                updates: batch.to_vec(),
                ..Default::default()
            };
            self.options.finish(&self.runtime, self.rpc.write(request)).map_err(|error| match &error {
                Error::Refused(status) => match failed_updates(status, index * UPDATES_PER_WRITE) {
                    failures if failures.is_empty() => error,
                    failures => Error::Updates(failures),
                },
                _ => error,
            })?;
        }
        Ok(())
    }

    fn read(&mut self, entities: Vec<p4::Entity>) -> Result<Vec<p4::Entity>, Error> {
        let request = p4::ReadRequest { device_id: self.options.device_id, entities, ..Default::default() };
        self.options.finish(&self.runtime, async {
            let mut responses = self.rpc.read(request).await?.into_inner();
            let mut found = Vec::new();
            while let Some(response) = responses.message().await? {
                found.extend(response.entities);
            }
            Ok(found)
        })
    }
}
