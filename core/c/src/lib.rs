//! The engine for firmware written in C: one endpoint, over a PCIe window and UDP.
//!
//! `include/selvedge.h` is generated from this crate, and states the contract of every call.
#![no_std]

mod card;
mod codes;
mod hooks;
mod network;
mod objects;
mod work;
