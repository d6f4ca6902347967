//! The hosted endpoint: opening it, posting to it, and reading its completions.

use std::collections::HashMap;
use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use selvedge_core::hosted::record::Field;
use selvedge_core::hosted::{Area, Call, Command};
use selvedge_core::{Action, Span, Work};
use selvedge_linux::Allocation;

use super::groups::Groups;
use super::{Device, EmulatedCard, Operations};
use crate::safe::{Bytes, fills, with_list, with_spans};
use crate::wait::nanoseconds;
use crate::{
    Address, AddressTableId, Binding, Buffer, Completion, CompletionQueueId, Config, EndpointId,
    Error, ErrorKind, Flags, Inject, Key, Memory, Misuse, Object, OpId, PeerId, Range, RegionId,
    Rejected, Report, Request, Result,
};

/// An endpoint that lives on a card, with its own address table, completion queue, counters and
/// regions there. Its peers reach it over `udp`.
///
/// Posting and polling touch only the two queues. Every other call waits for the card's reply.
/// Dropping it waits a bounded time for accepted sends to leave.
pub struct Endpoint {
    // First, so that the card lets go before anything below is dropped.
    pub(super) ops: Operations<Option<Buffer>>,
    pub(super) regions: HashMap<RegionId, Buffer>,
    pub(super) groups: Groups,
    pub(super) id: EndpointId,
    pub(super) table: AddressTableId,
    queue: CompletionQueueId,
    pub(super) address: Address,
    pub(super) name: Option<Address>,
    pub(super) linger: Duration,
    /// The program has been told that the card is lost.
    pub(super) knows_of_loss: bool,
}

impl Endpoint {
    /// Opens an endpoint on the card that `SELVEDGE_CARD` names.
    pub fn open() -> Result<Self> {
        Self::with_config(&Config::from_env()?)
    }

    /// Opens an endpoint on the card that the setting `card` names. Of the other settings it uses
    /// the job key, the timeouts and `spin`. The card's firmware decides its limits.
    pub fn with_config(config: &Config) -> Result<Self> {
        Self::on(Self::emulated(config)?, config, None)
    }

    /// Opens an endpoint that also answers to a well-known `IP:PORT`, whose address is the card's.
    pub fn listen(config: &Config, name: &Address) -> Result<Self> {
        Self::on(Self::emulated(config)?, config, Some(name))
    }

    fn emulated(config: &Config) -> Result<EmulatedCard> {
        let unset = || Error::new(ErrorKind::BadSetting, "SELVEDGE_CARD does not name a card");
        let folder = config.card.as_deref().ok_or_else(unset)?;
        EmulatedCard::open(folder, config.timeouts.connect).map_err(|error| {
            Error::system(format_args!("cannot open the card {}", folder.display()), &error)
        })
    }

    /// Opens an endpoint on any device, perhaps under a well-known `IP:PORT`.
    pub fn on(device: impl Device, config: &Config, name: Option<&Address>) -> Result<Self> {
        if name.is_some() && config.key.is_none() {
            let why = "a well-known port on a card needs a job key: set SELVEDGE_KEY";
            return Err(Error::new(ErrorKind::BadSetting, why));
        }
        let mut ops = Operations::open(Box::new(device), config)?;
        let mut open = |object| ops.ask(Command::Call(Call::Open(object)));
        let id = EndpointId::from_bits(open(Object::Endpoint)?);
        let table = AddressTableId::from_bits(open(Object::AddressTable)?);
        let queue = CompletionQueueId::from_bits(open(Object::CompletionQueue)?);
        for binding in [
            Binding::Peers(table),
            Binding::SendCompletions(queue),
            Binding::ReceiveCompletions(queue),
        ] {
            ops.ask::<()>(Command::Call(Call::Bind(id, binding)))?;
        }
        let (name, linger) = (name.copied(), config.timeouts.linger);
        let address =
            ops.ask(Command::Enable(id, name, config.key)).map_err(|error| match error {
                ErrorKind::BadAddress => Error::new(
                    ErrorKind::BadSetting,
                    "a hosted endpoint listens only on a port of its card's IP address",
                ),
                error => error.into(),
            })?;
        let [connect, peer] = [config.timeouts.connect, config.timeouts.peer].map(nanoseconds);
        ops.ask::<()>(Command::Timeouts(connect, peer))?;
        let (regions, groups, knows_of_loss) = Default::default();
        Ok(Self { ops, regions, groups, id, table, queue, address, name, linger, knows_of_loss })
    }

