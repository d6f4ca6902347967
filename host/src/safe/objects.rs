//! The domain's calls that involve no buffer, and so pass straight through to the engine.

use super::Domain;
use crate::{
    Address, AddressTableId, Binding, Change, Claim, CompletionQueueId, CounterId, Counts,
    EndpointId, Key, Limits, OpId, Peek, Peeked, PeerId, PeerLost, Pending, ReceiveQueueId,
    RegionId, Result, Route, Statistics, Usage, raw,
};

macro_rules! enter {
    (mut $home:expr) => {
        $home.enter()
    };
    ($home:expr) => {
        $home.look()
    };
}

macro_rules! forward {
    ($($(#[$doc:meta])* fn $name:ident($(&$mut:tt)? $(; $argument:ident: $type:ty)*) -> $result:ty;)*) => {$(
        $(#[$doc])*
        #[inline]
        pub fn $name(&$($mut)? self $(, $argument: $type)*) -> Result<$result> {
            Ok(enter!($($mut)? self.raw).$name($($argument),*)?)
        }
    )*};
}

impl Domain {
    /// Closes an endpoint, after waiting a bounded time for its sends to end. What is left
    /// completes with [`Closed`](crate::ErrorKind::Closed), so its buffers come back.
    pub fn close_endpoint(&mut self, endpoint: EndpointId) -> Result<()> {
        Ok(self.raw.enter().close_endpoint(endpoint, true)?)
    }

    /// Starts listening, and lets an endpoint work. It needs an address table and both
    /// completion queues. A name that a live endpoint holds is refused.
    pub fn enable(&mut self, endpoint: EndpointId) -> Result<()> {
        self.raw.enter().enable(endpoint)?;
        self.raw.attend();
        Ok(())
    }

    /// Opens a counter at zero.
    pub fn open_counter(&mut self) -> Result<CounterId> {
        let mut raw = self.raw.enter();
        self.flushes_sends = !raw.config().progress_thread;
        Ok(raw.open_counter()?)
    }

    /// Adds a transport of the caller's own, as the least preferred, for endpoints that are
    /// enabled from now on.
    pub fn add_transport(&mut self, backend: Box<dyn raw::Backend>) -> Result<()> {
        self.raw.enter().add_transport(backend)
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
        /// Asks that an operation be cancelled, and says whether it was early enough to ask. Its
        /// completion has the outcome, since a send that has left may be matched first.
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
        self.raw.enter().cancel_context(endpoint, context)
    }

    /// The region that has `key`, and its context.
    pub fn find_region(&self, key: Key) -> Option<(RegionId, u64)> {
        self.raw.look().find_region(key)
    }

    /// The next peer that was lost. Each loss is reported once.
    pub fn next_loss(&mut self) -> Option<PeerLost> {
        self.raw.enter().next_loss()
    }

    /// The transport that carries an endpoint's work to a peer, once there has been some.
    pub fn route(&self, endpoint: EndpointId, peer: PeerId) -> Option<Route> {
        self.raw.look().route(endpoint, peer)
    }

    /// The limits that it really has.
    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// Each unfinished operation and unexpected message, and what it waits for, in no order.
    pub fn pending(&self) -> impl Iterator<Item = Pending> {
        self.raw.look().pending().collect::<Vec<_>>().into_iter()
    }

    /// Why is this stuck? Each endpoint's figures and [`pending`](Self::pending) work, as lines
    /// for a person to read. It holds no secret.
    pub fn dump(&self) -> String {
        self.raw.look().dump()
    }

    /// How much of each pool is in use.
    pub fn usage(&self) -> Usage {
        self.raw.look().usage()
    }
}
