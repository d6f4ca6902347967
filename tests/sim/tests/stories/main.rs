//! The simulator's fixed seeds, and stories told with its network.

mod regressions;
mod seeds;
