//! Regions, and reads, writes and atomics: lawful ones, and ones that must be refused.

use selvedge_core::{
    Action, Atomic, AtomicOp, Datatype, Error, Flags, Key, Limit, Object, Range, Registration,
    Rights,
};

use super::World;
use crate::buffers::{Buffers, payload};
use crate::model::{Access, Model, Peer, Region, Role, Verb, What};
use crate::net::{Network, PLACES};

impl<'a, N: Network<'a>> World<'a, N> {
    pub(super) fn access(&mut self, life: usize) {
        let Some(peer) = self.choose_peer(self.model.lives[life].process) else { return };
        let triggered = self.dice.chance(self.plan.triggers / 2);
        let usable = (0..self.regions.len()).filter(|&index| {
            let region = &self.model.regions[index];
            region.user == (life, peer) && !region.reserved && !triggered
        });
        let known = self.dice.any(usable).filter(|_| self.dice.chance(90));
        let Some(region) = known.or_else(|| self.register((life, peer), triggered)) else { return };
        let mut access = self.draw_access(region);
        let Region { key, base, .. } = self.model.regions[region];
        let range = |&(offset, len)| Range { key, address: base + offset as u64, len: len as u64 };
        let mut ranges: Vec<Range> = access.ranges.iter().map(range).collect();
        if access.refusal.is_none() && self.dice.chance(self.plan.trespasses) {
            let piece = self.dice.below(ranges.len());
            access.refusal = ranges.get_mut(piece).and_then(|it| self.trespass(&access, it));
            access.bad_piece = Some(piece).filter(|_| ranges.len() > 1);
        }
        let (verb, inputs, len) = (access.verb, access.inputs.len(), access.len());
        let silent = self.plan.silent > 0;
        let in_data = verb != Verb::Read && len <= 8 && !silent && self.dice.chance(50);
        let room = if access.fetches() && !in_data { len } else { 0 };
        let carries_data = !access.fetches() && self.dice.chance(30);
        let buffers = match verb {
            Verb::Atomic(_) if !self.dice.chance(self.plan.lists) => {
                Buffers::new(self.arena, &self.split(inputs + room, 1))
            }
            Verb::Atomic(_) => {
                let lens = [self.split(inputs, 1), self.split(room, 1)].concat();
                Buffers::new(self.arena, &lens)
            }
            _ => self.buffers(len),
        };
        let mut op = self.plain(life, What::Access(access), buffers);
        op.flags.set(Flags::DATA, carries_data);
        self.decorate(&mut op, triggered);
        self.aim(&mut op, peer, (verb != Verb::Read).then_some(inputs));
        let action = match verb {
            Verb::Write => Action::Write(&ranges),
            Verb::Read => Action::Read(&ranges),
            Verb::Atomic(atomic) => Action::Atomic(atomic, &ranges),
        };
        self.post(op, action);
    }

    fn draw_access(&mut self, index: usize) -> Access {
        use AtomicOp::{Max, Read, Sum, SwapIfLess, Write};
        let Region { buffers, rights, .. } = self.model.regions[index];
        let op = self.dice.pick(&[Sum, Max, Write, Read, SwapIfLess]);
        let datatype = self.dice.pick(&[Datatype::U8, Datatype::U32, Datatype::U64]);
        let atomic =
            Atomic { op, datatype, fetch: op == Read || op.compares() || self.dice.chance(50) };
        let verb = self.dice.pick(&[Verb::Write, Verb::Write, Verb::Read, Verb::Atomic(atomic)]);
        let (unit, len, arrays) = match verb {
            Verb::Atomic(_) => {
                let most = self.dice.pick(&[0, 0, 16, 64, 512]);
                let len = if most == 0 { datatype.size() } else { self.dice.below(most + 1) };
                (datatype.size(), len, atomic.inputs())
            }
            _ => (1, self.length(), usize::from(verb == Verb::Write)),
        };
        let size = buffers.total();
        let lens = match verb {
            Verb::Atomic(_) => self.split(len.min(size), unit),
            _ => self.split_finely(len.min(size)),
        };
        let ranges =
            lens.into_iter().map(|len| (self.dice.below((size - len) / unit + 1) * unit, len));
        let mut access = Access {
            verb,
            region: index,
            ranges: ranges.collect(),
            inputs: Vec::new(),
            refusal: None,
            bad_piece: None,
        };
        access.inputs = payload(self.model.ops.len(), arrays * access.len()).to_vec();
        let allowed = (!access.fetches() || rights.contains(Rights::READ))
            && (!access.writes() || rights.contains(Rights::WRITE));
        access.refusal = (!allowed && !access.ranges.is_empty()).then_some(Error::AccessDenied);
        access
    }

    /// Spoils one range, and says how the target must answer.
    fn trespass(&mut self, access: &Access, range: &mut Range) -> Option<Error> {
        let Region { base, buffers, .. } = self.model.regions[access.region];
        let end = base + buffers.total() as u64;
        let wide = matches!(access.verb, Verb::Atomic(atomic) if atomic.datatype.size() > 1);
        match self.dice.below(5) {
            0 => {
                range.key.0 ^= 1 << self.dice.pick(&[20, 40, 63]);
                return Some(Error::UnknownKey);
            }
            1 if wide && range.len > 0 && range.address + range.len < end => {
                range.address += 1;
                return Some(Error::Misaligned);
            }
            2 => range.address = base.wrapping_sub(1),
            3 => {
                range.address =
                    self.dice.pick(&[range.address + (1 << 32), u64::MAX - range.len / 2])
            }
            _ => range.address = end + 1 - range.len,
        }
        Some(Error::AccessDenied)
    }

    /// Has the process at a peer's place register memory for one user.
    fn register(&mut self, user: (usize, Peer), reserved: bool) -> Option<usize> {
        let (index, number) = (self.regions.len(), self.running[user.1.place / PLACES]);
        let len = self.dice.pick(&[64, self.plan.longest]).next_multiple_of(8);
        let buffers = Buffers::new(self.arena, &self.split(len, 8));
        buffers.write(Model::first_contents(index, len));
        let limited = self.dice.chance(self.plan.trespasses);
        let rights =
            if limited { self.dice.pick(&[Rights::READ, Rights::WRITE]) } else { Rights::all() };
        let mut how = Registration::new(rights);
        how.key = self.dice.chance(30).then_some(Key(index as u64));
        (how.virtual_addresses, how.context) = (self.dice.chance(30), index as u64);
        let process = &mut self.processes[number];
        let (id, key) = match process.domain.register(buffers.spans, &how) {
            Err(Error::Exceeds(Limit::Regions) | Error::TryAgain(Limit::Lists)) => return None,
            registered => registered.unwrap(),
        };
        trace!("process {number} registers region {index} of {len} bytes: {rights:?}");
        let counted = self.dice.chance(40).then_some(0);
        if counted.is_some() {
            process.domain.count_region(id, process.counters[Role::Regions as usize].0).unwrap();
        }
        let base = if how.virtual_addresses { buffers.spans[0].as_ptr().addr() as u64 } else { 0 };
        let (process, revoked, remains) = (number, None, None);
        let region = Region {
            process,
            user,
            key,
            base,
            rights,
            buffers,
            reserved,
            counted,
            revoked,
            removed: None,
            remains,
        };
        self.model.regions.push(region);
        self.regions.push(id);
        Some(index)
    }

    pub(super) fn remove_a_region(&mut self, process: usize) {
        let regions = &self.model.regions;
        let own = (0..regions.len()).filter(|&it| regions[it].process == process);
        let Some(index) = self.dice.any(own) else { return };
        if let Region { counted: None, revoked: None, .. } = regions[index]
            && self.dice.chance(40)
        {
            return self.count_region(process, index);
        }
        let now = self.model.stamp();
        self.model.regions[index].revoked.get_or_insert(now);
        self.remove_region(index);
    }

    /// Binds a counter to a region that may be leased.
    fn count_region(&mut self, number: usize, index: usize) {
        trace!("region {index} is counted");
        let process = &mut self.processes[number];
        let counter = process.counters[Role::Regions as usize].0;
        process.domain.count_region(self.regions[index], counter).unwrap();
        self.network.set_calm(true);
        self.poll(number, 64);
        self.network.set_calm(false);
        assert!(!self.processes[number].domain.is_ending_leases());
        self.model.regions[index].counted = Some(self.model.stamp());
    }

    /// Removes a region, unless a direct copy holds it, and takes its memory back.
    pub(super) fn remove_region(&mut self, index: usize) {
        let now = self.model.stamp();
        let region = &mut self.model.regions[index];
        if region.remains.is_some() {
            return;
        }
        if !self.model.dead[region.process] {
            let removed = self.processes[region.process].domain.remove_region(self.regions[index]);
            trace!("region {index} is removed: {removed:?}");
            if removed == Err(Error::Busy(Object::Region)) {
                return;
            }
            removed.unwrap();
            assert!(!self.network.reaches(region.buffers.spans), "a removed region is in use");
        }
        (region.remains, region.removed) = (Some(region.buffers.read()), Some(now));
        region.buffers.poison();
    }
}
