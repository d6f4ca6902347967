//! The futures, against a real process on each transport that needs no device.

mod blocking;
mod dropping;
mod echo;
mod frozen;
mod quiet;
mod waiting;
