//! One endpoint with everything that it needs, in a domain of its own.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use super::{Buffer, Completion, Domain, Inject, Rejected, Request};
use crate::raw::sealed;
use crate::{
    Address, AddressTableId, Binding, CompletionQueueId, Config, Drive, EndpointId, Error,
    ErrorKind, GroupId, Misuse, OpId, Peek, Peeked, PeerId, Progress, Report, Result, Route,
    Started, Statistics, raw,
};

/// An endpoint with its own address table, completion queue and [`Domain`], which it dereferences
/// to for counters, regions and the rest.
pub struct Endpoint {
    domain: Domain,
    id: EndpointId,
    table: AddressTableId,
    queue: CompletionQueueId,
    address: Address,
    unread: Option<CompletionQueueId>,
}

impl Endpoint {
    /// Opens an endpoint with the settings in the environment.
    pub fn open() -> Result<Self> {
        Self::with_config(&Config::from_env()?)
    }

    /// Opens an endpoint.
    pub fn with_config(config: &Config) -> Result<Self> {
        Self::build(Domain::new(config)?, |_, _| Ok(()))
    }

    /// Opens an endpoint that also answers to a well-known `name:NAME` or `IP:PORT`.
    pub fn listen(config: &Config, name: &Address) -> Result<Self> {
        Self::build(Domain::new(config)?, |domain, id| domain.set_name(id, name))
    }

    /// Opens an endpoint in `domain`, letting `prepare` name it and bind counters to it first.
    pub fn build(
        mut domain: Domain,
        prepare: impl FnOnce(&mut Domain, EndpointId) -> Result<()>,
    ) -> Result<Self> {
        let (id, table, queue) = (
            domain.open_endpoint()?,
            domain.open_address_table()?,
            domain.open_completion_queue()?,
        );
        for binding in [
            Binding::Peers(table),
            Binding::SendCompletions(queue),
            Binding::ReceiveCompletions(queue),
        ] {
            domain.bind(id, binding)?;
        }
        prepare(&mut domain, id)?;
        domain.enable(id)?;
        Ok(Self { address: domain.address(id)?, domain, id, table, queue, unread: None })
    }

    /// Its exact address, to pass to peers. Whoever has it can connect.
    pub fn address(&self) -> Address {
        self.address
    }

    /// Its handle in its domain.
    #[inline(always)]
    pub fn id(&self) -> EndpointId {
        self.id
    }

    /// The queue that all of its work completes to.
    pub fn queue(&self) -> CompletionQueueId {
        self.queue
    }

    /// A queue for completions that nobody wants. Each call drops those that it holds.
    pub(crate) fn unread_queue(&mut self) -> Result<CompletionQueueId> {
        let queue = self.unread.map_or_else(|| self.domain.open_completion_queue(), Ok)?;
        while self.domain.next_completion(queue).is_some() {}
        Ok(*self.unread.insert(queue))
    }

    /// Adds a peer, at no cost: the connection is made on first use.
    pub fn add_peer(&mut self, address: &Address) -> Result<PeerId> {
        self.domain.add_peer(self.table, address)
    }

    /// As [`Domain::open_group`], with the members' addresses. Its rank is the place of its own.
    pub fn open_group(&mut self, id: u32, members: &[Address]) -> Result<GroupId> {
        let is_own =
            |member: &Address| *member == self.address || self.name(self.id) == Ok(Some(*member));
        let rank = members.iter().position(is_own).ok_or_else(|| {
            Error::new(ErrorKind::Invalid(Misuse::Rank), "this endpoint is not among the members")
        })?;
        let peers: Result<Vec<_>> = members.iter().map(|member| self.add_peer(member)).collect();
        self.domain.open_group(self.id, id, rank as u32, &peers?)
    }

    /// The transport that a peer got and why, once there has been work for it.
    pub fn route(&self, peer: PeerId) -> Option<Route> {
        self.domain.route(self.id, peer)
    }

    /// Its figures for the present connection to one peer; or, with [`PeerId::ANY`], for every
    /// connection that it has had. It walks the pools, so it is not for the data path.
    pub fn statistics(&self, peer: PeerId) -> Result<Statistics> {
        self.domain.statistics(self.id, peer)
    }

    /// Posts an operation. If it is accepted, it ends exactly once.
    #[inline(always)]
    pub fn post(&mut self, request: Request<'_>) -> Result<OpId, Rejected> {
        self.domain.post(self.id, request)
    }

    /// As [`Domain::start`]: the fastest way to post.
    #[inline(always)]
    pub fn start(
        &mut self,
        request: Request<'_>,
        done: impl FnMut(&Report, Option<Buffer>),
    ) -> Result<Started, Rejected> {
        self.domain.start(self.id, request, done)
    }

    /// Sends a short tagged message, copying it at once. Only a failure is reported.
    #[inline(always)]
    pub fn inject(&mut self, to: PeerId, tag: u64, bytes: &[u8]) -> Result<()> {
        Ok(self.post(Request::send(to, Inject(bytes)).tag(tag).silent()).map(drop)?)
    }

    /// The oldest completion, after making progress if there is none.
    #[inline(always)]
    pub fn poll(&mut self) -> Option<Completion> {
        self.domain.poll(self.queue)
    }

    /// Hands every completion to `take` with its buffer, after making progress if there is none,
    /// and returns how many. This is the fastest way to read them.
    #[inline(always)]
    pub fn drain(&mut self, take: impl FnMut(&Report, Option<Buffer>)) -> usize {
        self.domain.drain(self.queue, take)
    }

    /// Waits for the next completion: for at most `timeout`, if there is one.
    #[inline]
    pub fn wait(&mut self, timeout: Option<Duration>) -> Option<Completion> {
        self.domain.wait(self.queue, timeout)
    }

    /// As [`Domain::wait_until`].
    #[inline]
    pub fn wait_until<T>(
        &mut self,
        timeout: Option<Duration>,
        condition: impl FnMut(&mut Self) -> Option<T>,
    ) -> Option<T> {
        raw::until(self, timeout, condition)
    }

    /// Prepares to sleep on the endpoint's descriptor. If this is true, the descriptor becomes
    /// readable when there is something to do. If not, poll again.
    pub fn try_wait(&mut self) -> bool {
        self.domain.try_wait() && !self.domain.has_completions(self.queue)
    }

    /// The oldest unexpected message that fits, after making progress.
    pub fn peek(&mut self, peek: Peek) -> Result<Option<Peeked>> {
        self.domain.progress();
        self.domain.peek(self.id, peek)
    }

    /// Cancels one operation that has this context, and says whether there was one.
    pub fn cancel_context(&mut self, context: u64) -> bool {
        self.domain.cancel_context(self.id, context)
    }
}

impl Deref for Endpoint {
    type Target = Domain;

    #[inline(always)]
    fn deref(&self) -> &Domain {
        &self.domain
    }
}

impl DerefMut for Endpoint {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Domain {
        &mut self.domain
    }
}

/// The descriptor to sleep on after [`Endpoint::try_wait`].
impl AsFd for Endpoint {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.domain.as_fd()
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Endpoint").field(&self.address).finish()
    }
}

impl Drive for Endpoint {}

impl sealed::Engine for Endpoint {
    #[inline(always)]
    fn raw(&self, key: sealed::Key) -> impl Deref<Target = raw::Domain> {
        self.domain.raw(key)
    }

    #[inline(always)]
    fn step(&mut self, key: sealed::Key) -> Progress {
        self.domain.step(key)
    }

    fn arm(&mut self, key: sealed::Key) -> bool {
        self.domain.arm(key)
    }
}
