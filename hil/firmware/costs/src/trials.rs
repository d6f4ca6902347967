//! The loads that make one call as long as it can be, each between two stations.

use core::cell::RefCell;

use selvedge_core::hosted::Call;
use selvedge_core::{
    ATOMIC_BYTES, Action, Address, AddressTableId, Atomic, AtomicOp, Binding, CompletionQueueId,
    CounterId, Datatype, EndpointId, Flags, Key, Object, PeerId, Range, Trigger, Work,
};
use semihosting::println;

use crate::meter::take_most;
use crate::station::Station;
use crate::wire::Wire;

/// As many as the budget.
pub const MANY: usize = 32;
/// Longer than a burst.
pub const LONG: usize = 192 << 10;

struct Node<'a> {
    station: &'a mut dyn Station,
    endpoint: EndpointId,
    table: AddressTableId,
    queue: CompletionQueueId,
    address: Address,
    peer: PeerId,
}

impl<'a> Node<'a> {
    fn open(station: &'a mut dyn Station) -> Self {
        let [endpoint, table, queue] =
            [Object::Endpoint, Object::AddressTable, Object::CompletionQueue]
                .map(|object| station.call(Call::Open(object)).result().unwrap().unwrap());
        let (endpoint, table) = (EndpointId::from_bits(endpoint), AddressTableId::from_bits(table));
        let queue = CompletionQueueId::from_bits(queue);
        for binding in [
            Binding::Peers(table),
            Binding::SendCompletions(queue),
            Binding::ReceiveCompletions(queue),
        ] {
            station.call(Call::Bind(endpoint, binding)).result::<()>().unwrap().unwrap();
        }
        let address = station.enable(endpoint);
        Self { station, endpoint, table, queue, address, peer: PeerId::ANY }
    }

    /// Posts `count` operations on `len` bytes.
    fn post(
        &mut self,
        count: usize,
        action: Action<'_>,
        len: usize,
        change: impl Fn(&mut Work<'_>),
    ) {
        let buffers = [self.station.memory().take(len)];
        let mut work = Work::new(action, self.endpoint, self.peer, &buffers);
        work.flags.set(Flags::TAGGED, matches!(action, Action::Send | Action::Receive));
        change(&mut work);
        (0..count).for_each(|_| self.station.post(work));
    }
}

pub struct Trials<'a> {
    name: &'a str,
    nodes: [Node<'a>; 2],
    now: u64,
}

impl<'a> Trials<'a> {
    pub fn new(name: &'a str, stations: [&'a mut dyn Station; 2]) -> Self {
        let mut nodes = stations.map(Node::open);
        for side in 0..2 {
            let add = Call::AddPeer(nodes[side].table, nodes[1 - side].address);
            nodes[side].peer = nodes[side].station.call(add).result().unwrap().unwrap();
        }
        Self { name, nodes, now: 0 }
    }

    /// Each side makes several calls in a row, so that all it can send waits for the other.
    fn round(&mut self, ended: &mut [usize; 2]) {
        self.now += 50_000;
        for side in [0, 0, 0, 1, 1, 1] {
            let node = &mut self.nodes[side];
            let [good, bad] = node.station.poll(self.now, node.queue);
            *ended = [ended[0] + good, ended[1] + bad];
        }
    }

    /// Runs until exactly so many operations have succeeded and failed, and the link is at rest.
    fn finish(&mut self, wanted: [usize; 2]) {
        let (mut ended, start) = ([0; 2], self.now);
        while ended != wanted {
            assert!(self.now - start < 200_000_000, "{ended:?} have ended, not {wanted:?}");
            self.round(&mut ended);
        }
        (0..8).for_each(|_| self.round(&mut ended));
        assert!(ended == wanted);
    }

    fn report(&self, load: &str) {
        println!("{load}|{}|{}", self.name, take_most());
    }

    fn apply(&mut self, count: usize, atomic: Atomic, key: Key) {
        for node in &self.nodes {
            (0..3).for_each(|nth| {
                _ = node.station.memory().skip(nth * ATOMIC_BYTES).write(&[0x3f; ATOMIC_BYTES])
            });
        }
        let range = [Range { key, address: 0, len: ATOMIC_BYTES as u64 }];
        let len = (atomic.inputs() + usize::from(atomic.fetch)) * ATOMIC_BYTES;
        self.nodes[0].post(count, Action::Atomic(atomic, &range), len, |_| ());
        self.finish([count, 0]);
    }

