//! One member of a group, with no heap: its mail, its tables and its future lie in given storage.

use core::cell::Cell;
use core::future::poll_fn;
use core::mem::MaybeUninit;
use core::pin::Pin;
use core::task::{Context, Poll, Waker};

use super::{Board, Call, Failure, Group, Mail, Reduction, Roster};
use crate::domain::Domain;
use crate::error::{Error, Limit, Misuse, Object};
use crate::handle::{CompletionQueueId, EndpointId, PeerId};
use crate::memory::Span;
use crate::storage::{Arena, Reusable, SLACK, room_for};
use crate::transport::Transport;

/// Room for two segments. It is the same for all members, so it is not a setting.
const SCRATCH: usize = 16 << 10;

/// What the future shares with whoever polls it.
struct Desk {
    mail: Mail,
    call: Cell<Option<Call>>,
    outcome: Cell<Option<Result<(), Failure>>>,
}

async fn serve(desk: &Desk, roster: Roster<'_>, scratch: Span) {
    let mut group = Group::new(&desk.mail, roster, Board::NONE, scratch, Reduction::apply);
    loop {
        let call = poll_fn(|_| desk.call.take().map_or(Poll::Pending, Poll::Ready)).await;
        desk.outcome.set(Some(group.run(&call).await));
    }
}

const fn size_of_result<A, B, C, R>(_: &impl FnOnce(A, B, C) -> R) -> usize {
    size_of::<R>()
}

struct Member<'s> {
    desk: &'s Desk,
    task: Pin<&'s mut dyn Future<Output = ()>>,
    queue: CompletionQueueId,
    place: [u32; 2],
    is_running: bool,
    is_closing: bool,
}

/// Takes part in one group after another, for firmware. The other members must be runners too.
///
/// While it has a group, it uses a completion queue, two sends and two receives of the domain's.
pub struct Runner<'s> {
    storage: Reusable<'s>,
    member: Option<Member<'s>>,
}

// SAFETY: every reference to the desk is in here, so they change threads together.
unsafe impl Send for Runner<'_> {}

const CLOSED: Error = Error::StaleHandle(Object::Group);

impl<'s> Runner<'s> {
    /// The most members of a group.
    pub const MAX_MEMBERS: u32 = SCRATCH as u32 / 2;

    /// The storage for groups of up to so many members, at any alignment.
    pub const fn storage_bytes(members: u32) -> usize {
        (SLACK
            + room_for(1, size_of::<Desk>())
            + room_for(1, size_of_result(&serve))
            + room_for(1, SCRATCH)
            + room_for(members, size_of::<PeerId>())
            + room_for(Roster::room(members as usize) as u32, size_of::<u32>())) as usize
    }

    /// A runner with no group.
    pub fn new(storage: &'s mut [MaybeUninit<u8>]) -> Self {
        Self { storage: Reusable::new(storage), member: None }
    }

    /// Whether it has no group, not even one that is closing.
    pub fn is_vacant(&self) -> bool {
        self.member.is_none()
    }

    /// Whether it has left its group, and is not vacant yet.
    pub fn is_closing(&self) -> bool {
        self.member.as_ref().is_some_and(|member| member.is_closing)
    }

