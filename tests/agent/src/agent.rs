//! Carrying commands out, one at a time, with progress in between.

use selvedge_core::transport::{Carry, Header, Outgoing, Transport};
use selvedge_core::{
    Action, Address, AddressTableId, CompletionQueueId, CounterId, Domain, EndpointId, Error,
    Limit, MAX_BUFFERS, Object, OpId, Range, ReceiveQueueId, RegionId, Span, Work,
};

use crate::command::{
    About, Area, Awaited, CHUNK_BYTES, Command, Done, Found, Post, Posted, Repeat, Tally, Verb,
};
use crate::pattern::digest;
use crate::record::{Field, RECORD_BYTES, Record, decode, encode};

const NANOS_PER_MILLI: u64 = 1_000_000;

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

/// What the program around the agent should do next.
#[derive(Debug)]
pub enum Step<'a> {
    /// Send this to the suite, and step again.
    Reply(&'a Record),
    /// Step again.
    Again,
    /// It may sleep until a command comes, the domain needs progress, or the clock reads this.
    Idle(Option<u64>),
    /// It may sleep until a command comes, and must make no progress meanwhile.
    Paused,
}

enum State {
    Ready,
    Commanded(Option<Command>),
    Waiting { awaited: Awaited, until: u64 },
    Loading(Span),
}

/// The far end of the suite's commands.
pub struct Agent {
    memory: Span,
    state: State,
    paused: bool,
    // Each has room for a list that is one too long.
    buffers: heapless::Vec<Span, { 3 * MAX_BUFFERS + 1 }>,
    ranges: heapless::Vec<Range, { MAX_BUFFERS + 1 }>,
    tally: Tally,
    reply: Record,
}

fn reply<T: Field>(value: Result<T, Error>) -> Option<Record> {
    Some(encode(&value))
}

impl Agent {
    /// An agent whose buffers and regions lie in `memory`, which is aligned to 16 bytes and at
    /// least 256 KiB long.
    ///
    /// # Safety
    /// `memory` must stay valid for as long as the domain lives. The suite is trusted: it can
    /// have the agent open the whole address space to peers.
    pub unsafe fn new(memory: Span) -> Self {
        Self {
            memory,
            state: State::Ready,
            paused: false,
            buffers: heapless::Vec::new(),
            ranges: heapless::Vec::new(),
            tally: Tally::default(),
            reply: [0; RECORD_BYTES],
        }
    }

    /// Takes a command, for the next [`step`](Self::step) to start.
    pub fn accept(&mut self, record: &Record) {
        self.state = State::Commanded(decode(record));
    }

