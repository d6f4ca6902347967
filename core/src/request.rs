//! Requests: the records of operations, from their posting until their completion is read.
//!
//! A request is one cache line. A receive into one buffer, and the completion of anything that
//! succeeded, need no more. Every other request has a [`Detail`] beside it.

use core::ops::{Deref, DerefMut};

use crate::atomic::Atomic;
use crate::buffers::Buffers;
use crate::error::{Error, Limit};
use crate::handle::{Claim, OpId, PeerId};
use crate::hint::{BULK, Bulk, TAKES_BACK};
use crate::key::Range;
use crate::memory::{ShortSpan, Span};
use crate::region::Slice;
use crate::storage::{Arena, Freestack, List, NONE};
use crate::transport::Loan;
use crate::wire::Role;
use crate::work::{Effect, Flags, Kind};

/// The index of no endpoint or queue.
pub(crate) const NO_OBJECT: u16 = u16::MAX;

/// Where a request is, and so which list holds it. `docs/design.md` has the transitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    // The lists of a connection.
    /// The one eager message or write whose parts are going out.
    Sending,
    /// The one receive or served write whose parts are coming in.
    Landing,
    /// A message that has not left.
    Message,
    /// An access that has not left.
    Access,
    /// Sent, and waiting for the peer's answer.
    Waiting,
    /// Waiting, and the peer has yet to be asked to give it up.
    Withdrawing,
    /// Sending the segments that the peer asked for.
    Streaming,
    /// A matched receive that waits for its direct copy.
    Pulling,
    /// A matched receive that waits for segments.
    Filling,
    /// A peer's long access.
    Serving,
    /// Stopped, and waiting for the transport to give its buffer back.
    Revoking,
    /// An access that the adapter is making under a lease.
    Reaching,

    /// On no list, between two stages of one call.
    Loose,
    /// A posted receive that searches meet in order.
    Fresh,
    /// One that searches have passed over, and now find through a hash.
    Passed,
    /// A multi-receive that takes no more messages, and waits for its last to land.
    Draining,
    /// In a counter's heap.
    Deferred,
    /// Triggered, and about to start.
    Due,
    /// In a completion queue.
    Finished,
    /// Ended with no completion, and its slot is yet to be given back.
    Retired,
    /// Ended and read, and its slot is kept for its [`Remnant`].
    Lingering,
}

impl Stage {
    pub(crate) const OF_CONNECTION: [Self; 11 + BULK as usize] = {
        use Stage::*;
        let all = [
            Sending,
            Landing,
            Message,
            Access,
            Waiting,
            Withdrawing,
            Streaming,
            Pulling,
            Filling,
            Serving,
            Revoking,
            Reaching,
        ];
        *all.first_chunk().unwrap()
    };
}

/// What pays for a request's slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Payer {
    /// The limit `sends` or `receives`.
    Program,
    /// The envelope credit of its link.
    Envelope,
    /// The reply credit of its link.
    Reply,
}

#[derive(Clone, Copy, Debug)]
enum Body {
    /// A receive's one buffer; or, once it is finished, as many bytes as were moved.
    Plain(ShortSpan),
    Detailed(u32),
}

// Packed, so that it fills the line behind a slot's three words.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
pub(crate) struct Request {
    body: Body,
    pub(crate) context: u64,
    pub(crate) tag: u64,
    /// The word beside the tag: the mask of an unmatched receive, and otherwise the remote data.
    pub(crate) data: u64,
    pub(crate) peer: PeerId,
    pub(crate) flags: Flags,
    pub(crate) queue: u16,
    pub(crate) endpoint: u16,
    pub(crate) kind: Kind,
    pub(crate) stage: Stage,
}

const _: () = assert!(Freestack::<Request>::SLOT_BYTES <= 64);

impl Request {
    #[inline(always)]
    pub(crate) const fn new(kind: Kind, buffer: ShortSpan) -> Self {
        Self {
            body: Body::Plain(buffer),
            context: 0,
            tag: 0,
            data: 0,
            peer: PeerId::ANY,
            flags: Flags::empty(),
            queue: NO_OBJECT,
            endpoint: NO_OBJECT,
            kind,
            stage: Stage::Loose,
        }
    }

