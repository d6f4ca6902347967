//! Posting and cancelling operations.

use core::ffi::c_void;

use selvedge_core::{
    Action, Atomic, AtomicOp, Claim, Error, Flags, Key, Limit, MAX_BUFFERS, Range, Span, Trigger,
    Work,
};

use crate::card::SelvedgeCard;
use crate::codes::{Fault, status};
use crate::completion::{
    FLAGS, SELVEDGE_AFTER_ERRORS, SELVEDGE_UNTAGGED, SELVEDGE_WAS_ATOMIC, peer_of,
};
use crate::counters::counter_of;
use crate::handles;
use crate::numbers::{self, SELVEDGE_OP_SUM, SELVEDGE_OP_SWAP_IF_EQUAL, SELVEDGE_U64};
use crate::storage::{SelvedgeBuffer, array, convert};

/// Sends a message.
pub const SELVEDGE_SEND: u8 = 0;
/// Receives a message.
pub const SELVEDGE_RECEIVE: u8 = 1;
/// Writes into a peer's region.
pub const SELVEDGE_WRITE: u8 = 2;
/// Reads from a peer's region.
pub const SELVEDGE_READ: u8 = 3;
/// Adds each 64-bit word of the buffer to a word of a peer's region.
pub const SELVEDGE_ADD: u8 = 4;
/// Adds the buffer's one word, and gives the old value as the completion's `data`.
pub const SELVEDGE_FETCH_ADD: u8 = 5;
/// Stores the first of the buffer's two words if the peer's word equals the second, and gives the
/// old value as the completion's `data`.
pub const SELVEDGE_COMPARE_SWAP: u8 = 6;
/// Applies `op` to up to 512 bytes of a peer's elements of `type`. The buffer holds an operand for
/// each. An `op` that reads or compares needs `SELVEDGE_FETCH`.
pub const SELVEDGE_ATOMIC: u8 = 7;
/// The same, and stores the old values in `result`. If that is null, up to 8 bytes of them are the
/// completion's `data`. If `op` compares, the operands are followed by as many values to compare.
/// For `SELVEDGE_OP_READ`, `len` is that of the elements and `bytes` is unused.
pub const SELVEDGE_FETCH: u8 = 8;
/// Receives the message that a probe has set aside under `claim`.
pub const SELVEDGE_RECEIVE_CLAIMED: u8 = 9;
/// Adds `data` to `target`; or, if that is zero, to `counter`.
pub const SELVEDGE_COUNT: u8 = 10;
/// Sets that counter to `data`.
pub const SELVEDGE_SET_COUNT: u8 = 11;

/// Bytes of a peer's region.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct SelvedgeRange {
    pub key: u64,
    pub address: u64,
    pub len: u64,
}

/// One operation. Fields that do not apply are zero. Neither it nor its lists are needed once the
/// call has returned.
#[repr(C)]
pub struct SelvedgeWork {
    /// What to do, such as `SELVEDGE_SEND`.
    pub action: u8,
    /// The peer; or, for a receive, `SELVEDGE_ANY`.
    pub peer: u64,
    /// The local bytes, which the card uses until the operation has ended.
    pub bytes: *mut c_void,
    /// How many there are.
    pub len: usize,
    /// Any value; the completion carries it back.
    pub context: u64,
    /// A message's tag.
    pub tag: u64,
    /// The bits of the tag that a receive does not compare.
    pub ignore: u64,
    /// The key of the peer's region.
    pub key: u64,
    /// The place in that region.
    pub address: u64,
    /// When to give up if it has not matched, on the clock of `selvedge_progress`; or zero for never.
    pub deadline: u64,
    /// A counter to raise when it ends.
    pub counter: u64,
    /// A counter to wait for.
    pub after: u64,
    /// The count at which to start.
    pub threshold: u64,
    /// Options, such as `SELVEDGE_MATCHED`.
    pub flags: u16,
    /// An atomic's operation and type.
    pub op: u8,
    pub r#type: u8,
    /// A word for the peer's completion of a message or a write, or for a counter.
    pub data: u64,
    /// In place of `bytes`, up to 8 buffers laid end to end. An atomic may have 24, and with
    /// `ranges` its last ones may take the place of `result`.
    pub buffers: *const SelvedgeBuffer,
    pub buffer_count: usize,
    /// In place of `key` and `address`, up to 8 ranges.
    pub ranges: *const SelvedgeRange,
    pub range_count: usize,
    /// Where fetched values go.
    pub result: *mut c_void,
    /// What a probe gave.
    pub claim: u64,
    /// A multi-receive ends when fewer bytes than this are left.
    pub minimum: usize,
    /// The counter to change.
    pub target: u64,
}

