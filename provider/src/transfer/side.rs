//! An endpoint's default flags, and whether they leave its calls free to take the short road.

use crate::abi::*;

pub(super) const LEVELS: u64 = FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE;
/// The flags that an endpoint may apply to every send and access.
pub const TRANSMIT_DEFAULTS: u64 =
    FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE | LEVELS | FI_TRIGGER | FI_FENCE;
/// The flags that an endpoint may apply to every receive.
pub const RECEIVE_DEFAULTS: u64 = FI_COMPLETION | FI_MULTI_RECV | FI_TRIGGER;

/// How one direction of an endpoint treats its calls.
#[derive(Clone, Copy)]
pub struct Side {
    /// The flags of calls that take none.
    pub defaults: u64,
    /// Whether success is reported only with `FI_COMPLETION`.
    pub selective: bool,
    pub(super) counted: bool,
    general: bool,
    /// Whether the defaults translate to no flags at all.
    pub(super) plain: bool,
    /// Whether they change nothing that an inject's caller could see.
    pub(super) plain_injects: bool,
}

impl Side {
    pub fn new(defaults: u64, selective: bool) -> Self {
        let (counted, general, plain, plain_injects) = Default::default();
        Self { defaults, selective, counted, general, plain, plain_injects }.with_defaults(defaults)
    }

    pub fn with_defaults(self, defaults: u64) -> Self {
        let just = |flags: u64| {
            !self.general && defaults & !(flags | FI_COMPLETION | FI_INJECT_COMPLETE) == 0
        };
        let plain = just(0) && (!self.selective || defaults & FI_COMPLETION != 0);
        let plain_injects = just(FI_INJECT | if self.counted { 0 } else { LEVELS });
        Self { defaults, plain, plain_injects, ..self }
    }

    /// The same with a counter bound, which shows when even an inject completes.
    pub fn counted(self) -> Self {
        Self { counted: true, ..self }.with_defaults(self.defaults)
    }

    /// The same, always on the general road.
    pub fn general(self) -> Self {
        Self { general: true, ..self }.with_defaults(self.defaults)
    }
}
