//! Matching receives with messages: the oldest receive that fits takes the oldest message.
//!
//! Both queues are lists in order of age, so the usual case, where the head fits, costs one
//! comparison. Entries that a search has to pass over move into a hash, and are never passed
//! over again; everything in the hash is older than everything still on the list.
//!
//! A receive queue has two inboxes, for untagged and for tagged messages. They are numbered from
//! twice the queue's index.

mod filter;
mod message;
mod origins;
mod posted;
#[cfg(test)]
mod tests;
mod unexpected;

pub(crate) use filter::Filter;
use message::Messages;
pub(crate) use message::{Message, Place, Rest, Stored};
pub(crate) use origins::Origin;
use origins::Origins;
use posted::{Label, Posted};
use unexpected::{Hashes, Unexpected};

use crate::error::{Error, Limit, Object};
use crate::handle::{Claim, OpId, PeerId, ReceiveQueueId};
use crate::memory::Span;
use crate::request::{Request, Requests, Stage};
use crate::storage::{Arena, Freestack, List, Multimap, NONE, Slots, room_for, worth_indexing};

#[derive(Default)]
#[repr(C)]
struct Inbox {
    unexpected: Unexpected,
    posted: Posted,
}

struct ReceiveQueue {
    users: u32,
    /// It was made for one endpoint, and goes with it.
    is_private: bool,
}

#[repr(C)]
pub(crate) struct Matcher<'s> {
    inboxes: Slots<'s, Inbox>,
    pub(crate) messages: Messages<'s>,
    queues: Freestack<'s, ReceiveQueue>,
    receives: posted::Index<'s>,
    hashes: Hashes<'s>,
    pub(crate) origins: Origins<'s>,
}

impl<'s> Matcher<'s> {
    pub(crate) const fn room(queues: u32, requests: u32, messages: u32, chunks: u32) -> u64 {
        room_for(2 * queues, size_of::<Inbox>())
            + Messages::room(messages, chunks)
            + Freestack::<ReceiveQueue>::room(queues)
            + posted::Index::room(worth_indexing(requests))
            + 2 * Multimap::room(worth_indexing(messages))
            + Origins::room(messages)
    }

    pub(crate) fn new(
        arena: &mut Arena<'s>,
        queues: u32,
        requests: u32,
        messages: u32,
        chunks: u32,
    ) -> Self {
        Self {
            inboxes: arena.slots(2 * queues),
            messages: Messages::new(arena, messages, chunks),
            queues: Freestack::new(arena, queues),
            receives: posted::Index::new(arena, worth_indexing(requests)),
            hashes: [(); 2].map(|()| Multimap::new(arena, worth_indexing(messages))),
            origins: Origins::new(arena, messages),
        }
    }

    /// Opens a receive queue. A private one is bound already.
    pub(crate) fn open(&mut self, is_private: bool) -> Result<ReceiveQueueId, Error> {
        let queue = self.queues.insert(ReceiveQueue { users: is_private.into(), is_private });
        let queue = queue.ok_or(Error::Exceeds(Limit::Objects))?;
        // A closed queue leaves its inboxes empty.
        self.inboxes.grow_to(2 * queue + 1, Inbox::default);
        Ok(ReceiveQueueId(self.queues.handle(queue)))
    }

    /// The first inbox of a queue.
    pub(crate) fn inbox_of(&self, queue: ReceiveQueueId) -> Result<u16, Error> {
        Ok(2 * self.queues.check(queue.0, Object::ReceiveQueue)? as u16)
    }

    pub(crate) fn bind(&mut self, inbox: u16) {
        self.queues[u32::from(inbox / 2)].users += 1;
    }

    /// `NO_OBJECT` is no inbox.
    pub(crate) fn unbind(&mut self, inbox: u16) {
        if let Some(queue) = self.queues.get_mut(u32::from(inbox / 2)) {
            queue.users -= 1;
            if queue.is_private {
                self.close(inbox);
            }
        }
    }

    pub(crate) fn is_bound(&self, inbox: u16) -> bool {
        self.queues[u32::from(inbox / 2)].users > 0
    }

    pub(crate) fn close(&mut self, inbox: u16) {
        self.queues.release(u32::from(inbox / 2));
    }

    /// The two inboxes that start at `first`, or every inbox.
    pub(crate) fn inboxes(&self, first: Option<u16>) -> core::ops::Range<u16> {
        first.map_or(0..self.inboxes.len() as u16, |first| first..first + 2)
    }

