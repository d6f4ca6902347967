//! One card's part in a group's barriers and allreduces.
//!
//! In each *round* the card takes its members' parts in order of rank and combines them, takes
//! part in the core's allreduce among the cards, and sends each member the result. So no result
//! depends on the order of arrival. A card that stops tells the others from which round on.

use heapless::Vec;

use super::outcome::{Loaded, Stop};
use super::plan::{MAX_CARDS, Plan};
use super::run::{Engine, GRACE};
use super::schedule::Refusal;
use crate::collective::{Call, Collective, Reduction, Runner};
use crate::transport::Transport;
use crate::{
    Action, AddressTableId, Completion, Error, Flags, Loss, Misuse, Peek, PeerId, Span, Work,
};

/// How long others wait for a member that the card cannot dial, and that has never connected.
const PATIENCE: u64 = 60_000_000_000;
/// The remote data of the message by which a card checks that another has the group.
const HELLO: u64 = u64::MAX;

// The low byte of an operation's context. A hello has its card's place.
const PART: u8 = 0x80;
const WORD: u8 = 0x81;
const SENT: u8 = 0x82;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// Other cards may not have the group yet.
    Loaded,
    /// The receive for this member's part is to be posted.
    Asking(u8),
    /// It cannot be dialled. It is given up at this time, once anybody waits for it.
    Undialled(u8, Option<u64>),
    Receiving(u8),
    Combining,
    /// So many results have yet to leave.
    Answering(u8),
}

pub(super) struct Team {
    pub(super) tag: u64,
    reduction: Reduction,
    place: [u8; 2],
    /// The upper bits of its operations' contexts.
    context: u64,
    pub(super) owner: PeerId,
    pub(super) loaded: Loaded,
    /// The members, and then the cards.
    pub(super) peers: Vec<PeerId, { 2 * MAX_CARDS }>,
    members: usize,
    /// A bit for each of those that has been seen connected.
    met: u64,
    total: Span,
    part: Span,
    runner: Runner<'static>,
    phase: Phase,
    round: u32,
    /// The length of this round's parts, which is zero in a barrier.
    len: usize,
    /// Operations whose completion has not been read.
    unfinished: u32,
    /// Why it is to stop, and from which round on.
    doom: Option<(Stop, u32)>,
    /// Once it has stopped: why, and when to cancel what is left.
    pub(super) stopped: Option<(Stop, u64)>,
}

impl Team {
    /// Lays a plan out in `memory`. It holds nothing in the domain yet.
    ///
    /// # Safety
    /// Nothing else may use `memory` until the team has been dropped.
    pub(super) unsafe fn new(
        plan: &Plan,
        (owner, loaded): (PeerId, Loaded),
        context: u64,
        mut memory: Span,
    ) -> Result<Self, Refusal> {
        let len = (plan.count as usize).saturating_mul(plan.reduction.element.size());
        let for_runner =
            if plan.cards.len() > 1 { Runner::storage_bytes(plan.cards.len() as u32) } else { 0 };
        let mut take = |len: usize| {
            memory = memory.skip(memory.as_ptr().addr().wrapping_neg() % 8);
            let taken = Some(memory.take(len)).filter(|it| it.len() == len);
            memory = memory.skip(len);
            taken.ok_or(Refusal::TooLarge)
        };
        let (total, part, storage) = (take(len)?, take(len)?, take(for_runner)?);
        // SAFETY: the caller gives these bytes up, and no other span covers them.
        let storage =
            unsafe { core::slice::from_raw_parts_mut(storage.as_ptr().cast(), storage.len()) };
        Ok(Self {
            tag: plan.tag,
            reduction: plan.reduction,
            place: plan.place,
            context,
            owner,
            loaded,
            peers: Vec::new(),
            members: plan.members.len(),
            met: 0,
            total,
            part,
            runner: Runner::new(storage),
            phase: Phase::Loaded,
            round: 0,
            len: 0,
            unfinished: 0,
            doom: None,
            stopped: None,
        })
    }

    /// Names its peers, and listens for the other cards. After an error it must be halted.
    pub(super) fn open(
        &mut self,
        engine: &mut Engine<'_, '_, impl Transport>,
        table: AddressTableId,
        plan: &Plan,
    ) -> Result<(), Error> {
        for (address, nth) in plan.members.iter().chain(&plan.cards).zip(0..) {
            let is_own = nth == self.members + usize::from(self.place[0]);
            self.peers.extend([if is_own {
                PeerId::ANY
            } else {
                engine.domain.add_peer(table, address)?
            }]);
        }
        if plan.cards.len() > 1 {
            let (name, cards) = ((engine.endpoint, self.id()), self.peers[self.members..].iter());
            self.runner.open(engine.domain, name, self.place[0].into(), cards.copied())?;
            self.post(engine, WORD, PeerId::ANY, Span::EMPTY, 0)?;
        }
        Ok(())
    }

