//! The future of one posted operation.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::ledger::Ticket;
use super::state::Open;
use crate::{Completion, Report};

/// An operation that has been posted, as a future of its [`Completion`]. It borrows nothing, and
/// keeps its endpoint open.
///
/// Dropping it loses no message. A send or an access goes on, and only the news of its end is lost.
/// A read or an atomic writes nothing more into [`Memory`](crate::Memory), and a long read may be
/// cancelled for that. A receive is cancelled; if it had matched already, its message goes to the
/// next receive that fits, ahead of later messages.
#[must_use = "dropping a receive cancels it, and dropping a send hides its failure"]
pub struct Operation {
    pub(super) open: Arc<Open>,
    /// None once it has given its completion.
    pub(super) ticket: Option<Ticket>,
    /// How it ends in a forked child.
    pub(super) if_inherited: Report,
}

impl Operation {
    /// Cancels it, and says whether that was still possible. It completes either way.
    pub fn cancel(&self) -> bool {
        self.ticket.filter(|_| !self.open.is_inherited()).is_some_and(|ticket| {
            self.open.enter(|state| state.ledger.cancel(&mut state.endpoint, ticket))
        })
    }
}

impl Future for Operation {
    type Output = Completion;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Completion> {
        let ticket = self.ticket.expect("an operation is not polled after its end");
        if self.open.is_inherited() {
            self.ticket = None;
            return Poll::Ready(Completion::bare(self.if_inherited));
        }
        let polled = self.open.poll(
            context,
            |state| state.ledger.take(&mut state.endpoint, ticket),
            |state, waker| state.ledger.park(ticket, waker),
        );
        self.ticket.take_if(|_| polled.is_ready());
        polled
    }
}

impl Drop for Operation {
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket.filter(|_| !self.open.is_inherited()) {
            // What it held is dropped outside the lock.
            self.open.enter(|state| {
                // Taking a buffer back makes progress.
                state.changed |= state.ledger.fills_memory(ticket);
                state.ledger.abandon(&mut state.endpoint, ticket)
            });
        }
    }
}

impl fmt::Debug for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Operation").field(&self.ticket).finish()
    }
}
