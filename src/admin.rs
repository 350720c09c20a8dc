//! Both ends of a host's admin service: `GET` and `PUT` of `/cutoffs`, in JSON, and `/metrics` for Prometheus.

use std::net::IpAddr;

use axum::http::Method;
use homafab_base::Cutoffs;
use serde::{Deserialize, Serialize};

#[cfg(target_os = "linux")]
pub(crate) use self::server::serve;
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
mod server {
    use std::io;
    use std::net::SocketAddr;

    use axum::body::Bytes;
    use axum::extract::State;
    use axum::http::{StatusCode, header};
    use axum::response::{IntoResponse, Response};
    use axum::{Router, routing};
    use homafab_host::{Endpoint, Metrics};
    use prometheus::{IntCounter, IntGauge, Registry, TEXT_FORMAT, TextEncoder};

    use super::{HostState, PATH, Setting};
    use crate::http::{self, Refusal, refusal};

    async fn get_cutoffs(State(endpoint): State<Endpoint>) -> Response {
        let state = HostState { address: endpoint.local_addr().ip(), cutoffs: endpoint.cutoffs() };
        ([(header::CONTENT_TYPE, "application/json")], format!("{}\n", serde_json::json!(state))).into_response()
    }

    /// It takes any content type, where axum's `Json` would refuse a plain `curl -d`.
    async fn put_cutoffs(endpoint: State<Endpoint>, body: Bytes) -> Result<Response, Refusal> {
        let Setting { cutoffs } = serde_json::from_slice(&body)
            .map_err(|error| refusal(StatusCode::BAD_REQUEST, format!("`cutoffs` needs eight numbers: {error}")))?;
        endpoint.set_cutoffs(cutoffs);
        Ok(get_cutoffs(endpoint).await)
    }

    /// Each field of [`Metrics`] under its own name: `packets_sent` is `homafab_host_packets_sent_total`.
    fn render(metrics: Metrics) -> prometheus::Result<String> {
        const GAUGES: [&str; 4] = ["messages_waiting", "rpcs", "peers", "memory"];
        let registry = Registry::new_custom(Some("homafab_host".into()), None)?;
        for (field, value) in serde_json::json!(metrics).as_object().into_iter().flatten() {
            let (help, value) = (format!("The endpoint's {}.", field.replace('_', " ")), value.as_u64().unwrap_or(0));
            if GAUGES.contains(&field.as_str()) {
                let gauge = IntGauge::new(field, help)?;
                gauge.set(value as i64);
                registry.register(Box::new(gauge))?;
            } else {
                let counter = IntCounter::new(format!("{field}_total"), help)?;
                counter.inc_by(value);
                registry.register(Box::new(counter))?;
            }
        }
        TextEncoder::new().encode_to_string(&registry.gather())
    }

    async fn get_metrics(State(endpoint): State<Endpoint>) -> Result<Response, Refusal> {
        let page = render(endpoint.metrics()).map_err(|error| refusal(StatusCode::INTERNAL_SERVER_ERROR, error))?;
        Ok(([(header::CONTENT_TYPE, TEXT_FORMAT)], page).into_response())
    }

    async fn not_found() -> Refusal {
        refusal(StatusCode::NOT_FOUND, "there is only GET and PUT of /cutoffs, and GET of /metrics")
    }

    pub(crate) fn serve(address: SocketAddr, endpoint: Endpoint) -> io::Result<SocketAddr> {
        let methods = routing::get(get_cutoffs).put(put_cutoffs).fallback(not_found);
        let routes = Router::new().route(PATH, methods).route("/metrics", routing::get(get_metrics));
        http::serve(address, routes.fallback(not_found).with_state(endpoint))
    }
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
