//! What passes between a group's algorithms and the engine.
//!
//! A group's messages are untagged ones that carry a tag all the same, so no receive of the
//! program's can take one. The tag has the group's id, the message's class and the call's number.

use core::cell::Cell;
use core::future::poll_fn;
use core::task::Poll;

use crate::completion::Completion;
use crate::domain::{Domain, Peek};
use crate::error::{Error, Loss, Misuse};
use crate::handle::{CompletionQueueId, EndpointId, OpId, PeerId};
use crate::memory::Span;
use crate::transport::Transport;
use crate::work::{Action, Flags, Work};

/// The bits of a tag that hold the call's number.
const NUMBER: u32 = (1 << 29) - 1;
const PAYLOAD: u32 = 1 << 29;
const NOTICE: u32 = 2 << 29;
/// Never sent. A receive for it ends when its source is lost.
const WATCH: u32 = 3 << 29;
/// It belongs to no group, since it may come after its group has closed.
const WAKE: u64 = 4 << 29;

pub(super) const MISMATCH: Error = Error::Invalid(Misuse::Mismatch);
/// The causes that one member can tell another. The first stands for all the rest.
const CAUSES: [Error; 8] = [
    Error::PeerLost(Loss::PeerFailed),
    Error::PeerLost(Loss::HungUp),
    Error::PeerLost(Loss::Silent),
    Error::Unreachable(Loss::Absent),
    Error::Unreachable(Loss::NoRoute),
    Error::Cancelled,
    MISMATCH,
    Error::Unreachable(Loss::Silent),
];

/// Why a group has failed. Every later collective of the group fails in the same way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Failure {
    /// The rank of the member that is lost, has given up, or has made another call.
    pub member: u32,
    /// Which of those it is.
    pub cause: Error,
}

impl Failure {
    /// That of a member which disagrees with this one.
    pub const fn mismatch(member: u32) -> Self {
        Self { member, cause: MISMATCH }
    }

    /// That of a member which has given up.
    pub const fn cancelled(member: u32) -> Self {
        Self { member, cause: Error::Cancelled }
    }
}

/// A failure, and the number of the first call that it ends.
#[derive(Clone, Copy)]
pub(super) struct Notice(pub(super) u32, pub(super) Failure);

impl Notice {
    pub(super) fn emit(self) -> [u32; 3] {
        let Self(number, Failure { member, cause }) = self;
        [1 + CAUSES.iter().position(|&it| it == cause).unwrap_or(0) as u32, member, number]
    }

    pub(super) fn parse([cause, member, number]: [u32; 3]) -> Self {
        let cause = *CAUSES.get(cause.wrapping_sub(1) as usize).unwrap_or(&CAUSES[0]);
        Self(number & NUMBER, Failure { member, cause })
    }

    pub(super) fn ends(self, number: u32) -> bool {
        number.wrapping_sub(self.0) & NUMBER <= NUMBER / 2
    }
}

/// What a member that waits on its board must arrange.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Patience {
    /// Nothing: it will be polled again soon.
    Polling,
    /// To learn of the loss of the member that it waits for, which takes a connection.
    Watching,
    /// That, and to be woken by a message.
    Sleeping,
}

#[derive(Clone, Copy)]
enum Lane {
    Send,
    Receive,
    Watch,
    Notices,
    /// Sends that nobody waits for.
    Signal,
}

#[derive(Clone, Copy)]
struct Order {
    peer: PeerId,
    bytes: Span,
    tag: u64,
    data: u64,
}

#[derive(Clone, Copy)]
enum State {
    Idle,
    Wanted(Order),
    Posted(OpId),
    /// Posted, and to be cancelled.
    Unwanted(OpId),
    /// With its status, its length and its remote data.
    Ended(Result<(), Error>, usize, u64),
}

/// One group's operations in the engine: a few at most.
pub struct Mail {
    endpoint: EndpointId,
    queue: CompletionQueueId,
    id: u32,
    context: u64,
    lanes: [Cell<State>; 5],
    has_orders: Cell<bool>,
    is_shut: Cell<bool>,
    /// The peer that is watched, and the one that is to be.
    watched: [Cell<PeerId>; 2],
    /// The earliest failure that is known.
    notice: Cell<Option<Notice>>,
    /// The present call's.
    pub(super) number: Cell<u32>,
    pub(super) signature: Cell<u32>,
    /// Set it before each poll.
    pub patience: Cell<Patience>,
    /// It is raised whenever a collective gets further.
    pub has_moved: Cell<bool>,
}

impl Mail {
    /// Completions have the mail's `context` plus less than this.
    pub const CONTEXTS: u64 = 8;

    /// The mail of group `id`, which reports to `queue`. Its `context` must not be zero:
    /// completions with that are of no interest.
    pub fn new(endpoint: EndpointId, queue: CompletionQueueId, id: u32, context: u64) -> Self {
        let this = Self {
            endpoint,
            queue,
            id,
            context,
            lanes: [const { Cell::new(State::Idle) }; 5],
            has_orders: Cell::new(false),
            is_shut: Cell::new(false),
            watched: [const { Cell::new(PeerId::ANY) }; 2],
            notice: Cell::new(None),
            number: Cell::new(0),
            signature: Cell::new(0),
            patience: Cell::new(Patience::Polling),
            has_moved: Cell::new(false),
        };
        this.expect_notice();
        this
    }

