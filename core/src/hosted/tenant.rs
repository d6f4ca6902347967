//! One host on the card: its domain, the commands that it gives, and the answers that it is owed.

use core::mem::MaybeUninit;

use heapless::Vec;

use super::board::{Cache, Dma, Sockets};
use super::call::{Call, Reply};
use super::command::{Answer, Collect, Command, Figures};
use super::config::Config;
use super::groups::Groups;
use super::post::{Area, Post};
use super::queues::{CardEnd, DEPTH, is_unasked};
use super::switch::View;
use crate::address::{Form, Life};
use crate::buffers::Spans;
use crate::link::handshake::{Identity, JobKey, Random};
use crate::link::seal::Cipher;
use crate::storage::Reusable;
use crate::transport::Transport;
use crate::{
    Address, Binding, CardFault, CompletionQueueId, CounterId, Counts, Domain, EndpointId, Error,
    Flags, Limit, Limits, MAX_BUFFERS, Misuse, Object, Range, Span, collective,
};

/// The most completion queues that one host has.
pub(super) const MOST_QUEUES: usize = 8;
/// Commands, and frames, in one turn.
pub(super) const BUDGET: u32 = 32;

/// Answers a [`Command::Special`], given the host's engine, the request and its argument.
pub type Special<'a> =
    &'a mut dyn FnMut(&mut Domain<'_>, &mut dyn Transport, u8, u64) -> Result<u64, Error>;

/// A host's place on the card, whether or not anybody has it.
pub(super) struct Seat<'s> {
    pub(super) queues: CardEnd,
    /// The host's memory, less its queue.
    pub(super) window: Span,
    pub(super) storage: Reusable<'s>,
    /// The last session that the card has acted on.
    pub(super) session: u32,
    pub(super) has_departed: bool,
    pub(super) figures: Figures,
    pub(super) tenant: Option<Tenant<'s>>,
}

pub(super) struct Tenant<'s> {
    pub(super) domain: Domain<'s>,
    pub(super) groups: Groups<'s>,
    /// What the host is told that it may hold.
    limits: Limits,
    random: Random,
    endpoint: EndpointId,
    /// The host's own completion queues. It may name no other, such as a group's.
    queues: Vec<CompletionQueueId, MOST_QUEUES>,
    buffers: Spans,
    ranges: Vec<Range, MAX_BUFFERS>,
    watched: Option<(CounterId, Counts)>,
    knows_of_losses: bool,
    /// A reply, and how many more completions may pass it.
    reply: Option<(Reply, u32)>,
    /// The context of a post that was refused, and why.
    refused: Option<(u64, Error)>,
}

impl<'s> Tenant<'s> {
    pub(super) fn new(
        config: &Config,
        storage: &'s mut [MaybeUninit<u8>],
        seed: [u8; 16],
    ) -> Result<Self, Error> {
        let (limits, mut random) = (config.engine(), Random::new(seed));
        let parts = storage.split_at_mut_checked(limits.storage_bytes());
        let (engine, groups) = parts.ok_or(Error::Exceeds(Limit::Storage))?;
        Ok(Self {
            domain: Domain::new(engine, &limits, random.seed())?,
            groups: Groups::new(groups, config.members),
            limits: config.limits,
            random,
            endpoint: EndpointId::NONE,
            queues: Vec::new(),
            buffers: Vec::new(),
            ranges: Vec::new(),
            watched: None,
            knows_of_losses: false,
            reply: None,
            refused: None,
        })
    }

    /// Hangs up on all peers. Links go on delivering what they have taken.
    pub(super) fn evict(mut self, transport: &mut impl Transport) {
        let _ = self.domain.close_endpoint(transport, self.endpoint, false);
    }

    /// Gives the host what it is owed, as far as its queue has room. Returns whether there was any.
    pub(super) fn report(&mut self, queues: &mut CardEnd) -> Result<bool, CardFault> {
        for count in 0..DEPTH {
            let answer = queues.has_room()?.then(|| self.next_answer(queues.takes_unasked()));
            let Some(answer) = answer.flatten() else { return Ok(count > 0) };
            queues.give(&answer);
        }
        Ok(true)
    }

