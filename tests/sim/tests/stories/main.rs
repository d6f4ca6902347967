//! The simulator's fixed seeds, and stories told with its network.

mod collectives;
mod departed;
mod flow;
mod hosted;
mod limits;
mod mapping;
mod noise;
mod regressions;
mod resumption;
mod ring_races;
mod scale;
mod seeds;
mod withdrawn;
