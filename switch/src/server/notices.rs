//! Sends digests and idle timeouts to the primary controller, and the program's log lines to whoever wants them.

use std::collections::BTreeSet;
use std::future::poll_fn;
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::time::{Duration, Instant, SystemTime};

use homafab_base::Time;
use homafab_p4runtime::proto::v1::stream_message_response::Update;
use homafab_p4runtime::proto::v1::{DigestList, IdleTimeoutNotification};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::{Notice, SharedSwitch};

/// The least time between two rounds, so that a digest for every packet does not keep the switch's lock busy.
const PAUSE: Duration = Duration::from_millis(1);
const LONGEST_WAIT: Duration = Duration::from_secs(3600);
/// How many different failed assertions are warned of.
const MAX_WARNINGS: usize = 100;

type Log = Box<dyn Fn(&str) + Send + Sync>;

#[derive(Clone, Default)]
pub(super) struct Notices {
    /// Told of each write and each new program, which may bring a deadline nearer.
    pub changed: Arc<Notify>,
    pub log: Arc<OnceLock<Log>>,
}

/// Ends when the program has reported something.
async fn report(switch: &SharedSwitch) {
    poll_fn(|context| {
        let mut switch = switch.lock();
        let Some(installed) = &mut switch.installed else { return Poll::Pending };
        let outbox = &mut installed.pipeline.state().outbox;
        outbox.wake_at_next(context.waker());
        if outbox.waiting().is_empty() { Poll::Pending } else { Poll::Ready(()) }
    })
    .await
}

impl Notices {
    pub(super) async fn forward(self, switch: SharedSwitch, to_primary: impl Fn(Update)) {
        let (start, mut warned) = (Instant::now(), BTreeSet::new());
        let log = |line: &str| _ = self.log.get().inspect(|log| log(line));
        loop {
            let now = Time::ZERO + start.elapsed();
            let (notices, deadline) = switch.lock().take_notices(now);
            let timestamp = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as i64;
            for notice in notices {
                match notice {
                    Notice::Digests(list) => to_primary(Update::Digest(DigestList { timestamp, ..list })),
                    Notice::Idle(idle) => {
                        to_primary(Update::IdleTimeoutNotification(IdleTimeoutNotification { timestamp, ..idle }));
                    }
                    Notice::Log(line) => log(&line),
                    Notice::Failure(text) => {
                        log(&text);
                        if warned.len() < MAX_WARNINGS && warned.insert(text.clone()) {
                            tracing::warn!("{text}; such packets are dropped");
                        }
                    }
                }
            }
            sleep(PAUSE).await;
            let wait = deadline.map_or(LONGEST_WAIT, |at| (at.max(now) - now).saturating_sub(PAUSE).min(LONGEST_WAIT));
            tokio::select! {
                () = report(&switch) => {}
                _ = timeout(wait, self.changed.notified()) => {}
            }
        }
    }
}
