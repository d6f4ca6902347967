//! A card that hosts endpoints, on a model of a board, with three hosts that use its queues.
//!
//! The card is polled only when it has asked to be, or when something would have woken it.

mod board;
mod network;

use std::collections::VecDeque;

pub use board::{Board, Omission};
use bumpalo::Bump;
use network::Loop;
use selvedge_core::hosted::record::Field;
use selvedge_core::hosted::{
    ANSWER_BYTES, Answer, Area, Call, Card, Command, Config, DmaLimits, HostEnd, Place, Post,
    QUEUE_BYTES, Verb,
};
use selvedge_core::{
    Address, AddressTableId, Binding, CardFault, Completion, CompletionQueueId, EndpointId, Error,
    Flags, Limits, Object, PeerId, Span,
};

use crate::dice::Dice;

/// How many hosts there are.
pub const HOSTS: usize = 3;
/// The bytes of each one's window.
pub const WINDOW: usize = 128 << 10;

/// One host's side.
pub struct Host {
    /// Its share of the card.
    pub place: Place,
    /// Its end of the queues.
    pub end: HostEnd,
    /// The answers that it has read and not used.
    pub answers: VecDeque<Answer>,
    /// Its endpoint, table and queue.
    pub objects: (EndpointId, AddressTableId, CompletionQueueId),
    /// Its exact address.
    pub address: Address,
}

/// The card, its hosts and the time.
pub struct Bench<'a> {
    /// The card.
    pub card: Card<'a, Loop, Board>,
    /// Its hosts.
    pub hosts: Vec<Host>,
    now: u64,
    sessions: u32,
}

