//! The safe domain: it keeps each buffer for as long as the engine can touch it.

use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use selvedge_core::{Action, Span, Work};

use super::completion::explain;
use super::request::Bytes;
use super::{Buffer, Completion, Rejected, Request};
use crate::wait::{self, Drive, sealed};
use crate::{
    Address, AddressTableId, Binding, Change, Claim, CompletionQueueId, Config, CounterId, Counts,
    EndpointId, ErrorKind, Flags, Key, Limit, Limits, MAX_BUFFERS, Misuse, OpId, Peek, Peeked,
    PeerId, PeerLost, Pending, Progress, ReceiveQueueId, RegionId, Registration, Report, Result,
    Rights, Route, Statistics, Usage, raw,
};

/// Endpoints, address tables, queues, counters and regions, for one thread at a time, at no cost
/// in locks. Most programs need only an [`Endpoint`](super::Endpoint), which has one inside.
///
/// Dropping it closes its endpoints, which waits a bounded time for accepted sends to leave.
#[repr(C)]
pub struct Domain {
    /// By operation index. It has room for all of them, so it never moves.
    lent: Vec<Option<Buffer>>,
    pub(crate) raw: raw::Domain,
    /// By region index.
    registered: Vec<Option<Buffer>>,
}

/// Passes calls through to the engine.
macro_rules! forward {
    ($($(#[$doc:meta])* fn $name:ident($(&$mut:ident)? $(; $argument:ident: $type:ty)*) -> $result:ty;)*) => {$(
        $(#[$doc])*
        #[inline]
        pub fn $name(&$($mut)? self $(, $argument: $type)*) -> Result<$result> {
            Ok(self.raw.$name($($argument),*)?)
        }
    )*};
}

/// The spans of a list of buffers, or `None` if there are too many for any operation.
fn spans_of<'a>(parts: &[Buffer], room: &'a mut [Span; 3 * MAX_BUFFERS]) -> Option<&'a [Span]> {
    let spans = room.get_mut(..parts.len())?;
    spans.iter_mut().zip(parts).for_each(|(span, part)| *span = part.span());
    Some(spans)
}

/// Whether the engine would write into `len` bytes of buffers for this action.
#[inline(always)]
fn fills(action: &Action<'_>, len: impl FnOnce() -> usize) -> bool {
    match action {
        Action::Send | Action::Write(_) | Action::CounterSet(_) | Action::CounterAdd(_) => false,
        Action::Atomic(atomic, ranges) => {
            let bytes = ranges.iter().fold(0u64, |bytes, range| bytes.saturating_add(range.len));
            atomic.fetch && len() as u64 > bytes.saturating_mul(atomic.inputs() as u64)
        }
        _ => true,
    }
}

#[inline(always)]
fn give_back(lent: &mut [Option<Buffer>], report: &Report) -> Option<Buffer> {
    lent.get_mut(report.op.index() as usize)
        .filter(|_| report.flags.contains(Flags::TRACKED))?
        .take()
}

#[inline(always)]
fn keep(table: &mut Vec<Option<Buffer>>, index: u32, buffer: ManuallyDrop<Buffer>) {
    #[cold]
    fn grow(table: &mut Vec<Option<Buffer>>, index: u32) -> &mut Option<Buffer> {
        table.resize_with(index as usize + 1, || None);
        &mut table[index as usize]
    }
    let place = if (index as usize) < table.len() {
        &mut table[index as usize]
    } else {
        grow(table, index)
    };
    // The place is empty, and not looking is faster.
    std::mem::forget(place.replace(ManuallyDrop::into_inner(buffer)));
}

impl Domain {
    /// Opens a domain.
    pub fn new(config: &Config) -> Result<Self> {
        // SAFETY: the raw domain is private, and nothing here moves its engine.
        let raw = unsafe { raw::Domain::new(config) }?;
        let mut lent = Vec::new();
        // Untouched capacity costs only address space. Without it, the table grows on demand.
        let _ = lent.try_reserve_exact(raw.limits().ops() as usize);
        Ok(Self { lent, raw, registered: Vec::new() })
    }

