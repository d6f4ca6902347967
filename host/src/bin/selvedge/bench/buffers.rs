//! Payloads, and the check that they arrived.

use selvedge::{Buffer, Memory};

use crate::Result;
use crate::cli::Conditions;

const ROTATION_BYTES: usize = 128 << 20;
const CACHE_LINE: usize = 64;

/// The payload: never zero, and with a period that no transport's chunks share.
pub fn payload(size: usize) -> Vec<u8> {
    (1..=251).cycle().take(size).collect()
}

pub fn allocate(len: usize, conditions: Conditions) -> Result<Memory> {
    Ok(if conditions.shareable { Memory::shareable(len) } else { Memory::new(len) }?)
}

/// Equal slots of one memory, used in turn. There is one slot unless they rotate, and every
/// operation under way then shares it.
pub struct Buffers {
    memory: Memory,
    size: usize,
    skew: usize,
    stride: usize,
    slots: usize,
    /// The slots taken since the last `clear`, counting repeats.
    taken: usize,
    /// Buffers that have come back, so that taking one touches no reference count.
    spare: Vec<Buffer>,
}

impl Buffers {
    /// `skew` is how far `--unaligned` moves them off a cache line.
    pub fn new(size: usize, conditions: Conditions, skew: usize) -> Result<Self> {
        let skew = if conditions.unaligned { skew } else { 0 };
        let stride = (skew + size).max(1).next_multiple_of(CACHE_LINE);
        let slots = if conditions.rotate { ROTATION_BYTES.div_ceil(stride) } else { 1 };
        let memory = allocate(stride * slots, conditions)?;
        Ok(Self { memory, size, skew, stride, slots, taken: 0, spare: Vec::new() })
    }

    #[inline(always)]
    pub fn take(&mut self) -> Buffer {
        let buffer = match self.spare.pop() {
            Some(buffer) if self.slots == 1 => buffer,
            spare => self.aim(spare),
        };
        self.taken += 1;
        buffer
    }

    #[inline(never)]
    fn aim(&self, spare: Option<Buffer>) -> Buffer {
        let start = self.start_of(self.taken % self.slots);
        spare
            .map_or_else(|| self.memory.clone().into(), Buffer::whole)
            .slice(start..start + self.size)
    }

    #[inline(always)]
    pub fn give_back(&mut self, buffer: Buffer) {
        self.spare.push(buffer);
    }

    /// The first slot, counted as taken, for peers to access.
    pub fn region(&mut self) -> Buffer {
        self.taken = 1;
        self.memory.slice(self.skew..self.skew + self.size)
    }

    pub fn fill(&self) {
        self.write_all(&payload(self.size));
    }

    /// Forgets what has arrived, so that `check` judges only what comes after.
    pub fn clear(&mut self) {
        self.write_all(&vec![0; self.size]);
        self.taken = 0;
    }

    /// Checks every slot that has been taken.
    pub fn check(&self) -> Result {
        let (expected, mut found) = (payload(self.size), vec![0; self.size]);
        for slot in 0..self.taken.min(self.slots) {
            self.memory.read(self.start_of(slot), &mut found);
            if found != expected {
                let at = found.iter().zip(&expected).take_while(|(a, b)| a == b).count();
                return Err(format!("byte {at} of buffer {slot} arrived wrong").into());
            }
        }
        Ok(())
    }

    fn write_all(&self, bytes: &[u8]) {
        (0..self.slots).for_each(|slot| self.memory.write(self.start_of(slot), bytes));
    }

    fn start_of(&self, slot: usize) -> usize {
        self.skew + slot * self.stride
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn check_finds_a_wrong_byte_and_a_payload_that_never_came() {
        let conditions = Conditions { unaligned: true, ..Conditions::default() };
        let mut buffers = Buffers::new(1000, conditions, 3).unwrap();
        buffers.take();
        assert_eq!(buffers.check().unwrap_err().to_string(), "byte 0 of buffer 0 arrived wrong");
        buffers.fill();
        buffers.check().unwrap();
        buffers.memory.write(3 + 999, &[0]);
        assert_eq!(buffers.check().unwrap_err().to_string(), "byte 999 of buffer 0 arrived wrong");
    }
}
