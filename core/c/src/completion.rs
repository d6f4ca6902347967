//! How an operation ended, and the options that it carries back.

use selvedge_core::{Completion, Effect, Flags, Kind, PeerId};

use crate::codes::{Fault, SELVEDGE_DONE};

/// The send ends once its message would survive a reset of this card.
pub const SELVEDGE_ARRIVED: u16 = 1;
/// The send ends once the peer's engine has its message.
pub const SELVEDGE_DELIVERED: u16 = 2;
/// The send ends once a receive has taken its message.
pub const SELVEDGE_MATCHED: u16 = 4;
/// The operation waits until earlier work to its peer has ended.
pub const SELVEDGE_FENCE: u16 = 8;
/// The message has no tag. Tagged and untagged messages never match each other.
pub const SELVEDGE_UNTAGGED: u16 = 16;
/// A success gives no completion.
pub const SELVEDGE_SILENT: u16 = 32;
/// The bytes to be sent are free again when the call returns.
pub const SELVEDGE_INJECT: u16 = 64;
/// The receive takes messages until less than `minimum` is left. Each has a completion, and a
/// last one of `SELVEDGE_KIND_RELEASE` frees the buffer.
pub const SELVEDGE_MULTI: u16 = 128;
/// Counters from `selvedge_bind_counter` do not count the operation.
pub const SELVEDGE_UNCOUNTED: u16 = 256;
/// The send or write carries `data`, even if that is zero. In a completion: it did.
pub const SELVEDGE_WITH_DATA: u16 = 512;
/// The errors of the counter `after` count toward `threshold` too.
pub const SELVEDGE_AFTER_ERRORS: u16 = 1024;
/// The receive can be stopped while its message is arriving. It needs the feature `take-back`.
pub const SELVEDGE_ABORTABLE: u16 = 2048;
/// Only in the completion of a peer's write: the write was an atomic.
pub const SELVEDGE_WAS_ATOMIC: u16 = 4096;

/// The options that the core has too.
pub(crate) const FLAGS: [(u16, Flags); 11] = [
    (SELVEDGE_ARRIVED, Flags::ARRIVED),
    (SELVEDGE_DELIVERED, Flags::DELIVERED),
    (SELVEDGE_MATCHED, Flags::MATCHED),
    (SELVEDGE_FENCE, Flags::FENCE),
    (SELVEDGE_SILENT, Flags::SILENT),
    (SELVEDGE_INJECT, Flags::INJECT),
    (SELVEDGE_MULTI, Flags::MULTI),
    (SELVEDGE_UNCOUNTED, Flags::UNCOUNTED),
    (SELVEDGE_WITH_DATA, Flags::DATA),
    (SELVEDGE_ABORTABLE, Flags::ABORTABLE),
    (SELVEDGE_WAS_ATOMIC, Flags::ATOMIC),
];

/// What has completed.
pub const SELVEDGE_KIND_SEND: u8 = 0;
pub const SELVEDGE_KIND_RECEIVE: u8 = 1;
pub const SELVEDGE_KIND_WRITE: u8 = 2;
pub const SELVEDGE_KIND_READ: u8 = 3;
pub const SELVEDGE_KIND_ATOMIC: u8 = 4;
pub const SELVEDGE_KIND_FETCH: u8 = 5;
pub const SELVEDGE_KIND_COUNT: u8 = 6;
pub const SELVEDGE_KIND_SET_COUNT: u8 = 7;
pub const SELVEDGE_KIND_COLLECTIVE: u8 = 8;
/// A multi-receive's buffer is free.
pub const SELVEDGE_KIND_RELEASE: u8 = 9;
/// A peer wrote into a region here, with data. The context is the region's.
pub const SELVEDGE_KIND_REMOTE_WRITE: u8 = 10;

/// The operation has taken effect: it succeeded, or it took a message that was too long.
pub const SELVEDGE_EFFECT_TAKEN: u8 = 0;
/// It has not, and never will.
pub const SELVEDGE_EFFECT_NONE: u8 = 1;
/// Any part of it may have, and no more will.
pub const SELVEDGE_EFFECT_MAY_HAVE: u8 = 2;
/// Any part of it may have, or still may.
pub const SELVEDGE_EFFECT_STILL_MAY: u8 = 3;

/// How an operation ended.
#[repr(C)]
#[derive(Default)]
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
    /// The peer's data, a fetched value, or the rank of the member that has failed a collective.
    pub data: u64,
    /// What it was, such as `SELVEDGE_KIND_SEND`.
    pub kind: u8,
    /// What it has done, such as `SELVEDGE_EFFECT_NONE`.
    pub effect: u8,
    /// Its options, such as `SELVEDGE_WITH_DATA`.
    pub flags: u16,
    /// Where in a multi-receive's buffer the message starts.
    pub offset: usize,
    /// The bytes of a message that did not fit.
    pub cut_off: u64,
}

/// A peer's handle in C, where zero is any peer.
pub(crate) fn number_of(peer: PeerId) -> u64 {
    if peer == PeerId::ANY { 0 } else { peer.to_bits() }
}

pub(crate) fn peer_of(number: u64) -> PeerId {
    if number == 0 { PeerId::ANY } else { PeerId::from_bits(number) }
}

impl From<Completion> for SelvedgeCompletion {
    fn from(done: Completion) -> Self {
        let Completion { context, len, tag, data, offset, cut_off, .. } = done;
        let status = done.status.map_or_else(|it| Fault::from(it).report(), |()| SELVEDGE_DONE);
        let kind = match done.kind {
            Kind::Send => SELVEDGE_KIND_SEND,
            Kind::Receive => SELVEDGE_KIND_RECEIVE,
            Kind::Release => SELVEDGE_KIND_RELEASE,
            Kind::Write => SELVEDGE_KIND_WRITE,
            Kind::Read => SELVEDGE_KIND_READ,
            Kind::Atomic => SELVEDGE_KIND_ATOMIC,
            Kind::Fetch => SELVEDGE_KIND_FETCH,
            Kind::CounterAdd => SELVEDGE_KIND_COUNT,
            Kind::CounterSet => SELVEDGE_KIND_SET_COUNT,
            _ => SELVEDGE_KIND_REMOTE_WRITE,
        };
        let effect = match done.effect {
            Effect::Taken => SELVEDGE_EFFECT_TAKEN,
            Effect::None => SELVEDGE_EFFECT_NONE,
            Effect::MayHave => SELVEDGE_EFFECT_MAY_HAVE,
            _ => SELVEDGE_EFFECT_STILL_MAY,
        };
        let mut flags = FLAGS.iter().filter(|it| done.flags.contains(it.1)).map(|it| it.0).sum();
        let is_message = matches!(done.kind, Kind::Send | Kind::Receive | Kind::Release);
        if is_message && !done.flags.contains(Flags::TAGGED) {
            flags |= SELVEDGE_UNTAGGED;
        }
        let peer = number_of(done.peer);
        Self { status, context, peer, len, tag, data, kind, effect, flags, offset, cut_off }
    }
}