    /// Every card has the group. A link to each of the others will tell of its loss.
    pub(super) fn begin(&mut self, engine: &mut Engine<'_, '_, impl Transport>) {
        if self.phase == Phase::Loaded {
            self.phase = Phase::Asking(0);
            let sent = self
                .others()
                .try_for_each(|(nth, card)| self.post(engine, nth, card, Span::EMPTY, HELLO));
            self.check(engine, sent);
        }
    }

    fn id(&self) -> u32 {
        self.tag as u32 | 1
    }

    fn others(&self) -> impl Iterator<Item = (u8, PeerId)> + use<> {
        let cards = (0..).zip(self.peers.clone().into_iter().skip(self.members));
        cards.filter(|&(_, card)| card != PeerId::ANY)
    }

    /// Whether a message with this tag is for it. Those among cards are not tagged ones.
    pub(super) fn awaits(&self, is_tagged: bool, tag: u64) -> bool {
        let is_its =
            if is_tagged { tag | 1 == self.tag | 1 } else { tag >> 32 == self.id().into() };
        is_its && self.stopped.is_none()
    }

    /// Posts a receive for a part or a word, or else a send.
    fn post(
        &mut self,
        engine: &mut Engine<'_, '_, impl Transport>,
        what: u8,
        peer: PeerId,
        bytes: Span,
        data: u64,
    ) -> Result<(), Error> {
        let is_members = self.peers[..self.members].contains(&peer);
        let (action, flags) = match what {
            PART | WORD => (Action::Receive, Flags::empty()),
            SENT if is_members => (Action::Send, Flags::empty()),
            _ => (Action::Send, Flags::DATA | Flags::MATCHED),
        };
        let buffers = [bytes];
        let mut work = Work::new(action, engine.endpoint, peer, &buffers);
        (work.flags, work.tag) = (flags | Flags::TAGGED, self.tag ^ u64::from(!is_members));
        (work.data, work.context) = (data, self.context | u64::from(what));
        engine.domain.post(engine.transport, work).map(|_| self.unfinished += 1)
    }

    fn check(&mut self, engine: &mut Engine<'_, '_, impl Transport>, posted: Result<(), Error>) {
        if let Err(error) = posted {
            warn!("group {} cannot go on: {}", self.loaded.id, error);
            self.stop(engine, Stop::StepFailed(0));
        }
    }

    fn lost(&self, nth: usize) -> Stop {
        match nth.checked_sub(self.members) {
            Some(card) => Stop::CardLost(card as u8),
            None => Stop::MemberLost(self.place[1] + nth as u8),
        }
    }

    /// Takes the completion of one of its operations.
    pub(super) fn on_done(
        &mut self,
        engine: &mut Engine<'_, '_, impl Transport>,
        done: &Completion,
    ) {
        self.unfinished -= 1;
        match (done.context as u8, self.phase, done.status) {
            _ if self.stopped.is_some() => {}
            (PART, Phase::Receiving(nth), _) => self.on_part(engine, nth, done),
            (WORD, ..) => {
                if done.data != HELLO {
                    self.doom_from(Stop::from_data(done.data), (done.data >> 32) as u32);
                }
                let posted = self.post(engine, WORD, PeerId::ANY, Span::EMPTY, 0);
                self.check(engine, posted);
            }
            (SENT, Phase::Answering(1), _) => self.phase = Phase::Asking(0),
            (SENT, Phase::Answering(left), _) => self.phase = Phase::Answering(left - 1),
            // It has stopped, and has said why before it dropped the hello.
            (_, _, Err(Error::Abandoned)) if self.doom.is_some() => {}
            (card, _, Err(_)) => self.stop(engine, Stop::CardLost(card)),
            _ => {}
        }
    }

    fn on_part(&mut self, engine: &mut Engine<'_, '_, impl Transport>, nth: u8, done: &Completion) {
        let is_connected = engine.is_connected(self.peers[usize::from(nth)]);
        let fits =
            if nth == 0 { [0, self.total.len()].contains(&done.len) } else { done.len == self.len };
        match done.status {
            Ok(()) if fits => self.len = done.len,
            Ok(()) | Err(Error::Truncated) => return self.stop(engine, Stop::Mismatch),
            Err(Error::Unreachable(loss)) if loss == Loss::NoRoute || is_connected => {
                return self.phase = Phase::Undialled(nth, None);
            }
            Err(_) => return self.stop(engine, self.lost(nth.into())),
        }
        let total = self.total.take(self.len);
        if nth > 0 {
            self.reduction.apply(&[total, total, self.part]);
        }
        if usize::from(nth) + 1 < self.members {
            self.phase = Phase::Asking(nth + 1);
        } else if self.runner.is_vacant() {
            self.answer(engine);
        } else {
            let Reduction { op, element } = self.reduction;
            let what =
                if total.is_empty() { Collective::Barrier } else { Collective::Allreduce(op) };
            let started = self.runner.start(|place| Call::new(what, element, None, total, place));
            self.phase = Phase::Combining;
            self.check(engine, started);
        }
    }

