//! The locks, bells and threads that waiting is made of: the system's, or loom's for the models.

#[cfg(all(test, loom))]
mod model;

#[cfg(all(test, loom))]
pub use model::*;
#[cfg(not(all(test, loom)))]
pub use {
    selvedge_linux::os::{Bell, delay_forks_for, sleep, spawn},
    std::sync::{Mutex, MutexGuard},
    std::thread::JoinHandle,
};
