//! One party of a case: an endpoint of an agent, driven by commands.
//!
//! Methods that return no `Result` fail the case if the call does.

mod buffer;
mod draft;

use std::any::Any;
use std::cell::{Cell, OnceCell};
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::time::Duration;

use selvedge_agent::{About, Awaited, Command, Done, Field, Found, RECORD_BYTES, Tally};
use selvedge_core::{
    Address, AddressTableId, Binding, Change, CompletionQueueId, CounterId, Counts, EndpointId,
    Error, Flags, Key, Object, Peek, PeerId, Range, Usage,
};

pub(crate) use buffer::Buffer;
pub(crate) use draft::Draft;

use crate::process::{Process, Request};

/// What keeps an agent running.
pub(crate) enum Runs {
    In(Process),
    On(#[expect(dead_code, reason = "it is only dropped")] Box<dyn Any>),
}

struct Agent {
    channel: UnixStream,
    runs: Runs,
    patience: Duration,
    about: OnceCell<About>,
    /// How much of its memory has been handed out.
    used: Cell<u64>,
    ended: Cell<bool>,
}

impl Agent {
    #[track_caller]
    fn ask<T: Field>(&self, command: Command) -> Result<T, Error> {
        let sent = (&self.channel).write_all(&selvedge_agent::encode(&command));
        assert!(sent.is_ok(), "the agent is gone: {sent:?} at {command:?}");
        self.reply(command)
    }

    #[track_caller]
    fn reply<T: Field>(&self, to: Command) -> Result<T, Error> {
        let mut record = [0; RECORD_BYTES];
        let read = (&self.channel).read_exact(&mut record);
        assert!(read.is_ok(), "the agent died or hangs: {read:?} after {to:?}");
        selvedge_agent::decode(&record).expect("the agent's reply should be well formed")
    }
}

impl Drop for Agent {
    /// An agent that crashed after its last command fails the case too.
    fn drop(&mut self) {
        if !self.ended.get() && !std::thread::panicking() {
            assert_eq!(self.ask(Command::Poll), Ok(()));
        }
    }
}

pub(crate) struct Side {
    agent: Rc<Agent>,
    pub(crate) endpoint: EndpointId,
    pub(crate) table: AddressTableId,
    pub(crate) sends: CompletionQueueId,
    pub(crate) receives: CompletionQueueId,
    /// Where work goes unless it says otherwise: the peer added last.
    pub(crate) peer: Cell<PeerId>,
    address: OnceCell<Address>,
}

impl Side {
    pub(crate) fn new(channel: UnixStream, runs: Runs, patience: Duration) -> Self {
        channel.set_read_timeout(Some(2 * patience)).expect("the timeout is not zero");
        let (about, used, ended) = Default::default();
        Self::open(Rc::new(Agent { channel, runs, patience, about, used, ended }))
    }

    /// Another endpoint of the same domain, with a table and queues of its own.
    pub(crate) fn sibling(&self) -> Self {
        Self::open(self.agent.clone())
    }

    fn open(agent: Rc<Agent>) -> Self {
        let open = |object| agent.ask::<u64>(Command::Open(object)).expect("it should open");
        let side = Self {
            endpoint: EndpointId::from_bits(open(Object::Endpoint)),
            table: AddressTableId::from_bits(open(Object::AddressTable)),
            sends: CompletionQueueId::from_bits(open(Object::CompletionQueue)),
            receives: CompletionQueueId::from_bits(open(Object::CompletionQueue)),
            peer: Cell::new(PeerId::ANY),
            address: OnceCell::new(),
            agent,
        };
        side.bind(Binding::Peers(side.table));
        side.bind(Binding::SendCompletions(side.sends));
        side.bind(Binding::ReceiveCompletions(side.receives));
        side
    }

    #[track_caller]
    pub(crate) fn ask<T: Field>(&self, command: Command) -> Result<T, Error> {
        self.agent.ask(command)
    }

    #[track_caller]
    pub(crate) fn get<T: Field>(&self, command: Command) -> T {
        match self.ask(command) {
            Ok(value) => value,
            Err(error) => panic!("{command:?} failed: {error:?}"),
        }
    }

    #[track_caller]
    pub(crate) fn tell(&self, command: Command) {
        self.get(command)
    }

    /// The error that a command must give.
    #[track_caller]
    pub(crate) fn refusal(&self, command: Command) -> Error {
        self.ask::<()>(command).expect_err("the call should have been refused")
    }

    #[track_caller]
    pub(crate) fn wait<T: Field>(&self, awaited: Awaited) -> T {
        match self.get(Command::Wait(awaited, self.agent.patience.as_millis() as u32)) {
            Some(value) => value,
            None => panic!("gave up waiting for {awaited:?} with {:?}", self.usage()),
        }
    }

    /// What has happened already, with no progress made for it.
    #[track_caller]
    pub(crate) fn look<T: Field>(&self, awaited: Awaited) -> Option<T> {
        self.get(Command::Wait(awaited, 0))
    }

    pub(crate) fn about(&self) -> About {
        *self.agent.about.get_or_init(|| self.get(Command::Hello))
    }

    pub(crate) fn usage(&self) -> Usage {
        self.get(Command::Usage)
    }

    /// From now on the agent makes only the calls that it is told to.
    pub(crate) fn pause(&self) {
        self.tell(Command::Pause(true));
    }

