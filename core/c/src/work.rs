//! Posting operations, and reading their completions.

use core::ffi::c_void;
use core::mem::MaybeUninit;

use selvedge_core::{
    Action, Atomic, AtomicOp, CounterId, Datatype, Flags, Key, PeerId, Range, Span, Trigger, Work,
};

use crate::card::SelvedgeCard;
use crate::codes::{self, status};

/// Sends a tagged message.
pub const SELVEDGE_SEND: u8 = 0;
/// Receives a tagged message.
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

/// One operation. Fields that do not apply are zero.
#[repr(C)]
pub struct SelvedgeWork {
    /// What to do, such as `SELVEDGE_SEND`.
    pub action: u8,
    /// The peer; or, for a receive, zero for any.
    pub peer: u64,
    /// The local bytes, which the card uses until the completion is read.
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
    /// When to give up if it has not matched.
    pub deadline: u64,
    /// A counter to raise when it ends.
    pub counter: u64,
    /// A counter to wait for.
    pub after: u64,
    /// The count at which to start.
    pub threshold: u64,
}

/// How an operation ended.
#[repr(C)]
pub struct SelvedgeCompletion {
    /// Zero, or a code for `selvedge_describe`.
    pub status: i32,
    /// The context that it was posted with.
    pub context: u64,
    /// The destination, or the message's source. Zero if a receive from any peer got no message.
    pub peer: u64,
    /// The bytes moved.
    pub len: usize,
    /// The message's tag.
    pub tag: u64,
    /// A fetched word, or the remote data that a host sent.
    pub data: u64,
}

/// Posts an operation. If this succeeds, it ends in exactly one completion.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_post(card: &mut SelvedgeCard, work: &SelvedgeWork) -> i32 {
    let fetches = matches!(work.action, SELVEDGE_FETCH_ADD | SELVEDGE_COMPARE_SWAP);
    let len = if fetches { 8 } else { work.len as u64 };
    let range = [Range { key: Key(work.key), address: work.address, len }];
    let atomic =
        |op| Action::Atomic(Atomic { op, datatype: Datatype::U64, fetch: fetches }, &range);
    let (action, flags) = match work.action {
        SELVEDGE_SEND => (Action::Send, Flags::TAGGED),
        SELVEDGE_RECEIVE => (Action::Receive, Flags::TAGGED),
        SELVEDGE_WRITE => (Action::Write(&range), Flags::empty()),
        SELVEDGE_READ => (Action::Read(&range), Flags::empty()),
        SELVEDGE_ADD | SELVEDGE_FETCH_ADD => (atomic(AtomicOp::Sum), Flags::empty()),
        SELVEDGE_COMPARE_SWAP => (atomic(AtomicOp::SwapIfEqual), Flags::empty()),
        other => {
            log::warn!("there is no action {other}");
            return codes::SELVEDGE_INVALID;
        }
    };
    let given = |value: u64| (value != 0).then_some(value);
    // SAFETY: the caller keeps the bytes valid until the completion is read.
    let buffers = [unsafe { Span::new(work.bytes.cast(), work.len) }];
    let peer = given(work.peer).map_or(PeerId::ANY, PeerId::from_bits);
    let mut post = Work::new(action, card.endpoint, peer, &buffers[..usize::from(work.len > 0)]);
    (post.flags, post.context, post.tag, post.ignore) =
        (flags, work.context, work.tag, work.ignore);
    (post.deadline, post.counter) =
        (given(work.deadline), given(work.counter).map(CounterId::from_bits));
    post.trigger =
        given(work.after).map(|it| Trigger::at(CounterId::from_bits(it), work.threshold));
    status(|| card.domain.post(&mut card.links, post).map(|_| 0))
}

/// Cancels one operation that has this context, and says whether there was one that had not matched.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_cancel(card: &mut SelvedgeCard, context: u64) -> bool {
    card.domain.cancel_context(card.endpoint, context)
}

/// Takes the oldest completion, if there is one.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_next_completion(
    card: &mut SelvedgeCard,
    completion: &mut MaybeUninit<SelvedgeCompletion>,
) -> bool {
    let Some(done) = card.domain.next_completion(card.queue) else { return false };
    let status = done.status.map_or_else(codes::of, |()| 0);
    let peer = if done.peer == PeerId::ANY { 0 } else { done.peer.to_bits() };
    let selvedge_core::Completion { context, len, tag, data, .. } = done;
    completion.write(SelvedgeCompletion { status, context, peer, len, tag, data });
    true
}
