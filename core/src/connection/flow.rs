//! What connections share: the pools of credit, the answers that wait for room, and the list of
//! those that wait for a turn in progress. [`Link`] is one connection's view of them.

use super::state::{Connection, Phase};
use crate::atomic::ATOMIC_BYTES;
use crate::credit::{ADAPTS, Credit, Grant, Pools, Recall};
use crate::memory::Span;
use crate::statistics::Class;
use crate::storage::{Freestack, NONE};
use crate::transport::{Header, LinkId, Outgoing, Transport};
use crate::wire::{Direct, Packet, Prefix, ProtocolError};

pub(super) struct Answer {
    header: Header,
    credit: Credit,
}

#[repr(C)]
pub(crate) struct Flow<'s> {
    /// The first connection that waits for a turn, or `NONE`.
    pub(super) scheduled: u32,
    pub(super) pools: Pools,
    pub(super) answers: Freestack<'s, Answer>,
    /// A block for each connection, for the values that its peer's atomic fetched.
    pub(super) fetched: Span,
}

impl Flow<'_> {
    #[inline]
    pub(crate) fn schedule(&mut self, connection: &mut Connection, link: u32) {
        if connection.scheduled.is_none() {
            connection.scheduled = Some(core::mem::replace(&mut self.scheduled, link));
        }
    }

    /// Takes the price of a frame from the peer's credit.
    #[inline(always)]
    pub(crate) fn spend(
        &mut self,
        connection: &mut Connection,
        link: u32,
        credit: Credit,
        cost: u32,
    ) -> Result<(), ProtocolError> {
        match connection.grants.spend_from_plenty(credit, cost) {
            true => Ok(()),
            false => self.spend_last(connection, link, credit, cost),
        }
    }

    #[cold]
    #[inline(never)]
    fn spend_last(
        &mut self,
        connection: &mut Connection,
        link: u32,
        credit: Credit,
        cost: u32,
    ) -> Result<(), ProtocolError> {
        if !connection.grants.spend(credit, cost) {
            return Err(ProtocolError::Overspent);
        }
        if cost > 0 {
            self.schedule(connection, link);
        }
        Ok(())
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn release(
        &mut self,
        connection: &mut Connection,
        link: u32,
        credit: Credit,
        count: u32,
    ) {
        connection.grants.release(&mut self.pools, credit, count);
        if connection.grants.is_starved() || matches!(connection.phase, Phase::Gone) {
            self.schedule(connection, link);
        }
    }

    /// Drops a connection's oldest answer, and says whether there was one.
    pub(super) fn drop_answer(&mut self, connection: &mut Connection, link: u32) -> bool {
        let Some(answer) = connection.answers.pop(&self.answers) else { return false };
        let credit = self.answers[answer].credit;
        self.answers.release(answer);
        self.release(connection, link, credit, 1);
        true
    }
}

/// One connection, with its transport and its share in the flow.
pub(crate) struct Link<'a, 's> {
    pub(crate) id: u32,
    pub(crate) connection: &'a mut Connection,
    pub(crate) transport: &'a mut dyn Transport,
    pub(super) flow: &'a mut Flow<'s>,
}

impl Link<'_, '_> {
    #[inline(always)]
    pub(crate) fn id(&self) -> LinkId {
        debug_assert!(self.id != NONE);
        LinkId(self.id)
    }

    pub(crate) fn fetch_block(&self) -> Span {
        self.flow.fetched.skip(self.id as usize * ATOMIC_BYTES).take(ATOMIC_BYTES)
    }

    /// Has progress give it a turn.
    #[inline]
    pub(crate) fn schedule(&mut self) {
        self.flow.schedule(self.connection, self.id);
    }

    /// Drops it at the next safe point.
    pub(crate) fn condemn(&mut self) {
        self.connection.is_condemned = true;
        self.schedule();
    }

    #[inline]
    pub(crate) fn spend(&mut self, credit: Credit, cost: u32) -> Result<(), ProtocolError> {
        self.flow.spend(self.connection, self.id, credit, cost)
    }

    /// Keeps spent credit from being granted again while something that it paid for is here.
    #[inline]
    pub(crate) fn hold(&mut self, credit: Credit, count: u32) {
        self.connection.hold(credit, count);
    }

    pub(crate) fn release(&mut self, credit: Credit, count: u32) {
        if count > 0 {
            self.flow.release(self.connection, self.id, credit, count);
        }
    }

    /// Sends a frame that is only a header, if there is room.
    #[inline]
    pub(crate) fn send_control(&mut self, header: Header) -> bool {
        let frame = Outgoing { header, prefix: &[], spans: &[], may_hold: true };
        self.transport.send(self.id(), &frame)
    }

