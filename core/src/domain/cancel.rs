//! Cancelling, and deadlines.

use super::Domain;
use crate::error::{Error, Object};
use crate::handle::{EndpointId, OpId};
use crate::protocol::initiator;
use crate::request::{NO_OBJECT, Request, Stage};
use crate::work::{Effect, Kind};

impl Domain<'_> {
    /// Cancels an operation, and says whether that was still possible. Either way it ends in one
    /// completion, whose [`effect`](crate::Completion::effect) says what it may have done.
    ///
    /// An access ends without its peer. For a send that has left, the receiver decides. A receive
    /// that has matched goes on, unless it is [`ABORTABLE`](crate::Flags::ABORTABLE).
    pub fn cancel(&mut self, op: OpId) -> Result<bool, Error> {
        let index = self.ops.requests.check(op.0, Object::Operation)?;
        Ok(self.ops.requests.can_stop(index).then(|| self.stop(index, Error::Cancelled)).is_some())
    }

    /// Takes back an operation that has just been posted, if it waits to leave. It is then as if
    /// the post had been refused: nothing completes, and nothing is counted.
    pub fn retract(&mut self, op: OpId) -> bool {
        let is_queued = |it: &Request| matches!(it.stage, Stage::Message | Stage::Access);
        if !self.ops.requests.get(op.0).is_some_and(is_queued) {
            return false;
        }
        let link = self.ops.requests.open(op.index()).1.transfer.link;
        if self.ops.requests.open(op.index()).1.effect != Effect::None
            || self.connections[link].order.is_list(op.index())
        {
            return false;
        }
        self.connections[link].order.leave(&mut self.ops.requests, op.index());
        self.connections[link].review();
        self.ops.unreserve(op.index());
        true
    }

    /// Cancels one operation that has this context, and says whether there was one. It looks at
    /// `endpoint`'s work, and at work that has no endpoint.
    pub fn cancel_context(&mut self, endpoint: EndpointId, context: u64) -> bool {
        let known = self.endpoints.get(endpoint.0).map_or(NO_OBJECT, |_| endpoint.index() as u16);
        self.receives().catch_up(None);
        let ops = &mut self.ops;
        let found = [known, NO_OBJECT]
            .into_iter()
            .find_map(|it| ops.catalog.with_context(&mut ops.requests, it, context));
        found.inspect(|&index| self.stop(index, Error::Cancelled)).is_some()
    }

    /// Lets a read or a fetch go on without writing to its buffers again, and says whether that was
    /// possible. If not, the peer has the buffer: cancel the read to get it back.
    #[doc(hidden)]
    pub fn discard_fetched(&mut self, op: OpId) -> bool {
        let ops = &mut self.ops;
        let fetches = |it: &Request| matches!(it.kind, Kind::Read | Kind::Fetch) && !it.has_ended();
        if !ops.requests.get(op.0).is_some_and(fetches) {
            return true;
        }
        let (request, detail) = ops.requests.open(op.index());
        let inputs = detail.inputs(request.kind) as usize;
        let is_shared =
            detail.transfer.is_lent || request.stage == Stage::Reaching || detail.buffers.is_long();
        if !is_shared {
            ops.lists.truncate(&mut detail.buffers, inputs);
        }
        !is_shared
    }

    /// The earliest deadline of any operation.
    #[inline]
    pub fn next_deadline(&self) -> Option<u64> {
        self.ops.first_deadline().map(|(deadline, _)| deadline)
    }

    /// Ends the operations whose deadline is not after `now`, and returns the next deadline.
    /// The clock is the caller's own.
    #[inline]
    pub fn tick(&mut self, now: u64) -> Option<u64> {
        loop {
            let (deadline, index) = self.ops.first_deadline()?;
            if deadline > now {
                return Some(deadline);
            }
            self.ops.clear_deadline(index);
            if self.ops.requests.can_stop(index) {
                self.stop(index, Error::TimedOut);
            }
        }
    }

    /// Stops a request that can be stopped, or that could not start.
    pub(super) fn stop(&mut self, index: u32, why: Error) {
        let request = self.ops.requests[index];
        if let Stage::Deferred | Stage::Due = request.stage {
            self.ops.untrigger(index);
        }
        if Stage::OF_CONNECTION.contains(&request.stage) {
            initiator::stop(&mut self.connections, &mut self.ops, index, why);
        } else if request.is_receive() {
            self.receives().withdraw(index, Err(why));
        } else {
            self.ops.finish(index, Err(why));
        }
    }
}