    fn answer(&mut self, engine: &mut Engine<'_, '_, impl Transport>) {
        (self.phase, self.round) =
            (Phase::Answering(self.members as u8), self.round.wrapping_add(1));
        let total = self.total.take(self.len);
        let sent = (0..self.members)
            .try_for_each(|nth| self.post(engine, SENT, self.peers[nth], total, 0));
        self.check(engine, sent);
    }

    fn doom_from(&mut self, why: Stop, round: u32) {
        if self.doom.is_none_or(|(_, known)| crate::link::precedes(round, known)) {
            self.doom = Some((why, round));
        }
    }

    /// Stops, but lets a round end that other cards may have ended already.
    pub(super) fn retire(&mut self, why: Stop) {
        self.doom_from(why, self.round.wrapping_add((self.phase == Phase::Combining).into()));
    }

    /// Goes on as far as it can, and returns when it must be called again at the latest.
    pub(super) fn poll(&mut self, engine: &mut Engine<'_, '_, impl Transport>) -> Option<u64> {
        let (has_worked, outcome) = self.runner.poll(engine.domain, engine.transport);
        match outcome.filter(|_| self.stopped.is_none()) {
            Some(Ok(())) => self.answer(engine),
            Some(Err(failure)) => match failure.cause {
                // The card that has given up says why.
                Error::Cancelled => {}
                Error::Invalid(Misuse::Mismatch) => self.stop(engine, Stop::Mismatch),
                _ => self.stop(engine, Stop::CardLost(failure.member as u8)),
            },
            None => {}
        }
        for nth in 0..self.peers.len() {
            match engine.is_connected(self.peers[nth]) {
                true => self.met |= 1 << nth,
                false if self.met >> nth & 1 == 1 => self.stop(engine, self.lost(nth)),
                false => {}
            }
        }
        if !engine.is_connected(self.owner) {
            self.retire(Stop::OwnerLost);
        }
        if let Some((why, _)) = self.doom.filter(|it| !crate::link::precedes(self.round, it.1)) {
            self.stop(engine, why);
        }
        let until = self.stopped.map(|it| it.1).or_else(|| self.ask(engine));
        if has_worked { Some(engine.now) } else { until.filter(|&at| at >= engine.now) }
    }

    /// Asks for the next part. Once anybody waits, that dials its member, to learn if it has died.
    fn ask(&mut self, engine: &mut Engine<'_, '_, impl Transport>) -> Option<u64> {
        let (Phase::Asking(nth) | Phase::Undialled(nth, _)) = self.phase else { return None };
        let member = self.peers[usize::from(nth)];
        let part = engine.domain.peek(engine.endpoint, Peek::new(PeerId::ANY).tag(self.tag));
        let is_awaited = nth > 0 || !self.runner.is_vacant() || part.is_ok_and(|it| it.is_some());
        match self.phase {
            Phase::Asking(_) if !is_awaited && !engine.is_connected(member) => None,
            Phase::Undialled(_, until) if !engine.is_connected(member) => {
                let until = until.or(is_awaited.then(|| engine.now.saturating_add(PATIENCE)));
                self.phase = Phase::Undialled(nth, until);
                if until? <= engine.now {
                    self.stop(engine, self.lost(nth.into()));
                }
                until.map(|until| until.max(engine.now))
            }
            _ => {
                self.phase = Phase::Receiving(nth);
                let posted = self.post(
                    engine,
                    PART,
                    member,
                    if nth == 0 { self.total } else { self.part },
                    0,
                );
                self.check(engine, posted);
                posted.err().map(|_| engine.now)
            }
        }
    }

    /// Halts, and tells the members and the other cards. That follows what was sent to them already.
    fn stop(&mut self, engine: &mut Engine<'_, '_, impl Transport>, why: Stop) {
        if self.stopped.is_some() {
            return;
        }
        info!("group {} stops: {}", self.loaded.id, why);
        self.halt(engine, why);
        for &member in &self.peers[..self.members] {
            engine.tell(member, self.tag, why.data(), &[]);
        }
        for (_, card) in self.others() {
            let _ = self.post(
                engine,
                SENT,
                card,
                Span::EMPTY,
                u64::from(self.round) << 32 | why.data(),
            );
        }
    }

    pub(super) fn halt(&mut self, engine: &mut Engine<'_, '_, impl Transport>, why: Stop) {
        self.stopped = Some((why, engine.now.saturating_add(GRACE)));
        self.runner.close();
    }

    /// Gives back what a halted team can. True once it holds nothing but its peers' entries.
    pub(super) fn wind_up(&mut self, engine: &mut Engine<'_, '_, impl Transport>) -> bool {
        let Some((_, deadline)) = self.stopped else { return false };
        let last = if engine.now >= deadline { SENT } else { WORD };
        for what in PART..=last {
            while engine.domain.cancel_context(engine.endpoint, self.context | u64::from(what)) {}
        }
        self.runner.poll(engine.domain, engine.transport);
        self.unfinished == 0 && self.runner.is_vacant()
    }
}
