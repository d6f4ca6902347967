//! Turning a data call into one `Work`.
//!
//! Every call can take the general road: describe itself as a [`Call`], and let its flags be
//! translated. One-buffer messages on an endpoint with plain defaults try `short` first.

pub mod atomic;
pub mod deferred;
pub mod message;
mod peek;
pub mod rma;
mod short;
mod side;

use std::sync::atomic::Ordering::Relaxed;

use selvedge::raw::{Action, Span, Work};
use selvedge::{CounterId, ErrorKind, Flags, Limit, MAX_BUFFERS, OpId, PeerId, Trigger};

use self::side::LEVELS;
pub use self::side::{RECEIVE_DEFAULTS, Side, TRANSMIT_DEFAULTS};
use crate::abi::*;
use crate::engine::Entered;
use crate::errno::{Errno, Required, Result, counted, ensure, only};
use crate::objects::counter::Counter;
use crate::objects::endpoint::{Endpoint, Role};
use crate::objects::inspect;

/// Flags that say nothing new about a call, and that programs pass to calls of both directions.
const IDLE: u64 = FI_MORE | FI_REMOTE_CQ_DATA | FI_SEND | FI_RECV | FI_MSG | FI_TAGGED;

/// A data call, apart from its action and its buffers.
#[derive(Clone, Copy, Default)]
pub struct Call {
    address: u64,
    context: usize,
    flags: u64,
    data: u64,
    /// The tag and the bits of it to ignore.
    tag: Option<(u64, u64)>,
    /// One of the `inject` calls, which never report success.
    silent: bool,
    deferred: Option<Deferral>,
}

/// What deferred work adds to a call.
#[derive(Clone, Copy)]
struct Deferral {
    trigger: Trigger,
    /// The counter to raise when it ends.
    counter: Option<CounterId>,
    /// Where to leave its handle, before another thread can see it end and free that place.
    handle: Ptr<u64>,
}

impl Call {
    fn new(address: u64, context: usize, flags: u64) -> Self {
        Self { address, context, flags, ..Self::default() }
    }

    /// The capability that a message needs.
    fn kind(&self) -> u64 {
        if self.tag.is_some() { FI_TAGGED } else { FI_MSG }
    }

    fn with_data(self, data: u64) -> Self {
        Self { flags: self.flags | FI_REMOTE_CQ_DATA, data, ..self }
    }

    /// An inject has no context, so it cannot be triggered. Only a counter can show its level.
    fn injected(self, side: &Side) -> Self {
        let idle = FI_TRIGGER | if side.is_counted() { 0 } else { LEVELS };
        Self { flags: self.flags & !idle | FI_INJECT, silent: true, ..self }
    }
}

type Spans<const N: usize = MAX_BUFFERS> = heapless::Vec<Span, N>;

fn spans(buffers: Ptr<iovec>, count: usize) -> Result<Spans> {
    ensure(count <= MAX_BUFFERS, FI_EINVAL)?;
    let buffers = buffers.slice(count).required()?.iter();
    buffers.map(|buffer| buffer.iov_base.span(buffer.iov_len).required()).collect()
}

/// What a data call returns.
#[inline(always)]
fn posted(body: impl FnOnce() -> Result<OpId>) -> isize {
    counted(|| body().map(|_| 0))
}

/// Programs retry at once when told to try again, so make the progress that frees room.
#[cold]
fn refused(engine: &mut Entered<'_>, error: ErrorKind) -> Errno {
    if let ErrorKind::TryAgain(_) = error {
        engine.progress();
    }
    error.into()
}

impl Endpoint {
    /// A send or access that takes the endpoint's flags.
    fn call(&self, address: u64, context: usize) -> Call {
        Call::new(address, context, self.transmit.defaults())
    }

    /// A receive that takes the endpoint's flags.
    fn receive_call(&self, address: u64, context: usize, tag: Option<(u64, u64)>) -> Call {
        let single = tag.is_some() && self.caps & FI_TAGGED_MULTI_RECV == 0;
        let flags = self.receive.defaults() & if single { !FI_MULTI_RECV } else { !0 };
        Call { tag, ..Call::new(address, context, flags) }
    }

    /// Call it inside the engine.
    #[inline(always)]
    fn peer(&self, address: u64) -> Result<PeerId> {
        let peer = inspect(&self.peers, |peers| peers.as_ref().map(|peers| peers.peer(address)));
        peer.ok_or(Errno(FI_EOPBADSTATE))?.required()
    }

    /// Without the capability, a receive's address is ignored.
    #[inline(always)]
    fn source(&self, address: u64, tagged: bool) -> Result<PeerId> {
        let directed = FI_DIRECTED_RECV | if tagged { FI_TAGGED_DIRECTED_RECV } else { 0 };
        match self.caps & directed != 0 && address != FI_ADDR_UNSPEC {
            true => self.peer(address),
            false => Ok(PeerId::ANY),
        }
    }