    /// Takes over what `other` tells of its operation.
    #[inline(always)]
    pub(crate) fn describe_as(&mut self, other: &Self) {
        *self = Self { body: self.body, kind: self.kind, stage: self.stage, ..*other };
    }

    /// Its buffer, if it has no detail.
    #[inline(always)]
    pub(crate) fn plain(&self) -> Option<ShortSpan> {
        if let Body::Plain(buffer) = self.body { Some(buffer) } else { None }
    }

    #[inline(always)]
    pub(crate) fn set_plain(&mut self, moved: ShortSpan) {
        self.body = Body::Plain(moved);
    }

    pub(crate) fn is_unfinished_on(&self, endpoint: u16) -> bool {
        self.endpoint == endpoint && !self.has_ended()
    }

    pub(crate) fn has_ended(&self) -> bool {
        matches!(self.stage, Stage::Finished | Stage::Retired | Stage::Lingering)
    }

    #[inline(always)]
    pub(crate) fn is_receive(&self) -> bool {
        matches!(self.kind, Kind::Receive | Kind::Release)
    }
}

/// What a request must give back when it ends. Each index may be `NONE`.
#[derive(Clone, Copy)]
pub(crate) struct Holds {
    /// The counters that its end raises: its endpoint's, and its own.
    pub(crate) counters: [u32; 2],
    pub(crate) timer: u32,
    pub(crate) trigger: u32,
    /// An inject's copy.
    pub(crate) bounce: u32,
    /// It names its own completion queue, and counts among that queue's users.
    pub(crate) own_queue: bool,
    /// Its endpoint has closed and waits for its end, with whether a failure is reported.
    pub(crate) closed: Option<bool>,
}

/// A request's share in the traffic of one link.
#[derive(Clone, Copy)]
pub(crate) struct Transfer {
    pub(crate) link: u32,
    /// The index of the peer's request.
    pub(crate) remote: u32,
    /// Its place in the order of what this side has queued on the link.
    pub(crate) turn: u32,
    /// The length of the message or access.
    pub(crate) total: u64,
    /// How many of those bytes are to move: fewer if the receive is short.
    pub(crate) wanted: u64,
    pub(crate) done: u64,
    /// The initiator's buffer, if it `is_lent` for a direct copy.
    pub(crate) loan: Loan,
    pub(crate) is_lent: bool,
    /// The initiator waits for an answer.
    pub(crate) is_answered: bool,
    /// The payload waits at the initiator until it is asked for.
    pub(crate) is_held: bool,
    /// Later work on the link must wait for it.
    pub(crate) is_long: bool,
}

impl Transfer {
    #[inline]
    pub(crate) fn set_loan(&mut self, loan: Option<Loan>) {
        (self.loan, self.is_lent) = (loan.unwrap_or_default(), loan.is_some());
    }
}

/// A receive that no message has matched.
#[derive(Clone, Copy)]
pub(crate) struct Expected {
    /// The inbox of a shared queue. Such a receive has no endpoint until it matches.
    pub(crate) shared: Option<u16>,
    /// It named an alias of its source.
    pub(crate) is_aliased: bool,
    /// A multi-receive is released when less than this is left.
    pub(crate) minimum: usize,
    /// The messages that are landing in a multi-receive.
    pub(crate) landing: u32,
}

impl Expected {
    pub(crate) const PLAIN: Self = Self { shared: None, is_aliased: false, minimum: 0, landing: 0 };
}

/// What is left of a request that has ended before its peer knows: the peer may still name it.
#[derive(Clone, Copy)]
pub(crate) struct Remnant {
    /// The one that its connection had before, or `NONE`. The request's links are its completion's.
    pub(crate) next: u32,
    /// The stage that it ended in.
    pub(crate) stage: Stage,
    /// The peer has been told that the access is stopped.
    pub(crate) is_withdrawn: bool,
    /// The bytes of a receive's message that are yet to come.
    pub(crate) left: u64,
    /// As in [`Task::Piece`], or `NONE`.
    pub(crate) whole: u32,
    pub(crate) offset: usize,
}

