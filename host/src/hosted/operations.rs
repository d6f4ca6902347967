//! A hosted domain on raw spans: what has been posted to the card, and what has come back.
//!
//! A post waits for no answer. This side keeps to the card's limits, so the card refuses only what
//! is wrong, and such a refusal comes back as a completion.

use std::collections::{HashMap, VecDeque};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use selvedge_core::hosted::record::Field;
use selvedge_core::hosted::{Answer, Area, Call, Command, Needs, Post, Reply, is_unasked};
use selvedge_core::{Span, Work};
use selvedge_linux::os;

use super::Device;
use super::channel::Channel;
use super::space::Space;
use super::staging::Staged;
use crate::wait::nanoseconds;
use crate::{
    CardFault, CompletionQueueId, Config, Effect, EndpointId, ErrorKind, Failure, Flags, Key, Kind,
    Limit, Limits, MAX_BUFFERS, Object, OpId, RegionId, Registration, Report, Result, Rights,
    inherited,
};

/// The card's pools that an operation takes from.
const POOLS: [Limit; 5] =
    [Limit::Sends, Limit::Receives, Limit::Triggers, Limit::Deadlines, Limit::Lists];
/// The queue of what the card has not reported itself. Every queue's reader takes those.
const ANY_QUEUE: CompletionQueueId = CompletionQueueId::from_bits(u64::MAX);

struct Posted<T> {
    /// How it ends if the card does not say. Its `op` is the context that the card has.
    failed: Report,
    endpoint: EndpointId,
    held: T,
    staged: Staged,
    inputs: usize,
    /// The address of its first buffer.
    start: usize,
    cost: [u32; 5],
    has_ended: bool,
}

/// The objects and operations of a domain on a card. Each operation keeps a `T` until it has ended.
pub struct Operations<T> {
    pub(super) channel: Channel,
    limits: Limits,
    spin: u64,
    posted: Vec<Option<Posted<T>>>,
    free: Vec<u32>,
    posts: u32,
    used: [u32; 5],
    /// The copies of regions that the card cannot reach, and whether peers may write them.
    regions: HashMap<RegionId, (Staged, bool)>,
    done: VecDeque<(CompletionQueueId, Report)>,
    reply: Option<Reply>,
    pub(super) collected: Vec<(u8, Result<(), Failure>)>,
    /// How often something other than a completion has happened: in all, and when the program last
    /// prepared to sleep.
    news: [u64; 2],
}

impl<T> Operations<T> {
    /// Opens a session, whose domain is empty.
    pub fn open(device: Box<dyn Device>, config: &Config) -> Result<Self> {
        let channel = Channel::open(Space::new(device), &config.timeouts)?;
        let (posted, free, regions, done, collected) = Default::default();
        let (limits, spin) = (Limits::TINY, nanoseconds(config.spin));
        let (posts, used, reply, news) = Default::default();
        let mut this = Self {
            channel,
            limits,
            spin,
            posted,
            free,
            posts,
            used,
            regions,
            done,
            reply,
            collected,
            news,
        };
        this.limits = this.ask(Command::Call(Call::Limits))?;
        Ok(this)
    }

    /// What the card lets this host hold.
    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// Bytes that the card can reach, for good.
    pub fn leak(&mut self, len: usize) -> Result<Span, ErrorKind> {
        self.channel.space.take(len, 4096).map(|piece| std::mem::ManuallyDrop::new(piece).span)
    }

    /// Whether the card can be used.
    pub(super) fn check(&self) -> Result<(), ErrorKind> {
        match self.channel.space.origin.is_inherited() {
            true => Err(inherited::ERROR),
            false => self.channel.fault().map_or(Ok(()), |fault| Err(ErrorKind::CardLost(fault))),
        }
    }

    /// Waits until the card has taken enough commands. Its doing so causes no interrupt.
    fn make_room(&mut self, count: usize) -> Result<(), ErrorKind> {
        let mut nap = Duration::from_micros(20);
        while self.check().map(|()| !self.channel.has_room(count))? {
            self.until(Some(nap), |this| this.channel.has_room(count).then_some(()));
            nap = Duration::from_millis(10).min(2 * nap);
        }
        Ok(())
    }

    /// Gives the card a command that has no reply.
    pub fn tell(&mut self, command: Command) -> Result<(), ErrorKind> {
        self.make_room(1).map(|()| self.channel.send([command]))
    }

    /// Gives the card a command, and waits for its reply.
    pub fn reply_to(&mut self, command: Command) -> Result<Reply, ErrorKind> {
        self.tell(command)?;
        let reply = self.until(None, |this| this.reply.take());
        reply.ok_or_else(|| self.check().err().unwrap_or(ErrorKind::Closed))
    }