    fn next_answer(&mut self, takes_unasked: bool) -> Option<Answer> {
        if let Some((context, error)) = self.refused.take() {
            return Some(Answer::Refused(context, error));
        }
        let Self { domain, queues, reply, .. } = self;
        let is_wanted = |kind, flags| takes_unasked || !is_unasked(kind, flags);
        let mut done =
            |&queue| Some(Answer::Done(queue, domain.next_completion_if(queue, is_wanted)?));
        let may_pass = reply.as_mut().is_none_or(|(_, left)| {
            *left = left.saturating_sub(1);
            *left > 0
        });
        let answer = self.groups.next_answer();
        if let Some(answer) =
            answer.or_else(|| may_pass.then(|| queues.iter().find_map(&mut done))?)
        {
            // So that a busy queue starves no other.
            let turn = queues.len().min(1);
            queues.rotate_left(turn);
            return Some(answer);
        }
        let is_reached = |&mut (counter, least): &mut (CounterId, Counts)| {
            !domain
                .counts(counter)
                .is_ok_and(|it| it.successes < least.successes && it.errors < least.errors)
        };
        let has_news = self.watched.take_if(is_reached).is_some()
            || (domain.has_losses() && !core::mem::replace(&mut self.knows_of_losses, true));
        if has_news {
            Some(Answer::News)
        } else {
            reply.take().map(|(reply, _)| Answer::Reply(reply))
        }
    }

    /// Carries out some of the host's commands, and says whether there were any.
    pub(super) fn obey<N: Sockets, B: Dma + Cache, C: Cipher>(
        &mut self,
        queues: &mut CardEnd,
        view: &mut View<'_, '_, N, B, C>,
        now: u64,
        special: Special<'_>,
    ) -> Result<bool, CardFault> {
        for count in 0..BUDGET {
            // Unread completions hold nothing up, since their host may be stopped.
            let is_owed = self.reply.is_some() || self.refused.is_some();
            let command =
                if is_owed || view.switch.is_fetching(view.host) { None } else { queues.peek()? };
            let Some(command) = command else { return Ok(count > 0) };
            let window = view.window;
            let bytes = |area: Area| area.within(window).ok_or(CardFault::Nonsense);
            match command {
                Command::Buffer(area) => {
                    self.buffers.push(bytes(area)?).or(Err(CardFault::Nonsense))?
                }
                Command::Range(range) => self.ranges.push(range).or(Err(CardFault::Nonsense))?,
                Command::Watch(counter, least) => self.watched = Some((counter, least)),
                Command::Post(post) => match self.post(view, post, now)? {
                    // The host keeps to its limits, so this passes. Later posts must not overtake it.
                    Err(Error::TryAgain(_)) => return Ok(count > 0),
                    posted => {
                        self.refused = posted.err().map(|error| (post.context, error));
                        self.buffers.clear();
                        self.ranges.clear();
                    }
                },
                Command::Special(request, argument) => {
                    let outcome = special(&mut self.domain, view, request, argument);
                    self.owe(Reply::of(outcome));
                }
                question => self.answer(view, question).map(|reply| self.owe(reply))?,
            }
            queues.pass();
            view.figures.commands += 1;
        }
        Ok(true)
    }

    fn owe(&mut self, reply: Reply) {
        self.reply = Some((reply, self.domain.limits().ops().saturating_add(1)));
    }

    fn post<N: Sockets, B: Dma + Cache, C: Cipher>(
        &mut self,
        view: &mut View<'_, '_, N, B, C>,
        mut post: Post,
        now: u64,
    ) -> Result<Result<(), Error>, CardFault> {
        let (mut buffers, mut ranges) = (self.buffers.clone(), self.ranges.clone());
        let last = post.buffer.map(|area| area.within(view.window).ok_or(CardFault::Nonsense));
        buffers.extend_from_slice(last.transpose()?.as_slice()).or(Err(CardFault::Nonsense))?;
        ranges.extend_from_slice(post.range.as_slice()).or(Err(CardFault::Nonsense))?;
        // The host must hear of every end, to take its buffer back. A release is always reported.
        if !post.flags.contains(Flags::MULTI) {
            post.flags -= Flags::SILENT;
        }
        if post.flags.intersects(Flags::GROUP | Flags::INJECT | Flags::TRACKED) {
            return Ok(Err(Error::Invalid(Misuse::Flags)));
        }
        let work = post.work(&buffers, &ranges, now);
        let owned = post.completions.map_or(Ok(()), |queue| self.check(queue));
        Ok(owned.and_then(|()| self.domain.post(view, work)).map(drop))
    }

    fn check(&self, queue: CompletionQueueId) -> Result<(), Error> {
        self.queues
            .contains(&queue)
            .then_some(())
            .ok_or(Error::StaleHandle(Object::CompletionQueue))
    }

