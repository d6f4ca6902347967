//! The engine for firmware written in C.
//!
//! `include/selvedge.h` is generated from this crate, and states the contract of every call.
//! A card reaches its links, groups and offload service through pointers that only their own calls
//! set, so the linker drops each of them from a firmware that does not ask for it.
#![no_std]

#[macro_use]
mod hooks;

mod card;
mod cipher;
mod codes;
mod completion;
mod counters;
mod groups;
mod handles;
mod hosting;
mod inspect;
mod limits;
mod links;
mod network;
mod numbers;
mod offload;
mod open;
mod peers;
mod probe;
mod regions;
mod storage;
mod window;
mod work;