    /// The same, with the reply's value.
    pub fn ask<R: Field>(&mut self, command: Command) -> Result<R, ErrorKind> {
        self.reply_to(command)?.result().unwrap_or(Err(ErrorKind::CardLost(CardFault::Nonsense)))
    }

    /// Posts an operation, whose buffers are in use for as long as it keeps `held`.
    pub fn post(&mut self, work: &Work<'_>, held: T) -> Result<OpId, (ErrorKind, T)> {
        let mut areas = heapless::Vec::<_, { 3 * MAX_BUFFERS }>::new();
        let (mut post, ranges) = Post::of(work, os::now);
        let (needs, cost, staged) =
            match self.prepare(work, ranges.len(), |area| areas.extend([area])) {
                Ok(prepared) => prepared,
                Err(error) => return Err((error, held)),
            };
        let index = self.free.pop().unwrap_or_else(|| {
            self.posted.push(None);
            self.posted.len() as u32 - 1
        });
        self.posts = self.posts.wrapping_add(1);
        self.used = std::array::from_fn(|pool| self.used[pool] + cost[pool]);
        let (op, mut failed) = (
            u64::from(self.posts) << 32 | u64::from(index),
            Report::failed(work, ErrorKind::Closed),
        );
        failed.op = OpId::from_bits(op);
        let start = work.buffers.first().map_or(0, |first| first.as_ptr().addr());
        let (endpoint, inputs) = (work.endpoint, needs.inputs);
        self.posted[index as usize] =
            Some(Posted { failed, endpoint, held, staged, inputs, start, cost, has_ended: false });

        let earlier = &ranges[..ranges.len().saturating_sub(1)];
        (post.buffer, post.range) = (areas.pop(), ranges.last().copied());
        (post.context, post.flags) = (op, post.flags - Flags::INJECT - Flags::TRACKED);
        let lists = areas
            .into_iter()
            .map(Command::Buffer)
            .chain(earlier.iter().copied().map(Command::Range));
        self.channel.send(lists.chain([Command::Post(post)]));
        Ok(failed.op)
    }

    fn prepare(
        &mut self,
        work: &Work<'_>,
        ranges: usize,
        each: impl FnMut(Area),
    ) -> Result<(Needs, [u32; 5], Staged), ErrorKind> {
        let (needs, is_inject) = (Needs::of(work)?, work.flags.contains(Flags::INJECT));
        if is_inject && needs.inputs > self.limits.inject_bytes as usize {
            return Err(ErrorKind::Exceeds(Limit::InjectBytes));
        }
        self.make_room(work.buffers.len() + ranges + 1)?;
        let is_receive = matches!(needs.kind, Kind::Receive | Kind::Release);
        let lists =
            work.buffers.len().saturating_sub(1).div_ceil(MAX_BUFFERS).max((ranges > 1).into());
        let flags = [!is_receive, is_receive, work.trigger.is_some(), work.deadline.is_some()];
        let cost =
            std::array::from_fn(|pool| flags.get(pool).map_or(lists as u32, |&it| it.into()));
        let Limits { sends, receives, triggers, deadlines, lists, .. } = self.limits;
        let limits = [sends, receives, triggers, deadlines, lists];
        let full = |this: &Self| (0..POOLS.len()).find(|&it| this.used[it] + cost[it] > limits[it]);
        // Silent work may have ended since.
        if let Some(pool) = full(self).and_then(|_| {
            self.progress();
            full(self)
        }) {
            return Err(ErrorKind::TryAgain(POOLS[pool]));
        }
        self.check()?;
        let space = &self.channel.space;
        let staged = Staged::new(space, work.buffers, (needs.inputs, is_inject), each);
        let may_pass = || {
            work.buffers.iter().map(|it| it.len()).sum::<usize>() <= space.window.len()
                && self.posted.iter().flatten().any(|it| !it.staged.is_empty())
        };
        match staged {
            Err(ErrorKind::Exceeds(limit)) if may_pass() => Err(ErrorKind::TryAgain(limit)),
            staged => Ok((needs, cost, staged?)),
        }
    }

    /// Opens buffers to peers until [`remove_region`](Self::remove_region).
    pub fn register(
        &mut self,
        buffers: &[Span],
        how: &Registration,
    ) -> Result<(RegionId, Key), ErrorKind> {
        if buffers.len() > MAX_BUFFERS {
            return Err(ErrorKind::Exceeds(Limit::Buffers));
        }
        self.make_room(buffers.len() + 1)?;
        let mut areas = Vec::new();
        let staged =
            Staged::new(&self.channel.space, buffers, (usize::MAX, false), |it| areas.push(it))?;
        self.channel.send(areas.into_iter().map(Command::Buffer));
        let base = buffers.first().map_or(0, |first| first.as_ptr().addr() as u64);
        let (region, key) = self.ask(Command::Register(*how, base))?;
        self.regions.insert(region, (staged, how.rights.contains(Rights::WRITE)));
        Ok((region, key))
    }