    /// Does a bounded amount of work. It never waits.
    pub fn step(&mut self, home: &mut impl Home) -> Step<'_> {
        let answer = match core::mem::replace(&mut self.state, State::Ready) {
            State::Ready if self.paused => return Step::Paused,
            State::Ready => return if home.progress() { Step::Again } else { Step::Idle(None) },
            State::Commanded(None) => reply::<()>(Err(Error::Unsupported)),
            State::Commanded(Some(command)) => {
                self.obey(home, command).unwrap_or_else(|error| reply::<()>(Err(error)))
            }
            State::Loading(span) => self.load(span),
            State::Waiting { awaited, until } => {
                let (late, busy) = (home.now() >= until, home.progress());
                let answer = self.look(home, awaited, late);
                if answer.is_none() {
                    self.state = State::Waiting { awaited, until };
                    // Reading completions returns credit, which only progress can send.
                    let busy = busy || home.engine().0.has_work();
                    return if busy { Step::Again } else { Step::Idle(Some(until)) };
                }
                answer
            }
        };
        let Some(answer) = answer else { return Step::Again };
        self.reply = answer;
        Step::Reply(&self.reply)
    }

    /// Carries a command out, and gives its reply unless that comes later.
    fn obey(&mut self, home: &mut impl Home, command: Command) -> Result<Option<Record>, Error> {
        let now = home.now();
        let (domain, transport) = home.engine();
        match command {
            Command::Pause(paused) => self.paused = paused,
            Command::Poll => _ = home.progress(),
            Command::Close(Object::Endpoint, bits) => home.close(EndpointId::from_bits(bits))?,
            Command::Close(object, bits) => close(domain, object, bits)?,
            Command::Bind(endpoint, binding) => domain.bind(endpoint, binding)?,
            Command::RemovePeer(peer) => domain.remove_peer(transport, peer)?,
            Command::Fill(area, pattern) => pattern.fill(self.span(area)?),
            Command::Store(area, chunk) => {
                let mut span = self.span(area)?;
                while !span.is_empty() {
                    span = span.skip(span.write(&chunk));
                }
            }
            Command::ListBuffer(area) => self.list(self.span(area)?)?,
            Command::ListEverything => {
                // SAFETY: the suite names only bytes of `memory`, as `new` trusts it to.
                self.list(unsafe { Span::new(self.memory.as_ptr().with_addr(0), usize::MAX) })?
            }
            Command::ListRange(range) => {
                self.ranges.push(range).map_err(|_| Error::Exceeds(Limit::Storage))?
            }
            Command::CancelTriggers(counter) => domain.cancel_triggers(counter)?,
            Command::Discard(claim) => domain.discard(transport, claim)?,
            Command::Change(counter, change) => {
                domain.change_counter(transport, counter, change)?
            }
            Command::CountRegion(region, counter) => domain.count_region(region, counter)?,
            question => return self.answer(home, question, now),
        }
        Ok(reply(Ok(())))
    }

    /// The commands whose reply has a value.
    fn answer(
        &mut self,
        home: &mut impl Home,
        command: Command,
        now: u64,
    ) -> Result<Option<Record>, Error> {
        let (domain, transport) = home.engine();
        Ok(match command {
            Command::Hello => {
                let (memory, base) = (self.memory.len() as u64, self.memory.as_ptr().addr() as u64);
                reply(Ok(About { limits: *domain.limits(), memory, base }))
            }
            Command::Open(Object::Endpoint) => reply(home.open()),
            Command::Open(object) => reply(open(domain, object)),
            Command::Enable(endpoint, name) => reply(home.enable(endpoint, name)),
            Command::AddPeer(table, address) => reply(domain.add_peer(table, &address)),
            Command::PeerAddress(peer) => reply(domain.peer_address(peer)),
            Command::Check(area, pattern) => reply(Ok(pattern.first_difference(self.span(area)?))),
            Command::Load(area) => self.load(self.span(area)?),
            Command::Digest(area) => reply(Ok(digest(self.span(area)?))),
            Command::Post(post, repeat) => {
                let mut posted = Posted { count: 0, last: Ok(OpId::NONE) };
                while posted.count < repeat.count && posted.last.is_ok() {
                    let post = nth(post, repeat, posted.count.into());
                    posted.last = self.post(domain, transport, &post, now);
                    posted.count += u32::from(posted.last.is_ok());
                }
                self.buffers.clear();
                self.ranges.clear();
                reply(Ok(posted))
            }
            Command::Cancel(op) => reply(domain.cancel(op)),
            Command::CancelContext(endpoint, context) => {
                reply(Ok(domain.cancel_context(endpoint, context)))
            }
            Command::Peek(endpoint, peek) => reply(Ok(domain.peek(endpoint, peek)?.map(|found| {
                let selvedge_core::Peeked { source, tag, data, len, claim, .. } = found;
                Found { source, tag, data, len, claim }
            }))),
            Command::Counts(counter) => reply(domain.counts(counter)),
            Command::Register(how) => {
                reply(domain.register(&core::mem::take(&mut self.buffers), &how))
            }
            Command::FindRegion(key) => reply(Ok(domain.find_region(key))),
            Command::Usage => reply(Ok(domain.usage())),
            Command::Babble(endpoint, peer) => {
                let link = domain.peer_link(endpoint, peer).ok_or(Error::UnknownPeer)?;
                let header = Header([u64::MAX; 3]);
                let frame = Outgoing { header, prefix: &[], spans: &[], may_hold: false };
                reply(Ok(transport.send(link, &frame)))
            }
            Command::Wait(awaited, millis) => {
                self.tally = Tally::default();
                let answer = self.look(home, awaited, millis == 0);
                if answer.is_none() {
                    self.state = State::Waiting { awaited, until: after(now, millis) };
                }
                answer
            }
            Command::Special(request, argument) => reply(home.special(request, argument)),
            _ => return Err(Error::Unsupported),
        })
    }

    /// The reply to a wait, if what it awaits has happened or this is the `last` look.
    fn look(&mut self, home: &mut impl Home, awaited: Awaited, last: bool) -> Option<Record> {
        fn settle<T: Field>(found: Result<Option<T>, Error>, last: bool) -> Option<Record> {
            (last || !matches!(found, Ok(None))).then(|| encode(&found))
        }
        let domain = home.engine().0;
        match awaited {
            Awaited::Op(op) => settle(domain.take_completion(op).map(|c| c.map(Done::from)), last),
            Awaited::Next(queue) => settle(Ok(domain.next_completion(queue).map(Done::from)), last),
            Awaited::Several(queue, count) => {
                while self.tally.count < count {
                    let Some(completion) = domain.next_completion(queue) else { break };
                    self.tally.add(&completion);
                }
                settle(Ok((last || self.tally.count == count).then_some(self.tally)), last)
            }
            Awaited::Counts(counter, least) => {
                let reached = domain.counts(counter).map(|counts| {
                    (counts.successes >= least.successes && counts.errors >= least.errors)
                        .then_some(counts)
                });
                settle(reached, last)
            }
            Awaited::Loss => {
                settle(Ok(domain.next_loss().map(|lost| (lost.peer, lost.error))), last)
            }
            Awaited::Removal(region) => match domain.remove_region(region) {
                Err(Error::Busy(_)) => settle(Ok(None::<()>), last),
                removed => settle(removed.map(Some), last),
            },
        }
    }

    fn post(
        &mut self,
        domain: &mut Domain<'_>,
        transport: &mut impl Transport,
        post: &Post,
        now: u64,
    ) -> Result<OpId, Error> {
        let (mut buffers, mut ranges) = (self.buffers.clone(), self.ranges.clone());
        buffers.extend(post.buffer.map(|area| self.span(area)).transpose()?);
        ranges.extend(post.range);
        let action = match post.verb {
            Verb::Send => Action::Send,
            Verb::Receive => Action::Receive,
            Verb::ReceiveOn(queue) => Action::ReceiveOn(queue),
            Verb::ReceiveClaimed(claim) => Action::ReceiveClaimed(claim),
            Verb::Write => Action::Write(&ranges),
            Verb::Read => Action::Read(&ranges),
            Verb::Atomic(atomic) => Action::Atomic(atomic, &ranges),
            Verb::CounterSet(counter) => Action::CounterSet(counter),
            Verb::CounterAdd(counter) => Action::CounterAdd(counter),
        };
        let mut work = Work::new(action, post.endpoint, post.peer, &buffers);
        (work.flags, work.context, work.data) = (post.flags, post.context, post.data);
        (work.tag, work.ignore, work.minimum) = (post.tag, post.ignore, post.minimum as usize);
        (work.completions, work.counter) = (post.completions, post.counter);
        (work.trigger, work.deadline) = (post.trigger, post.millis.map(|span| after(now, span)));
        domain.post(transport, work)
    }

    fn load(&mut self, span: Span) -> Option<Record> {
        let mut chunk = [0; CHUNK_BYTES];
        let rest = span.skip(span.read(&mut chunk));
        if !rest.is_empty() {
            self.state = State::Loading(rest);
        }
        reply(Ok(chunk))
    }

    fn list(&mut self, buffer: Span) -> Result<(), Error> {
        self.buffers.push(buffer).map_err(|_| Error::Exceeds(Limit::Storage))
    }

    fn span(&self, area: Area) -> Result<Span, Error> {
        match area.at.checked_add(area.len).is_some_and(|end| end <= self.memory.len() as u64) {
            true => Ok(self.memory.skip(area.at as usize).take(area.len as usize)),
            false => Err(Error::Exceeds(Limit::Storage)),
        }
    }
}