    /// An inbox's lists of receives, the older first.
    pub(crate) fn receives(&self, inbox: u16) -> [List; 2] {
        self.inboxes[usize::from(inbox)].posted.lists()
    }

    /// Its lists of messages that are not claimed, likewise.
    pub(crate) fn unclaimed(&self, inbox: u16) -> [List; 2] {
        self.inboxes[usize::from(inbox)].unexpected.lists()
    }
}

/// Receives.
impl<'s> Matcher<'s> {
    pub(crate) fn post(&mut self, requests: &mut Requests<'_>, inbox: u16, receive: u32) {
        requests[receive].stage = Stage::Fresh;
        self.inboxes[usize::from(inbox)].posted.fresh.push(requests, receive);
    }

    /// One inbox.
    #[inline(always)]
    pub(crate) fn door(&mut self, inbox: u16) -> Door<'_, 's> {
        let Some(door) = self.try_door(inbox) else { unreachable!("the inbox exists") };
        door
    }

    /// Likewise, unless it is `NO_OBJECT`.
    #[inline(always)]
    pub(crate) fn try_door(&mut self, inbox: u16) -> Option<Door<'_, 's>> {
        let Self { inboxes, messages, receives, .. } = self;
        Some(Door {
            number: inbox,
            inbox: inboxes.get_mut(usize::from(inbox))?,
            messages,
            receives,
        })
    }
}

/// One inbox, as the messages and the receives that come see it.
pub(crate) struct Door<'a, 's> {
    number: u16,
    inbox: &'a mut Inbox,
    messages: &'a mut Messages<'s>,
    receives: &'a mut posted::Index<'s>,
}

impl Door<'_, '_> {
    /// Whether it holds any message for a receive to look at.
    #[inline(always)]
    pub(crate) fn has_messages(&self) -> bool {
        !self.inbox.unexpected.is_empty()
    }

    #[inline(always)]
    pub(crate) fn has_receives(&self) -> bool {
        self.inbox.posted.lists().iter().any(|list| !list.is_empty())
    }

    /// Posts a new plain receive, if there is room for it.
    #[inline(always)]
    pub(crate) fn post_new(
        &mut self,
        requests: &mut Requests<'_>,
        mut receive: Request,
    ) -> Option<OpId> {
        receive.stage = Stage::Fresh;
        requests.push(&mut self.inbox.posted.fresh, receive)
    }

    /// Frees and returns the oldest message of all, if `filter` accepts it, its link is there, and
    /// it is tiny and no longer than `room`.
    #[inline(always)]
    pub(crate) fn pop_tiny(&mut self, filter: &Filter, room: usize) -> Option<&Message> {
        let unexpected = &mut self.inbox.unexpected;
        if !unexpected.starts_fresh() {
            return None;
        }
        let popped = unexpected.fresh.release_first(
            &mut self.messages.lines,
            #[inline(always)]
            |message| {
                filter.accepts(message.tag, message.source)
                    && message.tiny().is_some_and(|bytes| bytes.len() <= room)
                    && !message.is_cataloged()
            },
        );
        Some(popped?.1)
    }

    /// Frees and returns the oldest receive of all, if it accepts the message, is plain and `suits`.
    #[inline(always)]
    pub(crate) fn pop_receive<'r>(
        &mut self,
        requests: &'r mut Requests<'_>,
        tag: u64,
        source: PeerId,
        suits: impl FnOnce(&Request) -> bool,
    ) -> Option<(OpId, &'r Request)> {
        let posted = &mut self.inbox.posted;
        if !posted.starts_fresh(tag, source) {
            return None;
        }
        requests.pop_plain(
            &mut posted.fresh,
            true,
            #[inline(always)]
            |it| Filter::of(it).accepts(tag, source) && suits(it),
        )
    }

    /// The oldest receive that accepts a message. It stays posted.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    #[cfg_attr(target_os = "none", inline(never))]
    pub(crate) fn find_receive(
        &mut self,
        requests: &mut Requests<'_>,
        tag: u64,
        source: PeerId,
    ) -> Option<u32> {
        let posted = &mut self.inbox.posted;
        if posted.starts_fresh(tag, source) {
            let head = posted.fresh.first()?;
            if Filter::of(&requests[head]).accepts(tag, source) {
                return Some(head);
            }
            requests.after(head)?;
        }
        posted.find(requests, self.receives, &Label { inbox: self.number, tag, source })
    }

    #[inline(always)]
    pub(crate) fn unpost(&mut self, requests: &mut Requests<'_>, receive: u32) {
        self.inbox.posted.remove(requests, self.receives, receive);
    }

    #[inline(always)]
    pub(crate) fn keep_tiny(&mut self, mut message: Message, bytes: Span) -> Option<u32> {
        message.inbox = self.number;
        self.messages.push_tiny(&mut self.inbox.unexpected.fresh, message, bytes)
    }

    pub(crate) fn keep(&mut self, mut message: Message, rest: Rest) -> Option<u32> {
        message.inbox = self.number;
        self.messages.push(&mut self.inbox.unexpected.fresh, message, rest)
    }
}