    pub(crate) fn resume(&self) {
        self.tell(Command::Pause(false));
    }

    pub(crate) fn poll(&self) {
        self.tell(Command::Poll);
    }
}

/// Endpoints and peers.
impl Side {
    #[track_caller]
    pub(crate) fn bind(&self, binding: Binding) {
        self.tell(Command::Bind(self.endpoint, binding));
    }

    /// The endpoint's exact address. Asking for it enables the endpoint.
    pub(crate) fn address(&self) -> Address {
        *self.address.get_or_init(|| self.get(Command::Enable(self.endpoint, None)))
    }

    #[track_caller]
    pub(crate) fn listen(&self, name: Address) {
        let exact = self.get(Command::Enable(self.endpoint, Some(name)));
        self.address.set(exact).expect("the endpoint should not be enabled yet");
    }

    #[track_caller]
    pub(crate) fn close(&self) {
        self.tell(Command::Close(Object::Endpoint, self.endpoint.to_bits()));
    }

    pub(crate) fn add(&self, other: &Self) -> PeerId {
        self.add_address(other.address())
    }

    pub(crate) fn add_address(&self, address: Address) -> PeerId {
        self.address();
        self.peer.set(self.get(Command::AddPeer(self.table, address)));
        self.peer.get()
    }

    /// The handle of a peer that has been added.
    pub(crate) fn handle(&self, other: &Self) -> PeerId {
        self.get(Command::AddPeer(self.table, other.address()))
    }

    /// Shows that a message gets through to `other`. No counter counts it.
    #[track_caller]
    pub(crate) fn greet(&self, other: &Self) {
        const GREETING: u64 = 0x0068_656c_6c6f;
        let (out, room) = (self.buffer(24), other.buffer(24));
        let receive = other.receive(room).tag(GREETING).with(Flags::UNCOUNTED).post();
        let send = self.send(out).to(self.handle(other)).tag(GREETING);
        send.with(Flags::UNCOUNTED).run();
        receive.succeeds();
        room.assert_holds(out);
    }

    /// Gives whatever could happen with the default peer time to: three round trips, which no
    /// receive, region or counter notices.
    #[track_caller]
    pub(crate) fn settle(&self) {
        let nowhere = Range { key: Key(0x0064_6561_6420_6b65), address: 0, len: 0 };
        for _ in 0..3 {
            let read = self.read(self.buffer(0), nowhere).with(Flags::UNCOUNTED);
            read.post().fails(Error::UnknownKey);
        }
    }

    #[track_caller]
    pub(crate) fn next_loss(&self) -> (PeerId, Error) {
        self.wait(Awaited::Loss)
    }
}

/// Queues and counters.
impl Side {
    #[track_caller]
    pub(crate) fn next(&self, queue: CompletionQueueId) -> Done {
        self.wait(Awaited::Next(queue))
    }

    #[track_caller]
    pub(crate) fn tally(&self, queue: CompletionQueueId, count: u32) -> Tally {
        let tally: Tally = self.wait(Awaited::Several(queue, count));
        assert_eq!(tally.count, count, "gave up waiting for completions with {:?}", self.usage());
        tally
    }

    /// Takes `count` completions, which must all be successes.
    #[track_caller]
    pub(crate) fn collect(&self, queue: CompletionQueueId, count: u32) -> Tally {
        let tally = self.tally(queue, count);
        assert_eq!(tally.error, None, "{tally:?}");
        tally
    }

    #[track_caller]
    pub(crate) fn assert_no_completions(&self) {
        for queue in [self.sends, self.receives] {
            assert_eq!(self.look::<Done>(Awaited::Next(queue)), None);
        }
    }

    /// Looks for an unexpected message with this tag, from anyone.
    pub(crate) fn peek(&self, tag: u64, claim: bool) -> Option<Found> {
        let mut peek = Peek::new(PeerId::ANY).tag(tag);
        peek.claim = claim;
        self.get(Command::Peek(self.endpoint, peek))
    }

    pub(crate) fn counter(&self) -> CounterId {
        self.get(Command::Open(Object::Counter))
    }

    #[track_caller]
    pub(crate) fn change(&self, counter: CounterId, change: Change) {
        self.tell(Command::Change(counter, change));
    }

    /// A counter's successes and errors.
    pub(crate) fn counts(&self, counter: CounterId) -> (u64, u64) {
        let Counts { successes, errors } = self.get(Command::Counts(counter));
        (successes, errors)
    }

    /// Waits for a counter to reach these values, which it must not pass.
    #[track_caller]
    pub(crate) fn await_counts(&self, counter: CounterId, successes: u64, errors: u64) {
        let counts = Counts { successes, errors };
        assert_eq!(self.wait::<Counts>(Awaited::Counts(counter, counts)), counts);
    }
}

/// What only a process can do.
impl Side {
    pub(crate) fn process(&self) -> &Process {
        match &self.agent.runs {
            Runs::In(process) => process,
            Runs::On(_) => panic!("a case that needs a process is listed for boards"),
        }
    }

    #[track_caller]
    pub(crate) fn request(&self, request: Request) -> u64 {
        self.get(Command::Special(request as u8, 0))
    }

    /// Ends the process on the spot, with nothing closed or flushed.
    pub(crate) fn kill(&self) {
        self.agent.ended.set(true);
        self.process().kill();
    }
}
