//! Counters equal the events that they count.

use selvedge_core::{Counts, Effect, Error, Flags};

use super::{Model, Op, Role, What};

/// The successes and errors that are certain, and how many more events there may have been.
#[derive(Debug, Default)]
struct Expected {
    certain: [u64; 2],
    doubtful: u64,
}

impl Expected {
    fn count(&mut self, status: Option<Result<(), Error>>) {
        match status {
            Some(status) => self.certain[usize::from(status.is_err())] += 1,
            None => self.doubtful += 1,
        }
    }
}

impl Model<'_> {
    /// Checks a counter, once all work has ended. `by_hand` is what the program added itself.
    pub fn check_counter(&self, process: usize, role: Role, counts: Counts, by_hand: u64) {
        if self.lying {
            return;
        }
        let own = self.ops.iter().enumerate().filter(|(_, op)| op.process == process);
        if role == Role::Scratch {
            let values = own.filter_map(|(_, op)| match op.what {
                What::Set(value) if op.status().is_none_or(|it| it.is_ok()) => Some((op, value)),
                _ => None,
            });
            let outlived = |op: &Op<'_>| {
                values.clone().any(|(other, _)| other.status().is_some() && op.precedes(other))
            };
            let mut last = values.clone().filter(|(op, _)| !outlived(op));
            let unset =
                counts.successes == 0 && values.clone().all(|(op, _)| op.status().is_none());
            return assert!(
                unset || last.any(|(_, value)| value == counts.successes),
                "{counts:?}"
            );
        }
        let mut expected = Expected { certain: [by_hand, 0], doubtful: 0 };
        for (number, op) in own {
            self.count_own(number, op, role, &mut expected);
        }
        for op in &self.ops {
            self.count_served(process, op, role, &mut expected);
        }
        let Expected { certain, doubtful } = expected;
        let fits = counts.successes >= certain[0]
            && counts.errors >= certain[1]
            && counts.successes + counts.errors <= certain[0] + certain[1] + doubtful;
        assert!(fits, "process {process}: {role:?} is at {counts:?}, and not {expected:?}");
    }

    fn count_own(&self, number: usize, op: &Op<'_>, role: Role, expected: &mut Expected) {
        match (role, &op.what) {
            (Role::Chain, &What::Add(value)) => match op.status() {
                Some(status) => expected.certain[0] += status.map_or(0, |()| value),
                None => expected.doubtful += value,
            },
            (Role::Local, _) if op.has(Flags::UNCOUNTED) => {}
            (Role::Local, What::Receive(_)) if op.has(Flags::MULTI) => {
                expected.certain = [0, 1].map(|nth| expected.certain[nth] + op.pieces[nth]);
                if op.has(Flags::SILENT) || self.may_go_unheard(number) {
                    expected.doubtful += self.ops.len() as u64;
                }
            }
            (Role::Local, What::Add(_) | What::Set(_)) => {}
            (Role::Local, _) if op.life.is_none() && self.may_go_unheard(number) => {
                expected.count(None);
            }
            (Role::Local, _) => expected.count(op.status()),
            _ => {}
        }
        if role == Role::Chain && op.raises_chain {
            expected.count(op.status());
        }
    }

    fn count_served(&self, process: usize, op: &Op<'_>, role: Role, expected: &mut Expected) {
        let What::Access(access) = &op.what else { return };
        let (owner, empty) = (self.regions[access.region].process, access.ranges.is_empty());
        // With no key to check, it is served by whoever has taken the owner's place.
        let strays = empty && self.dead[owner] && self.hosts[owner] == self.hosts[process];
        let since = self.regions[access.region].counted;
        let counted = role == Role::Remote
            || (role == Role::Regions && access.writes() && !empty && since.is_some());
        match op.status() {
            _ if !counted || access.refusal.is_some() || (owner != process && !strays) => {}
            // A region that is removed lets go of its counter.
            Some(Ok(()))
                if role == Role::Regions
                    && (self.regions[access.region].revoked.is_some()
                        || since > Some(op.posted)) =>
            {
                expected.count(None);
            }
            Some(Ok(())) if !strays => expected.count(Some(Ok(()))),
            Some(Err(Error::UnknownKey)) => {}
            Some(Err(_)) if op.effect == Some(Effect::None) => {}
            _ => expected.count(None),
        }
    }
}