    /// Posts the receive that wakes a member who sleeps on its board. An endpoint needs one for
    /// all its groups, and another whenever that has ended.
    pub fn expect_wake(
        domain: &mut Domain<'_>,
        transport: &mut impl Transport,
        (endpoint, queue): (EndpointId, CompletionQueueId),
        context: u64,
    ) -> Result<(), Error> {
        let mut work = Work::new(Action::Receive, endpoint, PeerId::ANY, &[]);
        (work.flags, work.tag) = (Flags::GROUP | Flags::UNCOUNTED, WAKE);
        (work.context, work.completions) = (context, Some(queue));
        domain.post(transport, work).map(drop)
    }

    fn tag(&self, class: u32, number: u32) -> u64 {
        u64::from(self.id) << 32 | u64::from(class | number)
    }

    fn lane(&self, lane: Lane) -> &Cell<State> {
        &self.lanes[lane as usize]
    }

    fn order(&self, lane: Lane, peer: PeerId, bytes: Span, tag: u64, data: u64) {
        self.lane(lane).set(State::Wanted(Order { peer, bytes, tag, data }));
        self.has_orders.set(true);
    }

    fn expect_notice(&self) {
        self.order(Lane::Notices, PeerId::ANY, Span::EMPTY, self.tag(NOTICE, 0), 0);
    }

    /// Whether [`carry`](Self::carry) has anything to do.
    #[inline(always)]
    pub fn has_orders(&self) -> bool {
        self.has_orders.get()
    }

    /// Posts and cancels what the group has asked for, and says whether there was any. What finds
    /// a pool full waits for the next call.
    pub fn carry(&self, domain: &mut Domain<'_>, transport: &mut impl Transport) -> bool {
        let mut has_acted = false;
        self.has_orders.set(false);
        for lane in [Lane::Receive, Lane::Send, Lane::Watch, Lane::Notices, Lane::Signal] {
            let state = match self.lane(lane).get() {
                State::Unwanted(op) => {
                    let _ = domain.cancel(op);
                    State::Posted(op)
                }
                State::Wanted(order) => match (self.post(domain, transport, lane, order), lane) {
                    (Err(Error::TryAgain(_)), _) => {
                        self.has_orders.set(true);
                        continue;
                    }
                    (_, Lane::Signal) => State::Idle,
                    (Ok(op), _) => State::Posted(op),
                    (Err(error), _) => State::Ended(Err(error), 0, 0),
                },
                _ => continue,
            };
            self.lane(lane).set(state);
            has_acted = true;
        }
        has_acted
    }

    fn post(
        &self,
        domain: &mut Domain<'_>,
        transport: &mut impl Transport,
        lane: Lane,
        Order { peer, bytes, tag, data }: Order,
    ) -> Result<OpId, Error> {
        let (action, flags) = match lane {
            Lane::Send | Lane::Signal => (Action::Send, Flags::DATA),
            _ => (Action::Receive, Flags::empty()),
        };
        let buffers = [bytes];
        let mut work = Work::new(action, self.endpoint, peer, &buffers);
        (work.flags, work.tag, work.data) = (flags | Flags::GROUP | Flags::UNCOUNTED, tag, data);
        work.ignore = if let Lane::Notices = lane { NUMBER.into() } else { 0 };
        work.context = if let Lane::Signal = lane { 0 } else { self.context + lane as u64 };
        work.completions = Some(self.queue);
        domain.post(transport, work)
    }

    /// Takes a completion that has one of this mail's contexts.
    pub fn complete(&self, done: &Completion) {
        let nth = (done.context - self.context) as usize;
        self.lanes[nth].set(State::Ended(done.status, done.len, done.data));
        if nth == Lane::Notices as usize && done.status.is_ok() {
            self.hear(Notice::parse([done.data as u32, (done.data >> 32) as u32, done.tag as u32]));
            if !self.is_shut.get() {
                self.expect_notice();
            }
        }
    }

    pub(super) fn hear(&self, notice: Notice) {
        if self.notice.get().is_none_or(|known| !known.ends(notice.0)) {
            self.notice.set(Some(notice));
        }
    }

    /// Fails the present call, or else the next, in the name of this member's `rank`.
    pub fn give_up(&self, rank: u32) {
        self.hear(Notice(self.number.get(), Failure::cancelled(rank)));
    }

    /// The failure that is known to end the present call.
    #[inline]
    pub fn failure(&self) -> Option<Failure> {
        self.notice.get().filter(|notice| notice.ends(self.number.get())).map(|notice| notice.1)
    }

    pub(super) fn end_call(&self) {
        if matches!(self.lane(Lane::Watch).get(), State::Wanted(_) | State::Posted(_)) {
            self.withdraw(Lane::Watch);
        }
        self.number.set((self.number.get() + 1) & NUMBER);
    }

