//! The sending half of one direction: an HTTP body in, frames out.
//!
//! One frame is on its way at a time, which keeps them in order. Meanwhile the body is read ahead by up to one Homa
//! message, so a stream's small gRPC messages share a frame, and a large one is cut into several.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use bytes::{Buf, Bytes};
use http::HeaderMap;
use http_body::Body as _;
use tonic::Status;
use tonic::body::Body;

use crate::status;
use crate::wire::{self, Frame, Head, Kind, PREFIX};

enum State {
    Reading(Body),
    /// The body has ended with these trailers, which have yet to be sent.
    Ended(HeaderMap),
    Failed(Status),
    Sent,
}

pub(crate) struct Outgoing {
    /// The longest Homa message.
    max_message: usize,
    head: Option<Head>,
    chunks: VecDeque<Bytes>,
    /// The bytes in `chunks`.
    length: usize,
    state: State,
}

impl Outgoing {
    /// Takes what the body has ready, without waiting. For a unary call that is all of it.
    pub(crate) async fn new(head: Head, body: Body, max_message: usize) -> Self {
        let state = State::Reading(body);
        let mut this = Self { max_message, head: Some(head), chunks: VecDeque::new(), length: 0, state };
        // Where tokio made a busy task yield here, a unary call would turn into a stream.
        tokio::task::unconstrained(this.read_during(async {})).await;
        this
    }

    fn read(&mut self, context: &mut Context<'_>) {
        while let State::Reading(body) = &mut self.state
            && self.length < self.max_message
            && let Poll::Ready(next) = Pin::new(body).poll_frame(context)
        {
            match next.map(|result| result.map(http_body::Frame::into_data)) {
                Some(Ok(Ok(data))) if data.is_empty() => {}
                Some(Ok(Ok(data))) => {
                    self.length += data.len();
                    self.chunks.push_back(data);
                }
                Some(Ok(Err(last))) => self.state = State::Ended(last.into_trailers().unwrap_or_default()),
                Some(Err(status)) => self.state = State::Failed(status),
                None => self.state = State::Ended(HeaderMap::new()),
            }
        }
    }

    /// Reads ahead until `future` ends.
    pub(crate) async fn read_during<T>(&mut self, future: impl Future<Output = T>) -> T {
        let mut future = pin!(future);
        poll_fn(|context| {
            self.read(context);
            future.as_mut().poll(context)
        })
        .await
    }

    /// Waits until there is something to send.
    pub(crate) async fn ready(&mut self) {
        poll_fn(|context| {
            self.read(context);
            let is_idle = self.head.is_none() && self.length == 0 && matches!(self.state, State::Reading(_));
            if is_idle { Poll::Pending } else { Poll::Ready(()) }
        })
        .await;
    }

    /// Whether the frame with the trailers has been taken.
    pub(crate) fn is_sent(&self) -> bool {
        matches!(self.state, State::Sent)
    }

    /// The length of one frame with all that is left, if the body has ended.
    pub(crate) fn final_len(&self) -> Option<usize> {
        let State::Ended(trailers) = &self.state else { return None };
        Some(PREFIX + self.head_len() + wire::fields_len(trailers) + self.length)
    }

    fn head_len(&self) -> usize {
        self.head.as_ref().map_or(0, Head::encoded_len)
    }

    /// Takes the next frame, with as much data as keeps it within `limit` bytes.
    pub(crate) fn take(&mut self, kind: Kind, stream: u64, limit: usize) -> Result<Bytes, Status> {
        let mut wanted = self.length.min(limit.saturating_sub(PREFIX + self.head_len()));
        // Trailers that fit in no message are taken too, so that the endpoint refuses them and the call fails.
        let is_last = self.final_len().is_some_and(|length| length <= limit || self.length + self.head_len() == 0);
        let mut frame = Frame { head: self.head.take(), ..Frame::bare(kind, stream) };
        match &mut self.state {
            State::Failed(status) => return Err(status.clone()),
            State::Ended(trailers) if is_last => {
                frame.trailers = Some(std::mem::take(trailers));
                self.state = State::Sent;
            }
            _ => {}
        }
        let mut message = frame.emit(wanted).map_err(status::from_wire)?;
        self.length -= wanted;
        while wanted > 0
            && let Some(chunk) = self.chunks.front_mut()
        {
            let count = wanted.min(chunk.len());
            message.extend_from_slice(&chunk[..count]);
            chunk.advance(count);
            wanted -= count;
            if chunk.is_empty() {
                self.chunks.pop_front();
            }
        }
        Ok(message.into())
    }
}
