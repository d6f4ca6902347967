//! Engines on pipes, for tests that tell one story.

use std::mem::MaybeUninit;

use bumpalo::Bump;
use selvedge_core::{
    Action, Address, AddressTableId, Binding, Completion, CompletionQueueId, Domain, EndpointId,
    Error, Limits, OpId, PeerId, Span, Work,
};

use crate::buffers::{Buffers, payload, storage};
use crate::dice::Dice;
use crate::net::{Manner, Network, Pipes, Plug, life_at};

/// A process with one table and one completion queue.
#[allow(missing_docs)]
pub struct Node<'a> {
    pub domain: Domain<'a>,
    pub plug: Plug,
    pub table: AddressTableId,
    pub queue: CompletionQueueId,
}

impl Node<'_> {
    /// Adds a peer.
    pub fn peer(&mut self, address: impl Into<Address>) -> PeerId {
        self.domain.add_peer(self.table, &address.into()).unwrap()
    }

    /// Posts any work.
    pub fn post(&mut self, work: Work<'_>) -> Result<OpId, Error> {
        self.domain.post(&mut self.plug, work)
    }

    /// Posts a plain send.
    pub fn send(&mut self, endpoint: EndpointId, to: PeerId, buffers: &[Span]) -> OpId {
        self.post(Work::new(Action::Send, endpoint, to, buffers)).unwrap()
    }

    /// Posts a plain receive.
    pub fn receive(&mut self, endpoint: EndpointId, from: PeerId, buffers: &[Span]) -> OpId {
        self.post(Work::new(Action::Receive, endpoint, from, buffers)).unwrap()
    }

    /// Makes progress once, and says whether anything happened.
    pub fn poll(&mut self) -> bool {
        self.domain.progress(&mut self.plug, 64).worked
    }

    /// Reads every completion.
    pub fn completions(&mut self) -> Vec<Completion> {
        std::iter::from_fn(|| self.domain.next_completion(self.queue)).collect()
    }

    /// Reads every completion, and gives their outcomes.
    pub fn outcomes(&mut self) -> Vec<Result<(), Error>> {
        self.completions().iter().map(|completion| completion.status).collect()
    }
}

/// A network, and memory that lasts as long as its nodes.
pub struct Rig<'a> {
    arena: &'a Bump,
    /// The network.
    pub pipes: Pipes,
    lives: u64,
}

impl<'a> Rig<'a> {
    /// A network with no nodes.
    pub fn new(arena: &'a Bump, manner: Manner) -> Self {
        Self { arena, pipes: Pipes::new(manner, Dice::new(1)), lives: 0 }
    }

    /// Limits that a short story does not reach.
    pub const fn roomy() -> Limits {
        let mut limits = Limits::TINY;
        (limits.objects, limits.peers, limits.connections) = (4, 8, 8);
        limits
    }

    /// A node with no endpoint.
    pub fn node(&mut self, limits: &Limits) -> Node<'a> {
        self.node_in(storage(self.arena, limits.storage_bytes()), limits)
    }

    /// Such a node in the caller's storage.
    pub fn node_in(&mut self, storage: &'a mut [MaybeUninit<u8>], limits: &Limits) -> Node<'a> {
        let mut domain = Domain::new(storage, limits, [1; 16]).unwrap();
        let table = domain.open_address_table().unwrap();
        let queue = domain.open_completion_queue().unwrap();
        Node { domain, plug: self.pipes.attach(self.arena, 0, limits), table, queue }
    }

    /// Opens a new life of the endpoint at `place`, with any further bindings.
    pub fn open(
        &mut self,
        node: &mut Node<'a>,
        place: usize,
        more: &[Binding],
    ) -> (EndpointId, Address) {
        let endpoint = node.domain.open_endpoint().unwrap();
        let usual = [
            Binding::Peers(node.table),
            Binding::SendCompletions(node.queue),
            Binding::ReceiveCompletions(node.queue),
        ];
        usual.iter().chain(more).for_each(|&it| node.domain.bind(endpoint, it).unwrap());
        node.domain.enable(endpoint).unwrap();
        self.lives += 1;
        let life = life_at(place, self.lives);
        self.pipes.listen(&mut node.plug, endpoint.port(), life);
        (endpoint, life.into())
    }

    /// A node with roomy limits, its endpoint at `place`, and that endpoint's address.
    pub fn start(&mut self, place: usize) -> (Node<'a>, EndpointId, Address) {
        let mut node = self.node(&Self::roomy());
        let (endpoint, address) = self.open(&mut node, place, &[]);
        (node, endpoint, address)
    }

    /// One buffer, which holds the payload of operation zero.
    pub fn buffer(&self, len: usize) -> &'a [Span] {
        let buffers = Buffers::new(self.arena, &[len]);
        buffers.write(payload(0, len));
        buffers.spans
    }
}

/// Polls `nodes` until nothing more happens.
pub fn settle<'n, 'a: 'n>(nodes: impl IntoIterator<Item = &'n mut Node<'a>>) {
    let mut nodes = Vec::from_iter(nodes);
    // The first round may only flush what was posted.
    let rests =
        (0..100_000).any(|round| !nodes.iter_mut().fold(round == 0, |any, node| node.poll() | any));
    assert!(rests, "the engines never come to rest");
}
