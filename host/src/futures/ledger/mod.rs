//! Pairing completions with futures. Each operation gets a ticket, which grows with the order of
//! posting and is the operation's context in the engine.

mod handover;

use std::collections::BTreeMap;
use std::task::Waker;

use selvedge_core::Action;

use self::handover::{Filter, Parcel};
use crate::{
    Buffer, Completion, CompletionQueueId, Endpoint, ErrorKind, Flags, Misuse, OpId, Rejected,
    Request,
};

pub(super) type Ticket = u64;

/// Where a future's own buffer is.
enum Stage {
    Posted(OpId),
    Ended(Completion),
    /// A receive that found a parcel waiting, and so never went to the engine.
    Idle(Buffer),
}

/// A future that is alive.
pub(super) struct Entry {
    stage: Stage,
    /// The caller's context.
    context: u64,
    waker: Option<Waker>,
    /// What it accepts, if it is a receive.
    filter: Option<Filter>,
    /// The parcel that it delivers, in place of whatever the engine gives it.
    parcel: Option<Ticket>,
}

impl Entry {
    fn cancel(&self, endpoint: &mut Endpoint) -> bool {
        match *self {
            Self { stage: Stage::Posted(op), parcel: None, .. } => endpoint.cancel(op) == Ok(true),
            _ => false,
        }
    }
}

pub(super) struct Ledger {
    /// Where the futures' operations complete, and nothing else does.
    queue: CompletionQueueId,
    last_ticket: Ticket,
    entries: BTreeMap<Ticket, Entry>,
    /// By the ticket of the receive that the engine matched each with.
    parcels: BTreeMap<Ticket, Parcel>,
    /// To be woken once the lock is released.
    pub(super) woken: Vec<Waker>,
    /// The buffers of dropped futures, to be dropped then too.
    pub(super) unwanted: Vec<Buffer>,
}

impl Ledger {
    pub(super) fn new(queue: CompletionQueueId) -> Self {
        let (entries, parcels, woken, unwanted) = Default::default();
        Self { queue, last_ticket: 0, entries, parcels, woken, unwanted }
    }

    pub(super) fn post(
        &mut self,
        endpoint: &mut Endpoint,
        mut request: Request<'_>,
    ) -> Result<Ticket, Rejected> {
        let work = &mut request.work;
        let is_plain =
            !work.flags.contains(Flags::MULTI) && work.trigger.is_none() && work.counter.is_none();
        let filter = match work.action {
            Action::Receive if is_plain => Some(Filter::of(work)),
            Action::Receive | Action::ReceiveOn(_) | Action::ReceiveClaimed(_) => {
                return Err(request.reject(ErrorKind::Invalid(Misuse::NotAFuture)));
            }
            _ => None,
        };
        self.last_ticket += 1;
        let ticket = self.last_ticket;
        let context = std::mem::replace(&mut work.context, ticket);
        work.flags -= Flags::SILENT;
        work.completions = Some(self.queue);
        let parcel = filter.and_then(|filter| self.stray_for(endpoint, &filter));
        let stage = match parcel {
            Some(_) => Stage::Idle(request.into_destination()?),
            None => Stage::Posted(endpoint.post(request)?),
        };
        self.entries.insert(ticket, Entry { stage, context, waker: None, filter, parcel: None });
        parcel.inspect(|&parcel| self.assign(parcel, ticket));
        Ok(ticket)
    }

    /// Gives the completions that have come to their futures, and says whether there were any.
    pub(super) fn collect(&mut self, endpoint: &mut Endpoint) -> bool {
        let any = endpoint.has_completions(self.queue);
        while let Some(completion) = endpoint.next_completion(self.queue) {
            let ticket = completion.context;
            self.land(ticket, &completion);
            if let Some(entry) = self.entries.get_mut(&ticket) {
                entry.stage = Stage::Ended(completion);
                self.woken.extend(entry.waker.take());
                continue;
            }
            if let Err(error) = completion.result() {
                log::debug!("the {:?} of a dropped future failed: {error}", completion.kind);
            }
            self.unwanted.extend(completion.buffer);
        }
        any
    }

    /// A future's completion, if it has one. That ends its entry.
    pub(super) fn take(&mut self, ticket: Ticket) -> Option<Completion> {
        let entry = self.entries.get(&ticket)?;
        let in_flight = entry.parcel.is_some_and(|parcel| !self.parcels[&parcel].has_landed());
        if in_flight || matches!(entry.stage, Stage::Posted(_)) {
            return None;
        }
        let Entry { stage, context, waker, parcel, .. } = self.entries.remove(&ticket)?;
        self.woken.extend(waker);
        let mut completion = match (stage, parcel.and_then(|parcel| self.parcels.remove(&parcel))) {
            (Stage::Ended(own), None) => own,
            (Stage::Ended(own), Some(parcel)) => parcel.deliver(own.buffer?)?,
            (Stage::Idle(buffer), parcel) => parcel?.deliver(buffer)?,
            (Stage::Posted(_), _) => unreachable!("it has ended"),
        };
        completion.report.context = context;
        Some(completion)
    }

    pub(super) fn park(&mut self, ticket: Ticket, waker: Waker) -> Option<Waker> {
        self.entries.get_mut(&ticket)?.waker.replace(waker)
    }

    pub(super) fn cancel(&mut self, endpoint: &mut Endpoint, ticket: Ticket) -> bool {
        let Some(entry) = self.entries.get_mut(&ticket) else { return false };
        let cancelled = entry.cancel(endpoint);
        // It takes no parcel either.
        entry.filter.take_if(|_| cancelled);
        cancelled
    }

    /// Forgets a future that was dropped, and returns what it held.
    pub(super) fn abandon(&mut self, endpoint: &mut Endpoint, ticket: Ticket) -> Option<Entry> {
        if self.entries[&ticket].filter.is_some()
            && let Some(parcel) = self.give_up_message(endpoint, ticket)
        {
            self.hand_on(endpoint, parcel, ticket);
        }
        self.entries.remove(&ticket)
    }

    pub(super) fn wake_all(&mut self) {
        self.woken.extend(self.entries.values_mut().filter_map(|entry| entry.waker.take()));
    }
}