    /// Removes a region. A card that is lost has let go of it already.
    pub fn remove_region(&mut self, region: RegionId) -> Result<(), ErrorKind> {
        match self.ask(Command::Call(Call::Close(Object::Region, region.to_bits()))) {
            Ok(()) => {}
            Err(ErrorKind::CardLost(_)) if self.channel.fault().is_some() => {}
            Err(error) => return Err(error),
        }
        let removed = self.regions.remove(&region).ok_or(ErrorKind::StaleHandle(Object::Region))?;
        removed.0.copy_back(0..if removed.1 { usize::MAX } else { 0 });
        Ok(())
    }

    fn find(&mut self, op: OpId) -> Result<&mut Posted<T>, ErrorKind> {
        let posted = self.posted.get_mut(op.index() as usize).and_then(Option::as_mut);
        posted.filter(|it| it.failed.op == op).ok_or(ErrorKind::StaleHandle(Object::Operation))
    }

    /// Asks that an operation be cancelled, and says whether it was early enough to ask.
    pub fn cancel(&mut self, op: OpId) -> Result<bool, ErrorKind> {
        let &mut Posted { endpoint, has_ended, .. } = self.find(op)?;
        Ok(!has_ended && self.ask(Command::Call(Call::CancelContext(endpoint, op.to_bits())))?)
    }

    /// Cancels one operation that has this context, and says whether there was one.
    pub fn cancel_context(&mut self, context: u64) -> bool {
        let ops = self.unfinished(|failed| failed.context == context);
        ops.into_iter().any(|failed| self.cancel(failed.op) == Ok(true))
    }

    /// Those that `fit`, oldest first.
    fn unfinished(&self, fits: impl Fn(&Report) -> bool) -> Vec<Report> {
        let unfinished = self.posted.iter().flatten().filter(|it| !it.has_ended);
        let mut found = Vec::from_iter(unfinished.map(|it| it.failed).filter(fits));
        found.sort_by_key(|it| {
            ((it.op.to_bits() >> 32) as u32).wrapping_sub(self.posts).wrapping_sub(1)
        });
        found
    }

    /// Takes in what the card has answered, and says whether there was anything.
    pub fn progress(&mut self) -> bool {
        // As many as the queue holds, so that a flood cannot keep the caller.
        (0..64).take_while(|_| self.step()).count() > 0
    }

    fn step(&mut self) -> bool {
        if self.check().is_err() {
            return false;
        }
        let answer = self.channel.receive();
        if answer.is_some_and(|answer| self.on_answer(answer).is_none()) {
            self.channel.condemn(CardFault::Nonsense);
        }
        self.fail_if_lost() || answer.is_some()
    }

    /// Fails all work if the card has just been lost.
    fn fail_if_lost(&mut self) -> bool {
        let Some(fault) = self.channel.fault() else { return false };
        for mut failed in self.unfinished(|_| true) {
            let is_access = matches!(failed.kind, Kind::Write | Kind::Atomic | Kind::Fetch);
            failed.effect = if is_access { Effect::StillMay } else { Effect::MayHave };
            failed.status = Err(ErrorKind::CardLost(fault));
            self.end(ANY_QUEUE, failed);
        }
        self.news[0] += 1;
        true
    }

    fn on_answer(&mut self, answer: Answer) -> Option<()> {
        match answer {
            Answer::Reply(reply) => self.reply = Some(reply),
            Answer::News => self.news[0] += 1,
            Answer::Collected(group, outcome) => {
                self.collected.push((group, outcome));
                self.news[0] += 1;
            }
            Answer::Refused(op, error) => {
                let mut failed =
                    self.find(OpId::from_bits(op)).ok().filter(|it| !it.has_ended)?.failed;
                failed.status = Err(error);
                self.end(ANY_QUEUE, failed);
            }
            Answer::Done(queue, done) if done.kind == Kind::RemoteWrite => {
                self.done.push_back((queue, done))
            }
            Answer::Done(queue, mut done) => {
                let posted =
                    self.find(OpId::from_bits(done.context)).ok().filter(|it| !it.has_ended)?;
                done.flags |= posted.failed.flags & (Flags::SILENT | Flags::INJECT);
                done.context = posted.failed.context;
                if done.flags.contains(Flags::MULTI) {
                    done.address = posted.start.wrapping_add(done.offset);
                }
                if done.kind == posted.failed.kind {
                    done.op = posted.failed.op;
                    self.end(queue, done);
                } else {
                    posted.staged.copy_back(done.offset..done.offset.saturating_add(done.len));
                    self.done.push_back((queue, done));
                }
            }
        }
        Some(())
    }