    fn withdraw(&self, lane: Lane) {
        self.lane(lane).set(match self.lane(lane).get() {
            State::Posted(op) | State::Unwanted(op) => State::Unwanted(op),
            _ => State::Idle,
        });
        self.has_orders.set(true);
    }

    /// Has all its operations cancelled, for good.
    pub fn shut(&self) {
        self.is_shut.set(true);
        for lane in [Lane::Send, Lane::Receive, Lane::Watch, Lane::Notices] {
            self.withdraw(lane);
        }
    }

    /// Whether any failure is known, so that messages may come which no call will take.
    pub fn has_failed(&self) -> bool {
        self.notice.get().is_some()
    }

    /// Whether the engine has nothing of the group's, so that its scratch memory can be freed.
    pub fn is_quiet(&self) -> bool {
        self.lanes.iter().all(|lane| matches!(lane.get(), State::Idle | State::Ended(..)))
    }

    /// Throws away the messages that have come for a group that has failed.
    pub fn discard_strays(&self, domain: &mut Domain<'_>, transport: &mut impl Transport) {
        let any = (self.tag(0, 0), u64::from(PAYLOAD | NOTICE | NUMBER));
        let peek = Peek { tag: Some(any), ..Peek::new(PeerId::ANY).claim() };
        while let Ok(Some(found)) = domain.peek_in(self.endpoint, peek, false) {
            found.claim.map(|claim| domain.discard(transport, claim));
        }
    }

    /// Sends `given` to a member and fills `taken` from it, where each is there. `ranks` are this
    /// member's and that one's.
    pub(super) async fn exchange(
        &self,
        [own, member]: [u32; 2],
        peer: PeerId,
        given: Option<Span>,
        taken: Option<Span>,
    ) -> Result<(), Failure> {
        let tag = self.tag(PAYLOAD, self.number.get());
        let signed_by = |rank: u32| u64::from(rank) << 32 | u64::from(self.signature.get());
        for (lane, bytes) in [(Lane::Send, given), (Lane::Receive, taken)] {
            match bytes {
                Some(bytes) => self.order(lane, peer, bytes, tag, signed_by(own)),
                None => self.lane(lane).set(State::Idle),
            }
        }
        let expected = (taken.map_or(0, Span::len), signed_by(member));
        poll_fn(|_| {
            let received = match self.lane(Lane::Receive).get() {
                State::Idle => Some(Ok(())),
                State::Ended(Ok(()), len, data) if (len, data) == expected => Some(Ok(())),
                State::Ended(Ok(()) | Err(Error::Truncated), ..) => Some(Err(MISMATCH)),
                State::Ended(status, ..) => Some(status),
                _ => None,
            };
            let sent = match self.lane(Lane::Send).get() {
                // A member may leave as soon as it has the message. If it left sooner, others that
                // wait for it will say so.
                State::Idle | State::Ended(Err(Error::PeerLost(_)), ..) => Some(Ok(())),
                State::Ended(status, ..) => Some(status),
                _ => None,
            };
            match (received, sent, self.failure()) {
                (Some(Ok(())), Some(Ok(())), _) => {
                    self.has_moved.set(true);
                    Poll::Ready(Ok(()))
                }
                (_, _, Some(failure)) => Poll::Ready(Err(failure)),
                (Some(Err(cause)), ..) | (_, Some(Err(cause)), _) => {
                    Poll::Ready(Err(Failure { member, cause }))
                }
                _ => Poll::Pending,
            }
        })
        .await
    }

    /// Why a peer is lost, if that is known. With `starts`, it will be known once it is so.
    pub(super) fn watch(&self, peer: PeerId, starts: bool) -> Option<Error> {
        let [watched, wanted] = &self.watched;
        match self.lane(Lane::Watch).get() {
            State::Ended(Err(error), ..) if watched.get() == peer && error != Error::Cancelled => {
                return Some(error);
            }
            State::Idle | State::Ended(..) if starts => {
                watched.set(peer);
                wanted.set(peer);
                self.order(Lane::Watch, peer, Span::EMPTY, self.tag(WATCH, 0), 0);
            }
            _ if starts && wanted.replace(peer) != peer => self.withdraw(Lane::Watch),
            _ => {}
        }
        None
    }

    async fn signal(&self, peer: PeerId, tag: u64, data: u64) {
        self.order(Lane::Signal, peer, Span::EMPTY, tag, data);
        let has_left = || matches!(self.lane(Lane::Signal).get(), State::Idle);
        poll_fn(|_| if has_left() { Poll::Ready(()) } else { Poll::Pending }).await
    }

    pub(super) async fn wake(&self, peer: PeerId) {
        self.signal(peer, WAKE, 0).await
    }

    pub(super) async fn tell(&self, peer: PeerId, notice: Notice) {
        let [cause, member, number] = notice.emit();
        self.signal(peer, self.tag(NOTICE, number), u64::from(member) << 32 | u64::from(cause))
            .await
    }
}
