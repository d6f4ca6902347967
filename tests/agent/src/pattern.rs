//! Seeded payloads, so that megabytes can be made and checked where they lie.

use selvedge_core::{Span, structs};

const BLOCK: usize = 256;

structs! {
    /// An endless run of bytes that depend on a seed and on their position.
    Pattern {
        /// Which run.
        seed: u64,
        /// Where in it to start.
        from: u64,
    }
}

fn mix(word: u64) -> u64 {
    let word = (word ^ word >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    word ^ word >> 29
}

impl Pattern {
    /// The same run, `len` bytes further on.
    pub fn skip(self, len: u64) -> Self {
        Self { from: self.from + len, ..self }
    }

    /// Fills `bytes` with the start of the run.
    pub fn write(self, bytes: &mut [u8]) {
        let mut at = 0;
        self.each_block(bytes.len(), |block| {
            bytes[at..at + block.len()].copy_from_slice(block);
            at += block.len();
        });
    }

    pub(crate) fn fill(self, mut span: Span) {
        self.each_block(span.len(), |block| span = span.skip(span.write(block)));
    }

    pub(crate) fn first_difference(self, span: Span) -> Option<u64> {
        let (mut at, mut first, mut found) = (0, None, [0; BLOCK]);
        self.each_block(span.len(), |block| {
            let found = &mut found[..block.len()];
            span.skip(at).read(found);
            if first.is_none() && found != block {
                first = block.iter().zip(&*found).position(|(a, b)| a != b).map(|nth| at + nth);
            }
            at += block.len();
        });
        first.map(|at| at as u64)
    }

    fn each_block(self, mut len: usize, mut action: impl FnMut(&[u8])) {
        let (mut word, mut start) = (self.from / 8, (self.from % 8) as usize);
        let (base, mut block) = (mix(mix(!self.seed)), [0; BLOCK]);
        while len > 0 {
            for bytes in block.as_chunks_mut().0 {
                *bytes = mix(mix(base.wrapping_add(word))).to_le_bytes();
                word += 1;
            }
            let taken = len.min(BLOCK - start);
            action(&block[start..start + taken]);
            (len, start) = (len - taken, 0);
        }
    }
}

pub(crate) fn digest(mut span: Span) -> u64 {
    let mut digest = 0u64;
    while !span.is_empty() {
        let mut block = [0; BLOCK];
        span = span.skip(span.read(&mut block));
        for &word in block.as_chunks().0 {
            digest = mix(digest ^ u64::from_le_bytes(word));
        }
    }
    digest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_check_finds_the_first_wrong_byte_wherever_the_run_starts() {
        let (pattern, mut bytes) = (Pattern { seed: 1, from: 0 }, [0; 1000]);
        pattern.write(&mut bytes);
        bytes[700] ^= 1;
        // SAFETY: `bytes` outlives the span, and nothing else uses it from here on.
        let span = unsafe { Span::new(bytes.as_mut_ptr(), bytes.len()) };
        assert_eq!(pattern.skip(13).first_difference(span.skip(13)), Some(687));
        assert_eq!(pattern.skip(13).first_difference(span.skip(13).take(687)), None);
        assert!(Pattern { seed: 2, from: 0 }.first_difference(span.take(8)).is_some());
    }
}
