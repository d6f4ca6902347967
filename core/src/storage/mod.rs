//! Data structures over the caller's storage. Nothing here allocates, and capacity that is never
//! used is never touched, so it costs no resident memory.

mod arena;
mod blocks;
mod freestack;
mod heap;
mod list;
mod multimap;

pub(crate) use arena::{Arena, Reusable, SLACK, Slots, room_for};
pub(crate) use blocks::Blocks;
pub(crate) use freestack::{Freestack, Handle, NONE};
pub(crate) use heap::{Heap, Nodes};
pub(crate) use list::List;
pub(crate) use multimap::{Multimap, mix, worth_indexing};
