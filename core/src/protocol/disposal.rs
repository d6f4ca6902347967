//! Letting unexpected messages go. It sends nothing, so it needs no transport.

use crate::connection::Connections;
use crate::credit::{ADAPTS, Credit};
use crate::error::Error;
use crate::handle::PeerId;
use crate::matching::{Matcher, Message, Origin, Place, Rest, Stored};
use crate::peer::Peers;
use crate::storage::NONE;

/// The unexpected messages, with the links and the peers that they hold.
pub(crate) struct Disposal<'a, 's> {
    pub(crate) matcher: &'a mut Matcher<'s>,
    pub(crate) connections: &'a mut Connections<'s>,
    pub(crate) peers: &'a mut Peers<'s>,
}

impl Disposal<'_, '_> {
    /// Forgets a message without a word to its sender.
    pub(crate) fn drop_message(&mut self, index: u32) {
        let message = self.matcher.messages.lines()[index];
        let rest = self.matcher.remove(index, &mut |_, _| {});
        self.let_go(index, &message, &rest);
    }

    /// Gives back what a message held: its credit, and an orphan's hold on its source's entry.
    pub(super) fn let_go(&mut self, index: u32, message: &Message, rest: &Rest) {
        match self.connections.get_mut(message.link) {
            Some(connection) if ADAPTS && matches!(rest.stored, Stored::AtSender(_)) => {
                connection.count_held(rest.total, -1)
            }
            Some(connection) => connection.end_landing(index),
            None => self.peers.add_users(message.source, -1),
        }
        self.connections.release(message.link, Credit::Chunks, rest.chunks());
        self.connections.release(message.link, Credit::Envelopes, 1);
    }

    /// Frees an ended link of its messages. Those that are whole become orphans, and so does one
    /// that is claimed, so that its receive can report `error`.
    pub(crate) fn orphan_messages(&mut self, link: u32, error: Error) {
        self.matcher.catch_up(self.connections[link].inbox);
        self.for_each_from(Origin::Link(link), &mut |this, index, message| {
            let rest = this.matcher.messages.rest(index);
            if !rest.is_whole() && message.place != Place::Claimed {
                return this.drop_message(index);
            }
            this.connections.hold(NONE, Credit::Chunks, rest.chunks());
            this.connections.hold(NONE, Credit::Envelopes, 1);
            this.peers.add_users(message.source, 1);
            this.let_go(index, message, &rest);
            this.matcher.orphan(index, error);
        });
    }

    /// Drops a source's orphans, perhaps apart from those that are claimed, and returns how many.
    pub(crate) fn drop_orphans(&mut self, source: PeerId, claimed_too: bool) -> u32 {
        let mut count = 0;
        self.for_each_from(Origin::Departed(source), &mut |this, index, message| {
            if claimed_too || message.place != Place::Claimed {
                this.drop_message(index);
                count += 1;
            }
        });
        count
    }

    fn for_each_from(&mut self, origin: Origin, action: &mut dyn FnMut(&mut Self, u32, &Message)) {
        let mut next = self.matcher.origins.first(origin);
        while let Some(index) = next {
            let matcher = &self.matcher;
            let message = matcher.messages.lines()[index];
            next = matcher.origins.after(index);
            if Origin::of(&message) == origin {
                action(self, index, &message);
            }
        }
    }
}
