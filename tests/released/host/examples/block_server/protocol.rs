//! What clients and the server say to each other. Blocks themselves never travel in a message: a
//! client lends a region for each request, and the server reads or writes it.

use selvedge::Key;

pub const BLOCK_BYTES: usize = 64 << 10;
pub const BLOCKS: u64 = 1024;

/// A request's tag is a verb in the low byte, and the block's number above. Its remote data is the
/// key of the client's region. It has no bytes, so the server never waits for a client to send them.
pub const READ: u64 = 0x10;
pub const WRITE: u64 = 0x11;
/// The bits in which requests' tags differ.
pub const ORDER_BITS: u64 = !0xff | (READ ^ WRITE);

/// A number too large for the tag stays too large for the server.
pub fn tag(verb: u64, block: u64) -> u64 {
    block.min(u64::MAX >> 8) << 8 | verb
}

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

impl Order {
    pub fn of(tag: u64, data: u64) -> Self {
        Self { verb: tag & 0xff, block: tag >> 8, key: Key(data) }
    }
}
