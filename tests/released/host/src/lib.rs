//! The manual's fragments, which have no `main`.
#![allow(dead_code)]

mod datagrams;
mod offload;
