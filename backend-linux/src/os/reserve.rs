//! Descriptors and address space that are set aside, to be given up when the process has no more.

use std::io;

use super::{Bell, Mapping};

/// Things that are held only so that they can be let go.
pub(crate) struct Reserve<T> {
    held: Vec<T>,
    count: usize,
    make: Box<dyn Fn() -> io::Result<T> + Send>,
    /// The error that letting one go can cure.
    cures: fn(i32) -> bool,
}

impl Reserve<Bell> {
    /// Room for `count` descriptors, once it is filled.
    pub(crate) fn descriptors(count: usize) -> Self {
        let cures = |code| matches!(code, libc::EMFILE | libc::ENFILE);
        Self { held: Vec::with_capacity(count), count, make: Box::new(Bell::new), cures }
    }
}

impl Reserve<Mapping> {
    /// Room for `count` mappings of `len` bytes, once it is filled. It costs no memory.
    pub(crate) fn address_space(count: usize, len: usize) -> Self {
        let (make, cures) = (move || Mapping::placeholder(len), |code| code == libc::ENOMEM);
        Self { held: Vec::with_capacity(count), count, make: Box::new(make), cures }
    }
}

impl<T> Reserve<T> {
    /// Takes back what was given up, as far as the process can spare it.
    pub(crate) fn fill(&mut self) -> io::Result<()> {
        while self.held.len() < self.count {
            self.held.push((self.make)()?);
        }
        Ok(())
    }

    /// Runs `action`, again after each thing that is given up, until it has what it needs.
    pub(crate) fn spend<R>(&mut self, mut action: impl FnMut() -> io::Result<R>) -> io::Result<R> {
        loop {
            match action() {
                Err(error)
                    if error.raw_os_error().is_some_and(self.cures)
                        && self.held.pop().is_some() => {}
                result => return result,
            }
        }
    }
}