impl SelvedgeWork {
    fn atomic(&self) -> Result<Option<Atomic>, Fault> {
        let (op, number) = match self.action {
            SELVEDGE_ADD | SELVEDGE_FETCH_ADD => (SELVEDGE_OP_SUM, SELVEDGE_U64),
            SELVEDGE_COMPARE_SWAP => (SELVEDGE_OP_SWAP_IF_EQUAL, SELVEDGE_U64),
            SELVEDGE_ATOMIC | SELVEDGE_FETCH => (self.op, self.r#type),
            _ => return Ok(None),
        };
        numbers::atomic(op, number, !matches!(self.action, SELVEDGE_ADD | SELVEDGE_ATOMIC))
            .map(Some)
    }

    fn action<'a>(&self, atomic: Option<Atomic>, ranges: &'a [Range]) -> Result<Action<'a>, Fault> {
        let target = handles::counter(if self.target == 0 { self.counter } else { self.target });
        Ok(match (self.action, atomic) {
            (_, Some(atomic)) => Action::Atomic(atomic, ranges),
            (SELVEDGE_SEND, _) => Action::Send,
            (SELVEDGE_RECEIVE, _) => Action::Receive,
            (SELVEDGE_RECEIVE_CLAIMED, _) => Action::ReceiveClaimed(Claim::from_bits(self.claim)),
            (SELVEDGE_WRITE, _) => Action::Write(ranges),
            (SELVEDGE_READ, _) => Action::Read(ranges),
            (SELVEDGE_COUNT, _) => Action::CounterAdd(target),
            (SELVEDGE_SET_COUNT, _) => Action::CounterSet(target),
            _ => return Err(Fault::Invalid("there is no such action")),
        })
    }

    /// Refuses a field that needs another which has been forgotten.
    fn check(&self) -> Result<(), Fault> {
        let why = if self.threshold != 0 && self.after == 0 {
            "`threshold` needs `after`"
        } else if self.buffers.is_null() && self.buffer_count != 0 {
            "`buffer_count` needs `buffers`"
        } else if self.ranges.is_null() && self.range_count != 0 {
            "`range_count` needs `ranges`"
        } else if !self.buffers.is_null() && self.buffer_count == 0 {
            "`buffers` needs `buffer_count`"
        } else if !self.ranges.is_null() && self.range_count == 0 {
            "`ranges` needs `range_count`"
        } else if self.action == SELVEDGE_ADD && ![0, SELVEDGE_U64].contains(&self.r#type) {
            "`SELVEDGE_ADD` adds 64-bit words: for another `type`, use `SELVEDGE_ATOMIC`"
        } else {
            return Ok(());
        };
        Err(Fault::Invalid(why))
    }

    fn counts(&self) -> bool {
        matches!(self.action, SELVEDGE_COUNT | SELVEDGE_SET_COUNT)
    }

    fn flags(&self) -> Result<Flags, Fault> {
        if self.flags >= SELVEDGE_WAS_ATOMIC {
            return Err(Fault::Invalid("an operation has no such flag"));
        }
        let mut flags: Flags =
            FLAGS.iter().filter(|it| self.flags & it.0 != 0).map(|it| it.1).collect();
        let is_message =
            matches!(self.action, SELVEDGE_SEND | SELVEDGE_RECEIVE | SELVEDGE_RECEIVE_CLAIMED);
        flags.set(Flags::TAGGED, is_message && self.flags & SELVEDGE_UNTAGGED == 0);
        if self.data != 0 && !self.counts() {
            flags |= Flags::DATA;
        }
        Ok(flags)
    }
}