    /// Its exact address, to pass to peers. Whoever has it can connect.
    pub fn address(&self) -> Address {
        self.address
    }

    /// `len` zeroed bytes that the card reaches by DMA. Other buffers are copied through such memory.
    pub fn memory(&self, len: usize) -> Result<Memory> {
        self.ops.check()?;
        let space = &self.ops.channel.space;
        let piece = space.take(len.max(1), 4096).map_err(|_| {
            let has = format_args!("{len} bytes are not free among its {}", space.window.len());
            Error::new(ErrorKind::Exceeds(crate::Limit::CardMemory), has)
        })?;
        (0..len).step_by(4096).for_each(|at| _ = piece.span.skip(at).write(&[0; 4096]));
        // SAFETY: the piece keeps its bytes mapped, and keeps them from everybody else.
        Ok(Memory(unsafe { Allocation::lent(piece.span.take(len), piece) }))
    }

    pub(super) fn request<R: Field>(&mut self, call: Call) -> Result<R> {
        Ok(self.ops.ask(Command::Call(call))?)
    }

    /// Lends `action` a buffer's spans. A copy would not do for a `Memory`, which the program may
    /// use meanwhile.
    pub(super) fn with_buffer<R>(
        &mut self,
        buffer: Buffer,
        is_filled: bool,
        action: impl FnOnce(&mut Self, &[Span], Buffer) -> Result<R, (ErrorKind, Option<Buffer>)>,
    ) -> Result<R, Rejected> {
        let (parts, window) = (
            buffer.parts().unwrap_or(std::slice::from_ref(&buffer)),
            self.ops.channel.space.window,
        );
        let is_out_of_reach =
            |part: &Buffer| part.as_slice().is_none() && Area::of(part.span(), window).is_none();
        let done = if is_filled && !buffer.is_writable() {
            Err((ErrorKind::Invalid(Misuse::ReadOnly), Some(buffer)))
        } else if parts.iter().any(is_out_of_reach) {
            Err((ErrorKind::Invalid(Misuse::OutOfReach), Some(buffer)))
        } else if let Some(span) = buffer.lone_span() {
            action(self, &[span], buffer)
        } else {
            action(self, &with_list(parts, <[Span]>::to_vec), buffer)
        };
        done.map_err(|(error, buffer)| Rejected { error, buffer })
    }

    /// Posts an operation. If it is accepted, it ends exactly once. A mistake that only the card
    /// can see, such as a stale handle, comes back as its completion.
    pub fn post(&mut self, Request { mut work, bytes }: Request<'_>) -> Result<OpId, Rejected> {
        work.endpoint = self.id;
        work.completions = work.completions.filter(|&queue| queue != self.queue);
        let borrowed = match bytes {
            Bytes::Borrowed(bytes) => bytes,
            Bytes::Owned(buffer) => {
                let is_filled = fills(&work.action, || buffer.len());
                return self.with_buffer(buffer, is_filled, |this, spans, buffer| {
                    this.ops.post(&with_spans(work, spans), Some(buffer))
                });
            }
        };
        if !matches!(work.action, Action::CounterSet(_) | Action::CounterAdd(_)) {
            work.flags |= Flags::INJECT;
        }
        // SAFETY: an inject only reads its bytes, and only during the call.
        let spans = [unsafe { Span::new(borrowed.as_ptr().cast_mut(), borrowed.len()) }];
        let posted = match fills(&work.action, || borrowed.len()) {
            true => Err((ErrorKind::Invalid(Misuse::ReadOnly), None)),
            false => self.ops.post(&with_spans(work, &spans), None),
        };
        posted.map_err(|(error, buffer)| Rejected { error, buffer })
    }

    /// Sends a short tagged message, copying it at once. Only a failure is reported.
    pub fn inject(&mut self, to: PeerId, tag: u64, bytes: &[u8]) -> Result<()> {
        Ok(self.post(Request::send(to, Inject(bytes)).tag(tag).silent()).map(drop)?)
    }

    fn complete(&mut self, (report, held): (Report, Option<Option<Buffer>>)) -> Completion {
        let is_named =
            matches!(report.status, Err(ErrorKind::PeerLost(_) | ErrorKind::Unreachable(_)));
        let address = is_named.then(|| self.peer_address(report.peer).ok()).flatten();
        Completion { buffer: held.flatten(), report, address: address.map(Box::new) }
    }