fn zeroed(arena: &Bump, len: usize) -> Span {
    #[derive(Clone, Copy)]
    #[repr(align(64))]
    struct Line(#[expect(dead_code, reason = "it is reached by its address")] [u8; 64]);
    let lines = arena.alloc_slice_fill_copy(len.div_ceil(64), Line([0; 64]));
    // SAFETY: the arena outlives the bench, and the slice is not used again.
    unsafe { Span::new(lines.as_mut_ptr().cast(), size_of_val(lines)) }
}

impl<'a> Bench<'a> {
    /// A card whose hosts have each enabled an endpoint. `loss` is a percentage of datagrams.
    pub fn new(arena: &'a Bump, limits: DmaLimits, loss: usize, dice: &mut Dice) -> Self {
        let mut config = Config::new(HOSTS as u32, Limits::TINY);
        (config.groups, config.members) = (1, 4);
        let storage = zeroed(arena, config.storage_bytes());
        let place = |_| Place {
            queue: zeroed(arena, QUEUE_BYTES),
            memory: zeroed(arena, ANSWER_BYTES + WINDOW),
        };
        let places: [Place; HOSTS] = std::array::from_fn(place);
        let (memory, cleaned, lists, omits, unreachable, departures) = Default::default();
        let (windows, interrupts) =
            (places.map(|it| it.memory.skip(ANSWER_BYTES)).into(), vec![0; HOSTS]);
        let board = Board {
            limits,
            dice: dice.fork(),
            storage,
            windows,
            memory,
            cleaned,
            lists,
            omits,
            unreachable,
            departures,
            interrupts,
        };
        let network = Loop { dice: dice.fork(), loss, flying: VecDeque::new() };
        // SAFETY: the board reaches these bytes too, but only as a cache would.
        let bytes =
            unsafe { std::slice::from_raw_parts_mut(storage.as_ptr().cast(), storage.len()) };
        let card = Card::new(network, board, config, &places, bytes, dice.secret()).unwrap();
        let host = |place: Place| Host {
            end: HostEnd::knock(place.queue, place.memory, 0),
            place,
            answers: VecDeque::new(),
            objects: (
                EndpointId::NONE,
                AddressTableId::from_bits(0),
                CompletionQueueId::from_bits(0),
            ),
            address: Address::named("nobody").unwrap(),
        };
        let mut this = Self { card, hosts: places.map(host).into(), now: 0, sessions: 0 };
        (0..HOSTS).for_each(|host| this.join(host));
        this
    }

    /// Starts a new session for a host, and enables an endpoint.
    pub fn join(&mut self, host: usize) {
        let Place { queue, memory } = self.hosts[host].place;
        self.sessions += 1;
        self.hosts[host].end = HostEnd::knock(queue, memory, self.sessions);
        self.until(|this| this.hosts[host].end.fault().is_none().then_some(()));
        self.hosts[host].answers.clear();
        let mut open = |object| self.ask(host, Command::Call(Call::Open(object))).unwrap();
        let endpoint = EndpointId::from_bits(open(Object::Endpoint));
        let table = AddressTableId::from_bits(open(Object::AddressTable));
        let queue = CompletionQueueId::from_bits(open(Object::CompletionQueue));
        for binding in [
            Binding::Peers(table),
            Binding::SendCompletions(queue),
            Binding::ReceiveCompletions(queue),
        ] {
            self.ask::<()>(host, Command::Call(Call::Bind(endpoint, binding))).unwrap();
        }
        self.hosts[host].objects = (endpoint, table, queue);
        self.hosts[host].address = self.ask(host, Command::Enable(endpoint, None, None)).unwrap();
    }

    /// A host's bytes.
    pub fn bytes(&self, host: usize, area: Area) -> Span {
        area.within(self.hosts[host].place.memory.skip(ANSWER_BYTES)).unwrap()
    }

    /// Polls the card once, and has the hosts read their answers. False if it may then sleep for ever.
    pub fn step(&mut self) -> bool {
        let due = self.card.poll(self.now);
        let is_touching = [0, 1, 2].map(|host| self.card.board().is_touching(host));
        let mut is_woken = is_touching.contains(&true) || !self.card.network().flying.is_empty();
        for (host, is_touched) in self.hosts.iter_mut().zip(is_touching) {
            let is_served = host.end.fault().is_none();
            while let (true, Ok(Some((answer, must_ring)))) =
                (is_served, if is_served { host.end.pop() } else { Ok(None) })
            {
                host.answers.push_back(answer);
                is_woken |= must_ring;
            }
            let is_told = matches!(host.end.fault(), Some(CardFault::Dma));
            assert!(!(is_told && is_touched), "DMA goes on for a host that has its memory back");
        }
        self.now = if is_woken { self.now + 1000 } else { due.unwrap_or(self.now).max(self.now) };
        is_woken || due.is_some()
    }

    /// Steps until `condition` gives a value.
    pub fn until<T>(&mut self, mut condition: impl FnMut(&mut Self) -> Option<T>) -> T {
        for _ in 0..200_000 {
            let may_go_on = self.step();
            if let Some(found) = condition(self) {
                return found;
            }
            assert!(may_go_on, "the card sleeps for ever with work undone");
        }
        panic!("the work has not ended")
    }

    /// Gives the card a command.
    pub fn tell(&mut self, host: usize, command: Command) {
        if !self.hosts[host].end.has_room(1) {
            self.until(|this| this.hosts[host].end.has_room(1).then_some(()));
        }
        self.hosts[host].end.push(&command);
    }

    fn take<T>(&mut self, host: usize, pick: impl Fn(Answer) -> Option<T>) -> T {
        let look = |this: &mut Self| {
            let answers = &mut this.hosts[host].answers;
            answers.remove(answers.iter().position(|&it| pick(it).is_some())?).and_then(&pick)
        };
        look(self).unwrap_or_else(|| self.until(look))
    }

    /// Gives a command, and waits for its reply.
    pub fn ask<T: Field>(&mut self, host: usize, command: Command) -> Result<T, Error> {
        self.tell(host, command);
        self.take(host, |it| if let Answer::Reply(reply) = it { reply.result() } else { None })
    }

    /// Another host, as a peer of `host`.
    pub fn peer(&mut self, host: usize, other: usize) -> PeerId {
        let call = Call::AddPeer(self.hosts[host].objects.1, self.hosts[other].address);
        self.ask(host, Command::Call(call)).unwrap()
    }

    /// An operation of `host` on one buffer, whose context is its tag too.
    pub fn draft(
        &mut self,
        [host, other]: [usize; 2],
        verb: Verb,
        area: Area,
        context: u64,
    ) -> Post {
        let blank = Post::new(verb, self.hosts[host].objects.0, self.peer(host, other));
        let flags =
            if matches!(verb, Verb::Send | Verb::Receive) { Flags::TAGGED } else { Flags::empty() };
        Post { buffer: Some(area), flags, context, tag: context, ..blank }
    }

    /// Waits for the completion that has a context.
    pub fn completion(&mut self, host: usize, context: u64) -> Completion {
        self.take(host, |answer| match answer {
            Answer::Done(_, done) if done.context == context => Some(done),
            Answer::Refused(refused, error) if refused == context => panic!("refused: {error}"),
            _ => None,
        })
    }

    /// Sends `bytes` from one host to another at these offsets, and checks that they arrive.
    pub fn exchange(&mut self, [from, to]: [usize; 2], places: [u64; 2], bytes: &[u8]) {
        let [source, room] = places.map(|at| Area { at, len: bytes.len() as u64 });
        self.bytes(from, source).write(bytes);
        let posts = [
            (to, self.draft([to, from], Verb::Receive, room, 77)),
            (from, self.draft([from, to], Verb::Send, source, 77)),
        ];
        posts.into_iter().for_each(|(host, post)| self.tell(host, Command::Post(post)));
        assert_eq!([from, to].map(|host| self.completion(host, 77).status), [Ok(()); 2]);
        assert!(self.read(to, room) == bytes, "the message has changed on its way");
    }

    /// A copy of a host's bytes.
    pub fn read(&self, host: usize, area: Area) -> Vec<u8> {
        let mut bytes = vec![0; area.len as usize];
        self.bytes(host, area).read(&mut bytes);
        bytes
    }
}
