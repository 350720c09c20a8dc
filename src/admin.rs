//! Both ends of a host's admin service: `GET` and `PUT` of `/cutoffs`, in JSON.

use std::net::IpAddr;

use homafab_base::Cutoffs;
use hyper::Method;
use serde::{Deserialize, Serialize};

use crate::http;

const PATH: &str = "/cutoffs";

/// What both methods answer.
#[derive(Serialize, Deserialize)]
pub(crate) struct HostState {
    pub address: IpAddr,
    pub cutoffs: Cutoffs,
}

/// What `PUT` takes. The output of `cutoffs compute --format json` is such a body.
#[derive(Serialize, Deserialize)]
struct Setting {
    cutoffs: Cutoffs,
}

#[cfg(target_os = "linux")]
pub(crate) fn serve(
    address: std::net::SocketAddr,
    endpoint: homafab_host::Endpoint,
) -> std::io::Result<std::net::SocketAddr> {
    use http::refusal;
    use hyper::StatusCode;
    http::serve(address, move |method, path, body| {
        match (method, path) {
            (&Method::GET, PATH) => {}
            (&Method::PUT, PATH) => match serde_json::from_slice(body) {
                Ok(Setting { cutoffs }) => endpoint.set_cutoffs(cutoffs),
                Err(error) => {
                    return refusal(StatusCode::BAD_REQUEST, format_args!("`cutoffs` needs eight numbers: {error}"));
                }
            },
            _ => return refusal(StatusCode::NOT_FOUND, "there is only GET and PUT of /cutoffs"),
        }
        let state = HostState { address: endpoint.local_addr().ip(), cutoffs: endpoint.cutoffs() };
        (StatusCode::OK, "application/json", format!("{}\n", serde_json::json!(state)))
    })
}

fn exchange(host: &str, method: Method, body: Vec<u8>) -> Result<HostState, String> {
    let answer = http::request(host, method, PATH, body).and_then(|body| Ok(serde_json::from_slice(&body)?));
    answer.map_err(|error| format!("cannot use the admin service at {host}: {error}"))
}

pub(crate) fn get(host: &str) -> Result<HostState, String> {
    exchange(host, Method::GET, Vec::new())
}

pub(crate) fn put(host: &str, cutoffs: Cutoffs) -> Result<(), String> {
    let state = exchange(host, Method::PUT, serde_json::json!(Setting { cutoffs }).to_string().into())?;
    if state.cutoffs == cutoffs { Ok(()) } else { Err(format!("the host at {host} did not take the cutoffs")) }
}
