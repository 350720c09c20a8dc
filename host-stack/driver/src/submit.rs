//! Hands a message to the engine, and waits in line while that has no memory for it.

use std::future::poll_fn;
use std::task::Poll;

use homafab_base::Time;
use homafab_proto::{Error, Refused};

use crate::line::{Line, Place};
use crate::message::Message;
use crate::shared::{Shared, State};

/// Gives up its place when its future ends or is dropped.
struct Waiter<'a> {
    shared: &'a Shared,
    line: fn(&mut State) -> &mut Line,
    place: Option<Place>,
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        if let Some(place) = self.place {
            // It kicks a driver, as an endpoint that is closing may have waited only for this.
            let _ = self.shared.update(|state, _| (self.line)(state).leave(place));
        }
    }
}

pub(crate) async fn submit<R>(
    shared: &Shared,
    line: fn(&mut State) -> &mut Line,
    message: Message,
    mut hand_over: impl FnMut(&mut State, Time, Message) -> Result<R, Refused<Message>>,
) -> Result<R, Error> {
    let (bytes, mut message) = (message.bytes.len(), Some(message));
    let mut waiter = Waiter { shared, line, place: None };
    poll_fn(|context| {
        shared.update(|state, now| {
            let place = waiter.place.unwrap_or_else(|| line(state).place_for(bytes));
            // A message that is too long is refused at once, and not after its wait.
            let may_try = line(state).is_first(place) || bytes > state.max_message;
            match message.take_if(|_| may_try).map(|message| hand_over(state, now, message)) {
                Some(Ok(result)) => return Poll::Ready(Ok(result)),
                Some(Err(Refused::Invalid(error))) => return Poll::Ready(Err(error)),
                Some(Err(Refused::Full(returned))) => message = Some(returned),
                None => {}
            }
            line(state).wait(place, context.waker());
            waiter.place = Some(place);
            Poll::Pending
        })?
    })
    .await
}