    /// Posts an operation on an endpoint. If it is accepted, it ends exactly once.
    #[inline(always)]
    pub fn post(&mut self, endpoint: EndpointId, request: Request<'_>) -> Result<OpId, Rejected> {
        let Request { mut work, bytes } = request;
        work.endpoint = endpoint;
        let buffer = match bytes {
            // If posting panics, the engine may have the buffer: leak it rather than free it.
            Bytes::Owned(buffer) => ManuallyDrop::new(buffer),
            Bytes::Borrowed(bytes) => {
                return self.inject(work, bytes).map_err(|error| Rejected { error, buffer: None });
            }
        };
        work.flags |= Flags::TRACKED;
        let posted = if fills(&work.action, || buffer.len()) && !buffer.is_writable() {
            Err(ErrorKind::Invalid(Misuse::ReadOnly))
        } else if let Some(parts) = buffer.parts() {
            self.post_list(&{ work }, parts)
        } else {
            self.post_spans(work, &[buffer.span()])
        };
        match posted {
            Ok(op) => {
                keep(&mut self.lent, op.index(), buffer);
                Ok(op)
            }
            Err(error) => Err(Rejected { error, buffer: Some(ManuallyDrop::into_inner(buffer)) }),
        }
    }

    #[inline(always)]
    pub(super) fn post_spans<'a>(
        &mut self,
        mut work: Work<'a>,
        spans: &'a [Span],
    ) -> Result<OpId, ErrorKind> {
        work.buffers = spans;
        self.raw.post(work)
    }

    #[inline(never)]
    fn post_list(&mut self, work: &Work<'_>, parts: &[Buffer]) -> Result<OpId, ErrorKind> {
        let mut room = Default::default();
        self.post_spans(
            *work,
            spans_of(parts, &mut room).ok_or(ErrorKind::Exceeds(Limit::Buffers))?,
        )
    }

    #[inline(always)]
    fn inject(&mut self, mut work: Work<'_>, bytes: &[u8]) -> Result<OpId, ErrorKind> {
        if fills(&work.action, || bytes.len()) {
            return Err(ErrorKind::Invalid(Misuse::ReadOnly));
        }
        if !matches!(work.action, Action::CounterSet(_) | Action::CounterAdd(_)) {
            work.flags |= Flags::INJECT;
        }
        // SAFETY: an inject only reads its bytes, and only during the call.
        self.post_spans(work, &[unsafe { Span::new(bytes.as_ptr().cast_mut(), bytes.len()) }])
    }

    /// Moves everything that can move without waiting.
    #[inline(never)]
    pub fn progress(&mut self) -> Progress {
        let progress = self.raw.progress();
        while let Some(op) = self.raw.next_retired() {
            self.lent[op.index() as usize] = None;
        }
        progress
    }

    /// The oldest completion of a queue, after making progress if it has none.
    #[inline(always)]
    pub fn poll(&mut self, queue: CompletionQueueId) -> Option<Completion> {
        if !self.raw.has_completions(queue) {
            self.progress();
        }
        self.next_completion(queue)
    }

    /// Hands every completion of a queue to `take` with its buffer, after making progress if
    /// there is none, and returns how many. This is the fastest way to read them.
    #[inline(always)]
    pub fn drain(
        &mut self,
        queue: CompletionQueueId,
        mut take: impl FnMut(&Report, Option<Buffer>),
    ) -> usize {
        if self.raw.has_completions(queue) {
            self.raw.flush();
        } else {
            self.progress();
        }
        let lent = &mut self.lent[..];
        self.raw.drain_completions(
            queue,
            #[inline(always)]
            |report| take(report, give_back(lent, report)),
        )
    }

    /// A report's status, as an error that names the peer where that helps.
    #[inline(always)]
    pub fn explain(&self, report: &Report) -> Result<()> {
        report.status.map_err(|kind| {
            explain(kind, report.cut_off, self.address_behind(kind, report.peer).as_deref())
        })
    }

    /// The oldest completion of a queue, without making progress.
    #[inline(always)]
    pub fn next_completion(&mut self, queue: CompletionQueueId) -> Option<Completion> {
        let report = self.raw.next_completion(queue)?;
        Some(self.complete(report))
    }

    /// Whether a queue has a completion, without making progress.
    #[inline(always)]
    pub fn has_completions(&self, queue: CompletionQueueId) -> bool {
        self.raw.has_completions(queue)
    }

    /// One operation's completion, out of turn, if it has ended.
    #[inline]
    pub fn take_completion(&mut self, op: OpId) -> Result<Option<Completion>> {
        Ok(self.raw.take_completion(op)?.map(|report| self.complete(report)))
    }

    #[inline(always)]
    fn complete(&mut self, report: Report) -> Completion {
        // A send that is reported must be on its way.
        self.raw.flush();
        let address = report.status.err().and_then(|error| self.address_behind(error, report.peer));
        Completion { buffer: give_back(&mut self.lent, &report), report, address }
    }

    #[cold]
    fn address_behind(&self, error: ErrorKind, peer: PeerId) -> Option<Box<Address>> {
        let named = matches!(
            error,
            ErrorKind::PeerLost(_) | ErrorKind::Unreachable(_) | ErrorKind::TimedOut
        );
        self.raw.peer_address(peer).ok().filter(|_| named).map(Box::new)
    }

    /// Makes progress until `condition` gives a value, or `timeout` has passed. It polls for the
    /// time of the setting `spin`, and then sleeps. A timeout of zero polls once.
    #[inline]
    pub fn wait_until<T>(
        &mut self,
        timeout: Option<Duration>,
        condition: impl FnMut(&mut Self) -> Option<T>,
    ) -> Option<T> {
        wait::until(self, timeout, condition)
    }

    /// Waits for a queue's next completion.
    #[inline]
    pub fn wait(
        &mut self,
        queue: CompletionQueueId,
        timeout: Option<Duration>,
    ) -> Option<Completion> {
        self.wait_until(timeout, |this| this.raw.has_completions(queue).then_some(()))?;
        self.next_completion(queue)
    }

    /// Waits for one operation that is not silent. Other completions stay in their queues.
    pub fn wait_for(&mut self, op: OpId) -> Result<Completion> {
        self.wait_until(None, |this| this.take_completion(op).transpose())
            .unwrap_or(Err(ErrorKind::TimedOut.into()))
    }

    /// Waits until a counter's successes reach `threshold`. It fails with
    /// [`ErrorKind::CounterErrors`] if the error count changes first.
    pub fn wait_counter(
        &mut self,
        counter: CounterId,
        threshold: u64,
        timeout: Option<Duration>,
    ) -> Result<Counts> {
        let mut errors = None;
        let ended = self
            .wait_until(timeout, |this| this.raw.counter_outcome(counter, threshold, &mut errors));
        self.raw.flush();
        Ok(ended.unwrap_or(Err(ErrorKind::TimedOut))?)
    }

    /// A counter's values, after making progress.
    pub fn read_counter(&mut self, counter: CounterId) -> Result<Counts> {
        self.raw.mind_clock();
        self.progress();
        self.counts(counter)
    }

    /// Prepares to sleep on the domain's descriptor, having found no completion. If this is true,
    /// the descriptor becomes readable when progress is next needed. If not, poll again.
    pub fn try_wait(&mut self) -> bool {
        self.raw.try_wait()
    }

    /// Opens a buffer to peers, who name it by the key. Writing needs a writable buffer; use
    /// [`Memory`](super::Memory) to see what they write while it is registered.
    pub fn register(
        &mut self,
        buffer: impl Into<Buffer>,
        how: Registration,
    ) -> Result<(RegionId, Key), Rejected> {
        let (buffer, mut room) = (buffer.into(), Default::default());
        let registered =
            match spans_of(buffer.parts().unwrap_or(std::slice::from_ref(&buffer)), &mut room) {
                _ if how.rights.contains(Rights::WRITE) && !buffer.is_writable() => {
                    Err(ErrorKind::Invalid(Misuse::ReadOnly))
                }
                Some(spans) => self.raw.register(spans, &how),
                None => Err(ErrorKind::Exceeds(Limit::Buffers)),
            };
        match registered {
            Ok((region, key)) => {
                keep(&mut self.registered, region.index(), ManuallyDrop::new(buffer));
                Ok((region, key))
            }
            Err(error) => Err(Rejected { error, buffer: Some(buffer) }),
        }
    }

    /// Removes a region and gives its buffer back. No peer touches it again, even in a transfer
    /// that was under way.
    pub fn remove_region(&mut self, region: RegionId) -> Result<Buffer> {
        self.raw.remove_region(region)?;
        Ok(self.registered[region.index() as usize].take().expect("a region has its buffer"))
    }

    /// Closes an endpoint, after waiting a bounded time for its sends to end. What is left
    /// completes with [`ErrorKind::Closed`], so its buffers come back.
    pub fn close_endpoint(&mut self, endpoint: EndpointId) -> Result<()> {
        Ok(self.raw.close_endpoint(endpoint, true)?)
    }

    /// Starts listening, and lets an endpoint work. It needs an address table and both
    /// completion queues. A name that a live endpoint holds is refused.
    pub fn enable(&mut self, endpoint: EndpointId) -> Result<()> {
        self.raw.enable(endpoint)
    }

    /// Adds a transport of the caller's own, as the least preferred, for endpoints that are
    /// enabled from now on.
    pub fn add_transport(&mut self, backend: Box<dyn raw::Backend>) -> Result<()> {
        self.raw.add_transport(backend)
    }

    forward! {
        /// Opens an endpoint, to be bound and then enabled.
        fn open_endpoint(&mut) -> EndpointId;
        /// Opens an empty address table.
        fn open_address_table(&mut) -> AddressTableId;
        /// Opens a completion queue. It needs no size, since it cannot overflow.
        fn open_completion_queue(&mut) -> CompletionQueueId;
        /// Opens a receive queue for endpoints to share.
        fn open_receive_queue(&mut) -> ReceiveQueueId;
        /// Opens a counter at zero.
        fn open_counter(&mut) -> CounterId;
        /// Closes a table that no endpoint is bound to.
        fn close_address_table(&mut; table: AddressTableId) -> ();
        /// Closes a queue that nothing reports to, and drops its unread completions.
        fn close_completion_queue(&mut; queue: CompletionQueueId) -> ();
        /// Closes a receive queue that no endpoint is bound to, and drops its receives.
        fn close_receive_queue(&mut; queue: ReceiveQueueId) -> ();
        /// Closes a counter that is not bound, and that no queued work refers to.
        fn close_counter(&mut; counter: CounterId) -> ();
        /// Binds something to an endpoint that is not enabled yet.
        fn bind(&mut; endpoint: EndpointId; binding: Binding) -> ();
        /// Gives an endpoint that is not enabled yet a well-known name or port.
        fn set_name(&mut; endpoint: EndpointId; name: &Address) -> ();
        /// The well-known name or port that an endpoint was given.
        fn name(; endpoint: EndpointId) -> Option<Address>;
        /// The exact address of an enabled endpoint. Whoever has it can connect.
        fn address(; endpoint: EndpointId) -> Address;
        /// Adds a peer, at no cost: the connection is made on first use.
        fn add_peer(&mut; table: AddressTableId; address: &Address) -> PeerId;
        /// Fails a peer's work, drops its unexpected messages, and frees its entry.
        fn remove_peer(&mut; peer: PeerId) -> ();
        /// The address that a peer was added under, or that it announced.
        fn peer_address(; peer: PeerId) -> Address;
        /// Cancels an operation, and says whether that was still possible. It still completes.
        fn cancel(&mut; op: OpId) -> bool;
        /// Cancels the operations that wait for one counter, or for any.
        fn cancel_triggers(&mut; counter: Option<CounterId>) -> ();
        /// The oldest unexpected message that fits, without making progress.
        fn peek(&mut; endpoint: EndpointId; peek: Peek) -> Option<Peeked>;
        /// Throws a claimed message away.
        fn discard(&mut; claim: Claim) -> ();
        /// An endpoint's figures for its present connection to one peer; or, with [`PeerId::ANY`],
        /// for every connection that it has had. It walks the pools, so it is not for the data path.
        fn statistics(; endpoint: EndpointId; peer: PeerId) -> Statistics;
        /// A counter's values, without making progress.
        fn counts(; counter: CounterId) -> Counts;
        /// Changes a counter, and starts the operations whose threshold that reaches.
        fn change_counter(&mut; counter: CounterId; change: Change) -> ();
        /// Has a counter count the writes and atomics that change a region.
        fn count_region(&mut; region: RegionId; counter: CounterId) -> ();
    }

    /// Cancels one of an endpoint's operations that has this context, and says whether there was one.
    pub fn cancel_context(&mut self, endpoint: EndpointId, context: u64) -> bool {
        self.raw.cancel_context(endpoint, context)
    }

    /// The region that has `key`, and its context.
    pub fn find_region(&self, key: Key) -> Option<(RegionId, u64)> {
        self.raw.find_region(key)
    }

    /// The next peer that was lost. Each loss is reported once.
    pub fn next_loss(&mut self) -> Option<PeerLost> {
        self.raw.next_loss()
    }

    /// The transport that carries an endpoint's work to a peer, once there has been some.
    pub fn route(&self, endpoint: EndpointId, peer: PeerId) -> Option<Route> {
        self.raw.route(endpoint, peer)
    }

    /// Each configured transport, and why an enabled endpoint does without it, if it does.
    pub fn transports(&self, endpoint: EndpointId) -> Vec<(&'static str, Result<()>)> {
        self.raw.transports(endpoint)
    }

    /// The limits that it really has.
    pub fn limits(&self) -> &Limits {
        self.raw.limits()
    }

    /// Each unfinished operation and unexpected message, and what it waits for, in no order.
    pub fn pending(&self) -> impl Iterator<Item = Pending> {
        self.raw.pending()
    }

    /// Why is this stuck? Each endpoint's figures and [`pending`](Self::pending) work, as lines
    /// for a person to read. It holds no secret.
    pub fn dump(&self) -> String {
        self.raw.dump()
    }

    /// How much of each pool is in use.
    pub fn usage(&self) -> Usage {
        self.raw.usage()
    }
}

/// The descriptor to sleep on after [`Domain::try_wait`].
impl AsFd for Domain {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.raw.as_fd()
    }
}

impl Drop for Domain {
    fn drop(&mut self) {
        if !self.raw.close_all() {
            log::warn!("a stopped peer may still write to a buffer, so the buffers are leaked");
            std::mem::forget((
                std::mem::take(&mut self.lent),
                std::mem::take(&mut self.registered),
            ));
        }
    }
}

impl Drive for Domain {}

impl sealed::Engine for Domain {
    #[inline(always)]
    fn raw(&self, _: sealed::Key) -> &raw::Domain {
        &self.raw
    }

    #[inline(always)]
    fn step(&mut self, _: sealed::Key) -> Progress {
        self.progress()
    }

    fn arm(&mut self, _: sealed::Key) -> bool {
        self.try_wait()
    }
}