    fn end(&mut self, queue: CompletionQueueId, done: Report) {
        let Ok(posted) = self.find(done.op) else { return };
        if matches!(done.kind, Kind::Receive | Kind::Release | Kind::Read | Kind::Fetch) {
            posted.staged.copy_back(posted.inputs..posted.inputs.saturating_add(done.len));
        }
        (posted.has_ended, posted.staged) = (true, Staged::default());
        match done.status.is_ok()
            && done.flags.contains(Flags::SILENT)
            && done.kind != Kind::Release
        {
            true => drop(self.release(done.op)),
            false => self.done.push_back((queue, done)),
        }
    }

    fn release(&mut self, op: OpId) -> Option<T> {
        let Posted { held, cost, .. } = self.posted.get_mut(op.index() as usize)?.take()?;
        self.used = std::array::from_fn(|pool| self.used[pool] - cost[pool]);
        self.free.push(op.index());
        Some(held)
    }

    fn take_if(
        &mut self,
        fits: impl Fn(CompletionQueueId, &Report) -> bool,
    ) -> Option<(Report, Option<T>)> {
        let at = self.done.iter().position(|(queue, done)| fits(*queue, done))?;
        let (queue, done) = self.done.remove(at)?;
        if queue != ANY_QUEUE && is_unasked(done.kind, done.flags) && self.check().is_ok() {
            self.channel.note_unasked();
        }
        Some((done, self.release(done.op)))
    }

    /// The oldest completion of a queue that has come, with what its operation kept.
    pub fn next_completion(&mut self, queue: CompletionQueueId) -> Option<(Report, Option<T>)> {
        self.take_if(|its, _| its == queue || its == ANY_QUEUE)
    }

    /// The same from the card too. It takes in no more than it needs.
    pub fn poll(&mut self, queue: CompletionQueueId) -> Option<(Report, Option<T>)> {
        (0..64).find(|_| !self.done.is_empty() || !self.step());
        self.next_completion(queue)
    }

    /// One operation's completion, if that has come.
    pub fn take_completion(&mut self, op: OpId) -> Result<Option<(Report, Option<T>)>, ErrorKind> {
        Ok(self.find(op)?.has_ended.then(|| self.take_if(|_, done| done.op == op)).flatten())
    }

    /// Why the card has refused an operation, which has then ended. It waits until the card has seen it.
    pub fn take_refusal(&mut self, op: OpId) -> Result<(), ErrorKind> {
        self.ask::<Limits>(Command::Call(Call::Limits))?;
        let refused = self.take_if(|queue, done| queue == ANY_QUEUE && done.op == op);
        refused.map_or(Ok(()), |(done, _)| done.status)
    }

    /// Has the descriptor become readable at whatever happens next. False if something has already.
    fn arm(&mut self) -> bool {
        if self.check().is_ok() {
            self.channel.arm();
            return !(self.fail_if_lost() || self.progress());
        }
        true
    }

    /// Prepares the program's own sleep on the descriptor. If this is false, it must poll again.
    pub fn try_wait(&mut self) -> bool {
        let is_quiet = self.arm();
        let [news, seen] = &mut self.news;
        is_quiet & (std::mem::replace(seen, *news) == *news)
    }

    pub(super) fn news(&self) -> u64 {
        self.news[0]
    }

    /// Whether a completion has come and has not been taken.
    pub fn has_completions(&self) -> bool {
        !self.done.is_empty()
    }

    /// Waits until `condition` gives a value, `timeout` has passed, or nothing more can happen.
    pub fn until<R>(
        &mut self,
        timeout: Option<Duration>,
        mut condition: impl FnMut(&mut Self) -> Option<R>,
    ) -> Option<R> {
        let start = os::now();
        loop {
            let has_worked = self.progress();
            if let found @ Some(_) = condition(self) {
                return found;
            }
            self.check().ok()?;
            let waited = os::now() - start;
            let left = match timeout {
                Some(timeout) => Some(nanoseconds(timeout).checked_sub(waited)?),
                None => None,
            };
            if has_worked || waited < self.spin {
                std::thread::yield_now();
            } else if self.arm() {
                os::sleep([self.as_fd()], left);
            }
        }
    }
}

impl<T> AsFd for Operations<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}

/// What operations keep is dropped only after this, when the card has let go.
impl<T> Drop for Operations<T> {
    fn drop(&mut self) {
        if self.check().is_ok() {
            self.channel.leave();
        }
    }
}
