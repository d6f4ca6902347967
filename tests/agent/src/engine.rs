//! What an agent drives: a domain at hand, or one that lives on a card.

use selvedge_core::hosted::{Call, Reply};
use selvedge_core::transport::{Carry, Header, Outgoing, Transport};
use selvedge_core::{
    Address, Completion, CompletionQueueId, CounterId, Counts, Domain, EndpointId, Error, Key,
    Object, OpId, PeerId, RegionId, Registration, Span, Work,
};

/// A domain with nothing open yet, wherever it is. Most methods are the domain's of that name.
#[allow(missing_docs)]
pub trait Engine {
    fn call(&mut self, call: Call) -> Reply;
    fn enable(&mut self, endpoint: EndpointId, name: Option<Address>) -> Result<Address, Error>;
    fn post(&mut self, work: Work<'_>) -> Result<OpId, Error>;
    fn cancel(&mut self, op: OpId) -> Result<bool, Error>;
    fn register(&mut self, buffers: &[Span], how: &Registration) -> Result<(RegionId, Key), Error>;
    fn take_completion(&mut self, op: OpId) -> Result<Option<Completion>, Error>;
    fn next_completion(&mut self, queue: CompletionQueueId) -> Option<Completion>;
    /// Sends a frame whose header is all ones, past the engine.
    fn babble(&mut self, endpoint: EndpointId, peer: PeerId) -> Result<bool, Error>;
    fn special(&mut self, request: u8, argument: u64) -> Result<u64, Error>;
    fn progress(&mut self) -> bool;
    fn has_work(&mut self) -> bool;
    fn now(&self) -> u64;

    /// An engine that runs by itself must stop doing so, but for calls of `progress`.
    fn pause(&mut self, _is_paused: bool) {}

    /// Such an engine must wake the agent once a counter's value is at least either of these.
    fn watch(&mut self, _counter: CounterId, _least: Counts) {}

    /// It must hand over the completions that it has.
    fn catch_up(&mut self) {}
}

/// Where an agent lives: a domain with nothing open yet, its transport, and a clock.
pub trait Home {
    /// The domain's transport.
    type Transport: Transport;

    /// The domain and its transport.
    fn engine(&mut self) -> (&mut Domain<'static>, &mut Self::Transport);

    /// Makes progress once and runs the timers. True if it should be called again before sleeping.
    fn progress(&mut self) -> bool;

    /// Nanoseconds, on the clock that [`Domain::tick`] is given.
    fn now(&self) -> u64;

    /// Opens an endpoint.
    fn open(&mut self) -> Result<EndpointId, Error> {
        self.engine().0.open_endpoint()
    }

    /// Enables an endpoint, makes it reachable, and returns its exact address. Only a Linux
    /// process is given a `name`, or more than one endpoint.
    fn enable(&mut self, endpoint: EndpointId, name: Option<Address>) -> Result<Address, Error>;

    /// Closes an endpoint, and has its unfinished work reported.
    fn close(&mut self, endpoint: EndpointId) -> Result<(), Error> {
        let (domain, transport) = self.engine();
        domain.close_endpoint(transport, endpoint, true)
    }

    /// Does something that only this kind of home can. A board needs nothing here.
    fn special(&mut self, _request: u8, _argument: u64) -> Result<u64, Error> {
        Err(Error::Unsupported)
    }
}

/// Sends a frame whose header is all ones, and says whether it left.
pub fn babble(
    domain: &Domain<'_>,
    transport: &mut (impl Carry + ?Sized),
    (endpoint, peer): (EndpointId, PeerId),
) -> Result<bool, Error> {
    let link = domain.peer_link(endpoint, peer).ok_or(Error::UnknownPeer)?;
    let frame =
        Outgoing { header: Header([u64::MAX; 3]), prefix: &[], spans: &[], may_hold: false };
    Ok(transport.send(link, &frame))
}

/// The special requests of a card's test image, which hosts endpoints.
pub mod hosted {
    /// With one, the card runs no engine until it is polled or gets zero.
    pub const PAUSE: u8 = 0;
    /// The card runs its engines once.
    pub const POLL: u8 = 1;
    /// Names the endpoint of the next request.
    pub const ENDPOINT: u8 = 2;
    /// Has the card [babble](super::babble) to a peer.
    pub const BABBLE: u8 = 3;
}

impl<H: Home> Engine for H {
    fn call(&mut self, call: Call) -> Reply {
        match call {
            Call::Open(Object::Endpoint) => Reply::of(self.open()),
            Call::Close(Object::Endpoint, bits) => {
                Reply::of(self.close(EndpointId::from_bits(bits)))
            }
            call => {
                let (domain, transport) = self.engine();
                call.make(domain, transport)
            }
        }
    }

    fn enable(&mut self, endpoint: EndpointId, name: Option<Address>) -> Result<Address, Error> {
        Home::enable(self, endpoint, name)
    }

    fn post(&mut self, work: Work<'_>) -> Result<OpId, Error> {
        let (domain, transport) = self.engine();
        domain.post(transport, work)
    }

    fn cancel(&mut self, op: OpId) -> Result<bool, Error> {
        self.engine().0.cancel(op)
    }

    fn register(&mut self, buffers: &[Span], how: &Registration) -> Result<(RegionId, Key), Error> {
        self.engine().0.register(buffers, how)
    }

    fn take_completion(&mut self, op: OpId) -> Result<Option<Completion>, Error> {
        self.engine().0.take_completion(op)
    }

    fn next_completion(&mut self, queue: CompletionQueueId) -> Option<Completion> {
        self.engine().0.next_completion(queue)
    }

    fn babble(&mut self, endpoint: EndpointId, peer: PeerId) -> Result<bool, Error> {
        let (domain, transport) = self.engine();
        babble(domain, transport, (endpoint, peer))
    }

    fn special(&mut self, request: u8, argument: u64) -> Result<u64, Error> {
        Home::special(self, request, argument)
    }

    fn progress(&mut self) -> bool {
        Home::progress(self)
    }

    fn has_work(&mut self) -> bool {
        self.engine().0.has_work()
    }

    fn now(&self) -> u64 {
        Home::now(self)
    }
}
