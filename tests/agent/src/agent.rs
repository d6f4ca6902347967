//! Carrying commands out, one at a time, with progress in between.

use selvedge_core::hosted::{Call, Reply};
use selvedge_core::{Counts, Error, Limit, MAX_BUFFERS, Object, OpId, PeerLost, Range, Span};

use crate::command::{About, Awaited, CHUNK_BYTES, Command, Done, Posted, Repeat, Tally};
use crate::pattern::digest;
use crate::{Area, Engine, Field, Post, RECORD_BYTES, Record, decode, encode};

const NANOS_PER_MILLI: u64 = 1_000_000;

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
    pub fn step(&mut self, home: &mut impl Engine) -> Step<'_> {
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
                    let busy = busy || home.has_work();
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
    fn obey(&mut self, home: &mut impl Engine, command: Command) -> Result<Option<Record>, Error> {
        if let Some(call) = call_of(command) {
            return Ok(Some(encode(&home.call(call))));
        }
        match command {
            Command::Pause(paused) => {
                self.paused = paused;
                home.pause(paused);
            }
            Command::Poll => _ = home.progress(),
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
            question => return self.answer(home, question),
        }
        Ok(reply(Ok(())))
    }

    /// The commands whose reply has a value.
    fn answer(
        &mut self,
        home: &mut impl Engine,
        command: Command,
    ) -> Result<Option<Record>, Error> {
        Ok(match command {
            Command::Hello => {
                let (memory, base) = (self.memory.len() as u64, self.memory.as_ptr().addr() as u64);
                reply(Ok(About { limits: value(home.call(Call::Limits))?, memory, base }))
            }
            Command::Enable(endpoint, name) => reply(home.enable(endpoint, name)),
            Command::Check(area, pattern) => reply(Ok(pattern.first_difference(self.span(area)?))),
            Command::Load(area) => self.load(self.span(area)?),
            Command::Digest(area) => reply(Ok(digest(self.span(area)?))),
            Command::Post(post, repeat) => {
                let mut posted = Posted { count: 0, last: Ok(OpId::NONE) };
                while posted.count < repeat.count && posted.last.is_ok() {
                    posted.last = self.post(home, &nth(post, repeat, posted.count.into()));
                    posted.count += u32::from(posted.last.is_ok());
                }
                self.buffers.clear();
                self.ranges.clear();
                reply(Ok(posted))
            }
            Command::Cancel(op) => reply(home.cancel(op)),
            Command::Register(how) => {
                reply(home.register(&core::mem::take(&mut self.buffers), &how))
            }
            Command::Babble(endpoint, peer) => reply(home.babble(endpoint, peer)),
            Command::Wait(awaited, millis) => {
                self.tally = Tally::default();
                let answer = self.look(home, awaited, millis == 0);
                if answer.is_none() {
                    let until = home.now() + u64::from(millis) * NANOS_PER_MILLI;
                    self.state = State::Waiting { awaited, until };
                }
                answer
            }
            Command::Special(request, argument) => reply(home.special(request, argument)),
            _ => return Err(Error::Unsupported),
        })
    }

    /// The reply to a wait, if what it awaits has happened or this is the `last` look.
    fn look(&mut self, home: &mut impl Engine, awaited: Awaited, last: bool) -> Option<Record> {
        fn settle<T: Field>(found: Result<Option<T>, Error>, last: bool) -> Option<Record> {
            (last || !matches!(found, Ok(None))).then(|| encode(&found))
        }
        if last {
            home.catch_up();
        }
        match awaited {
            Awaited::Op(op) => settle(home.take_completion(op).map(|c| c.map(Done::from)), last),
            Awaited::Next(queue) => settle(Ok(home.next_completion(queue).map(Done::from)), last),
            Awaited::Several(queue, count) => {
                while self.tally.count < count {
                    let Some(completion) = home.next_completion(queue) else { break };
                    self.tally.add(&completion);
                }
                settle(Ok((last || self.tally.count == count).then_some(self.tally)), last)
            }
            Awaited::Counts(counter, least) => {
                let reached = value(home.call(Call::Counts(counter))).map(|counts: Counts| {
                    let Counts { successes, errors } = counts;
                    let [successes, errors] = [successes, errors].map(|it| it.saturating_add(1));
                    home.watch(counter, Counts { successes, errors });
                    (counts.successes >= least.successes && counts.errors >= least.errors)
                        .then_some(counts)
                });
                settle(reached, last)
            }
            Awaited::Loss => {
                let lost = value::<Option<PeerLost>>(home.call(Call::NextLoss));
                settle(lost.map(|lost| lost.map(|lost| (lost.peer, lost.error))), last)
            }
            Awaited::Removal(region) => {
                match value::<()>(home.call(Call::Close(Object::Region, region.to_bits()))) {
                    Err(Error::Busy(_)) => settle(Ok(None::<()>), last),
                    removed => settle(removed.map(Some), last),
                }
            }
        }
    }

    fn post(&mut self, home: &mut impl Engine, post: &Post) -> Result<OpId, Error> {
        let (mut buffers, mut ranges) = (self.buffers.clone(), self.ranges.clone());
        buffers.extend(post.buffer.map(|area| self.span(area)).transpose()?);
        ranges.extend(post.range);
        home.post(post.work(&buffers, &ranges, home.now()))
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
        area.within(self.memory).ok_or(Error::Exceeds(Limit::Storage))
    }
}

fn value<T: Field>(reply: Reply) -> Result<T, Error> {
    reply.result().expect("a call's reply has that call's type")
}

/// The command as a call, if it involves no memory.
fn call_of(command: Command) -> Option<Call> {
    Some(match command {
        Command::Open(object) => Call::Open(object),
        Command::Close(object, bits) => Call::Close(object, bits),
        Command::Bind(endpoint, binding) => Call::Bind(endpoint, binding),
        Command::AddPeer(table, address) => Call::AddPeer(table, address),
        Command::RemovePeer(peer) => Call::RemovePeer(peer),
        Command::PeerAddress(peer) => Call::PeerAddress(peer),
        Command::CancelContext(endpoint, context) => Call::CancelContext(endpoint, context),
        Command::CancelTriggers(counter) => Call::CancelTriggers(counter),
        Command::Peek(endpoint, peek) => Call::Peek(endpoint, peek),
        Command::Discard(claim) => Call::Discard(claim),
        Command::Change(counter, change) => Call::Change(counter, change),
        Command::Counts(counter) => Call::Counts(counter),
        Command::FindRegion(key) => Call::FindRegion(key),
        Command::CountRegion(region, counter) => Call::CountRegion(region, counter),
        Command::Usage => Call::Usage,
        _ => return None,
    })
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
