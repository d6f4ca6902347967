//! Memory regions and the key map: the one check that stands between a peer and local memory.
//!
//! A peer's [`Range`] is untrusted. Only [`Regions::check`] turns it into a [`Slice`], and a
//! slice gives bytes only while its region is still registered.

use crate::buffers::{Buffers, Lists, clamp};
use crate::error::{Error, Limit, Object};
use crate::handle::RegionId;
use crate::hint::{BULK, Bulk};
use crate::key::{Key, Range, Rights};
use crate::link::handshake::keyed_hash;
use crate::memory::Span;
use crate::storage::{Arena, Freestack, Handle, List, Multimap, NONE};
use crate::transport::Leasing;

/// How to register a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Registration {
    /// What peers may do.
    pub rights: Rights,
    /// The caller's own key. Otherwise one is picked that cannot be guessed and is never reused.
    pub key: Option<Key>,
    /// Whether peers name bytes by their virtual address, counting on from the first buffer's,
    /// rather than by offset.
    pub virtual_addresses: bool,
    /// Any value, found again by the key and reported with peers' remote data.
    pub context: u64,
}

impl Registration {
    /// A region with a picked key, addressed by offset.
    pub const fn new(rights: Rights) -> Self {
        Self { rights, key: None, virtual_addresses: false, context: 0 }
    }
}

/// Bytes of a region that have passed the check.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Slice {
    region: Handle,
    offset: u64,
    len: u64,
}

impl Slice {
    pub(crate) const NONE: Self = Self { region: Handle::NONE, offset: 0, len: 0 };

    #[inline(always)]
    pub(crate) fn len(&self) -> u64 {
        self.len
    }

    pub(crate) fn shares_region(&self, other: &Self) -> bool {
        self.region == other.region
    }
}

struct Region {
    key: Key,
    base: u64,
    len: u64,
    buffers: Buffers,
    /// Empty once removal has begun.
    rights: Rights,
    context: u64,
    counter: u32,
    /// Direct copies that are touching it.
    copies: u32,
    leases: Bulk<Leases>,
}

/// Whether peers can reach a region by themselves.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Tenure {
    Unleased,
    Leased,
    /// It is on the list of those whose leases the transport must end.
    Ending,
}

#[derive(Clone, Copy)]
struct Leases {
    tenure: Tenure,
    /// One bit for each kind of [`Leasing`] that it may still be offered by.
    ways: u8,
}

/// A region, as a transport and a peer are told of it.
pub(crate) struct Leasable {
    pub(crate) number: u32,
    pub(crate) span: Span,
    pub(crate) range: Range,
    pub(crate) rights: Rights,
}

pub(crate) struct Regions<'s> {
    slots: Freestack<'s, Region>,
    by_key: Multimap<'s>,
    secret: [u8; 16],
    picked: u64,
    ending: Bulk<List>,
}

impl<'s> Regions<'s> {
    /// Spare buckets keep a search for a key to one cache line.
    const fn indexed(regions: u32) -> u32 {
        regions.saturating_mul(if cfg!(target_os = "none") { 1 } else { 4 })
    }

    pub(crate) const fn room(regions: u32) -> u64 {
        Freestack::<Region>::room(regions) + Multimap::room(Self::indexed(regions))
    }

    pub(crate) fn new(arena: &mut Arena<'s>, regions: u32, secret: [u8; 16]) -> Self {
        let slots = Freestack::new(arena, regions);
        let by_key = Multimap::new(arena, Self::indexed(regions));
        Self { slots, by_key, secret, picked: 0, ending: Bulk::of(List::EMPTY) }
    }

    pub(crate) fn insert(
        &mut self,
        how: &Registration,
        buffers: Buffers,
        len: u64,
    ) -> Result<(RegionId, Key), Error> {
        let key = match how.key {
            Some(key) if self.index_of(key).is_some() => return Err(Error::KeyTaken),
            Some(key) => key,
            None => self.pick_key(),
        };
        let &Registration { rights, context, .. } = how;
        let base = if how.virtual_addresses { buffers.first.as_ptr().addr() as u64 } else { 0 };
        let ways = if len > 0 && buffers.first.len() as u64 == len { u8::MAX } else { 0 };
        let leases = Bulk::of(Leases { tenure: Tenure::Unleased, ways });
        let region =
            Region { key, base, len, buffers, rights, context, counter: NONE, copies: 0, leases };
        let index = self.slots.insert(region).ok_or(Error::Exceeds(Limit::Regions))?;
        self.by_key.insert(index, [key.0, 0]);
        Ok((RegionId(self.slots.handle(index)), key))
    }

