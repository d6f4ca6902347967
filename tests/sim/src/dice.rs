//! The one source of chance in a run.

use std::cell::RefCell;
use std::rc::Rc;

/// Makes choices from a seed, or from a fuzzer's bytes for as long as they last.
pub struct Dice {
    random: fastrand::Rng,
    script: Option<Rc<RefCell<std::vec::IntoIter<u8>>>>,
}

impl Dice {
    /// Dice that depend on `seed` alone.
    pub fn new(seed: u64) -> Self {
        Self { random: fastrand::Rng::with_seed(seed), script: None }
    }

    /// Dice whose first throws `script` decides, one byte each.
    pub fn scripted(script: &[u8]) -> Self {
        Self { script: Some(Rc::new(RefCell::new(Vec::from(script).into_iter()))), ..Self::new(0) }
    }

    /// Dice for another part of the same run.
    pub fn fork(&mut self) -> Self {
        Self { random: self.random.fork(), script: self.script.clone() }
    }

    /// A number below `bound`, or zero if that is zero.
    #[inline]
    pub fn below(&mut self, bound: usize) -> usize {
        let bound = bound.max(1);
        match self.script.as_ref().and_then(|script| script.borrow_mut().next()) {
            Some(byte) if bound <= 256 => usize::from(byte) % bound,
            Some(byte) => usize::from(byte) * (bound - 1) / 255,
            None => self.random.u32(..bound as u32) as usize,
        }
    }

    /// True `percent` times in a hundred.
    #[inline]
    pub fn chance(&mut self, percent: usize) -> bool {
        percent > 0 && self.below(100) < percent
    }

    /// One of `items`.
    pub fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())]
    }

    /// One of `items`, if there is any.
    pub fn any<T>(&mut self, mut items: impl Iterator<Item = T> + Clone) -> Option<T> {
        let nth = self.below(items.clone().count());
        items.nth(nth)
    }

    /// A value that only has to differ from others.
    pub fn word(&mut self) -> u64 {
        self.random.u64(..)
    }

    /// Sixteen such bytes.
    pub fn secret(&mut self) -> [u8; 16] {
        self.random.u128(..).to_le_bytes()
    }
}
