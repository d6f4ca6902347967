//! A hosted endpoint's peers, counters and regions. Each call is that of an ordinary endpoint.

use std::time::{Duration, Instant};

use selvedge_core::hosted::{Call, Command};

use super::{Endpoint, Figures};
use crate::{
    Address, Binding, Buffer, Change, Claim, CounterId, Counts, ErrorKind, Events, Key, Limits,
    Object, OpId, Peek, Peeked, PeerId, PeerLost, RegionId, Registration, Rejected, Result, Rights,
    Usage,
};

macro_rules! calls {
    ($($(#[$doc:meta])* fn $name:ident($this:ident $(, $argument:ident: $type:ty)*) -> $result:ty = $call:expr;)*) => {$(
        $(#[$doc])*
        pub fn $name(&mut $this $(, $argument: $type)*) -> Result<$result> {
            $this.request($call)
        }
    )*};
}

impl Endpoint {
    calls! {
        /// Adds a peer. The connection is made on first use.
        fn add_peer(self, address: &Address) -> PeerId = Call::AddPeer(self.table, *address);
        /// Fails a peer's work, drops its unexpected messages, and frees its entry.
        fn remove_peer(self, peer: PeerId) -> () = Call::RemovePeer(peer);
        /// The address that a peer was added under, or that it announced.
        fn peer_address(self, peer: PeerId) -> Address = Call::PeerAddress(peer);
        /// The oldest unexpected message that fits.
        fn peek(self, peek: Peek) -> Option<Peeked> = Call::Peek(self.id, peek);
        /// Throws a claimed message away.
        fn discard(self, claim: Claim) -> () = Call::Discard(claim);
        /// Opens a counter at zero.
        fn open_counter(self) -> CounterId = Call::Open(Object::Counter);
        /// Closes a counter that is not bound, and that no queued work refers to.
        fn close_counter(self, counter: CounterId) -> () = Call::Close(Object::Counter, counter.to_bits());
        /// Has a counter count these events of the endpoint.
        fn count(self, counter: CounterId, events: Events) -> () =
            Call::Bind(self.id, Binding::Counter(counter, events));
        /// Has a counter count the writes and atomics that change a region.
        fn count_region(self, region: RegionId, counter: CounterId) -> () = Call::CountRegion(region, counter);
        /// A counter's values.
        fn counts(self, counter: CounterId) -> Counts = Call::Counts(counter);
        /// Changes a counter, and starts the operations whose threshold that reaches.
        fn change_counter(self, counter: CounterId, change: Change) -> () = Call::Change(counter, change);
        /// Cancels the operations that wait for one counter, or for any.
        fn cancel_triggers(self, counter: Option<CounterId>) -> () = Call::CancelTriggers(counter);
        /// How much of each of its pools on the card is in use.
        fn usage(self) -> Usage = Call::Usage;
    }

    /// What the card lets it hold.
    pub fn limits(&self) -> &Limits {
        self.ops.limits()
    }

    /// What the card has done for it.
    pub fn figures(&mut self) -> Result<Figures> {
        Ok(self.ops.ask(Command::Figures)?)
    }

    /// Asks that an operation be cancelled, and says whether it was early enough to ask.
    pub fn cancel(&mut self, op: OpId) -> Result<bool> {
        Ok(self.ops.cancel(op)?)
    }

    /// Cancels one operation that has this context, and says whether there was one.
    pub fn cancel_context(&mut self, context: u64) -> bool {
        self.ops.cancel_context(context)
    }

    /// The next peer that was lost. The loss of the card is reported once, as that of [`PeerId::ANY`].
    pub fn next_loss(&mut self) -> Option<PeerLost> {
        self.request(Call::NextLoss).unwrap_or_else(|error| {
            let is_new = !std::mem::replace(&mut self.knows_of_loss, true);
            is_new.then(|| PeerLost::of_all(self.address, error.kind()))
        })
    }

    /// Waits until a counter's successes reach `threshold`. It fails with
    /// [`ErrorKind::CounterErrors`] if the error count changes first.
    pub fn wait_counter(
        &mut self,
        counter: CounterId,
        threshold: u64,
        timeout: Option<Duration>,
    ) -> Result<Counts> {
        let (start, mut errors) = (Instant::now(), None);
        loop {
            let seen = self.ops.news();
            let ended = self.ops.ask::<(Option<Result<Counts, ErrorKind>>, u64)>(Command::Call(
                Call::Outcome(counter, threshold, errors),
            ))?;
            let left = timeout
                .map(|timeout| timeout.checked_sub(start.elapsed()).ok_or(ErrorKind::TimedOut));
            match ended {
                (Some(outcome), _) => return Ok(outcome?),
                (None, count) => errors = Some(count),
            }
            let left = left.transpose()?;
            self.ops.tell(Command::Watch(
                counter,
                Counts { successes: threshold, errors: ended.1.saturating_add(1) },
            ))?;
            self.ops.until(left, |ops| (ops.news() != seen).then_some(()));
        }
    }

    /// Opens a buffer to peers, who name it by the key. To see what they write while it is
    /// registered, use a piece of [`memory`](Self::memory).
    pub fn register(
        &mut self,
        buffer: impl Into<Buffer>,
        how: Registration,
    ) -> Result<(RegionId, Key), Rejected> {
        self.with_buffer(
            buffer.into(),
            how.rights.contains(Rights::WRITE),
            |this, spans, buffer| match this.ops.register(spans, &how) {
                Ok((region, key)) => {
                    this.regions.insert(region, buffer);
                    Ok((region, key))
                }
                Err(error) => Err((error, Some(buffer))),
            },
        )
    }

    /// Removes a region and gives its buffer back. No peer touches it again.
    pub fn remove_region(&mut self, region: RegionId) -> Result<Buffer> {
        self.ops.remove_region(region)?;
        Ok(self.regions.remove(&region).ok_or(ErrorKind::StaleHandle(Object::Region))?)
    }
}
