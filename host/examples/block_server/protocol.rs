//! What clients ask. Blocks themselves never travel in a message: a client lends a region for each
//! call, and the server reads or writes it. A reply is empty, or says what went wrong.

use selvedge::Key;

pub const BLOCK_BYTES: usize = 64 << 10;
pub const BLOCKS: u64 = 1024;

pub const READ: u64 = 1;
pub const WRITE: u64 = 2;

/// A question: three little-endian words.
pub struct Order {
    pub verb: u64,
    pub block: u64,
    /// Of the client's region.
    pub key: Key,
}

impl Order {
    pub fn to_bytes(&self) -> Vec<u8> {
        [self.verb, self.block, self.key.0].map(u64::to_le_bytes).concat()
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let (&[verb, block, key], []) = bytes.as_chunks() else {
            return Err(format!("an order has 24 bytes, not {}", bytes.len()));
        };
        match [verb, block, key].map(u64::from_le_bytes) {
            [verb @ (READ | WRITE), block @ ..BLOCKS, key] => {
                Ok(Self { verb, block, key: Key(key) })
            }
            [READ | WRITE, block, _] => {
                Err(format!("there is no block {block}: the last is {}", BLOCKS - 1))
            }
            [verb, ..] => Err(format!("there is no verb {verb}")),
        }
    }
}
