//! Triggers start in the order that a sorted list gives.

use std::collections::VecDeque;

use selvedge_core::{Action, Change, Error, OpId, Trigger};

use crate::bench::for_seeds;

const COUNTERS: usize = 3;

/// A queued counter operation. Its number is its place in the order of posting.
#[derive(Clone, Copy)]
struct Waiting {
    number: u64,
    counter: usize,
    threshold: u64,
    counts_errors: bool,
    target: usize,
    change: Change,
}

#[derive(Default)]
struct Model {
    /// Successes and errors.
    counts: [(u64, u64); COUNTERS],
    waiting: Vec<Waiting>,
    ended: Vec<(u64, Result<(), Error>)>,
}

impl Model {
    fn change(&mut self, counter: usize, change: Change) {
        let mut due = VecDeque::from(self.release(counter, change));
        while let Some(op) = due.pop_front() {
            due.extend(self.release(op.target, op.change));
            self.ended.push((op.number, Ok(())));
        }
    }

    fn release(&mut self, counter: usize, change: Change) -> Vec<Waiting> {
        let (successes, errors) = &mut self.counts[counter];
        match change {
            Change::Add(count) => *successes += count,
            Change::Set(count) => *successes = count,
            Change::AddErrors(count) => *errors += count,
            Change::SetErrors(count) => *errors = count,
        }
        let count = |op: &Waiting| *successes + if op.counts_errors { *errors } else { 0 };
        let reached = |op: &mut Waiting| op.counter == counter && op.threshold <= count(op);
        let mut due: Vec<_> = self.waiting.extract_if(.., reached).collect();
        due.sort_by_key(|op| (op.threshold, op.number));
        due
    }
}

#[test]
fn triggers_start_by_threshold_and_then_by_posting() {
    for_seeds(300, |bench| {
        let random = &mut bench.random.fork();
        let ids = [(); COUNTERS].map(|()| bench.domain.open_counter().unwrap());
        let (mut model, mut ops) = (Model::default(), Vec::<OpId>::new());
        // Counts cross 2^32 on the way. Seeds that seldom change one start hundreds at once.
        let (start, rarity) = (u64::from(u32::MAX) - 20, 4 << random.u32(..8));
        for (counter, id) in ids.into_iter().enumerate() {
            bench.domain.change_counter(&mut bench.transport, id, Change::Set(start)).unwrap();
            model.change(counter, Change::Set(start));
        }
        for _ in 0..1000 {
            let (counter, target) = (random.usize(..COUNTERS), random.usize(..COUNTERS));
            if random.u32(..rarity) == 0 {
                let (small, any) =
                    (random.u64(..4), model.counts[counter].0 - 5 + random.u64(..50));
                let changes = [
                    Change::Add(small),
                    Change::Set(any),
                    Change::AddErrors(small),
                    Change::SetErrors(small),
                ];
                let change = changes[random.usize(..4)];
                bench.domain.change_counter(&mut bench.transport, ids[counter], change).unwrap();
                model.change(counter, change);
            } else if random.u8(..8) == 0 && !model.waiting.is_empty() {
                let number = model.waiting.remove(random.usize(..model.waiting.len())).number;
                assert_eq!(bench.domain.cancel(ops[number as usize]), Ok(true));
                model.ended.push((number, Err(Error::Cancelled)));
            } else {
                let (action, data, change): (_, _, fn(u64) -> Change) = match random.u8(..10) {
                    0 => (Action::CounterSet(ids[target]), model.counts[target].0, Change::Set),
                    _ => (Action::CounterAdd(ids[target]), random.u64(..2), Change::Add),
                };
                let (threshold, counts_errors) =
                    (model.counts[counter].0 - 1 + random.u64(..40), random.bool());
                let kind = if counts_errors { Trigger::deferred } else { Trigger::at };
                let (mut work, number) = (bench.work(action, &[]), ops.len() as u64);
                (work.context, work.data, work.trigger) =
                    (number, data, Some(kind(ids[counter], threshold)));
                ops.push(bench.post(work).unwrap());
                model.waiting.push(Waiting {
                    number,
                    counter,
                    threshold,
                    counts_errors,
                    target,
                    change: change(data),
                });
                model.change(counter, Change::Add(0));
            }
            bench.settle();
            let ended = std::iter::from_fn(|| bench.domain.next_completion(bench.queue));
            let ended: Vec<_> = ended.map(|done| (done.context, done.status)).collect();
            assert_eq!(ended, std::mem::take(&mut model.ended));
            let counts = ids.map(|id| bench.domain.counts(id).unwrap());
            assert_eq!(counts.map(|counts| (counts.successes, counts.errors)), model.counts);
        }
    });
}
