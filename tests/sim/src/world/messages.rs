//! Sends, receives, peeks and claims.

use selvedge_core::{Action, Flags, Peek, PeerId};

use super::{World, describe};
use crate::buffers::Buffers;
use crate::model::{Envelope, Filter, Peer, What};
use crate::net::Network;

impl<'a, N: Network<'a>> World<'a, N> {
    fn tag(&mut self) -> Option<u64> {
        // Both ends of the word are used, so that a tag cut short shows.
        self.dice.chance(75).then(|| (self.dice.below(self.plan.tags) as u64).rotate_right(2))
    }

    fn search(&mut self, process: usize) -> (Option<(u64, u64)>, Option<Peer>) {
        let ignore = match self.dice.below(6) {
            0 => u64::MAX,
            1 | 2 => (self.dice.below(16) as u64).rotate_right(2),
            _ => 0,
        };
        let source = self.dice.chance(40).then(|| self.choose_peer(process)).flatten();
        (self.tag().map(|tag| (tag, ignore)), source)
    }

    pub(super) fn send(&mut self, life: usize) {
        let Some(peer) = self.choose_peer(self.model.lives[life].process) else { return };
        let mut envelope = Envelope { tag: self.tag(), data: None, len: self.length() };
        if self.dice.chance(20) || self.model.sender_of(&envelope).is_some() {
            envelope.data = Some(self.model.ops.len() as u64);
        }
        let buffers = self.buffers(envelope.len);
        let mut op = self.plain(life, What::Send(envelope), buffers);
        op.flags.set(Flags::TAGGED, envelope.tag.is_some());
        op.flags.set(Flags::DATA, envelope.data.is_some());
        let triggered = self.dice.chance(self.plan.triggers);
        self.decorate(&mut op, triggered);
        self.aim(&mut op, peer, Some(envelope.len));
        self.post(op, Action::Send);
    }

    pub(super) fn receive(&mut self, life: usize, multi: bool) {
        let (tag, source) = self.search(self.model.lives[life].process);
        let len = if self.dice.chance(60) { self.plan.longest } else { self.length() };
        let minimum = multi.then(|| self.dice.pick(&[0, 1, 30, len]));
        let buffers = if multi { Buffers::new(self.arena, &[2 * len]) } else { self.buffers(len) };
        let mut op = self.plain(life, What::Receive(Filter { tag, minimum }), buffers);
        op.peer = source;
        op.flags.set(Flags::TAGGED, tag.is_some());
        op.flags.set(Flags::MULTI, multi);
        op.flags.set(Flags::ABORTABLE, !multi && self.dice.chance(self.plan.abortables));
        let triggered = self.dice.chance(self.plan.triggers / 2);
        self.decorate(&mut op, triggered);
        // A silent receive hides which message it took, so most runs do without.
        op.flags.set(Flags::SILENT, op.has(Flags::SILENT) && self.dice.chance(20));
        let mut action = Action::Receive;
        if self.plan.shared_receives && self.dice.chance(40) {
            (action, op.life) = (Action::ReceiveOn(self.processes[op.process].shared), None);
            op.flags |= Flags::TRACKED;
        }
        self.post(op, action);
    }

    pub(super) fn peek(&mut self, life: usize) {
        let number = self.model.lives[life].process;
        let (tag, named) = self.search(number);
        let (source, claim) = (named.map_or(PeerId::ANY, |peer| peer.id), self.dice.chance(70));
        let process = &mut self.processes[number];
        let mut peek = Peek::new(source);
        (peek.tag, peek.claim) = (tag, claim);
        let found = process.domain.peek(self.endpoints[life], peek).unwrap();
        let Some(found) = found else { return };
        trace!("life {life} peeks at {found:?}");
        let mut send = usize::MAX;
        let filter = Filter { tag, minimum: None };
        if !self.model.lying {
            let (data, len) = (found.data, found.len as usize);
            let envelope = Envelope { tag: tag.map(|_| found.tag), data, len };
            let source = describe(&process.domain, found.source);
            send = self.model.identify((number, Some(life)), (&filter, named), &envelope, source);
        }
        assert_eq!(found.claim.is_some(), claim);
        process.claims.extend(found.claim.map(|claim| (claim, life, send)));
        self.model.claimers.extend(claim.then_some(number));
        if claim && !self.model.lying {
            // For the order of matching, a claim is a receive that ends at once.
            let mut op = self.plain(life, What::Receive(filter), Buffers::new(self.arena, &[]));
            (op.peer, op.flags, op.ended) = (named, Flags::UNCOUNTED, Some((0, Some(Ok(())))));
            self.model.ops.push(op);
            self.model.take(send, self.model.ops.len() - 1, 0);
        }
    }

    /// Receives or discards a claimed message.
    pub(super) fn take_claim(&mut self, number: usize) {
        let Some((claim, life, send)) = self.processes[number].claims.pop() else { return };
        if !self.model.lives[life].ended && self.dice.chance(70) {
            let len = if self.dice.chance(60) { self.plan.longest } else { self.length() };
            let buffers = self.buffers(len);
            let mut op = self.plain(life, What::Claimed(send), buffers);
            let sent = self.model.ops.get(send);
            op.flags.set(Flags::TAGGED, sent.is_none_or(|send| send.has(Flags::TAGGED)));
            op.flags.set(Flags::ABORTABLE, self.dice.chance(self.plan.abortables));
            if self.post(op, Action::ReceiveClaimed(claim)) {
                return;
            }
        }
        let process = &mut self.processes[number];
        let discarded = process.domain.discard(&mut process.link, claim);
        trace!("process {number} discards the message of op {send}: {discarded:?}");
    }
}
