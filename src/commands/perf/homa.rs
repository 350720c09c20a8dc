//! Both ends of `perf` on Homa over UDP.

use std::net::SocketAddr;

use bytes::Bytes;
use homafab_host::{Code, Endpoint, Status};

use crate::commands::host::{HostArgs, any_port_toward};
use crate::failure::Outcome;

pub(super) struct Caller {
    endpoint: Endpoint,
    server: SocketAddr,
    request: Bytes,
    response: usize,
}

impl super::Caller for Caller {
    async fn call(&mut self) -> Result<(), String> {
        match self.endpoint.invoke(self.server, self.request.clone(), None).await {
            Ok(response) if response.len() == self.response => Ok(()),
            Ok(response) => {
                Err(format!("the response has {} bytes: is the server `homafab perf --listen`?", response.len()))
            }
            Err(status) => Err(status.message().into()),
        }
    }
}

pub(super) fn callers(
    host: &HostArgs,
    server: SocketAddr,
    [request, response]: [u32; 2],
    concurrency: u32,
    peers: u32,
) -> Outcome<Vec<Caller>> {
    let endpoints = (0..peers).map(|_| host.bind_udp(any_port_toward(server))).collect::<Outcome<Vec<_>>>()?;
    let request: Bytes =
        response.to_be_bytes().into_iter().chain(std::iter::repeat(7)).take(request as usize).collect();
    let caller = |endpoint| Caller { endpoint, server, request: request.clone(), response: response as usize };
    Ok(endpoints.iter().cloned().cycle().take(concurrency as usize).map(caller).collect())
}

/// Answers until the endpoint closes.
pub(super) async fn serve(endpoint: Endpoint) {
    let longest = Bytes::from(vec![7; endpoint.max_message()]);
    while let Ok(request) = endpoint.accept().await {
        let wanted = request.payload().first_chunk().map_or(0, |length| u32::from_be_bytes(*length) as usize);
        // An error means that the endpoint has closed, which `accept` then says too.
        let _ = if (1..=longest.len()).contains(&wanted) {
            request.respond(longest.slice(..wanted)).await
        } else {
            let limit = format!("this `perf` server sends responses of 1 to {} bytes", longest.len());
            request.fail(Status::new(Code::InvalidArgument, limit)).await
        };
    }
}
