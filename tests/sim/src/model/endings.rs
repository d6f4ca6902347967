//! Every operation ends once, and fails only for a reason that the run has given it.

use selvedge_core::{Completion, Counts, Effect, Error, Flags, Kind, Limit, Loss, Object, OpId};

use super::{Access, Model, Peer, Verb, What};

impl Model<'_> {
    /// Takes a completion. `source` is what the table says of its peer, and `counts` are the
    /// process's counters.
    pub fn complete(
        &mut self,
        process: usize,
        completion: &Completion,
        source: Option<Peer>,
        counts: impl Fn(super::Role) -> Counts,
    ) {
        if completion.kind == Kind::RemoteWrite {
            return self.announce(process, completion);
        }
        let number = completion.context as usize;
        let op = &self.ops[number];
        assert!(op.process == process && op.ended.is_none(), "op {number} ended twice");
        let is_piece = completion.kind == Kind::Receive && op.has(Flags::MULTI);
        let kind = match &op.what {
            What::Send(_) => Kind::Send,
            What::Receive(_) if op.has(Flags::MULTI) && !is_piece => Kind::Release,
            What::Receive(_) | What::Claimed(_) => Kind::Receive,
            What::Access(access) => match access.verb {
                Verb::Write => Kind::Write,
                Verb::Read => Kind::Read,
                Verb::Atomic(atomic) if atomic.fetch => Kind::Fetch,
                Verb::Atomic(_) => Kind::Atomic,
            },
            What::Add(_) => Kind::CounterAdd,
            What::Set(_) => Kind::CounterSet,
        };
        assert_eq!(completion.kind, kind, "op {number}");
        assert!(is_piece || completion.op == op.id, "op {number} has another handle");
        let theirs =
            if kind == Kind::Receive { Flags::DATA | Flags::TRACKED } else { Flags::empty() };
        assert_eq!(completion.flags - theirs, op.flags - theirs, "op {number}");
        let silenced = completion.status.is_ok() && op.has(Flags::SILENT) && kind != Kind::Release;
        assert!(!silenced, "op {number} is silent");
        if let Some(wait) = op.wait.filter(|_| completion.status.is_ok()) {
            let Counts { successes, errors } = counts(wait.role);
            let level = successes + if wait.counts_errors { errors } else { 0 };
            assert!(level >= wait.threshold, "op {number} started before its threshold");
            self.tally.triggers_fired += 1;
        }
        let is_taken = matches!(completion.status, Ok(()) | Err(Error::Truncated));
        assert_eq!(completion.effect == Effect::Taken, is_taken, "op {number}");
        if let Err(error) = completion.status {
            assert!(self.excuses(number, error), "op {number} had no reason to fail: {error:?}");
        }
        let op = &self.ops[number];
        match &op.what {
            _ if self.lying => {}
            What::Send(envelope) if completion.status.is_ok() => {
                assert_eq!(
                    (completion.len, Some(completion.peer)),
                    (envelope.len, op.peer.map(|p| p.id))
                );
            }
            What::Receive(_) | What::Claimed(_) if kind == Kind::Receive => {
                self.receive(number, completion, source);
            }
            What::Access(access @ Access { bad_piece: Some(_), refusal: Some(error), .. })
                if completion.status == Err(*error) && *error != Error::Misaligned =>
            {
                let region = &self.regions[access.region];
                let is_gone = region.revoked.is_some() || self.dead[region.process];
                assert!(
                    is_gone || completion.bad_piece() == access.bad_piece,
                    "op {number} blames another range"
                );
            }
            What::Receive(filter) if completion.status.is_ok() => {
                let left = op.buffers.total() - completion.len;
                assert!(Some(left) < filter.minimum.map(|least| least.max(1)), "released early");
            }
            _ => {}
        }
        let op = &mut self.ops[number];
        if is_piece {
            op.pieces[usize::from(completion.status.is_err())] += 1;
            return;
        }
        (op.reported, op.effect) = (true, Some(completion.effect));
        if op.is_in_doubt() && matches!(completion.status, Err(Error::Cancelled | Error::TimedOut))
        {
            assert!(op.is_abortable(), "op {number} was stopped half-way");
            match kind {
                Kind::Receive => self.tally.receives_cut_short += 1,
                _ => self.tally.accesses_cut_short += 1,
            }
        }
        self.end(number, Some(completion.status), Some(completion.data));
    }

    /// Takes the news that a tracked operation has ended with no completion.
    pub fn retire(&mut self, process: usize, id: OpId) {
        let is_it = |op: &super::Op<'_>| op.process == process && op.id == id && op.ended.is_none();
        let number = self.ops.iter().position(is_it).expect("an unknown operation retired");
        let op = &self.ops[number];
        assert!(op.has(Flags::TRACKED), "op {number} is not tracked");
        let unheard = self.may_go_unheard(number);
        assert!(unheard || op.has(Flags::SILENT), "op {number} ended with no completion");
        self.end(number, (!unheard).then_some(Ok(())), None);
    }

    /// Whether an error of this operation might have nowhere to go.
    pub fn may_go_unheard(&self, number: usize) -> bool {
        let op = &self.ops[number];
        match op.life {
            Some(life) => self.lives[life].quiet,
            None => self.lives.iter().any(|life| life.process == op.process && life.ended),
        }
    }

    /// Ends what the engine will say no more of: all the work of `life`, or of a whole process.
    pub fn forget(&mut self, process: usize, life: Option<usize>) {
        for number in 0..self.ops.len() {
            let op = &self.ops[number];
            if op.process != process || op.ended.is_some() || (life.is_some() && op.life != life) {
                continue;
            }
            let unheard = self.may_go_unheard(number);
            let untold = !op.has(Flags::TRACKED) && (unheard || op.has(Flags::SILENT));
            assert!(untold || self.dead[process], "op {number} never ended");
            self.end(number, (!unheard && !self.dead[process]).then_some(Ok(())), None);
        }
    }

    fn end(&mut self, number: usize, status: Option<Result<(), Error>>, data: Option<u64>) {
        trace!("    op {number} ends: {status:?}");
        let at = self.stamp();
        let op = &mut self.ops[number];
        (op.ended, op.data) = (Some((at, status)), data);
        self.tally.cancelled += u64::from(matches!(status, Some(Err(Error::Cancelled))));
        op.fetched = op.room();
        let is_left_alone = op.discarded.as_ref().is_none_or(|room| *room == op.fetched);
        assert!(is_left_alone, "op {number} fetched bytes that were to be discarded");
        op.take_back(number, !op.has(Flags::INJECT) && !op.waits_for_gate());
    }

    fn excuses(&self, number: usize, error: Error) -> bool {
        let op = &self.ops[number];
        let receives = matches!(op.what, What::Receive(_) | What::Claimed(_));
        let ended = |life: &super::Life| life.process == op.process && life.ended;
        match error {
            _ if self.lying => true,
            Error::Cancelled => op.cancelled.is_some(),
            Error::TimedOut => op.deadline.is_some_and(|deadline| deadline <= self.now),
            Error::Truncated => receives,
            Error::Abandoned => self.ops.iter().any(|other| self.may_abandon(other, op)),
            // The message may have come by another endpoint, which was closed.
            Error::Closed if receives => self.lives.iter().any(ended),
            Error::Closed => op.life.is_some_and(|life| self.lives[life].ended),
            Error::PeerLost(Loss::Nonsense) | Error::Unreachable(Loss::Nonsense) => false,
            Error::PeerLost(_) | Error::Unreachable(_) => match op.peer {
                Some(peer) => self.may_fail(op.process, peer),
                None => receives && self.is_disturbed(op.process),
            },
            Error::UnknownPeer | Error::Exceeds(Limit::Connections) => {
                op.peer.is_some_and(|peer| self.is_troubled(op.process, peer.place))
            }
            // A departed peer's claimed message is never dropped, so it may hold a dial's room. So
            // may one that a multi-receive has taken, until its completion is read.
            Error::Exceeds(Limit::Unexpected | Limit::UnexpectedBytes) => {
                let is_multi = |it: &super::Op| it.process == op.process && it.has(Flags::MULTI);
                (self.claimers.contains(&op.process) || self.ops.iter().any(is_multi))
                    && self.is_disturbed(op.process)
            }
            Error::StaleHandle(Object::Claim) => self.is_disturbed(op.process),
            _ => matches!(&op.what, What::Access(access) if self.may_refuse(access, error)),
        }
    }

    /// Takes the news that a peer is lost.
    pub fn lose(&mut self, process: usize, peer: Peer, error: Error) {
        let honest = error != Error::PeerLost(Loss::Nonsense) && self.may_fail(process, peer);
        assert!(self.lying || honest, "{peer:?} was lost for no reason: {error:?}");
        self.tally.peers_lost += 1;
    }

    /// Once all is at rest, only receives and triggers that have nothing to act on may be left.
    pub fn check_rest(&self) {
        for (number, op) in self.ops.iter().enumerate().filter(|(_, op)| op.ended.is_none()) {
            let untold = op.has(Flags::SILENT) && !op.has(Flags::TRACKED);
            let may_wait = match op.what {
                // A receive on a shared queue has no endpoint to watch its source with.
                What::Receive(_) => {
                    let source = op.peer.and_then(|peer| peer.life).filter(|_| op.life.is_some());
                    source.is_none_or(|life| !self.lives[life].ended)
                        || op.peer.is_some_and(|peer| self.is_aliased(op.process, peer.place))
                }
                _ => false,
            };
            assert!(may_wait || untold, "op {number} hangs: {:?}", op.what);
        }
    }

    /// Triggers start in order, and a fence waits for the work before it.
    pub(super) fn review_order(&self) {
        let counts = |op: &super::Op<'_>| matches!(op.what, What::Add(_) | What::Set(_));
        let initiates = |op: &super::Op<'_>| matches!(op.what, What::Send(_) | What::Access(_));
        let reported = self.ops.iter().enumerate().filter(|(_, op)| op.reported);
        for (second, late) in reported.clone().filter(|(_, op)| op.status() == Some(Ok(()))) {
            let fenced = late.has(Flags::FENCE)
                && late.peer.is_some_and(|peer| !self.may_fail(late.process, peer));
            for (first, early) in reported.clone().filter(|_| fenced || counts(late)) {
                let ordered = match fenced {
                    true => initiates(early) && early.shares_stream(late),
                    false => counts(early) && early.process == late.process,
                };
                if ordered && early.own_queue == late.own_queue && early.precedes(late) {
                    let at = |op: &super::Op<'_>| op.ended.map(|(at, _)| at);
                    assert!(at(early) < at(late), "op {second} ended before op {first}");
                }
            }
        }
    }
}