fn after(now: u64, millis: u32) -> u64 {
    now + u64::from(millis) * NANOS_PER_MILLI
}

fn nth(mut post: Post, repeat: Repeat, n: u64) -> Post {
    let moved = |value: u64, step: i64| value.wrapping_add(n.wrapping_mul(step as u64));
    (post.context, post.tag) = (moved(post.context, 1), moved(post.tag, repeat.tag));
    if let Some(buffer) = &mut post.buffer {
        buffer.at = moved(buffer.at, repeat.stride.into());
    }
    if let Some(trigger) = &mut post.trigger {
        trigger.threshold = moved(trigger.threshold, repeat.threshold);
    }
    post
}

fn open(domain: &mut Domain<'_>, object: Object) -> Result<u64, Error> {
    match object {
        Object::AddressTable => domain.open_address_table().map(AddressTableId::to_bits),
        Object::CompletionQueue => domain.open_completion_queue().map(CompletionQueueId::to_bits),
        Object::ReceiveQueue => domain.open_receive_queue().map(ReceiveQueueId::to_bits),
        Object::Counter => domain.open_counter().map(CounterId::to_bits),
        _ => Err(Error::Unsupported),
    }
}

fn close(domain: &mut Domain<'_>, object: Object, bits: u64) -> Result<(), Error> {
    match object {
        Object::AddressTable => domain.close_address_table(AddressTableId::from_bits(bits)),
        Object::CompletionQueue => {
            domain.close_completion_queue(CompletionQueueId::from_bits(bits))
        }
        Object::ReceiveQueue => domain.close_receive_queue(ReceiveQueueId::from_bits(bits)),
        Object::Counter => domain.close_counter(CounterId::from_bits(bits)),
        Object::Region => domain.remove_region(RegionId::from_bits(bits)),
        _ => Err(Error::Unsupported),
    }
}
