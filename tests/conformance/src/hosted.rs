//! An agent whose domain lives on a card. It sleeps whenever the library says that it may.

use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use selvedge::hosted::{EmulatedCard, Operations};
use selvedge::{Config, JobKey, raw};
use selvedge_agent::{Agent, Engine, RECORD_BYTES, Step, hosted};
use selvedge_core::hosted::{Call, Command, Reply};
use selvedge_core::{
    Address, Completion, CompletionQueueId, CounterId, Counts, EndpointId, Error, Key, Object,
    OpId, PeerId, RegionId, Registration, Span, Work,
};

const MEMORY_BYTES: usize = 4 << 20;

struct Hosted {
    ops: Operations<()>,
    key: Option<JobKey>,
    is_paused: bool,
}

impl Engine for Hosted {
    fn call(&mut self, call: Call) -> Reply {
        match call {
            Call::CancelContext(_, context) => Reply::of(Ok(self.ops.cancel_context(context))),
            Call::Close(Object::Region, bits) => {
                Reply::of(self.ops.remove_region(RegionId::from_bits(bits)))
            }
            call => self.ops.reply_to(Command::Call(call)).expect("the card should reply"),
        }
    }

    fn enable(&mut self, endpoint: EndpointId, name: Option<Address>) -> Result<Address, Error> {
        self.ops.ask(Command::Enable(endpoint, name, self.key))
    }

    /// The cases expect a refusal at once, so this waits until the card has seen the post.
    fn post(&mut self, work: Work<'_>) -> Result<OpId, Error> {
        let op = self.ops.post(&work, ()).map_err(|(error, ())| error)?;
        self.ops.take_refusal(op).map(|()| op)
    }

    fn cancel(&mut self, op: OpId) -> Result<bool, Error> {
        self.ops.cancel(op)
    }

    fn register(&mut self, buffers: &[Span], how: &Registration) -> Result<(RegionId, Key), Error> {
        self.ops.register(buffers, how)
    }

    fn take_completion(&mut self, op: OpId) -> Result<Option<Completion>, Error> {
        Ok(self.ops.take_completion(op)?.map(|(done, _)| done))
    }

    fn next_completion(&mut self, queue: CompletionQueueId) -> Option<Completion> {
        self.ops.next_completion(queue).map(|(done, _)| done)
    }

    fn babble(&mut self, endpoint: EndpointId, peer: PeerId) -> Result<bool, Error> {
        self.special(hosted::ENDPOINT, endpoint.to_bits())?;
        self.special(hosted::BABBLE, peer.to_bits()).map(|has_left| has_left == 1)
    }

    fn special(&mut self, request: u8, argument: u64) -> Result<u64, Error> {
        self.ops.ask(Command::Special(request, argument))
    }

    fn progress(&mut self) -> bool {
        if self.is_paused {
            self.special(hosted::POLL, 0).expect("the test image should know this");
            self.catch_up();
        }
        self.ops.progress() || self.is_paused
    }

    fn has_work(&mut self) -> bool {
        false
    }

    fn now(&self) -> u64 {
        raw::now()
    }

    fn pause(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
        self.special(hosted::PAUSE, is_paused.into()).expect("the test image should know this");
    }

    fn watch(&mut self, counter: CounterId, least: Counts) {
        self.ops.tell(Command::Watch(counter, least)).expect("the card should be there");
    }

    fn catch_up(&mut self) {
        self.call(Call::Limits);
    }
}

/// Serves the suite at the other end of `channel` until it hangs up, on the card that `config` names.
pub fn serve_hosted(config: &Config, mut channel: &UnixStream) {
    let folder = config.card.as_deref().expect("the settings should name a card");
    let device = EmulatedCard::open(folder, config.timeouts.connect).expect("the card should open");
    let mut ops =
        Operations::open(Box::new(device), config).expect("the card should welcome a host");
    // SAFETY: the memory is never unmapped.
    let mut agent =
        unsafe { Agent::new(ops.leak(MEMORY_BYTES).expect("the window should be large")) };
    let mut engine = Hosted { ops, key: config.key, is_paused: false };
    loop {
        let (watched, millis) = match agent.step(&mut engine) {
            Step::Reply(record) if channel.write_all(record).is_ok() => continue,
            Step::Reply(_) => return,
            Step::Paused => (1, -1),
            Step::Idle(until) if engine.ops.try_wait() => (2, crate::process::millis_until(until)),
            Step::Idle(_) | Step::Again => (1, 0),
        };
        if crate::process::is_first_ready(&[channel.as_fd(), engine.ops.as_fd()][..watched], millis)
        {
            let mut record = [0; RECORD_BYTES];
            let Ok(()) = channel.read_exact(&mut record) else { return };
            agent.accept(&record);
        }
    }
}