/// What only one kind of request has.
#[derive(Clone, Copy)]
pub(crate) enum Task {
    /// A send, a matched receive, or a report.
    Move,
    Expect(Expected),
    /// A receive of this claimed message.
    Claim(Claim),
    /// One message of the multi-receive `whole`.
    Piece {
        whole: u32,
        offset: usize,
    },
    /// An access. Unless it `has_one` range, its ranges are stored with its buffers.
    Access {
        range: Range,
        has_one: bool,
        atomic: Option<Atomic>,
        role: Role,
    },
    /// A long access, whose plan is stored with its buffers.
    List,
    /// An access that left in its first step. Its buffer is the room for what it fetches.
    Word,
    /// A change to this counter.
    Count(u32),
    /// A peer's long access. Unless it `has_one` slice, they are kept with the connection. The old
    /// values of a fetch are its buffer.
    Serve {
        slice: Slice,
        has_one: bool,
        wrote: bool,
        is_fetch: bool,
        role: Role,
    },
    /// A stopped access that waits for its loan, and whose peer has been told.
    Withdrawn,
    Remnant(Remnant),
}

impl Task {
    /// The multi-receive that it is a message of, and where in that it starts.
    #[inline]
    pub(crate) fn piece(&self) -> Option<(u32, usize)> {
        match *self {
            Self::Piece { whole, offset } => Some((whole, offset)),
            Self::Remnant(it) if TAKES_BACK && it.whole != NONE => Some((it.whole, it.offset)),
            _ => None,
        }
    }
}

/// What only long lists and leases need.
#[derive(Clone, Copy)]
pub(crate) struct Extra {
    /// For a step: its list, and the place in that of its range.
    pub(crate) step_of: (u32, u32),
    /// The place of the range that an access has failed for, or `NONE`.
    pub(crate) bad_piece: u32,
    /// The offset and the length of the one buffer of a message's list that is lent.
    pub(crate) lent: (u64, u32),
    /// The send has a list, and has had no loan refused.
    pub(crate) may_lend: bool,
    /// Some bytes may have moved under a lease that then ended.
    pub(crate) has_begun: bool,
}

/// The rarer state of a request.
pub(crate) struct Detail {
    /// How it has ended, or why it is being stopped.
    pub(crate) status: Result<(), Error>,
    /// What it will have done, should it fail now.
    pub(crate) effect: Effect,
    pub(crate) payer: Payer,
    pub(crate) buffers: Buffers,
    pub(crate) holds: Holds,
    pub(crate) transfer: Transfer,
    pub(crate) task: Task,
    pub(crate) bulk: Bulk<Extra>,
}

impl Detail {
    #[inline(always)]
    pub(crate) const fn new(payer: Payer) -> Self {
        let holds = Holds {
            counters: [NONE; 2],
            timer: NONE,
            trigger: NONE,
            bounce: NONE,
            own_queue: false,
            closed: None,
        };
        let transfer = Transfer {
            link: NONE,
            remote: NONE,
            turn: 0,
            total: 0,
            wanted: 0,
            done: 0,
            loan: Loan { address: 0, key: 0 },
            is_lent: false,
            is_answered: false,
            is_held: false,
            is_long: false,
        };
        Self {
            status: Ok(()),
            effect: Effect::None,
            payer,
            buffers: Buffers::one(Span::EMPTY),
            holds,
            transfer,
            task: Task::Move,
            bulk: Bulk::of(Extra {
                step_of: (0, 0),
                bad_piece: NONE,
                lent: (0, 0),
                may_lend: false,
                has_begun: false,
            }),
        }
    }

    /// How many bytes of the buffers of this side's send or access go to the peer. What a read or
    /// a fetch brings back follows them.
    #[inline]
    pub(crate) fn inputs(&self, kind: Kind) -> u64 {
        match self.task {
            Task::Access { atomic: Some(atomic), .. } => {
                atomic.inputs() as u64 * self.transfer.total
            }
            _ if matches!(kind, Kind::Send | Kind::Write) => self.transfer.total,
            _ => 0,
        }
    }
}

#[cfg_attr(not(target_os = "none"), inline(always))]
fn add_detail(details: &mut Freestack<'_, Detail>, detail: Detail) -> u32 {
    let Some(detail) = details.insert(detail) else { unreachable!("each line has one") };
    detail
}

