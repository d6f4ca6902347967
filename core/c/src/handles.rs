//! In C every handle is a `uint64_t`, and the engine gives each kind the same first ones. So
//! counters and regions have a bit of their generation flipped, and are stale as another kind.

use selvedge_core::{CounterId, RegionId};

const COUNTER: u64 = 1 << 63;
const REGION: u64 = 1 << 62;

pub(crate) fn counter(number: u64) -> CounterId {
    CounterId::from_bits(number ^ COUNTER)
}

pub(crate) fn of_counter(counter: CounterId) -> u64 {
    counter.to_bits() ^ COUNTER
}

pub(crate) fn region(number: u64) -> RegionId {
    RegionId::from_bits(number ^ REGION)
}

pub(crate) fn of_region(region: RegionId) -> u64 {
    region.to_bits() ^ REGION
}
