//! One link with the local memory behind it, and segmentation and reassembly between the two.
//!
//! Segments carry no offset. They come in order, and each continues at its request's `done`.

use crate::buffers::clamp;
use crate::connection::Link;
use crate::endpoint::Endpoint;
use crate::hint::Bulk;
use crate::lease::Leases;
use crate::memory::Span;
use crate::operation::Operations;
use crate::region::Regions;
use crate::request::{Stage, Task, Transfer};
use crate::storage::NONE;
use crate::transport::Body;
use crate::wire::{Packet, ProtocolError};
use crate::work::Kind;

/// Frames that one connection sends before the others have their turn.
pub(super) const BURST: u32 = 128;

pub(crate) struct Channel<'a, 's> {
    pub(crate) link: Link<'a, 's>,
    pub(crate) ops: &'a mut Operations<'s>,
    pub(crate) regions: &'a mut Regions<'s>,
    pub(crate) leases: Bulk<&'a mut Leases<'s>>,
    pub(crate) endpoint: &'a Endpoint,
}

impl Channel<'_, '_> {
    /// The request that the peer named, if it is this link's and at one of `stages`.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn named(
        &self,
        id: u32,
        stages: &[Stage],
    ) -> Result<(Kind, Stage, &Transfer), ProtocolError> {
        let requests = &self.ops.requests;
        let request = requests.live(id).filter(|request| stages.contains(&request.stage));
        let found =
            request.and_then(|it| Some((it.kind, it.stage, &requests.detail(id)?.transfer)));
        found.filter(|it| it.2.link == self.link.id).ok_or(ProtocolError::OutOfTurn)
    }

    /// Moves a request to another of the connection's lists.
    #[inline]
    pub(super) fn enter(&mut self, index: u32, stage: Stage) {
        self.link.connection.order.enter(&mut self.ops.requests, index, stage);
    }

    #[inline]
    pub(super) fn first(&self, stage: Stage) -> Option<u32> {
        self.link.connection.order.first(stage)
    }

    #[inline]
    pub(super) fn transfer(&mut self, index: u32) -> &mut Transfer {
        self.ops.requests.transfer(index)
    }

    /// The run of local bytes that a request moves next, and the region that it lies in. It is
    /// empty past the end of a short buffer, and once a served access has failed.
    pub(super) fn next_piece(&mut self, index: u32) -> (Span, u32) {
        let (request, detail) = self.ops.requests.open(index);
        let (lists, done) = (&self.ops.lists, detail.transfer.done);
        let Task::Serve { slice, has_one, is_fetch: false, .. } = &detail.task else {
            let start = if request.kind == Kind::Fetch { detail.inputs(Kind::Fetch) } else { 0 };
            return (lists.piece(&detail.buffers, start + done), NONE);
        };
        let slices =
            if *has_one { core::slice::from_ref(slice) } else { &self.link.connection.slices };
        let piece = detail.status.and_then(|()| self.regions.piece(lists, slices, done));
        detail.status = piece.map(drop);
        piece.unwrap_or((Span::EMPTY, NONE))
    }

    /// Sends the next segment of the bytes that are wanted of a request. False if there is no room.
    pub(super) fn send_segment(&mut self, index: u32, packet: Packet) -> bool {
        let piece = self.next_piece(index).0;
        let transfer = self.ops.requests.transfer(index);
        let piece = piece.take(clamp(transfer.wanted - transfer.done));
        if piece.is_empty() {
            return true;
        }
        let sent = self.link.transport.send_segment(self.link.id(), packet.header(), piece);
        transfer.done += sent as u64;
        sent > 0
    }

    /// Takes `body`, and what it can of the `rest` behind it, and says whether that was the last of
    /// the request's bytes. Those that have no room are dropped.
    pub(crate) fn land(
        &mut self,
        index: u32,
        mut body: Body,
        mut rest: usize,
    ) -> Result<bool, ProtocolError> {
        let (request, detail) = self.ops.requests.open(index);
        let Transfer { total, wanted, done, .. } = detail.transfer;
        let len = if request.stage == Stage::Filling { wanted } else { total };
        if (body.span.len() as u64).saturating_add(rest as u64) > len - done {
            return Err(ProtocolError::WrongLength);
        }
        while !body.span.is_empty() {
            let to = self.next_piece(index).0;
            let moved = if to.is_empty() { body.span.len() } else { body.copy_to(to) };
            self.transfer(index).done += moved as u64;
            body = body.skip(moved);
        }
        while rest > 0 {
            let to = self.next_piece(index).0.take(rest);
            let moved =
                if to.is_empty() { 0 } else { self.link.transport.read_rest(self.link.id(), to) };
            self.transfer(index).done += moved as u64;
            rest = if moved == 0 || moved < to.len() { 0 } else { rest - moved };
        }
        Ok(self.transfer(index).done == len)
    }
}