/// Unexpected messages.
impl Matcher<'_> {
    /// The oldest message that `filter` accepts. It stays queued.
    pub(crate) fn find_message(&mut self, inbox: u16, filter: &Filter) -> Option<u32> {
        let unexpected = &mut self.inboxes[usize::from(inbox)].unexpected;
        unexpected.find(&mut self.messages.lines, &mut self.hashes, inbox, filter)
    }

    fn unqueue(&mut self, message: u32) {
        let unexpected =
            &mut self.inboxes[usize::from(self.messages.lines[message].inbox)].unexpected;
        unexpected.remove(&mut self.messages.lines, &mut self.hashes, message);
    }

    /// Frees a message. `take` sees each run of its bytes, with its offset.
    pub(crate) fn remove(&mut self, message: u32, take: &mut dyn FnMut(u64, Span)) -> Rest {
        self.unqueue(message);
        if self.messages.lines[message].is_cataloged() {
            self.origins.remove(message);
        }
        self.messages.release(message, take)
    }

    /// Hides a message from every later search.
    pub(crate) fn claim(&mut self, message: u32) -> Claim {
        self.unqueue(message);
        self.messages.lines[message].place = Place::Claimed;
        self.origins.add(&mut self.messages, message);
        Claim(self.messages.lines.handle(message))
    }

    pub(crate) fn claimed(&self, claim: Claim) -> Result<u32, Error> {
        let message = self.messages.lines.get(claim.0).filter(|it| it.place == Place::Claimed);
        message.map(|_| claim.index()).ok_or(Error::StaleHandle(Object::Claim))
    }

    /// Brings `origins` up to date for the queue whose inboxes start at `first`.
    pub(crate) fn catch_up(&mut self, first: u16) {
        for inbox in self.inboxes(Some(first)) {
            for list in self.unclaimed(inbox) {
                self.origins.catch_up(&mut self.messages, list);
            }
        }
    }

    /// The message that the request `sender` of a link's peer can still withdraw.
    pub(crate) fn sent_by(&mut self, first_inbox: u16, link: u32, sender: u32) -> Option<u32> {
        self.catch_up(first_inbox);
        self.origins.sent_by(&self.messages, link, sender)
    }

    /// Notes that a message's link has ended. If it is not whole, `error` is why.
    pub(crate) fn orphan(&mut self, message: u32, error: Error) {
        self.messages.lines[message].link = NONE;
        if let Some(rest) = self.messages.rest_mut(message) {
            (rest.sender, rest.status) = (None, if rest.is_whole() { Ok(()) } else { Err(error) });
        }
        self.origins.add(&mut self.messages, message);
    }

    /// The source of the oldest orphan that is not claimed, among the sources that `may_go`.
    pub(crate) fn first_departed(&self, may_go: impl Fn(PeerId) -> bool) -> Option<PeerId> {
        self.origins.first_departed(&self.messages, may_go)
    }

    /// Renames a source among an inbox's messages, and returns how many of those are orphans.
    pub(crate) fn rename(&mut self, inbox: u16, from: PeerId, to: PeerId) -> u32 {
        let (mut renamed, mut orphans) = (List::EMPTY, 0);
        while let Some(index) = self.unclaimed(inbox).iter().find_map(List::first) {
            self.unqueue(index);
            renamed.push(&mut self.messages.lines, index);
            let message = &mut self.messages.lines[index];
            message.place = Place::Fresh;
            if message.source == from {
                message.source = to;
                if message.link == NONE {
                    self.origins.add(&mut self.messages, index);
                    orphans += 1;
                }
            }
        }
        self.inboxes[usize::from(inbox)].unexpected.fresh = renamed;
        orphans
    }
}
