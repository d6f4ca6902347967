//! Cancelling, and deadlines. Both act only before the match.

use super::Domain;
use crate::completion::Kind;
use crate::error::{Error, Object};
use crate::handle::{EndpointId, OpId};
use crate::op::{Marks, NO_OBJECT, Op, Payer, Stage};

impl Op {
    /// Whether the caller posted it and it can still be stopped.
    fn can_stop(&self) -> bool {
        use Stage::*;
        match self.stage {
            _ if !matches!(self.payer, Payer::Sends | Payer::Receives) => false,
            Message | Access | Fresh | Indexed | Unclassed | Deferred | Due => true,
            // A send that has left can be withdrawn as long as it waits for an answer.
            Waiting | Loose => {
                self.kind == Kind::Send && self.has(Marks::OWES) && self.status.is_ok()
            }
            _ => false,
        }
    }
}

impl Domain<'_> {
    /// Cancels an operation, and says whether that was still possible. Either way it ends in one
    /// completion; for a send that has left, the receiver decides which.
    pub fn cancel(&mut self, op: OpId) -> Result<bool, Error> {
        let possible = self.ops.get(op.0).ok_or(Error::StaleHandle(Object::Operation))?.can_stop();
        if possible {
            self.stop(op.index(), Error::Cancelled);
        }
        Ok(possible)
    }

    /// Cancels one operation that has this context, and says whether there was one. It looks at
    /// `endpoint`'s work, and at work that has no endpoint.
    pub fn cancel_context(&mut self, endpoint: EndpointId, context: u64) -> bool {
        let known = self.endpoints.get(endpoint.0).map_or(NO_OBJECT, |_| endpoint.index() as u16);
        let is_it = |op: &Op| {
            op.can_stop() && op.context == context && [known, NO_OBJECT].contains(&op.endpoint)
        };
        let found = self.ops.iter().find(|(_, op)| is_it(op)).map(|(index, _)| index);
        found.inspect(|&op| self.stop(op, Error::Cancelled)).is_some()
    }

    /// The earliest deadline of any operation.
    #[inline]
    pub fn next_deadline(&self) -> Option<u64> {
        self.deadlines.first(&self.timers).map(|node| node.rank.0)
    }

    /// Ends the operations whose deadline is not after `now`, and returns the next deadline.
    /// The clock is the caller's own.
    #[inline]
    pub fn tick(&mut self, now: u64) -> Option<u64> {
        loop {
            let node = self.deadlines.first(&self.timers)?;
            let (deadline, index) = (node.rank.0, node.op);
            if deadline > now {
                return Some(deadline);
            }
            let op = &mut self.ops[index];
            op.marks -= Marks::TIMER;
            self.deadlines.remove(&mut self.timers, op.timer);
            if op.can_stop() {
                self.stop(index, Error::TimedOut);
            }
        }
    }

    pub(super) fn stop_where(&mut self, why: Error, chosen: impl Fn(&Op) -> bool) {
        for index in 0..self.ops.high_water() {
            if self.ops.live(index).is_some_and(|op| op.can_stop() && chosen(op)) {
                self.stop(index, why);
            }
        }
    }

    /// Stops an operation that has not matched, or that could not start.
    pub(super) fn stop(&mut self, index: u32, why: Error) {
        let Op { stage, link, kind, marks, .. } = self.ops[index];
        self.ops[index].status = Err(why);
        match stage {
            Stage::Message | Stage::Access => {
                self.dequeue(link, index);
                self.schedule(link);
            }
            Stage::Waiting => {
                self.connections[link].leave(&mut self.ops, index);
                self.connections[link].enter(&mut self.ops, index, Stage::Withdrawing);
                return self.schedule(link);
            }
            // Its parts are going out, and it asks to be withdrawn after the last.
            Stage::Loose if marks.contains(Marks::OWES) => return,
            Stage::Deferred => self.undefer(index),
            Stage::Due => self.due.remove(&mut self.ops, index),
            _ => self.unpost(index),
        }
        let op = &mut self.ops[index];
        op.stage = Stage::Loose;
        if op.payer == Payer::Receives {
            op.data = 0;
        }
        if kind == Kind::Release {
            self.release_if_landed(index);
        } else {
            op.done = 0;
            self.finish(index, Err(why));
        }
    }
}
