//! Handing on the message of a receive that was dropped after its match.
//!
//! The engine cannot undo a match, so the message becomes a parcel: a copy that is kept here until
//! a future delivers it. It goes to the next receive that fits. If that one has matched a later
//! message, it takes the parcel all the same, and its own message is handed on in turn.
//!
//! Nothing is copied or searched unless a receive is dropped after its match.

use std::ops::Bound;

use selvedge_core::Work;

use super::{Entry, Ledger, Stage, Ticket};
use crate::{Awaited, Buffer, Completion, Effect, Endpoint, ErrorKind, Flags, PeerId, Report};

/// What a receive accepts.
#[derive(Clone, Copy)]
pub(super) struct Filter {
    source: PeerId,
    tag: Option<u64>,
    ignore: u64,
}

/// A message's source and tag, and the receive that the engine matched it with.
#[derive(Clone, Copy)]
pub(super) struct Label {
    pub(super) source: PeerId,
    tag: Option<u64>,
    pub(super) ticket: Ticket,
    filter: Filter,
}

pub(super) struct Parcel {
    pub(super) label: Label,
    /// None while its bytes are on their way.
    landed: Option<Completion>,
    /// None while it is a stray, which waits for a receive.
    pub(super) taker: Option<Ticket>,
    /// The receive that had it last. Only later ones may take it.
    pub(super) giver: Ticket,
}

impl Filter {
    pub(super) fn of(work: &Work<'_>) -> Self {
        let tag = work.flags.contains(Flags::TAGGED).then_some(work.tag);
        Self { source: work.peer, tag, ignore: work.ignore }
    }

    /// What a receive would have given, had its time run out before any match.
    pub(super) fn timed_out(&self, own: Completion) -> Option<Completion> {
        let mut report = own.report;
        (report.status, report.peer) = (Err(ErrorKind::TimedOut), self.source);
        (report.tag, report.data, report.len, report.cut_off) = (self.tag.unwrap_or(0), 0, 0, 0);
        (report.flags, report.effect) = (report.flags - Flags::DATA, Effect::None);
        Some(Completion::of(report, own.buffer?))
    }

    pub(super) fn accepts(&self, endpoint: &Endpoint, label: &Label) -> bool {
        let source = |peer| endpoint.raw.look().peer_source(peer).ok();
        let significant = |tag: Option<u64>| tag.map(|tag| tag & !self.ignore);
        significant(self.tag) == significant(label.tag)
            && (self.source == PeerId::ANY
                || source(self.source).is_some_and(|named| Some(named) == source(label.source)))
    }
}

fn has_message(report: &Report) -> bool {
    matches!(report.status, Ok(()) | Err(ErrorKind::Truncated))
}

impl Parcel {
    pub(super) fn has_landed(&self) -> bool {
        self.landed.is_some()
    }

    /// The completion that `buffer`'s receive would have had.
    pub(super) fn deliver(self, mut buffer: Buffer) -> Option<Completion> {
        let mut completion = self.landed?;
        let report = &mut completion.report;
        let copied = buffer.copy_from(completion.buffer.as_ref()?);
        if copied < report.len {
            report.cut_off += (report.len - copied) as u64;
            (report.len, report.status) = (copied, Err(ErrorKind::Truncated));
        }
        completion.buffer = Some(buffer);
        Some(completion)
    }
}

impl Ledger {
    /// The oldest stray that a new receive accepts and can have at once, and its report.
    pub(super) fn stray_for(
        &mut self,
        endpoint: &Endpoint,
        filter: &Filter,
    ) -> Option<(Ticket, Report)> {
        for Parcel { label, landed, taker, .. } in self.parcels.values() {
            if taker.is_none()
                && !self.held.contains(&label.source)
                && filter.accepts(endpoint, label)
            {
                let is_behind = self.is_behind(endpoint, Ticket::MAX, filter, label.source);
                match landed {
                    Some(landed) if !is_behind => return Some((label.ticket, landed.report)),
                    _ => self.held.push(label.source),
                }
            }
        }
        None
    }

    pub(in crate::futures) fn drop_messages_from(&mut self, peer: PeerId) {
        self.parcels.retain(|_, parcel| parcel.taker.is_some() || parcel.label.source != peer);
        self.held.retain(|&held| held != peer);
    }

