//! What clients and the server say to each other. Blocks themselves never travel in a message: a
//! client lends a region for each request, and the server reads or writes it.

use selvedge::Key;

pub const BLOCK_BYTES: usize = 64 << 10;
pub const BLOCKS: u64 = 1024;

/// A request's tag says what it asks for. Its remote data is the key of the client's region, and
/// its bytes are the block's number.
pub const READ: u64 = 0x10;
pub const WRITE: u64 = 0x11;
/// The bits in which requests' tags differ.
pub const VERB_BITS: u64 = 0x01;

/// A reply's remote data is the request's key, which never comes again. Its bytes are empty, or
/// say what went wrong.
pub const REPLY: u64 = 0x20;
pub const REPLY_BYTES: usize = 200;

/// A request, as the server reads it.
pub struct Order {
    pub verb: u64,
    pub block: u64,
    pub key: Key,
}
