//! Accesses take effect in posting order, and only with a good key, right and range.

use selvedge_core::{Atomic, AtomicOp, Completion, Effect, Error, Flags};

use super::{Access, Model, Op, Verb, What};
use crate::buffers::{BLANK, POISON, payload};

impl Access {
    pub fn len(&self) -> usize {
        self.ranges.iter().map(|range| range.1).sum()
    }

    pub fn fetches(&self) -> bool {
        matches!(self.verb, Verb::Read | Verb::Atomic(Atomic { fetch: true, .. }))
    }

    pub fn writes(&self) -> bool {
        !matches!(self.verb, Verb::Read | Verb::Atomic(Atomic { op: AtomicOp::Read, .. }))
    }

    fn offsets(&self) -> impl Iterator<Item = usize> {
        self.ranges.iter().flat_map(|&(offset, len)| offset..offset + len)
    }

    /// Does the access to `memory`, and returns what was there.
    fn apply(&self, memory: &mut [u8]) -> Vec<u8> {
        let mut old = Vec::new();
        for &(offset, len) in &self.ranges {
            let step =
                if let Verb::Atomic(atomic) = self.verb { atomic.datatype.size() } else { len };
            for target in memory[offset..][..len].chunks_mut(step.max(1)) {
                let (at, size) = (old.len(), target.len());
                old.extend(&*target);
                let input = |array: usize| &self.inputs[array * self.len() + at..][..size];
                let Verb::Atomic(atomic) = self.verb else {
                    if self.writes() {
                        target.copy_from_slice(input(0));
                    }
                    continue;
                };
                let new = match atomic.op {
                    AtomicOp::Sum => number(target).wrapping_add(number(input(0))),
                    AtomicOp::Max => number(target).max(number(input(0))),
                    AtomicOp::Write => number(input(0)),
                    AtomicOp::SwapIfLess if number(input(1)) < number(target) => number(input(0)),
                    _ => number(target),
                };
                target.copy_from_slice(&new.to_le_bytes()[..size]);
            }
        }
        old
    }
}

fn agree(found: &[u8], expected: &[u8], vague: &[bool]) -> bool {
    found.len() == expected.len()
        && (0..found.len()).all(|at| vague[at] || found[at] == expected[at])
}

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

impl<'a> Model<'a> {
    /// What a region holds at first.
    pub fn first_contents(region: usize, len: usize) -> &'static [u8] {
        payload(1000 + region, len)
    }

    fn accesses(&self, region: usize) -> impl Iterator<Item = (usize, &Op<'a>, &Access)> {
        self.ops.iter().enumerate().filter_map(move |(number, op)| match &op.what {
            What::Access(access) if access.region == region => Some((number, op, access)),
            _ => None,
        })
    }

    pub(super) fn may_refuse(&self, access: &Access, error: Error) -> bool {
        let region = &self.regions[access.region];
        let gone = region.revoked.is_some() || self.dead[region.process];
        access.refusal == Some(error) || (error == Error::UnknownKey && gone)
    }

    /// Takes the completion that a write's data causes at its target.
    pub(super) fn announce(&mut self, process: usize, completion: &Completion) {
        if self.lying {
            return;
        }
        let op = &mut self.ops[completion.data as usize];
        let What::Access(access) = &op.what else { panic!("nobody wrote {completion:?}") };
        op.announced += 1;
        assert!(op.announced == 1 && op.has(Flags::DATA) && access.refusal.is_none());
        assert_eq!(completion.len, access.len());
        if !access.ranges.is_empty() {
            assert_eq!(completion.context, access.region as u64);
            assert_eq!(process, self.regions[access.region].process);
        }
    }

    /// A message has been received, so the writes that went before it must be there.
    pub(super) fn check_writes_before(&mut self, send: usize) {
        for (index, region) in self.regions.iter().enumerate() {
            let Some((number, op, access)) = self.accesses(index).last() else { continue };
            let earlier = op.shares_stream(&self.ops[send]) && op.precedes(&self.ops[send]);
            if let (true, Verb::Write, None, None, &[(offset, len)]) =
                (earlier, access.verb, access.refusal, region.revoked, &access.ranges[..])
                && region.buffers.read()[offset..][..len] != access.inputs
            {
                self.ops[number].overtaken = true;
            }
        }
    }

    pub(super) fn review_region(&mut self, index: usize) {
        let region = &self.regions[index];
        let (user, peer) = region.user;
        let may_fail = self.may_fail(self.lives[user].process, peer);
        let mut memory = Self::first_contents(index, region.buffers.total()).to_vec();
        let (mut known, mut tally) = (true, self.tally);
        // The bytes that a stopped access may or may not have changed.
        let mut vague = vec![false; memory.len()];
        for (number, op, access) in self.accesses(index) {
            let late = region.removed.is_some_and(|at| at < op.posted) && !access.ranges.is_empty();
            match op.status() {
                Some(Ok(())) => assert!(access.refusal.is_none() && !late, "op {number} got in"),
                // One that was posted before its region's removal may have been served in part.
                _ if access.refusal.is_some() || late => {
                    let blank = op.fetched.iter().all(|&byte| byte == BLANK);
                    assert!(blank, "op {number} was refused, and fetched bytes");
                    let no_value = !access.fetches() || op.data.is_none_or(|data| data == 0);
                    assert!(no_value, "op {number} was refused, and fetched a value");
                    tally.accesses_refused += 1;
                    continue;
                }
                Some(Err(_)) if op.effect == Some(Effect::None) => {
                    let blank = op.fetched.iter().all(|&byte| byte == BLANK);
                    assert!(blank && op.announced == 0, "op {number} had an effect after all");
                    continue;
                }
                // Any part of it may have happened, but before the accesses that follow.
                Some(Err(Error::Cancelled | Error::TimedOut)) if !may_fail => {
                    access.offsets().for_each(|at| vague[at] |= access.writes());
                    continue;
                }
                // Any part of it may have happened, at any later time.
                _ => {
                    known &= !access.writes();
                    continue;
                }
            }
            let old = access.apply(&mut memory);
            let mut was_vague = Vec::from_iter(access.offsets().map(|at| vague[at]));
            match access.verb {
                Verb::Write => access.offsets().for_each(|at| vague[at] = false),
                Verb::Atomic(_) if was_vague.contains(&true) => {
                    access.offsets().for_each(|at| vague[at] = true);
                    was_vague.fill(true);
                }
                _ => {}
            }
            if known {
                let mut fetched = op.fetched.clone();
                if fetched.is_empty() {
                    fetched.extend(op.data.into_iter().flat_map(u64::to_le_bytes).take(old.len()));
                }
                let is_unchecked = !access.fetches() || op.discarded.is_some();
                let is_right = is_unchecked || agree(&fetched, &old, &was_vague);
                assert!(is_right, "op {number} read wrong bytes");
                assert!(!op.overtaken || may_fail, "a message overtook op {number}");
                tally.accesses_checked += 1;
                tally.long_lists_checked += u64::from(access.ranges.len() > 8);
            }
            let announced = op.announced == op.has(Flags::DATA).into();
            assert!(announced || may_fail, "the data of op {number} was lost");
        }
        let remains = region.remains.as_deref().expect("it was removed");
        assert!(!known || agree(remains, &memory, &vague), "region {index} is wrong");
        // Only arithmetic makes the byte that returned buffers are filled with.
        let computes = self.accesses(index).any(|(.., it)| matches!(it.verb, Verb::Atomic(_)));
        assert!(computes || !remains.contains(&POISON), "region {index} got a returned buffer");
        self.tally = tally;
    }
}