    /// Refuses a call that the endpoint was not opened for.
    #[inline(always)]
    fn require(&self, caps: u64) -> Result {
        ensure(caps & !self.able == 0, FI_EOPNOTSUPP)
    }

    /// Posts any send or access.
    #[inline(never)]
    fn initiate(&self, action: Action<'_>, buffers: &[Span], call: &Call) -> Result<OpId> {
        only(call.flags, TRANSMIT_DEFAULTS | IDLE | FI_RMA | FI_ATOMIC | FI_READ | FI_WRITE)?;
        let mut work = Work::new(action, self.id, PeerId::ANY, buffers);
        let has = |flag| call.flags & flag != 0;
        let reads = matches!(action, Action::Read(_));
        self.require(match action {
            Action::Write(_) => FI_RMA | FI_WRITE,
            Action::Read(_) => FI_RMA | FI_READ,
            Action::Atomic(atomic, _) => FI_ATOMIC | if atomic.fetch { FI_READ } else { FI_WRITE },
            _ => call.kind() | FI_SEND,
        })?;
        // The flag does not apply to a read. The engine refuses it on a fetching atomic.
        work.flags.set(Flags::DATA, has(FI_REMOTE_CQ_DATA) && !reads);
        work.flags.set(Flags::INJECT, has(FI_INJECT) && !reads);
        work.flags.set(Flags::FENCE, has(FI_FENCE));
        if has(FI_MATCH_COMPLETE) {
            work.flags |= Flags::MATCHED;
        } else if has(FI_DELIVERY_COMPLETE) {
            work.flags |= Flags::DELIVERED;
        } else if has(FI_TRANSMIT_COMPLETE) {
            work.flags |= Flags::ARRIVED;
        }
        work.data = call.data;
        self.post(work, call, &self.transmit, |call| self.peer(call.address))
    }

    /// Posts any receive.
    #[inline(never)]
    fn expect(&self, buffers: &[Span], call: &Call) -> Result<OpId> {
        only(call.flags, RECEIVE_DEFAULTS | IDLE)?;
        self.require(call.kind() | FI_RECV)?;
        let action = match self.role {
            Role::SharedReceives(queue, _) => Action::ReceiveOn(queue),
            _ => Action::Receive,
        };
        let mut work = Work::new(action, self.id, PeerId::ANY, buffers);
        if call.flags & FI_MULTI_RECV != 0 {
            (work.flags, work.minimum) = (Flags::MULTI, self.min_multi_recv.load(Relaxed));
        }
        self.post(work, call, &self.receive, |call| self.source(call.address, call.tag.is_some()))
    }

    /// Adds what all calls share: the tag, the peer, when to start and whom to tell.
    #[inline(always)]
    fn post(
        &self,
        mut work: Work<'_>,
        call: &Call,
        side: &Side,
        peer: impl FnOnce(&Call) -> Result<PeerId>,
    ) -> Result<OpId> {
        let asks_completion = call.flags & FI_COMPLETION != 0;
        work.flags.set(Flags::TAGGED, call.tag.is_some());
        work.flags.set(Flags::SILENT, call.silent || (side.is_selective() && !asks_completion));
        ((work.tag, work.ignore), work.context) =
            (call.tag.unwrap_or_default(), call.context as u64);
        // Deferred work comes through `fi_control`.
        let mut engine =
            if call.deferred.is_some() { self.engine.control() } else { self.engine.enter() }?;
        if let Some(Deferral { trigger, counter, .. }) = call.deferred {
            (work.trigger, work.counter) = (Some(trigger), counter);
            let twice = counter.is_some_and(|counter| self.is_counted_by(counter));
            work.flags.set(Flags::SILENT, !asks_completion);
            work.flags.set(Flags::UNCOUNTED, !asks_completion || twice);
        } else if call.flags & FI_TRIGGER != 0 {
            work.trigger = Some(self.trigger(call.context)?);
        }
        work.peer = peer(call)?;
        let op = engine.post(work).map_err(|error| refused(&mut engine, error))?;
        if call.silent && !engine.keeps_inject(op) {
            return Err(refused(&mut engine, ErrorKind::TryAgain(Limit::Injects)));
        }
        call.deferred.inspect(|deferral| deferral.handle.set(op.to_bits()));
        Ok(op)
    }

    fn trigger(&self, context: usize) -> Result<Trigger> {
        let context: &fi_triggered_context = Ptr::from_context(context).get().required()?;
        ensure(context.event_type == FI_TRIGGER_THRESHOLD, FI_ENOSYS)?;
        let fi_trigger_threshold { cntr, threshold } = context.trigger.threshold;
        Ok(Trigger::at(Counter::id_in(&self.domain, cntr)?, threshold as u64))
    }
}
