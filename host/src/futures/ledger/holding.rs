//! Holding back the strays of a sender whose message is still on its way.
//!
//! That sender may have frozen, so a receive with no message does not wait for it: it stays with
//! the engine, where other senders and its deadline can end it. Meanwhile none of the sender's
//! strays is handed on. They are dealt out in order when the message lands, or when a receive is
//! about to deliver another of that sender's, which must not overtake them.

use super::handover::{Filter, Parcel};
use super::{Ledger, Ticket};
use crate::{Endpoint, PeerId};

impl Ledger {
    /// Whether an earlier receive waits for a parcel from `source` that `filter` accepts, and may
    /// time out. The parcel would then be due to this receive, which must not deliver a later one.
    pub(super) fn is_behind(
        &self,
        endpoint: &Endpoint,
        ticket: Ticket,
        filter: &Filter,
        source: PeerId,
    ) -> bool {
        let may_give_up = |taker| taker < ticket && self.entries[&taker].deadline.is_some();
        self.parcels.values().any(|parcel| {
            !parcel.has_landed()
                && parcel.label.source == source
                && parcel.taker.is_some_and(may_give_up)
                && filter.accepts(endpoint, &parcel.label)
        })
    }

    /// Whether a receive could not deliver `parcel` yet.
    pub(super) fn would_wait(&self, endpoint: &Endpoint, ticket: Ticket, parcel: &Parcel) -> bool {
        let is_behind = |filter| self.is_behind(endpoint, ticket, &filter, parcel.label.source);
        !parcel.has_landed() || self.entries[&ticket].filter.is_some_and(is_behind)
    }

    /// Whether a receive that the engine is done with cannot deliver its message yet.
    pub(super) fn must_wait(&self, endpoint: &Endpoint, ticket: Ticket) -> bool {
        let entry = &self.entries[&ticket];
        match (entry.parcel, entry.filter) {
            (Some(parcel), _) => self.would_wait(endpoint, ticket, &self.parcels[&parcel]),
            (None, Some(filter)) if !self.parcels.is_empty() => self
                .label_of(endpoint, ticket)
                .is_some_and(|own| self.is_behind(endpoint, ticket, &filter, own.source)),
            _ => false,
        }
    }

    /// Deals out what it can of every held sender's strays. `ending` is about to deliver.
    pub(super) fn release(&mut self, endpoint: &mut Endpoint, ending: Option<Ticket>) {
        if self.held.is_empty() {
            return;
        }
        let sender = ending.and_then(|it| self.label_of(endpoint, it)).map(|label| label.source);
        for source in std::mem::take(&mut self.held) {
            let through = ending.filter(|_| sender == Some(source));
            // The end of another sender's message changes nothing for this one.
            if through != ending || !self.deal(endpoint, source, through) {
                self.held.push(source);
            }
        }
    }

    /// Gives each receive in turn the oldest of `source`'s strays that is due to it. Returns false
    /// at a receive after `through` that has no message, and would have to wait for the stray.
    fn deal(&mut self, endpoint: &mut Endpoint, source: PeerId, through: Option<Ticket>) -> bool {
        for ticket in Vec::from_iter(self.entries.keys().copied()) {
            let Some(filter) = self.entries[&ticket].filter else { continue };
            let own = self.label_of(endpoint, ticket);
            let Some((&stray, parcel)) = self.parcels.iter().find(|&(&stray, parcel)| {
                parcel.taker.is_none()
                    && parcel.label.source == source
                    && parcel.giver < ticket
                    && own.is_none_or(|own| own.source == source && stray < own.ticket)
                    && filter.accepts(endpoint, &parcel.label)
            }) else {
                continue;
            };
            let may_pass = own.is_none() && through.is_none_or(|last| last < ticket);
            if may_pass && self.would_wait(endpoint, ticket, parcel) {
                return false;
            }
            self.give_up_message(endpoint, ticket);
            self.assign(stray, ticket);
        }
        true
    }
}