    /// Becomes member `rank` of the group `id`, whose members are `peers` in order of rank. Its own
    /// entry is not used. The id must differ from those of the endpoint's open and failed groups.
    pub fn open(
        &mut self,
        domain: &mut Domain<'_>,
        (endpoint, id): (EndpointId, u32),
        rank: u32,
        peers: impl ExactSizeIterator<Item = PeerId>,
    ) -> Result<(), Error> {
        let size = peers.len().min(Self::MAX_MEMBERS as usize + 1) as u32;
        if self.member.is_some() {
            return Err(Error::Busy(Object::Group));
        } else if rank >= size {
            return Err(Error::Invalid(Misuse::Rank));
        }
        // SAFETY: the last member is gone, and the engine had let go of its scratch memory.
        let arena = &mut Arena::new(unsafe { self.storage.again() }, 0);
        let words = Roster::room(size as usize) as u32;
        let (mut desk, mut task, scratch) =
            (arena.slots(1), arena.slots(1), arena.blocks(1, SCRATCH));
        let (mut table, mut room) = (arena.slots(size), arena.slots(words));
        if arena.check().is_err() || size > Self::MAX_MEMBERS {
            return Err(Error::Exceeds(Limit::Members));
        }
        for (peer, nth) in peers.zip(0..) {
            let source = if nth == rank { PeerId::ANY } else { domain.peer_source(peer)? };
            if table.iter().any(|&other| domain.peer_source(other) == Ok(source)) {
                return Err(Error::Invalid(Misuse::Rank));
            }
            table.push(if nth == rank { source } else { peer });
        }
        room.grow_to(words - 1, || 0);
        let roster = Roster::new(rank, table.leak(), |rank| rank, room.leak());
        let queue = domain.open_completion_queue()?;
        let mail = Mail::new(endpoint, queue, id, Mail::CONTEXTS);
        desk.push(Desk { mail, call: Cell::new(None), outcome: Cell::new(None) });
        let desk: &Desk = &desk.leak()[0];
        task.push(serve(desk, roster, scratch));
        // SAFETY: the future is never moved, and has nothing to drop.
        let task = unsafe { Pin::new_unchecked(&mut task.leak()[0]) };
        let place = [rank, size];
        self.member =
            Some(Member { desk, task, queue, place, is_running: false, is_closing: false });
        Ok(())
    }

    /// Starts the call that `make` gives for this member's rank and the group's size. Its memory
    /// is in use until [`poll`](Self::poll) has given its outcome.
    pub fn start(
        &mut self,
        make: impl FnOnce([u32; 2]) -> Result<Call, Error>,
    ) -> Result<(), Error> {
        let member = self.member.as_mut().filter(|it| !it.is_closing).ok_or(CLOSED)?;
        if member.is_running {
            return Err(Error::Busy(Object::Group));
        }
        member.desk.call.set(Some(make(member.place)?));
        member.is_running = true;
        Ok(())
    }

    /// Fails the call under way, or else the next, on every member.
    pub fn cancel(&mut self) {
        self.member.iter().for_each(|member| member.desk.mail.give_up(member.place[0]));
    }

    /// Leaves the group, and cancels a call under way. Poll until it [is vacant](Self::is_vacant).
    pub fn close(&mut self) {
        if self.member.as_ref().is_some_and(|member| member.is_running) {
            self.cancel();
        }
        self.member.iter_mut().for_each(|member| member.is_closing = true);
    }

    /// Goes one step further. Returns whether anything happened, and a call's outcome once it has
    /// ended. Call it after each [`Domain::progress`], and again whenever something happened.
    pub fn poll(
        &mut self,
        domain: &mut Domain<'_>,
        transport: &mut impl Transport,
    ) -> (bool, Option<Result<(), Failure>>) {
        let Some(member) = &mut self.member else { return (false, None) };
        let (mail, mut has_worked) = (&member.desk.mail, false);
        while let Some(done) = domain.next_completion(member.queue) {
            has_worked = true;
            if done.context != 0 {
                mail.complete(&done);
            }
        }
        let _ = member.task.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        let outcome = member.desk.outcome.take();
        member.is_running &= outcome.is_none();
        let is_over = member.is_closing && !member.is_running;
        if is_over {
            mail.shut();
        }
        // Cancelling again is no work: what it brings about comes as a completion.
        has_worked |= mail.has_orders() && mail.carry(domain, transport) && !is_over;
        if mail.has_failed() && !member.is_running {
            mail.discard_strays(domain, transport);
        }
        has_worked |= domain.has_completions(member.queue) || outcome.is_some();
        if is_over && mail.is_quiet() && domain.close_completion_queue(member.queue).is_ok() {
            (self.member, has_worked) = (None, true);
        }
        (has_worked, outcome)
    }
}
