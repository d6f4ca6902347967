//! Spending, holding and granting credit, and the frames that need none.

use super::Domain;
use super::outbound::send_control;
use crate::connection::{Answer, Phase};
use crate::credit::Credit;
use crate::op::Stage;
use crate::transport::Transport;
use crate::wire::{Nonsense, Packet};

impl Domain<'_> {
    /// Has [`progress`](Self::progress) attend to a connection.
    #[inline]
    pub(super) fn schedule(&mut self, link: u32) {
        if !core::mem::replace(&mut self.connections[link].scheduled, true) {
            self.scheduled.push(&mut self.connections, link);
        }
    }

    /// Takes the price of a frame from the peer's credit.
    #[inline]
    pub(super) fn spend(&mut self, link: u32, credit: Credit, cost: u32) -> Result<(), Nonsense> {
        let account = &mut self.connections[link].accounts[credit as usize];
        if !account.spend(cost) {
            return Err(Nonsense("it sent more than it had credit for"));
        }
        if cost > 0 && account.is_low() {
            self.schedule(link);
        }
        Ok(())
    }

    /// Keeps spent credit from being granted again while something that it paid for is here.
    #[inline]
    pub(super) fn hold(&mut self, link: u32, credit: Credit, count: u32) {
        self.connections[link].accounts[credit as usize].hold(count);
    }

    pub(super) fn release(&mut self, link: u32, credit: Credit, count: u32) {
        let connection = &mut self.connections[link];
        connection.accounts[credit as usize].release(&mut self.pools[credit as usize], count);
        if connection.starved || connection.phase == Phase::Gone {
            self.schedule(link);
        }
        self.note_spare(credit);
    }

    pub(super) fn note_spare(&mut self, credit: Credit) {
        if self.starving[credit as usize] && self.pools[credit as usize].has_spare() {
            (self.starving[credit as usize], self.can_feed) = (false, true);
        }
    }

    /// Gives every starved peer another chance at the common pools.
    pub(super) fn feed(&mut self) {
        self.can_feed = false;
        for link in 0..self.connections.high_water() {
            if self.connections.live(link).is_some_and(|connection| connection.starved) {
                self.schedule(link);
            }
        }
    }

    /// Sends an answer now if there is room, and otherwise queues it against `credit`.
    #[inline]
    pub(super) fn answer(
        &mut self,
        transport: &mut impl Transport,
        link: u32,
        packet: Packet,
        credit: Credit,
    ) {
        let (connection, header) = (&mut self.connections[link], packet.header());
        if !connection.can_send()
            || (connection.answers.is_empty() && send_control(transport, link, header))
        {
            return;
        }
        connection.quick_limit = 0;
        match self.answers.insert(Answer { header, credit }) {
            Some(answer) => {
                connection.answers.push(&mut self.answers, answer);
                self.hold(link, credit, 1);
            }
            // Credit reserves every answer that an honest peer can be owed.
            None => self.condemn(link),
        }
    }

    /// Drops a link at the next safe point.
    pub(super) fn condemn(&mut self, link: u32) {
        self.connections[link].condemned = true;
        self.schedule(link);
    }

    /// Sends queued answers, withdrawals and credit, as far as there is room.
    pub(super) fn send_owed(&mut self, transport: &mut impl Transport, link: u32) {
        while let Some(answer) = self.connections[link].answers.first() {
            if !send_control(transport, link, self.answers[answer].header) {
                return;
            }
            self.drop_answer(link);
        }
        let connection = &mut self.connections[link];
        while let Some(id) = connection.list(Stage::Withdrawing).first() {
            if !send_control(transport, link, Packet::Withdraw { id }.header()) {
                return;
            }
            connection.leave(&mut self.ops, id);
            connection.enter(&mut self.ops, id, Stage::Waiting);
        }
        self.grant(transport, link);
    }

    /// Drops the oldest queued answer, and says whether there was one.
    pub(super) fn drop_answer(&mut self, link: u32) -> bool {
        let Some(answer) = self.connections[link].answers.pop(&self.answers) else { return false };
        let credit = self.answers[answer].credit;
        self.answers.release(answer);
        self.release(link, credit, 1);
        true
    }

    fn grant(&mut self, transport: &mut impl Transport, link: u32) {
        self.connections[link].starved = false;
        for credit in Credit::ALL {
            let (connection, pool) =
                (&mut self.connections[link], &mut self.pools[credit as usize]);
            let account = &mut connection.accounts[credit as usize];
            let wanted = connection.wanted.filter(|_| credit == Credit::Chunks);
            if let Some(cost) = wanted {
                account.want(pool, cost);
            }
            if wanted.is_some() || account.is_low() {
                connection.owed[credit as usize] += account.top_up(pool);
                if account.is_low() {
                    connection.starved = true;
                    self.starving[credit as usize] |= !pool.has_spare();
                }
                self.note_spare(credit);
            }
        }
        let connection = &mut self.connections[link];
        let dry = connection
            .wanted
            .map(|cost| connection.accounts[Credit::Chunks as usize].unspent() < cost);
        let packet = Packet::Credit { grant: connection.owed, dry };
        if (connection.owed != [0; 3] || dry.is_some())
            && send_control(transport, link, packet.header())
        {
            (connection.owed, connection.wanted) = ([0; 3], None);
        }
    }
}
