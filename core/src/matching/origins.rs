//! Finding unexpected messages by where they came from, so that the end of one link, or the
//! withdrawal of one message, takes no walk over all.
//!
//! Messages enter this catalog only when someone next asks, so on each list those that are in it
//! come first. An orphan is always in it.

use super::message::{Message, Messages, Place};
use crate::handle::PeerId;
use crate::storage::{Arena, List, Multimap, NONE};

/// Every orphan that may be dropped is under this key, in the order of their links' ends.
const ORPHANS: [u64; 2] = [NONE as u64, 0];

/// Where a message came from: its link while that lasts, and then its source.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    Link(u32),
    Departed(PeerId),
}

impl Origin {
    pub(crate) fn of(message: &Message) -> Self {
        if message.link == NONE { Self::Departed(message.source) } else { Self::Link(message.link) }
    }

    fn key(self) -> [u64; 2] {
        match self {
            Self::Link(link) => [link.into(), 0],
            Self::Departed(source) => [source.to_bits(), 1],
        }
    }
}

pub(crate) struct Origins<'s> {
    by_origin: Multimap<'s>,
    /// By the link and the request of a sender that waits; and [`ORPHANS`].
    by_sender: Multimap<'s>,
}

impl<'s> Origins<'s> {
    pub(super) const fn room(messages: u32) -> u64 {
        2 * Multimap::room(messages)
    }

    pub(super) fn new(arena: &mut Arena<'s>, messages: u32) -> Self {
        let [by_origin, by_sender] = [(); 2].map(|()| Multimap::new(arena, messages));
        Self { by_origin, by_sender }
    }

    /// Enters a message, or enters it again after a change.
    pub(super) fn add(&mut self, messages: &mut Messages<'_>, index: u32) {
        self.remove(index);
        let (sender, message) = (messages.rest(index).sender, &mut messages.lines[index]);
        message.mark_cataloged();
        self.by_origin.insert(index, Origin::of(message).key());
        match (message.link, sender) {
            _ if message.place == Place::Claimed => {}
            (NONE, _) => self.by_sender.insert(index, ORPHANS),
            (link, Some(sender)) => self.by_sender.insert(index, [link.into(), sender.into()]),
            _ => {}
        }
    }

    pub(super) fn remove(&mut self, index: u32) {
        self.by_origin.remove(index);
        self.by_sender.remove(index);
    }

    pub(super) fn catch_up(&mut self, messages: &mut Messages<'_>, list: List) {
        let mut next = list.start_of_suffix(&messages.lines, |message| !message.is_cataloged());
        while let Some(message) = next {
            self.add(messages, message);
            next = messages.lines.after(message);
        }
    }

    /// The first message that may be of this origin.
    pub(crate) fn first(&self, origin: Origin) -> Option<u32> {
        self.by_origin.first(origin.key())
    }

    pub(crate) fn after(&self, message: u32) -> Option<u32> {
        self.by_origin.after(message)
    }

    /// The unclaimed message of a sender's request, while that waits for an answer.
    pub(super) fn sent_by(&self, messages: &Messages<'_>, link: u32, sender: u32) -> Option<u32> {
        self.by_sender.find([link.into(), sender.into()], |message| {
            messages.lines[message].link == link && messages.rest(message).sender == Some(sender)
        })
    }

    pub(super) fn first_departed(
        &self,
        messages: &Messages<'_>,
        may_go: impl Fn(PeerId) -> bool,
    ) -> Option<PeerId> {
        let orphan = self.by_sender.find(ORPHANS, |message| {
            let Message { link, source, .. } = messages.lines[message];
            link == NONE && may_go(source)
        });
        Some(messages.lines[orphan?].source)
    }
}