    fn answer<N: Sockets, B: Dma + Cache, C: Cipher>(
        &mut self,
        view: &mut View<'_, '_, N, B, C>,
        question: Command,
    ) -> Result<Reply, CardFault> {
        let window = view.window;
        let bytes = |area: Area| area.within(window).ok_or(CardFault::Nonsense);
        Ok(match question {
            Command::Call(call) => {
                self.call(view, call).unwrap_or_else(|it| Reply::of::<()>(Err(it)))
            }
            Command::Enable(endpoint, name, key) => {
                Reply::of(self.enable(view, endpoint, name, key))
            }
            Command::Register(how, base) => {
                Reply::of(self.domain.register_at(&core::mem::take(&mut self.buffers), &how, base))
            }
            Command::OpenGroup(id, rank, peers) => Reply::of(self.groups.open(
                &mut self.domain,
                (self.endpoint, id),
                rank,
                bytes(peers)?,
            )),
            Command::Collect(Collect { group, what, element, input, output }) => {
                let (input, output) = (input.map(bytes).transpose()?, bytes(output)?);
                let make = |place| collective::Call::new(what, element, input, output, place);
                Reply::of(self.groups.get(group).and_then(|runner| runner.start(make)))
            }
            Command::CancelGroup(group) => Reply::of(self.groups.get(group).map(|it| it.cancel())),
            Command::CloseGroup(group) => Reply::of(self.groups.get(group).map(|it| it.close())),
            _ => {
                let copied_by_driver = view.switch.datagrams.network().bytes_copied();
                Reply::of(Ok(Figures { copied_by_driver, ..*view.figures }))
            }
        })
    }

    fn call<N: Sockets, B: Dma + Cache, C: Cipher>(
        &mut self,
        view: &mut View<'_, '_, N, B, C>,
        call: Call,
    ) -> Result<Reply, Error> {
        match call {
            Call::Limits => return Ok(Reply::of(Ok(self.limits))),
            Call::NextLoss => self.knows_of_losses = false,
            Call::Open(Object::CompletionQueue) if self.queues.is_full() => {
                return Err(Error::Exceeds(Limit::Objects));
            }
            Call::Bind(_, Binding::SendCompletions(queue) | Binding::ReceiveCompletions(queue)) => {
                self.check(queue)?;
            }
            Call::Close(Object::CompletionQueue, bits) => {
                self.check(CompletionQueueId::from_bits(bits))?
            }
            _ => {}
        }
        let reply = call.make(&mut self.domain, view);
        match (call, reply.result::<u64>()) {
            (Call::Open(Object::CompletionQueue), Some(Ok(bits))) => {
                self.queues.extend([CompletionQueueId::from_bits(bits)]);
            }
            (Call::Close(Object::CompletionQueue, bits), Some(Ok(_))) => {
                self.queues.retain(|queue| queue.to_bits() != bits);
            }
            (Call::Close(Object::Endpoint, bits), Some(Ok(_)))
                if bits == self.endpoint.to_bits() =>
            {
                let port = view.port();
                view.switch.datagrams.close_port(port);
            }
            _ => {}
        }
        Ok(reply)
    }

    /// A host has one socket, and so one endpoint at a time.
    fn enable<N: Sockets, B: Dma + Cache, C: Cipher>(
        &mut self,
        view: &mut View<'_, '_, N, B, C>,
        endpoint: EndpointId,
        name: Option<Address>,
        job_key: Option<JobKey>,
    ) -> Result<Address, Error> {
        if endpoint == self.endpoint {
            return Err(Error::Invalid(Misuse::Enabled));
        } else if endpoint.index() != 0 {
            return Err(Error::Exceeds(Limit::Objects));
        } else if !self.domain.is_gone(self.endpoint) {
            return Err(Error::StaleHandle(Object::Endpoint));
        }
        let wanted = match name.as_ref().map(Address::form) {
            Some(Form::Socket(socket)) => Some(socket),
            Some(_) => return Err(Error::BadAddress),
            None => None,
        };
        let (port, datagrams) = (view.port(), &mut view.switch.datagrams);
        let socket = datagrams.network_mut().bind(port, wanted)?;
        self.domain.enable(endpoint)?;
        self.endpoint = endpoint;
        let mut life =
            Life::new(u128::from_le_bytes(self.random.seed()) as u64, self.random.seed());
        (life.ip, life.udp) = (socket.ip(), socket.port());
        let well_known = name.map(|_| socket.into());
        datagrams.open_port(port, &Identity { life, well_known, job_key }).map(|()| life.into())
    }
}