    /// Stops every access, including those under way, from touching another byte. Unless a direct
    /// copy still runs or a lease has yet to end, it frees the region too, and returns its buffers and its counter.
    pub(crate) fn remove(&mut self, id: RegionId) -> Result<(Buffers, u32), Error> {
        let index = self.slots.check(id.0, Object::Region)?;
        self.by_key.remove(index);
        let is_unleased = !BULK || self.stop_leasing(index);
        let region = &mut self.slots[index];
        region.rights = Rights::empty();
        let held = (region.copies == 0 && is_unleased).then_some((region.buffers, region.counter));
        held.inspect(|_| _ = self.slots.release(index)).ok_or(Error::Busy(Object::Region))
    }

    pub(crate) fn bind_counter(&mut self, id: RegionId, counter: u32) -> Result<(), Error> {
        let index = self.slots.check(id.0, Object::Region)?;
        match &mut self.slots[index].counter {
            place @ &mut NONE => *place = counter,
            _ => return Err(Error::AlreadyBound(Object::Counter)),
        }
        if BULK {
            self.stop_leasing(index);
        }
        Ok(())
    }

    /// Has peers name a region's first byte by `base`.
    pub(crate) fn rebase(&mut self, id: RegionId, base: u64) {
        self.slots[id.index()].base = base;
    }

    /// Offers a region no more, and says whether it has no leases.
    fn stop_leasing(&mut self, index: u32) -> bool {
        self.slots[index].leases.ways = 0;
        self.recall(index);
        self.slots[index].leases.tenure == Tenure::Unleased
    }

    fn recall(&mut self, index: u32) {
        if let tenure @ Tenure::Leased = &mut self.slots[index].leases.tenure {
            *tenure = Tenure::Ending;
            self.ending.push(&mut self.slots, index);
        }
    }

    /// Has every lease ended. Regions are offered again afterwards.
    pub(crate) fn recall_all(&mut self) {
        for index in 0..self.slots.high_water() {
            if self.slots.live(index).is_some() {
                self.recall(index);
            }
        }
    }

    pub(crate) fn is_recalling(&self) -> bool {
        BULK && !self.ending.is_empty()
    }

    /// Asks `end` to end the leases that have been recalled.
    pub(crate) fn end_leases(&mut self, mut end: impl FnMut(u32, Span) -> bool) {
        let mut asked = core::mem::take(&mut *self.ending);
        while let Some(index) = asked.pop(&self.slots) {
            match end(index, self.slots[index].buffers.first) {
                true => self.slots[index].leases.tenure = Tenure::Unleased,
                false => self.ending.push(&mut self.slots, index),
            }
        }
    }

    #[inline(always)]
    pub(crate) fn may_lease(&self, slice: &Slice, way: Leasing) -> bool {
        self.slots.get(slice.region).is_some_and(|region| {
            region.leases.ways >> way as u8 & 1 == 1 && region.leases.tenure != Tenure::Ending
        })
    }

    /// The region of a slice that [may be leased](Self::may_lease).
    pub(crate) fn leasable(&self, slice: &Slice) -> Leasable {
        let number = slice.region.index();
        let Region { key, base, len, buffers, rights, .. } = self.slots[number];
        Leasable { number, span: buffers.first, range: Range { key, address: base, len }, rights }
    }

    pub(crate) fn note_leased(&mut self, slice: &Slice) {
        self.slots[slice.region.index()].leases.tenure = Tenure::Leased;
    }