    /// The costliest atomic that fetches nothing, and the costliest that fetches.
    fn find_costliest(&mut self, key: Key) -> [Atomic; 2] {
        [false, true].map(|fetch| {
            let each =
                |&op| Datatype::ALL.iter().map(move |&datatype| Atomic { op, datatype, fetch });
            let all = AtomicOp::ALL.iter().flat_map(each).filter(|it| it.is_supported());
            let cost = |&atomic: &Atomic| {
                self.apply(1, atomic, key);
                take_most()
            };
            all.max_by_key(cost).unwrap()
        })
    }

    fn flood(&mut self, wire: &RefCell<Wire>, fill: impl Fn(&mut Wire)) {
        fill(&mut wire.borrow_mut());
        while !wire.borrow().is_empty() {
            self.finish([0, 0]);
        }
    }

    /// `wire` leads to the second station. The first run finds the `costliest` atomics.
    pub fn run(&mut self, wire: Option<&RefCell<Wire>>, costliest: &mut Option<[Atomic; 2]>) {
        self.nodes[0].post(1, Action::Send, 8, |_| ());
        self.finish([1, 0]);
        self.nodes[1].post(1, Action::Receive, 8, |_| ());
        self.finish([1, 0]);
        self.report("A link opens");
        self.finish([0, 0]);
        self.report("Nothing to do");

        self.nodes[0].post(1, Action::Send, LONG, |_| ());
        self.nodes[1].post(1, Action::Receive, LONG, |_| ());
        self.finish([2, 0]);
        self.report("A message of 192 KiB");

        // These match nothing, and stay until the peer is lost.
        self.nodes[1].post(MANY, Action::Receive, 8, |it| (it.tag, it.ignore) = (1, 2));
        self.nodes[0].post(MANY, Action::Send, 1024, |_| ());
        self.finish([MANY, 0]);
        self.nodes[1].post(MANY, Action::Receive, 1024, |_| ());
        self.finish([MANY, 0]);
        self.report("32 unexpected messages of 1 KiB, past 32 receives");

        let target = &mut *self.nodes[1].station;
        let (region, key) = target.register(target.memory().take(ATOMIC_BYTES));
        let [plain, fetching] = *costliest.get_or_insert_with(|| self.find_costliest(key));
        // A long fetch holds later work back, so only the others come many at once.
        self.apply(1, fetching, key);
        self.report("The costliest fetching atomic, on 512 bytes");
        self.apply(MANY, plain, key);
        self.report("32 of the costliest other atomic, on 512 bytes");

        let target = &mut *self.nodes[1].station;
        let counter: CounterId =
            target.call(Call::Open(Object::Counter)).result().unwrap().unwrap();
        target.call(Call::CountRegion(region, counter)).result::<()>().unwrap().unwrap();
        self.nodes[0].post(MANY, Action::Receive, 1024, |_| ());
        self.nodes[1]
            .post(MANY, Action::Send, 1024, |it| it.trigger = Some(Trigger::at(counter, 1)));
        self.finish([0, 0]);
        self.nodes[0].post(1, Action::Write(&[Range { key, address: 0, len: 8 }]), 8, |_| ());
        self.finish([2 * MANY + 1, 0]);
        self.report("32 triggers fire, and each sends 1 KiB");

        let deadline = Some(self.now + 200_000);
        self.nodes[0].post(MANY, Action::Receive, 8, |it| it.deadline = deadline);
        self.finish([0, MANY]);
        self.report("32 deadlines pass");

        if let Some(wire) = wire {
            self.flood(wire, |wire| wire.repeat_the_hello(8));
            self.report("A flood of repeated hellos");
            self.flood(wire, |wire| wire.forge_the_longest(130));
            assert!(wire.borrow().forgeries == 130);
            self.report("A flood of altered datagrams");
        }

        self.nodes[1].post(MANY, Action::Send, 8, |it| it.flags |= Flags::MATCHED);
        self.finish([0, 0]);
        take_most();
        let remove = Call::RemovePeer(self.nodes[0].peer);
        self.nodes[0].station.call(remove).result::<()>().unwrap().unwrap();
        self.finish([0, 2 * MANY]);
        self.report("A peer is lost, with 64 operations");
    }
}