    pub(super) fn assign(&mut self, parcel: Ticket, taker: Ticket) {
        if let (Some(found), Some(entry)) =
            (self.parcels.get_mut(&parcel), self.entries.get_mut(&taker))
        {
            (found.taker, entry.parcel) = (Some(taker), Some(parcel));
            self.woken.extend(entry.waker.take());
        }
    }

    /// Fills the parcel of a receive that has ended, and says whether there is one. A stray whose
    /// sender died halfway is forgotten, as the engine forgets an unexpected message.
    pub(super) fn land(&mut self, ticket: Ticket, completion: &Completion) -> bool {
        let Some(parcel) = self.parcels.get_mut(&ticket) else { return false };
        parcel.landed = Some(completion.duplicate());
        match parcel.taker.and_then(|taker| self.entries.get_mut(&taker)) {
            // Others may be behind it.
            Some(taker) if taker.deadline.is_some() => self.wake_all(),
            Some(taker) => self.woken.extend(taker.waker.take()),
            None if has_message(completion) => {}
            None => drop(self.parcels.remove(&ticket)),
        }
        true
    }

    /// The message that a receive would deliver, if it has one.
    pub(super) fn label_of(&self, endpoint: &Endpoint, ticket: Ticket) -> Option<Label> {
        let entry = &self.entries[&ticket];
        let filter = entry.filter?;
        let (source, tag) = match (entry.parcel, &entry.stage) {
            (Some(parcel), _) => return Some(self.parcels[&parcel].label),
            (None, Stage::Ended(own)) if has_message(own) => {
                (own.peer, own.flags.contains(Flags::TAGGED).then_some(own.tag))
            }
            (None, &Stage::Posted(op)) => {
                let pending = endpoint.raw.look().pending_op(op)?;
                (pending.waits_for != Awaited::Message).then_some((pending.peer, pending.tag))?
            }
            _ => return None,
        };
        Some(Label { source, tag, ticket, filter })
    }

    /// Leaves a receive with no message and unable to match one. Returns the stray that it had.
    pub(super) fn give_up_message(
        &mut self,
        endpoint: &mut Endpoint,
        ticket: Ticket,
    ) -> Option<Ticket> {
        let Some(label) = self.label_of(endpoint, ticket) else {
            self.entries[&ticket].cancel(endpoint);
            return None;
        };
        if let Entry { parcel: Some(_), deadline: Some(_), .. } = self.entries[&ticket] {
            // Others may be behind it.
            self.wake_all();
        }
        let entry = self.entries.get_mut(&ticket)?;
        entry.parcel = None;
        let parcel = self.parcels.entry(label.ticket).or_insert_with(|| {
            let landed = if let Stage::Ended(own) = &entry.stage { Some(own) } else { None };
            Parcel { label, landed: landed.map(Completion::duplicate), taker: None, giver: ticket }
        });
        (parcel.taker, parcel.giver) = (None, ticket);
        if parcel.landed.as_ref().is_some_and(|landed| !has_message(landed)) {
            self.parcels.remove(&label.ticket);
            return None;
        }
        Some(label.ticket)
    }

    /// Offers a stray to each receive that was posted after `ticket`, in order.
    pub(super) fn hand_on(
        &mut self,
        endpoint: &mut Endpoint,
        mut stray: Ticket,
        mut ticket: Ticket,
    ) {
        loop {
            let label = self.parcels[&stray].label;
            if self.held.contains(&label.source) {
                return;
            }
            // Of two messages that one receive accepts, the engine gave it the older.
            let is_later = |held: Label| {
                held.ticket > label.ticket
                    && held.source == label.source
                    && label.filter.accepts(endpoint, &held)
            };
            let mut later = self.entries.range((Bound::Excluded(ticket), Bound::Unbounded));
            let Some((&taker, _)) = later.find(|&(&ticket, entry)| {
                entry.filter.is_some_and(|filter| filter.accepts(endpoint, &label))
                    && self.label_of(endpoint, ticket).is_none_or(is_later)
            }) else {
                return;
            };
            if self.label_of(endpoint, taker).is_none()
                && self.would_wait(endpoint, taker, &self.parcels[&stray])
            {
                return self.held.push(label.source);
            }
            let displaced = self.give_up_message(endpoint, taker);
            self.assign(stray, taker);
            let Some(displaced) = displaced else { return };
            (stray, ticket) = (displaced, taker);
        }
    }
}