    pub(crate) fn never_lease(&mut self, slice: &Slice, way: Leasing) {
        self.slots[slice.region.index()].leases.ways &= !(1 << way as u8);
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn index_of(&self, key: Key) -> Option<u32> {
        self.by_key.find([key.0, 0], |region| self.slots[region].key == key)
    }

    /// The region that has `key`, and its context.
    pub(crate) fn find(&self, key: Key) -> Option<(RegionId, u64)> {
        let index = self.index_of(key)?;
        Some((RegionId(self.slots.handle(index)), self.slots[index].context))
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    #[cfg_attr(target_os = "none", inline(never))]
    pub(crate) fn check(&self, range: &Range, needs: Rights) -> Result<Slice, Error> {
        let index = self.index_of(range.key).ok_or(Error::UnknownKey)?;
        let region = &self.slots[index];
        let offset = range.address.checked_sub(region.base).ok_or(Error::AccessDenied)?;
        let inside = offset <= region.len && range.len <= region.len - offset;
        if !inside || needs.is_empty() || !region.rights.contains(needs) {
            return Err(Error::AccessDenied);
        }
        Ok(Slice { region: self.slots.handle(index), offset, len: range.len })
    }

    /// The counter, or `NONE`, and the context of a slice's region.
    #[inline]
    pub(crate) fn counter_and_context(&self, slice: &Slice) -> (u32, u64) {
        self.slots.get(slice.region).map_or((NONE, 0), |region| (region.counter, region.context))
    }

    /// The run of bytes at `at` in `slices` laid end to end, and its region.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn piece(
        &self,
        lists: &Lists<'_>,
        slices: &[Slice],
        mut at: u64,
    ) -> Result<(Span, u32), Error> {
        for slice in slices {
            if at < slice.len {
                let region =
                    self.slots.get(slice.region).filter(|region| !region.rights.is_empty());
                let piece =
                    lists.piece(&region.ok_or(Error::UnknownKey)?.buffers, slice.offset + at);
                return Ok((piece.take(clamp(slice.len - at)), slice.region.index()));
            }
            at -= slice.len;
        }
        Err(Error::AccessDenied)
    }

    /// Notes that a direct copy starts, or stops, touching a region. `NONE` is no region.
    pub(crate) fn note_copy(&mut self, region: u32, starts: bool) {
        if let Some(Region { copies, .. }) = self.slots.get_mut(region) {
            *copies = if starts { *copies + 1 } else { *copies - 1 };
        }
    }

    /// A keyed permutation of a count (four Feistel rounds), so no key comes twice.
    fn pick_key(&mut self) -> Key {
        loop {
            self.picked += 1;
            let (mut left, mut right) = ((self.picked >> 32) as u32, self.picked as u32);
            for round in 0..4 {
                let [a, b, c, d, ..] = keyed_hash(&self.secret, &[&[round], &right.to_le_bytes()]);
                (left, right) = (right, left ^ u32::from_le_bytes([a, b, c, d]));
            }
            let key = Key(u64::from(left) << 32 | u64::from(right));
            if self.index_of(key).is_none() {
                return key;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn regions() -> Regions<'static> {
        Regions::new(&mut Arena::for_test(), 8, [5; 16])
    }

    /// Registers 64 bytes that no test touches, and returns the region and its key.
    fn register(regions: &mut Regions<'_>, how: Registration) -> Result<(RegionId, Key), Error> {
        // SAFETY: only the address is used.
        let span = unsafe { Span::new(core::ptr::without_provenance_mut(0x1000), 64) };
        regions.insert(&how, Buffers::one(span), 64)
    }

    #[test]
    fn a_range_must_lie_inside_its_region_in_all_64_bits() {
        for (virtual_addresses, base) in [(false, 0), (true, 0x1000u64)] {
            let mut regions = regions();
            let how = Registration { virtual_addresses, ..Registration::new(Rights::READ) };
            let (_, key) = register(&mut regions, how).unwrap();
            let check = |offset: u64, len| {
                let range = Range { key, address: base.wrapping_add(offset), len };
                regions.check(&range, Rights::READ).map(|slice| slice.offset)
            };
            assert_eq!([check(0, 64), check(63, 1), check(64, 0)], [Ok(0), Ok(63), Ok(64)]);
            let wide = 1 << 32;
            for (offset, len) in [(1, 64), (65, 0), (wide, 1), (0, wide + 1), (!0, 2), (2, !0)] {
                assert_eq!(check(offset, len), Err(Error::AccessDenied), "{offset} {len}");
            }
        }
    }

    #[test]
    fn a_key_is_compared_whole_and_grants_only_its_rights() {
        let mut regions = regions();
        let how = Registration { key: Some(Key(7)), ..Registration::new(Rights::READ) };
        register(&mut regions, how).unwrap();
        assert_eq!(register(&mut regions, how), Err(Error::KeyTaken));
        let refusal =
            |key, needs| regions.check(&Range { key: Key(key), address: 0, len: 1 }, needs).err();
        assert_eq!(refusal(7, Rights::READ), None);
        assert_eq!(refusal(1 << 32 | 7, Rights::READ), Some(Error::UnknownKey));
        for needs in [Rights::WRITE, Rights::all(), Rights::empty()] {
            assert_eq!(refusal(7, needs), Some(Error::AccessDenied));
        }
    }

    #[test]
    fn a_picked_key_dies_with_its_region_and_never_comes_back() {
        let (mut regions, mut seen) = (regions(), std::collections::BTreeSet::new());
        for _ in 0..2000 {
            let (index, key) = register(&mut regions, Registration::new(Rights::READ)).unwrap();
            assert!(seen.insert(key.0) && key.0 >> 32 != 0);
            regions.remove(index).unwrap();
            assert_eq!(regions.find(key), None);
        }
    }
}