    /// Likewise, a frame about direct access.
    pub(crate) fn send_direct(&mut self, frame: &Direct) -> bool {
        let mut prefix = Prefix::new();
        let header = frame.emit(&mut prefix);
        let frame = Outgoing { header, prefix: prefix.bytes(), spans: &[], may_hold: true };
        self.transport.send(self.id(), &frame)
    }

    /// Sends an answer now if there is room, and otherwise queues it against `credit`.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn answer(&mut self, header: Header, credit: Credit) {
        if !self.connection.can_send()
            || (!self.connection.has_answers() && self.send_control(header))
        {
            return;
        }
        self.queue_answer(header, credit);
    }

    #[cold]
    fn queue_answer(&mut self, header: Header, credit: Credit) {
        (self.connection.limit, self.connection.limit_at_once) = (0, 0);
        match self.connection.answers.push_new(&mut self.flow.answers, Answer { header, credit }) {
            Some(_) => self.hold(credit, 1),
            // Credit reserves every answer that an honest peer can be owed.
            None => self.condemn(),
        }
    }

    /// Sends the queued answers. False if some are left for lack of room.
    pub(crate) fn send_answers(&mut self) -> bool {
        while let Some(answer) = self.connection.answers.first() {
            if !self.send_control(self.flow.answers[answer].header) {
                return false;
            }
            self.flow.drop_answer(self.connection, self.id);
        }
        true
    }

    /// Grants the credit that can be spared. If there is room, tells the peer, and recalls what is due.
    pub(crate) fn grant(&mut self) {
        if let Some(grant) = self.connection.grants.top_up(&mut self.flow.pools) {
            if !self.send_control(Packet::Credit(grant).header()) {
                return;
            }
            self.connection.grants.told();
        }
        if ADAPTS {
            self.send_recalls();
        }
    }

    fn send_recalls(&mut self) {
        for credit in Credit::ALL {
            if let Some(recall) = self.connection.grants.due_recall(&self.flow.pools, credit)
                && self.send_control(Packet::Recall(credit, recall).header())
            {
                self.connection.grants.recalled(credit);
            }
        }
    }

    pub(crate) fn on_credit(&mut self, grant: &Grant) {
        let has_queued = self.connection.order.has_queued();
        self.connection.wallet.receive(grant, has_queued);
        self.connection.duties.note_grant(grant);
        if has_queued {
            self.schedule();
        }
    }

    /// The peer's next message needs this many chunks.
    pub(crate) fn on_want(&mut self, chunks: u32) {
        self.connection.grants.want(&mut self.flow.pools, chunks);
        self.schedule();
    }

    /// Tells the peer that this side has run out of `credit`, if it has asked to hear that.
    pub(crate) fn report_stall(&mut self, credit: Credit) {
        if self.connection.duties.is_watched(credit)
            && self.send_control(Packet::Stall(credit).header())
        {
            self.connection.duties.reported(credit);
        }
    }

    pub(crate) fn on_stall(&mut self, credit: Credit) -> Result<(), ProtocolError> {
        self.connection.grants.hear_stall(credit).ok_or(ProtocolError::OutOfTurn)?;
        self.schedule();
        Ok(())
    }

    /// The answer waits for the end of a turn, so that queued work has spent what it can.
    pub(crate) fn on_recall(&mut self, credit: Credit, recall: Recall) {
        self.connection.duties.note_recall(credit, recall);
        self.schedule();
    }

    /// Answers the peer's recalls, if there is room.
    pub(crate) fn return_surplus(&mut self) {
        for credit in Credit::ALL {
            if let Some(count) = self.connection.duties.surplus(&self.connection.wallet, credit)
                && self.send_control(Packet::Return(credit, count).header())
            {
                self.connection.wallet.pay(credit, count);
                self.connection.duties.returned(credit);
            }
        }
    }

    pub(crate) fn on_return(&mut self, credit: Credit, count: u32) -> Result<(), ProtocolError> {
        let taken = self.connection.grants.take_back(&mut self.flow.pools, credit, count);
        taken.ok_or(ProtocolError::OutOfTurn)?;
        self.schedule();
        Ok(())
    }
}

impl Connection {
    /// Charges and counts a message that the peer has the credit for.
    #[inline(always)]
    pub(crate) fn admit(&mut self, class: Class, len: u64) {
        self.grants.charge(if let Class::Eager = class { len } else { 0 });
        self.meter.incoming(class, len);
    }

    #[inline(always)]
    pub(crate) fn hold(&mut self, credit: Credit, count: u32) {
        self.grants.hold(credit, count);
    }

    /// Counts an unexpected message whose payload is at its sender, as it comes or goes.
    #[inline]
    pub(crate) fn count_held(&mut self, len: u64, change: i32) {
        if ADAPTS && self.table.may_be_eager(len) {
            self.grants.count_left_behind(change);
        }
    }
}
