//! What `watch` tells Prometheus.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::{Router, routing};
use homafab_controller::{Policy, QueueCounts};
use parking_lot::Mutex;
use prometheus::{IntCounterVec, IntGaugeVec, Opts, Registry, TEXT_FORMAT, TextEncoder};

use crate::http::{Refusal, refusal};

/// One switch, as of its last step.
#[derive(Default)]
pub(super) struct Status {
    pub is_up: bool,
    pub is_primary: bool,
    pub pushes: u64,
    pub policy: Policy,
    pub queues: Vec<QueueCounts>,
}

/// By the switch's name.
pub(super) type Statuses = Arc<Mutex<BTreeMap<String, Status>>>;

/// The switches do the counting, so each scrape fills a fresh registry with what they last said.
fn render(switches: &BTreeMap<String, Status>) -> prometheus::Result<String> {
    let registry = Registry::new();
    let gauge = |name: &str, help: &str, labels: &[&str]| {
        let family = IntGaugeVec::new(Opts::new(name, help).namespace("homafab"), labels)?;
        registry.register(Box::new(family.clone())).map(|()| family)
    };
    let counter = |name: &str, help: &str, labels: &[&str]| {
        let family = IntCounterVec::new(Opts::new(name, help).namespace("homafab"), labels)?;
        registry.register(Box::new(family.clone())).map(|()| family)
    };
    let up = gauge("switch_up", "Whether the switch answered at the last step.", &["switch"])?;
    let primary = gauge("primary", "Whether this controller is the switch's primary.", &["switch"])?;
    let pushes = counter("pushes_total", "Cutoffs pushed, counting each destination.", &["switch"])?;
    let cutoff = gauge("cutoff_bytes", "The longest message at each level.", &["switch", "destination", "level"])?;
    let by_queue = ["switch", "port", "level"];
    let packets = counter("queue_packets_total", "Packets sent from each queue.", &by_queue)?;
    let bytes = counter("queue_bytes_total", "Bytes sent from each queue.", &by_queue)?;
    let marks = counter("queue_marks_total", "ECN marks at each queue.", &by_queue)?;
    let trims = counter("queue_trims_total", "Packets trimmed at each queue.", &by_queue)?;

    for (switch, status) in switches {
        up.with_label_values(&[switch]).set(status.is_up.into());
        primary.with_label_values(&[switch]).set(status.is_primary.into());
        pushes.with_label_values(&[switch]).inc_by(status.pushes);
        let default = status.policy.default.iter().map(|cutoffs| ("all".to_owned(), cutoffs));
        let own = status.policy.destinations.iter().map(|(address, cutoffs)| (address.to_string(), cutoffs));
        for (destination, cutoffs) in default.chain(own) {
            for (level, longest) in cutoffs.0.into_iter().enumerate() {
                cutoff.with_label_values(&[switch, &destination, &level.to_string()]).set(longest.into());
            }
        }
        for queue in &status.queues {
            let labels = [switch.clone(), queue.port.to_string(), queue.level.to_string()];
            packets.with_label_values(&labels).inc_by(queue.packets);
            bytes.with_label_values(&labels).inc_by(queue.bytes);
            marks.with_label_values(&labels).inc_by(queue.marks);
            trims.with_label_values(&labels).inc_by(queue.trims);
        }
    }
    TextEncoder::new().encode_to_string(&registry.gather())
}

async fn scrape(State(statuses): State<Statuses>) -> Result<impl IntoResponse, Refusal> {
    let page = render(&statuses.lock()).map_err(|error| refusal(StatusCode::INTERNAL_SERVER_ERROR, error))?;
    Ok(([(header::CONTENT_TYPE, TEXT_FORMAT)], page))
}

/// `/metrics`, in the text exposition format, version 0.0.4.
pub(super) fn routes(statuses: Statuses) -> Router {
    let not_found = async || refusal(StatusCode::NOT_FOUND, "there is only /metrics");
    Router::new().route("/metrics", routing::any(scrape)).fallback(not_found).with_state(statuses)
}

#[cfg(test)]
mod tests {
    use homafab_base::Cutoffs;

    use super::*;

    #[test]
    fn samples_have_their_names_and_escaped_labels() {
        let mut status = Status { is_up: true, pushes: 3, ..Status::default() };
        status.policy.default = Some(Cutoffs([900, 800, 700, 600, 500, 400, 300, 200]));
        let page = render(&[("a\"b".to_owned(), status)].into()).unwrap();
        for line in [
            "# TYPE homafab_pushes_total counter",
            r#"homafab_pushes_total{switch="a\"b"} 3"#,
            r#"homafab_switch_up{switch="a\"b"} 1"#,
            r#"homafab_primary{switch="a\"b"} 0"#,
            r#"homafab_cutoff_bytes{destination="all",level="7",switch="a\"b"} 200"#,
        ] {
            assert!(page.lines().any(|found| found == line), "{line} is not in\n{page}");
        }
    }
}