/// The pool of requests. It dereferences to their lines, for the lists that run through them.
pub(crate) struct Requests<'s> {
    lines: Freestack<'s, Request>,
    details: Freestack<'s, Detail>,
    /// How many more sends, and how many more receives, the program may post.
    room: [u32; 2],
    /// Half of the limit `sends`.
    plenty: Bulk<u32>,
}

impl<'s> Requests<'s> {
    pub(crate) const fn room(requests: u32) -> u64 {
        Freestack::<Request>::room(requests) + Freestack::<Detail>::room(requests)
    }

    pub(crate) fn new(arena: &mut Arena<'s>, requests: u32, room: [u32; 2]) -> Self {
        let (lines, details) = (Freestack::new(arena, requests), Freestack::new(arena, requests));
        Self { lines, details, room, plenty: Bulk::of(room[0] / 2) }
    }

    /// How many more sends, or receives, the program may post.
    #[inline(always)]
    pub(crate) fn room_for(&self, receives: bool) -> u32 {
        self.room[usize::from(receives)]
    }

    /// Whether the program could spare the room for a send.
    pub(crate) fn has_plenty(&self) -> bool {
        self.room[0] > *self.plenty
    }

    /// Sets the room for one send aside.
    pub(crate) fn take_room(&mut self) -> Result<(), Error> {
        let refusal = if *self.plenty == 0 { Error::Exceeds } else { Error::TryAgain };
        self.room[0] = self.room[0].checked_sub(1).ok_or(refusal(Limit::Sends))?;
        Ok(())
    }

    pub(crate) fn give_room(&mut self) {
        self.room[0] += 1;
    }

