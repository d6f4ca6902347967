//! Posted receives, as far as no message is involved: leaving the queue, failing, and the pieces of
//! a multi-receive.

use crate::buffers::clamp;
use crate::endpoint::Endpoints;
use crate::error::Error;
use crate::handle::PeerId;
use crate::matching::Matcher;
use crate::operation::{CATALOGED, Operations};
use crate::request::{Detail, Payer, Request, Stage, Task};
use crate::work::{Flags, Kind};

/// Posted receives, and what it takes to end them unmatched.
pub(crate) struct Receives<'a, 's> {
    pub(crate) ops: &'a mut Operations<'s>,
    pub(crate) matcher: &'a mut Matcher<'s>,
    pub(crate) endpoints: &'a Endpoints<'s>,
}

impl Receives<'_, '_> {
    pub(super) fn inbox_of(&self, receive: u32) -> u16 {
        let Request { endpoint, flags, .. } = self.ops.requests[receive];
        let shared = self.ops.requests.expected(receive).shared;
        let first = shared.unwrap_or_else(|| self.endpoints[endpoint.into()].inbox);
        first | u16::from(flags.contains(Flags::TAGGED))
    }

    /// Takes a receive off its inbox, if it is posted.
    pub(super) fn unpost(&mut self, receive: u32) {
        if let Stage::Fresh | Stage::Passed = self.ops.requests[receive].stage {
            let inbox = self.inbox_of(receive);
            self.matcher.door(inbox).unpost(&mut self.ops.requests, receive);
            self.ops.catalog.remove(&mut self.ops.requests[receive], receive);
        }
    }

    /// Ends a receive that takes no further message. A multi-receive first waits for its last.
    pub(crate) fn withdraw(&mut self, receive: u32, status: Result<(), Error>) {
        self.unpost(receive);
        let expected = self.ops.requests.expected(receive);
        // A shared receive that ends unmatched is reported by any endpoint that uses its queue.
        if let Some(inbox) = expected.shared
            && let Some((number, endpoint)) =
                self.endpoints.iter().find(|(_, it)| it.inbox == inbox && it.is_enabled())
        {
            self.ops.report_through(receive, number as u16, endpoint);
        }
        let (request, detail) = self.ops.requests.open(receive);
        (request.data, request.stage, detail.status) = (0, Stage::Draining, status);
        if expected.landing == 0 {
            self.ops.finish(receive, status);
        }
    }

    /// Brings the catalog up to date for the receive queue whose inboxes start at `first`, or all.
    pub(crate) fn catch_up(&mut self, first: Option<u16>) {
        for inbox in self.matcher.inboxes(first) {
            for list in self.matcher.receives(inbox) {
                self.ops.catalog.catch_up(&mut self.ops.requests, list);
            }
        }
    }

    /// Fails the posted receives that name `source`: in the queue whose inboxes start at `first`,
    /// or in all; and perhaps only those that named it `by_alias`.
    pub(crate) fn fail_from(
        &mut self,
        first: Option<u16>,
        source: PeerId,
        by_alias: bool,
        error: Error,
    ) {
        self.catch_up(first);
        let mut next = self.ops.catalog.next_from(&self.ops.requests, source, None);
        while let Some(receive) = next {
            next = self.ops.catalog.next_from(&self.ops.requests, source, next);
            let Request { stage, peer, .. } = self.ops.requests[receive];
            if matches!(stage, Stage::Fresh | Stage::Passed)
                && peer == source
                && first.is_none_or(|first| first == self.inbox_of(receive) & !1)
                && (!by_alias || self.ops.requests.expected(receive).is_aliased)
            {
                self.withdraw(receive, Err(error));
            }
        }
    }

    /// Takes the next piece of a multi-receive's buffer, as a receive that an envelope pays for.
    pub(super) fn carve(&mut self, whole: u32, len: u64) -> Option<u32> {
        let (&mut mut line, detail) = self.ops.requests.open(whole);
        let (offset, own_queue) = (detail.transfer.done as usize, detail.holds.own_queue);
        let room = detail.buffers.first.skip(offset);
        let span = room.take(clamp(len));
        line.flags = line.flags - Flags::TRACKED - CATALOGED;
        let piece = self.ops.requests.insert(Kind::Receive, Payer::Envelope).ok()?;
        let (request, detail) = self.ops.requests.open(piece);
        request.describe_as(&line);
        (detail.buffers.first, detail.holds.own_queue) = (span, own_queue);
        detail.task = Task::Piece { whole, offset };
        if own_queue {
            self.ops.queues.hold(line.queue);
        }
        if let Detail { task: Task::Expect(expected), transfer, .. } =
            self.ops.requests.open(whole).1
        {
            transfer.done += span.len() as u64;
            expected.landing += 1;
            if room.len() - span.len() < expected.minimum.max(1) {
                self.withdraw(whole, Ok(()));
            }
        }
        Some(piece)
    }
}