    /// The oldest completion, if the card has written one.
    pub fn poll(&mut self) -> Option<Completion> {
        self.ops.poll(self.queue).map(|done| self.complete(done))
    }

    /// Waits for the next completion: for at most `timeout`, if there is one. It gives none at
    /// once if the card is lost and all have been read.
    pub fn wait(&mut self, timeout: Option<Duration>) -> Option<Completion> {
        let queue = self.queue;
        let done = self
            .ops
            .poll(queue)
            .or_else(|| self.ops.until(timeout, |ops| ops.next_completion(queue)));
        done.map(|done| self.complete(done))
    }

    /// Waits for one operation that is not silent. Other completions stay in the queue.
    pub fn wait_for(&mut self, op: OpId) -> Result<Completion> {
        let done = self.ops.until(None, |ops| ops.take_completion(op).transpose());
        let done = done.ok_or_else(|| self.ops.check().err().unwrap_or(ErrorKind::Closed))??;
        Ok(self.complete(done))
    }

    /// Prepares to sleep on the endpoint's descriptor. If this is true, the descriptor becomes
    /// readable when there is something to do. If not, poll again.
    pub fn try_wait(&mut self) -> bool {
        self.ops.try_wait() && !self.ops.has_completions()
    }

    /// Posts an operation and waits for it. The completion may still tell of a failure.
    pub fn call(&mut self, mut request: Request<'_>) -> Result<Completion, Rejected> {
        request.work.flags -= Flags::SILENT;
        let op = self.post(request)?;
        self.wait_for(op).map_err(|error| Rejected { error: error.kind(), buffer: None })
    }

    /// Sends a tagged message, and returns when it has left. A long one waits for its receive.
    pub fn send(&mut self, to: PeerId, tag: u64, bytes: &[u8]) -> Result<()> {
        // SAFETY: a send only reads.
        unsafe { self.run((Action::Send, to, Some(tag)), bytes) }.map(drop)
    }

    /// Receives a message with this tag from one peer, or from [`PeerId::ANY`]. The completion
    /// gives its length and source. A message that does not fit is an error.
    pub fn receive(&mut self, from: PeerId, tag: u64, buffer: &mut [u8]) -> Result<Completion> {
        // SAFETY: the buffer is borrowed exclusively.
        unsafe { self.run((Action::Receive, from, Some(tag)), &raw mut *buffer) }
    }

    /// Writes into a peer's region, and returns when the bytes are there.
    pub fn write(&mut self, to: PeerId, key: Key, address: u64, bytes: &[u8]) -> Result<()> {
        let range = [Range { key, address, len: bytes.len() as u64 }];
        // SAFETY: a write only reads.
        unsafe { self.run((Action::Write(&range), to, None), bytes) }.map(drop)
    }

    /// Reads from a peer's region.
    pub fn read(&mut self, from: PeerId, key: Key, address: u64, buffer: &mut [u8]) -> Result<()> {
        let range = [Range { key, address, len: buffer.len() as u64 }];
        // SAFETY: the buffer is borrowed exclusively.
        unsafe { self.run((Action::Read(&range), from, None), &raw mut *buffer) }.map(drop)
    }

    /// # Safety
    /// `bytes` must be valid during the call, and writable if the action fills them.
    unsafe fn run(
        &mut self,
        (action, peer, tag): (Action<'_>, PeerId, Option<u64>),
        bytes: *const [u8],
    ) -> Result<Completion> {
        // SAFETY: this neither returns nor unwinds before the operation has ended.
        let spans = [unsafe { Span::new(bytes.cast_mut().cast(), bytes.len()) }];
        let mut work = Work::new(action, self.id, peer, &spans);
        (work.tag, work.flags) = tag.map_or((0, Flags::empty()), |tag| (tag, Flags::TAGGED));
        let op = self.ops.post(&work, None).map_err(|(error, _)| error)?;
        let guard = crate::safe::MustFinish;
        let done = self.wait_for(op);
        std::mem::forget(guard);
        done?.checked()
    }
}

/// The descriptor to sleep on after [`Endpoint::try_wait`].
impl AsFd for Endpoint {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ops.as_fd()
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("hosted::Endpoint").field(&self.address).finish()
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        let start = Instant::now();
        while self.request(Call::IsFlushed(self.id)) == Ok(false) && start.elapsed() < self.linger {
            std::thread::sleep(Duration::from_millis(1).max(start.elapsed() / 16));
        }
    }
}
