//! Calls that return when their operation has ended, and so can borrow their bytes.

use selvedge_core::{Action, Span, Started, Work};

use super::domain::with_spans;
use super::{Completion, Endpoint, Rejected, Request};
use crate::{Atomic, AtomicOp, Datatype, Flags, Key, PeerId, Range, Result};

/// Aborts if it is dropped: unwinding would free bytes that the engine still has.
pub(crate) struct MustFinish;

impl Drop for MustFinish {
    fn drop(&mut self) {
        std::process::abort();
    }
}

impl Endpoint {
    /// Posts an operation and waits for it. The completion may still tell of a failure.
    pub fn call(&mut self, mut request: Request<'_>) -> Result<Completion, Rejected> {
        request.work.flags -= Flags::SILENT;
        let op = self.post(request)?;
        self.wait_for(op).map_err(|error| Rejected { error: error.kind(), buffer: None })
    }

    /// Sends a tagged message, and returns when `bytes` can be reused. A long message waits for
    /// its receive.
    pub fn send(&mut self, to: PeerId, tag: u64, bytes: &[u8]) -> Result<()> {
        // SAFETY: a send only reads.
        unsafe { self.run(Action::Send, to, Some(tag), bytes) }.map(drop)
    }

    /// Receives a message with this tag from one peer, or from [`PeerId::ANY`]. The completion
    /// gives its length and source. A message that does not fit is an error.
    pub fn receive(&mut self, from: PeerId, tag: u64, buffer: &mut [u8]) -> Result<Completion> {
        // SAFETY: the buffer is borrowed exclusively.
        unsafe { self.run(Action::Receive, from, Some(tag), &raw mut *buffer) }
    }

    /// Writes into a peer's region, and returns when the bytes are there.
    pub fn write(&mut self, to: PeerId, key: Key, address: u64, bytes: &[u8]) -> Result<()> {
        let range = Range { key, address, len: bytes.len() as u64 };
        // SAFETY: a write only reads.
        unsafe { self.run(Action::Write(&[range]), to, None, bytes) }.map(drop)
    }

    /// Reads from a peer's region.
    pub fn read(&mut self, from: PeerId, key: Key, address: u64, buffer: &mut [u8]) -> Result<()> {
        let range = Range { key, address, len: buffer.len() as u64 };
        // SAFETY: the buffer is borrowed exclusively.
        unsafe { self.run(Action::Read(&[range]), from, None, &raw mut *buffer) }.map(drop)
    }

    /// Adds to a word of a peer's region, and returns what it was.
    pub fn fetch_add(&mut self, on: PeerId, key: Key, address: u64, value: u64) -> Result<u64> {
        self.fetch(AtomicOp::Sum, on, Range { key, address, len: 8 }, &value.to_le_bytes())
    }

    /// Stores `new` in a word of a peer's region if it is `expected`, and returns what it was.
    pub fn compare_swap(
        &mut self,
        on: PeerId,
        key: Key,
        address: u64,
        expected: u64,
        new: u64,
    ) -> Result<u64> {
        let inputs = [new, expected].map(u64::to_le_bytes);
        self.fetch(AtomicOp::SwapIfEqual, on, Range { key, address, len: 8 }, inputs.as_flattened())
    }

    fn fetch(&mut self, op: AtomicOp, on: PeerId, range: Range, inputs: &[u8]) -> Result<u64> {
        let atomic = Atomic { op, datatype: Datatype::U64, fetch: true };
        // SAFETY: the bytes are exactly the inputs, so the old value comes back as data.
        unsafe { self.run(Action::Atomic(atomic, &[range]), on, None, inputs) }
            .map(|done| done.data)
    }

    /// # Safety
    /// `bytes` must be valid during the call, and writable if `action` fills them.
    #[inline(always)]
    unsafe fn run(
        &mut self,
        action: Action<'_>,
        peer: PeerId,
        tag: Option<u64>,
        bytes: *const [u8],
    ) -> Result<Completion> {
        let mut work = Work::new(action, self.id(), peer, &[]);
        if let Some(tag) = tag {
            (work.tag, work.flags) = (tag, Flags::TAGGED);
        }
        // SAFETY: this neither returns nor unwinds before the operation has ended.
        let span = unsafe { Span::new(bytes.cast_mut().cast(), bytes.len()) };
        let guard = MustFinish;
        let mut done = None;
        let started = self.raw.enter().inside().and_then(|mut inside| {
            inside.start(with_spans(work, &[span]), |report| done = Some(*report))
        });
        let ended = match (started, done) {
            (_, Some(report)) => Ok(self.completion(report, None)),
            (Ok(Started::Pending(op)), _) => self.wait_for(op),
            (Ok(Started::Done), _) => unreachable!("it was handed over"),
            (Err(error), _) => Err(error.into()),
        };
        std::mem::forget(guard);
        ended.and_then(Completion::checked)
    }
}
