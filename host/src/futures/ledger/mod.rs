//! Pairing completions with futures. Each operation gets a ticket, which grows with the order of
//! posting and is the operation's context in the engine.

mod handover;
mod holding;

use std::collections::BTreeMap;
use std::task::Waker;

use selvedge_core::Action;

use self::handover::{Filter, Parcel};
use crate::{
    Buffer, Completion, CompletionQueueId, Endpoint, ErrorKind, Flags, Misuse, OpId, PeerId,
    Rejected, Request,
};

pub(super) type Ticket = u64;

/// Set in every ticket, which keeps them apart from the contexts that programs choose.
const TICKET_BIT: Ticket = 1 << 63;

/// Where a future's own buffer is.
enum Stage {
    Posted(OpId),
    /// So is a receive that found a parcel waiting, and never went to the engine.
    Ended(Completion),
}

/// A future that is alive.
pub(super) struct Entry {
    stage: Stage,
    /// The caller's context.
    context: u64,
    deadline: Option<u64>,
    waker: Option<Waker>,
    /// It is a read or a fetch whose buffer the program may still be able to reach.
    fills_memory: bool,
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
    /// The senders whose strays are held back.
    held: Vec<PeerId>,
    /// To be woken once the lock is released.
    pub(super) woken: Vec<Waker>,
    /// The buffers of dropped futures, to be dropped then too.
    pub(super) unwanted: Vec<Buffer>,
}

impl Ledger {
    pub(super) fn new(queue: CompletionQueueId) -> Self {
        let (entries, parcels, held, woken, unwanted) = Default::default();
        Self { queue, last_ticket: TICKET_BIT, entries, parcels, held, woken, unwanted }
    }

    pub(super) fn post(
        &mut self,
        endpoint: &mut Endpoint,
        mut request: Request<'_>,
    ) -> Result<Ticket, Rejected> {
        let fills_memory = request.may_fetch_into_memory();
        let work = &mut request.work;
        let is_plain = !work.is_strided()
            && !work.flags.contains(Flags::MULTI)
            && work.trigger.is_none()
            && work.counter.is_none();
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
        let deadline = work.deadline;
        work.flags -= Flags::SILENT;
        work.completions = Some(self.queue);
        let parcel = filter.and_then(|filter| self.stray_for(endpoint, &filter));
        let stage = match parcel {
            Some((_, report)) => Stage::Ended(Completion::of(report, request.into_destination()?)),
            None => Stage::Posted(endpoint.post(request)?),
        };
        let entry =
            Entry { stage, context, deadline, waker: None, fills_memory, filter, parcel: None };
        self.entries.insert(ticket, entry);
        parcel.inspect(|&(parcel, _)| self.assign(parcel, ticket));
        Ok(ticket)
    }

    /// Gives the completions that have come to their futures, and says whether there were any.
    pub(super) fn collect(&mut self, endpoint: &mut Endpoint) -> bool {
        let any = endpoint.has_completions(self.queue);
        // A release cancels receives, whose completions must be collected too.
        while self.collect_once(endpoint) {
            self.release(endpoint, None);
        }
        any
    }

    /// Says whether a parcel landed.
    fn collect_once(&mut self, endpoint: &mut Endpoint) -> bool {
        let mut landed = false;
        while let Some(completion) = endpoint.next_completion(self.queue) {
            let ticket = completion.context;
            landed |= self.land(ticket, &completion);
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
        landed
    }

    /// A future's completion, if it has one. That ends its entry.
    pub(super) fn take(&mut self, endpoint: &mut Endpoint, ticket: Ticket) -> Option<Completion> {
        if let Stage::Posted(_) = self.entries.get(&ticket)?.stage {
            return None;
        }
        self.release(endpoint, Some(ticket));
        let (waits, deadline) = (self.must_wait(endpoint, ticket), self.entries[&ticket].deadline);
        let entry = match waits {
            false => self.entries.remove(&ticket)?,
            true if endpoint.raw.enter().is_past_or_remind(deadline?) => {
                self.abandon(endpoint, ticket)?
            }
            true => return None,
        };
        self.woken.extend(entry.waker);
        let Stage::Ended(own) = entry.stage else { unreachable!("it has ended") };
        let mut completion = match entry.parcel {
            Some(parcel) => self.parcels.remove(&parcel)?.deliver(own.buffer?)?,
            None if waits => entry.filter?.timed_out(own)?,
            None => own,
        };
        completion.report.context = entry.context;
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

    /// A future's operation while the engine has it, and whether it is a receive.
    pub(super) fn posted(&self, ticket: Ticket) -> Option<(OpId, bool)> {
        let entry = self.entries.get(&ticket)?;
        if let Stage::Posted(op) = entry.stage { Some((op, entry.filter.is_some())) } else { None }
    }

    pub(super) fn fills_memory(&self, ticket: Ticket) -> bool {
        self.entries[&ticket].fills_memory
    }

    /// Forgets a future that was dropped, and returns what it held.
    pub(super) fn abandon(&mut self, endpoint: &mut Endpoint, ticket: Ticket) -> Option<Entry> {
        if self.entries[&ticket].filter.is_some()
            && let Some(parcel) = self.give_up_message(endpoint, ticket)
        {
            self.hand_on(endpoint, parcel, ticket);
        }
        if let Entry { stage: Stage::Posted(op), fills_memory: true, .. } = self.entries[&ticket]
            && !endpoint.raw.enter().discard_fetched(op)
        {
            // The peer has the buffer, and the transport needs a moment to take it back.
            let _ = endpoint.cancel(op);
            self.unwanted.extend(endpoint.wait_for(op).ok().and_then(|it| it.buffer));
        }
        self.entries.remove(&ticket)
    }

    pub(super) fn wake_all(&mut self) {
        self.woken.extend(self.entries.values_mut().filter_map(|entry| entry.waker.take()));
    }
}
