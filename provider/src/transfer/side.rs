//! An endpoint's default flags, and whether they leave its calls free to take the short road.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::abi::*;

pub(super) const LEVELS: u64 = FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE;
/// A receive completes when its bytes are in its buffer, which meets both of these.
pub(super) const RECEIVE_LEVELS: u64 = FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE;
/// The flags that an endpoint may apply to every send and access.
pub const TRANSMIT_DEFAULTS: u64 =
    FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE | LEVELS | FI_TRIGGER | FI_FENCE;
/// The flags that an endpoint may apply to every receive.
pub const RECEIVE_DEFAULTS: u64 = FI_COMPLETION | FI_MULTI_RECV | FI_TRIGGER | RECEIVE_LEVELS;

const DEFAULTS: u64 = TRANSMIT_DEFAULTS | RECEIVE_DEFAULTS;
/// By whether the message is tagged: whether such calls may ever take the short road,
const SHORT: [u64; 2] = [1 << 32, 1 << 33];
/// whether the defaults translate to no flags at all,
const PLAIN: [u64; 2] = [1 << 34, 1 << 35];
/// and whether they change nothing that an inject's caller could see.
const PLAIN_INJECTS: [u64; 2] = [1 << 36, 1 << 37];
const SELECTIVE: u64 = 1 << 38;
const COUNTED: u64 = 1 << 39;
const _: () = assert!(DEFAULTS < SHORT[0]);

/// How one direction of an endpoint treats its calls. It is one word, since data calls read it
/// outside the engine while control calls change it inside.
#[derive(Default)]
pub struct Side(AtomicU64);

impl Side {
    #[inline(always)]
    fn has(&self, bit: u64) -> bool {
        self.0.load(Relaxed) & bit != 0
    }

    fn change(&self, without: u64, with: u64) {
        let mut word = self.0.load(Relaxed) & !without | with;
        let just =
            |flags: u64| word & DEFAULTS & !(flags | FI_COMPLETION | FI_INJECT_COMPLETE) == 0;
        let plain = just(0) && (word & SELECTIVE == 0 || word & FI_COMPLETION != 0);
        let plain_injects = just(FI_INJECT | if word & COUNTED != 0 { 0 } else { LEVELS });
        for (bits, is_set) in [(PLAIN, plain), (PLAIN_INJECTS, plain_injects)] {
            for (bit, short) in bits.into_iter().zip(SHORT) {
                word = if is_set && word & short != 0 { word | bit } else { word & !bit };
            }
        }
        self.0.store(word, Relaxed);
    }

    /// The flags of calls that take none.
    pub fn defaults(&self) -> u64 {
        self.0.load(Relaxed) & DEFAULTS
    }

    pub fn set_defaults(&self, defaults: u64) {
        self.change(DEFAULTS, defaults & DEFAULTS);
    }

    /// Whether success is reported only with `FI_COMPLETION`.
    pub fn is_selective(&self) -> bool {
        self.has(SELECTIVE)
    }

    pub fn set_selective(&self, is_selective: bool) {
        self.change(SELECTIVE, if is_selective { SELECTIVE } else { 0 });
    }

    /// Whether a counter may be bound, which shows when even an inject completes.
    pub(super) fn is_counted(&self) -> bool {
        self.has(COUNTED)
    }

    pub fn set_counted(&self) {
        self.change(0, COUNTED);
    }

    /// Opens the short road, which checks no capability, to the messages that `caps` allow.
    pub fn open_short_road(&self, caps: u64, role: u64) {
        let kinds = SHORT.into_iter().zip([FI_MSG, FI_TAGGED]);
        self.change(0, kinds.filter(|(_, kind)| !caps & (kind | role) == 0).map(|it| it.0).sum());
    }

    pub fn copy_from(&self, other: &Self) {
        self.0.store(other.0.load(Relaxed), Relaxed);
    }

    #[inline(always)]
    pub(super) fn is_plain(&self, tagged: bool, injected: bool) -> bool {
        self.has(if injected { PLAIN_INJECTS } else { PLAIN }[usize::from(tagged)])
    }
}
