//! What a case is given: a way to start sides, and sizes and times that suit them.

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use selvedge::{Address, Config, Endpoint, Inject, Level, PeerId, Request};

use crate::configuration::{Configuration, is_emulated};
use crate::process::{self, Process, Setup};
use crate::side::{Runs, Side};

pub(crate) struct Scene {
    pub(crate) configuration: Arc<Configuration>,
    /// Whether the far side plays the first part of a pair.
    reversed: bool,
    processes: Cell<u32>,
    /// The least memory that any side has.
    memory: Cell<u64>,
    patience: Cell<Duration>,
}

impl Scene {
    pub(crate) fn new(configuration: Arc<Configuration>, reversed: bool) -> Self {
        let (memory, patience) = (Cell::new(u64::MAX), Cell::new(Duration::from_secs(45)));
        Self { configuration, reversed, processes: Cell::new(0), memory, patience }
    }

    /// Two connected sides.
    pub(crate) fn pair(&self) -> (Side, Side) {
        let (a, b) = self.pair_to_bind();
        self.connect(&a, &b);
        (a, b)
    }

    /// Two sides whose endpoints are not enabled yet.
    pub(crate) fn pair_to_bind(&self) -> (Side, Side) {
        self.pair_of(Setup::default(), Setup::default())
    }

    /// The same, with a setup for each side that is a process.
    pub(crate) fn pair_of(&self, first: Setup, second: Setup) -> (Side, Side) {
        let Some(board) = &self.configuration.board else {
            return (self.start(first), self.start(second));
        };
        let started = board.start().expect("the board should start");
        let near = self.launch(if self.reversed { second } else { first }, &started.environment);
        let far = self.admit(Side::new(started.channel, Runs::On(started.guard), self.patience()));
        if self.reversed { (far, near) } else { (near, far) }
    }

    /// Enables two sides, makes each the other's default peer, and exchanges a message.
    pub(crate) fn connect(&self, a: &Side, b: &Side) {
        let (near, far) = if self.reversed { (b, a) } else { (a, b) };
        near.add(far);
        far.add(near);
        near.greet(far);
        far.greet(near);
    }

    /// A process whose endpoint is enabled when its address is first needed.
    pub(crate) fn start(&self, setup: Setup) -> Side {
        self.launch(setup, &[])
    }

    pub(crate) fn process(&self) -> Side {
        self.start(Setup::default())
    }

    /// Another process, connected to `hub`, whose default peer stays as it was.
    pub(crate) fn neighbour(&self, hub: &Side) -> Side {
        let (side, default) = (self.process(), hub.peer.get());
        self.connect(&side, hub);
        hub.peer.set(default);
        side
    }

    /// The settings for a domain in the suite's own process.
    pub(crate) fn config(&self, setup: Setup) -> Config {
        process::config(&self.configuration, &Setup { number: self.next_number(), ..setup })
    }

    /// An endpoint of the safe library in the suite's own process, and a process connected to it.
    pub(crate) fn library_and_process(&self, setup: Setup) -> (Endpoint, PeerId, Side) {
        let mut near = Endpoint::with_config(&self.config(setup)).expect("it should open");
        let far = self.process();
        let peer = near.add_peer(&far.address()).expect("the address is well formed");
        far.add_address(near.address());
        let hello = far.receive(far.buffer(0)).post();
        let send = Request::send(peer, Inject(&[])).level(Level::Matched);
        near.post(send).expect("it should be accepted");
        assert_eq!(near.wait(Some(self.patience())).map(|done| done.status), Some(Ok(())));
        hello.succeeds();
        (near, peer, far)
    }

    fn launch(&self, mut setup: Setup, environment: &[(String, String)]) -> Side {
        setup.number = self.next_number();
        let (process, channel) = Process::start(self.configuration.name, &setup, environment);
        self.admit(Side::new(channel, Runs::In(process), self.patience()))
    }

    fn next_number(&self) -> u32 {
        self.processes.replace(self.processes.get() + 1)
    }

    fn admit(&self, side: Side) -> Side {
        self.memory.set(self.memory.get().min(side.about().memory));
        side
    }

    pub(crate) fn well_known(&self) -> Address {
        (self.configuration.well_known)()
    }

    /// A length that waits for its receive.
    pub(crate) fn large(&self) -> u64 {
        self.configuration.large.min(self.memory.get() / 8)
    }

    /// A length that takes many rounds of progress to move.
    pub(crate) fn long(&self) -> u64 {
        (16 * self.configuration.large).min(self.memory.get() / 3)
    }

    /// Lengths on both sides of every way to move a message.
    pub(crate) fn sizes(&self) -> Vec<u64> {
        let large = self.large();
        let fixed = [0, 1, 8, 16, 17, 32, 33, 257, 1280, 1281, 4096, 8193, 16_385, 65_537, 300_001];
        fixed.into_iter().filter(|&len| len < large).chain([large - 3]).collect()
    }

    /// A number of operations that passes every window of credit, if `side` can hold so many.
    pub(crate) fn many(&self, side: &Side) -> u32 {
        let limits = side.about().limits;
        let most = (self.large() / 1024).max(64) as u32;
        most.min(limits.sends / 2).min(limits.receives / 2)
    }

    /// A heavy case's length or count, which is `full` except under an emulator.
    pub(crate) fn heavy(&self, full: u32) -> u32 {
        if is_emulated() { full / 64 } else { full }
    }

    /// How long to wait for something that must happen.
    pub(crate) fn patience(&self) -> Duration {
        self.patience.get() * self.configuration.slowness
    }

    /// Gives the sides that start from now on the time for a heavy case on crowded cores.
    pub(crate) fn allow_minutes(&self) {
        self.patience.set(Duration::from_secs(300));
    }

    #[track_caller]
    pub(crate) fn eventually(&self, what: &str, mut holds: impl FnMut() -> bool) {
        let start = Instant::now();
        while !holds() {
            assert!(start.elapsed() < self.patience(), "gave up waiting until {what}");
            std::thread::sleep((start.elapsed() / 8).min(Duration::from_millis(50)));
        }
    }
}
