//! What the trials need of an engine, and the one that firmware drives by itself.

use selvedge_core::address::Life;
use selvedge_core::hosted::{Call, Reply};
use selvedge_core::link::datagram::Datagrams;
use selvedge_core::link::handshake::Identity;
use selvedge_core::transport::Transport;
use selvedge_core::{
    Address, CompletionQueueId, Domain, EndpointId, Key, RegionId, Registration, Rights, Span, Work,
};

use crate::meter::measure;
use crate::pipe::Pipe;
use crate::wire::{Socket, address_of};

const BUDGET: u32 = 32;

pub trait Station {
    /// The memory for buffers and regions.
    fn memory(&self) -> Span;
    fn call(&mut self, call: Call) -> Reply;
    fn enable(&mut self, endpoint: EndpointId) -> Address;
    fn register(&mut self, bytes: Span) -> (RegionId, Key);
    fn post(&mut self, work: Work<'_>);
    /// Makes one measured call. Returns how many operations have succeeded and failed since the last.
    fn poll(&mut self, now: u64, queue: CompletionQueueId) -> [usize; 2];
}

pub trait Link: Transport {
    fn listen(&mut self) -> Address;
    fn run_timers(&mut self, _: u64) {}
}

impl Link for Pipe<'_> {
    fn listen(&mut self) -> Address {
        self.address
    }
}

impl Link for Datagrams<'_, Socket<'_>> {
    fn listen(&mut self) -> Address {
        let side = self.network().side;
        let mut life = Life::new(1 + side as u64, [7; 16]);
        (life.ip, life.udp) = (address_of(side).ip(), address_of(side).port());
        let identity = Identity { life, well_known: None, job_key: None };
        self.open_port(selvedge_core::transport::PortId(0), &identity).unwrap();
        life.into()
    }

    fn run_timers(&mut self, now: u64) {
        self.tick(now);
    }
}

pub struct Engine<'a, L> {
    pub domain: Domain<'a>,
    pub link: L,
    pub memory: Span,
}

impl<L: Link> Station for Engine<'_, L> {
    fn memory(&self) -> Span {
        self.memory
    }

    fn call(&mut self, call: Call) -> Reply {
        call.make(&mut self.domain, &mut self.link)
    }

    fn enable(&mut self, endpoint: EndpointId) -> Address {
        self.domain.enable(endpoint).unwrap();
        self.link.listen()
    }

    fn register(&mut self, bytes: Span) -> (RegionId, Key) {
        self.domain.register(&[bytes], &Registration::new(Rights::all())).unwrap()
    }

    fn post(&mut self, work: Work<'_>) {
        self.domain.post(&mut self.link, work).unwrap();
    }

    fn poll(&mut self, now: u64, queue: CompletionQueueId) -> [usize; 2] {
        measure(&mut || {
            self.domain.tick(now);
            self.link.run_timers(now);
            self.domain.progress(&mut self.link, BUDGET);
        });
        let mut ended = [0; 2];
        self.domain.drain_completions(queue, |done| ended[usize::from(done.status.is_err())] += 1);
        ended
    }
}