/// Posts an operation. If this succeeds, it ends exactly once: in a completion, unless it is
/// silent and succeeds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_post(card: &mut SelvedgeCard, work: &SelvedgeWork) -> i32 {
    status(|| {
        work.check()?;
        let (atomic, lone) =
            (work.atomic()?, [SelvedgeBuffer { bytes: work.bytes, len: work.len }]);
        // SAFETY: the caller has both lists.
        let (listed, places) = unsafe {
            (array(work.buffers, work.buffer_count), array(work.ranges, work.range_count))
        };
        let buffers = if listed.is_empty() { &lone[..usize::from(work.len > 0)] } else { listed };

        let mut ranges = [Range::default(); MAX_BUFFERS];
        let range =
            |it: SelvedgeRange| Range { key: Key(it.key), address: it.address, len: it.len };
        let count = convert(places, &mut ranges, Limit::Buffers, range)?;
        if count == 0 {
            let local = buffers.iter().fold(0, |len, it| it.len.saturating_add(len));
            let len = (local / atomic.map_or(1, |it| it.inputs().max(1))) as u64;
            ranges[0] = Range { key: Key(work.key), address: work.address, len };
        }
        let ranges = &ranges[..count.max(1)];

        let mut spans = [Span::EMPTY; 3 * MAX_BUFFERS + 1];
        let is_unused = listed.is_empty() && atomic.is_some_and(|it| it.op == AtomicOp::Read);
        let buffers = if is_unused { &[] } else { buffers };
        if buffers.iter().any(|it| it.bytes.is_null() && it.len > 0) {
            return Err(Fault::Invalid("`len` needs `bytes`"));
        }
        let limit = if atomic.is_some() { Limit::AtomicBuffers } else { Limit::Buffers };
        // SAFETY: the caller keeps the bytes valid until the operation has ended.
        let span = |buffer: SelvedgeBuffer| unsafe { buffer.span() };
        let mut count = convert(buffers, &mut spans[..3 * MAX_BUFFERS], limit, span)?;
        if atomic.is_some_and(|it| it.fetch) && !work.result.is_null() {
            let len = ranges.iter().fold(0, |len, it| (it.len as usize).saturating_add(len));
            spans[count] = span(SelvedgeBuffer { bytes: work.result, len });
            count += 1;
        }

        let action = work.action(atomic, ranges)?;
        let mut post = Work::new(action, card.endpoint, peer_of(work.peer), &spans[..count]);
        (post.flags, post.context, post.data) = (work.flags()?, work.context, work.data);
        (post.tag, post.ignore, post.minimum) = (work.tag, work.ignore, work.minimum);
        post.deadline = (work.deadline != 0).then_some(work.deadline);
        post.counter = counter_of(work.counter).filter(|_| !work.counts() || work.target != 0);
        post.trigger = counter_of(work.after).map(|counter| {
            let mut trigger = Trigger::at(counter, work.threshold);
            trigger.counts_errors = work.flags & SELVEDGE_AFTER_ERRORS != 0;
            trigger
        });
        let (posted, limits) = (card.domain.post(&mut card.links, post), card.domain.limits());
        match posted {
            Err(Error::TryAgain(pool))
                if matches!(
                    (pool, limits.sends, limits.receives),
                    (Limit::Sends, 0, _) | (Limit::Receives, _, 0)
                ) =>
            {
                Err(Fault::Invalid("the limit `operations` is zero"))
            }
            posted => Ok(posted.map(drop)?),
        }
    })
}

/// Cancels one operation that has this context, and says whether there was one that had not matched.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_cancel(card: &mut SelvedgeCard, context: u64) -> bool {
    card.domain.cancel_context(card.endpoint, context)
}
