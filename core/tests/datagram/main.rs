//! Reliable datagrams over a simulated network.

mod admission;
mod bad_input;
mod delivery;
mod endings;
mod sealing;
mod world;
