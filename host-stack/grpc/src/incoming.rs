//! The receiving half of one direction: frames in, an HTTP body out.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::HeaderMap;
use tokio::sync::mpsc;
use tonic::Status;
use tonic::body::Body;

use crate::wire::Frame;

/// Takes a body's frames after the first. It has room for one, which is what makes a sender wait for its reader.
pub(crate) type Feed = mpsc::Sender<Result<Frame, Status>>;
pub(crate) type Rest = mpsc::Receiver<Result<Frame, Status>>;

pub(crate) fn feed() -> (Feed, Rest) {
    mpsc::channel(1)
}

/// The body that begins with this frame. If the frame has trailers, there is no rest.
pub(crate) fn body(first: Frame, rest: Option<Rest>) -> Body {
    let mut incoming = Incoming { data: Bytes::new(), trailers: None, rest };
    incoming.load(first);
    Body::new(incoming)
}

struct Incoming {
    data: Bytes,
    trailers: Option<HeaderMap>,
    rest: Option<Rest>,
}

impl Incoming {
    fn load(&mut self, frame: Frame) {
        if frame.trailers.is_some() {
            self.rest = None;
        }
        self.data = frame.data;
        self.trailers = frame.trailers.filter(|trailers| !trailers.is_empty());
    }
}

impl http_body::Body for Incoming {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<http_body::Frame<Bytes>, Status>>> {
        loop {
            if !self.data.is_empty() {
                return Poll::Ready(Some(Ok(http_body::Frame::data(std::mem::take(&mut self.data)))));
            }
            let Some(rest) = &mut self.rest else {
                return Poll::Ready(self.trailers.take().map(|trailers| Ok(http_body::Frame::trailers(trailers))));
            };
            // Not `Cancelled`: tonic would show that to a service as the proper end of the request's stream.
            let cut_short = || Err(Status::aborted("the call ended before this stream did"));
            match ready!(rest.poll_recv(context)).unwrap_or_else(cut_short) {
                Ok(frame) => self.load(frame),
                Err(status) => {
                    self.rest = None;
                    return Poll::Ready(Some(Err(status)));
                }
            }
        }
    }
}