    /// Adds a plain request of the program's, at the end of `list`.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn push(&mut self, list: &mut List, request: Request) -> Option<OpId> {
        let room = &mut self.room[usize::from(request.is_receive())];
        let left = room.checked_sub(1)?;
        let handle = list.push_new(&mut self.lines, request)?;
        *room = left;
        Some(OpId(handle))
    }

    /// The index that the next request will have, if the program may post another send.
    #[inline(always)]
    pub(crate) fn next_send(&self) -> Option<u32> {
        self.lines.next().filter(|_| self.room_for(false) > 0)
    }

    /// Adds that request, at the end of `list`.
    #[inline(always)]
    pub(crate) fn push_detailed(&mut self, list: &mut List, line: Request, detail: Detail) -> OpId {
        let body = Body::Detailed(add_detail(&mut self.details, detail));
        self.push(list, Request { body, ..line }).unwrap_or_else(|| unreachable!("there was room"))
    }

    /// Adds a blank request that is on no list. Credit has reserved a slot for whatever a peer pays for.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn insert(&mut self, kind: Kind, payer: Payer) -> Result<u32, Error> {
        let mut request = Request::new(kind, ShortSpan::EMPTY);
        let (is_own, side) = (payer == Payer::Program, usize::from(request.is_receive()));
        let full = Error::TryAgain([Limit::Sends, Limit::Receives][side]);
        if (is_own && self.room[side] == 0) || self.lines.is_full() {
            return Err(full);
        }
        self.room[side] -= u32::from(is_own);
        request.body = Body::Detailed(add_detail(&mut self.details, Detail::new(payer)));
        self.lines.insert(request).ok_or(full)
    }

    /// Frees a request that is on no list, and holds nothing.
    pub(crate) fn remove(&mut self, index: u32) {
        if TAKES_BACK && self.detail(index).is_some_and(|it| matches!(it.task, Task::Remnant(_))) {
            self.lines[index].stage = Stage::Lingering;
            return self.lines.renew(index);
        }
        if self.payer(index) == Payer::Program {
            self.room[usize::from(self.lines[index].is_receive())] += 1;
        }
        self.make_plain(index, ShortSpan::EMPTY);
        self.lines.release(index);
    }

    /// Frees the head of `list` if it is plain and `wanted`, and returns it. It may be known to be
    /// `a_receive`.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn pop_plain(
        &mut self,
        list: &mut List,
        a_receive: bool,
        wanted: impl FnOnce(&Request) -> bool,
    ) -> Option<(OpId, &Request)> {
        let (handle, request) = list.release_first(
            &mut self.lines,
            #[inline(always)]
            |it| it.plain().is_some() && wanted(it),
        )?;
        self.room[usize::from(a_receive || request.is_receive())] += 1;
        Some((OpId(handle), request))
    }

    /// Drops the detail of a request that holds nothing.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn make_plain(&mut self, index: u32, moved: ShortSpan) {
        let line = &mut self.lines[index];
        if let Body::Detailed(detail) = line.body {
            self.details.release(detail);
        }
        line.set_plain(moved);
    }

    #[inline]
    pub(crate) fn id(&self, index: u32) -> OpId {
        OpId(self.lines.handle(index))
    }

    #[inline]
    pub(crate) fn payer(&self, index: u32) -> Payer {
        self.detail(index).map_or(Payer::Program, |detail| detail.payer)
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn detail(&self, index: u32) -> Option<&Detail> {
        match self.lines[index].body {
            Body::Plain(_) => None,
            Body::Detailed(detail) => Some(&self.details[detail]),
        }
    }

    /// A request and its detail, which a plain one gets now.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn open(&mut self, index: u32) -> (&mut Request, &mut Detail) {
        #[cold]
        fn add(details: &mut Freestack<'_, Detail>, line: &mut Request, buffer: Span) -> u32 {
            let detail = add_detail(details, Detail::new(Payer::Program));
            (details[detail].buffers.first, details[detail].task) =
                (buffer, Task::Expect(Expected::PLAIN));
            line.body = Body::Detailed(detail);
            detail
        }
        let line = &mut self.lines[index];
        let detail = match line.body {
            Body::Detailed(detail) => detail,
            Body::Plain(buffer) => add(&mut self.details, line, buffer.into()),
        };
        (line, &mut self.details[detail])
    }

    #[inline]
    pub(crate) fn transfer(&mut self, index: u32) -> &mut Transfer {
        &mut self.open(index).1.transfer
    }

    /// What an unmatched receive has beside its line.
    pub(crate) fn expected(&self, index: u32) -> Expected {
        match self.detail(index).map(|detail| &detail.task) {
            Some(&Task::Expect(expected)) => expected,
            _ => Expected::PLAIN,
        }
    }

    /// Notes that an unmatched receive named an alias of its source.
    pub(crate) fn mark_aliased(&mut self, index: u32) {
        if let Task::Expect(expected) = &mut self.open(index).1.task {
            expected.is_aliased = true;
        }
    }

    /// Whether the program posted it, and it can still be stopped.
    pub(crate) fn can_stop(&self, index: u32) -> bool {
        use Stage::*;
        let Request { stage, kind, flags, .. } = self.lines[index];
        match stage {
            _ if BULK && flags.contains(Flags::STEP) => false,
            Access | Reaching if BULK => self.detail(index).is_some_and(|it| it.status.is_ok()),
            Message | Access | Fresh | Passed | Deferred | Due => true,
            // A send that has left can be withdrawn as long as it waits for an answer.
            Sending | Waiting if kind == Kind::Send => {
                self.detail(index).is_some_and(|it| it.transfer.is_answered && it.status.is_ok())
            }
            Sending | Waiting | Streaming if TAKES_BACK => kind != Kind::Send,
            Landing | Pulling | Filling if TAKES_BACK => flags.contains(Flags::ABORTABLE),
            _ => false,
        }
    }
}

impl<'s> Deref for Requests<'s> {
    type Target = Freestack<'s, Request>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.lines
    }
}

impl DerefMut for Requests<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_program_is_refused_at_its_own_limit_and_peers_are_not() {
        let mut requests = Requests::new(&mut Arena::for_test(), 3, [1, 1]);
        let mut insert = |kind, payer| requests.insert(kind, payer);
        let receive = insert(Kind::Receive, Payer::Program).unwrap();
        assert_eq!(insert(Kind::Receive, Payer::Program), Err(Error::TryAgain(Limit::Receives)));
        let piece = insert(Kind::Receive, Payer::Envelope).unwrap();
        assert!(insert(Kind::Send, Payer::Program).is_ok());
        requests.remove(piece);
        assert_eq!([false, true].map(|side| requests.room_for(side)), [0, 0]);
        requests.remove(receive);
        assert_eq!([false, true].map(|side| requests.room_for(side)), [0, 1]);
    }
}
