//! Memory regions and the key map: the one check that stands between a peer and local memory.
//!
//! A peer's [`Range`] is untrusted. Only [`Regions::check`] turns it into a [`Slice`], and a
//! slice gives bytes only while its region is still registered.

use crate::buffers::{Lists, clamp};
use crate::error::{Error, Limit};
use crate::link::handshake::keyed_hash;
use crate::memory::Span;
use crate::storage::{Arena, Chain, Chained, Freestack, Handle, Table, mix};

/// What a peer must know to reach a region.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Key(pub u64);

bitflags::bitflags! {
    /// What peers may do with a region.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Rights: u8 {
        /// Read it, and fetch from it with atomics.
        const READ = 1;
        /// Write it, and change it with atomics.
        const WRITE = 1 << 1;
    }
}

/// Bytes of a peer's region.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Range {
    /// The region's key.
    pub key: Key,
    /// The first byte: an offset or a virtual address, as the region was registered.
    pub address: u64,
    /// The number of bytes.
    pub len: u64,
}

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
    pub(crate) region: Handle,
    pub(crate) offset: u64,
    pub(crate) len: u64,
}

pub(crate) struct Region {
    pub(crate) key: Key,
    chain: [Chain; 1],
    base: u64,
    len: u64,
    span: Span,
    pub(crate) list: u32,
    /// Empty once removal has begun.
    rights: Rights,
    pub(crate) context: u64,
    pub(crate) counter: u32,
    /// Direct copies that are touching it.
    pub(crate) copies: u32,
}

impl Chained for Region {
    fn chains(&self) -> &[Chain] {
        &self.chain
    }

    fn chains_mut(&mut self) -> &mut [Chain] {
        &mut self.chain
    }
}

pub(crate) struct Regions<'s> {
    pub(crate) slots: Freestack<'s, Region>,
    by_key: Table<'s>,
    secret: [u8; 16],
    salt: u64,
    picked: u64,
}

impl<'s> Regions<'s> {
    pub(crate) const fn room(regions: u32) -> u64 {
        Freestack::<Region>::room(regions) + Table::room(regions.saturating_mul(4))
    }

    pub(crate) fn new(
        arena: &mut Arena<'s>,
        regions: u32,
        secret: [u8; 16],
        salt: u64,
    ) -> Option<Self> {
        let slots = Freestack::new(arena, regions)?;
        let by_key = Table::new(arena, regions.saturating_mul(4), 0)?;
        Some(Self { slots, by_key, secret, salt, picked: 0 })
    }

    pub(crate) fn insert(
        &mut self,
        how: &Registration,
        span: Span,
        list: u32,
        len: u64,
    ) -> Result<u32, Error> {
        let key = match how.key {
            Some(key) if self.find(key).is_some() => return Err(Error::KeyTaken),
            Some(key) => key,
            None => self.pick_key(),
        };
        let region = Region {
            key,
            chain: Default::default(),
            base: if how.virtual_addresses { span.as_ptr().addr() as u64 } else { 0 },
            len,
            span,
            list,
            rights: how.rights,
            context: how.context,
            counter: crate::storage::NONE,
            copies: 0,
        };
        let index = self.slots.insert(region).ok_or(Error::Exceeds(Limit::Regions))?;
        self.by_key.insert(&mut self.slots, index, mix(self.salt, key.0) as u32);
        Ok(index)
    }

    /// Stops every access, including those under way, from touching another byte.
    pub(crate) fn revoke(&mut self, index: u32) {
        self.by_key.remove(&mut self.slots, index);
        self.slots[index].rights = Rights::empty();
    }

    #[inline]
    pub(crate) fn find(&self, key: Key) -> Option<u32> {
        self.by_key.find(&self.slots, mix(self.salt, key.0) as u32, |region| region.key == key)
    }

    #[cfg_attr(not(target_os = "none"), inline)]
    #[cfg_attr(target_os = "none", inline(never))]
    pub(crate) fn check(&self, range: &Range, needs: Rights) -> Result<Slice, Error> {
        let index = self.find(range.key).ok_or(Error::UnknownKey)?;
        let region = &self.slots[index];
        let offset = range.address.checked_sub(region.base).ok_or(Error::AccessDenied)?;
        let inside = offset <= region.len && range.len <= region.len - offset;
        if !inside || needs.is_empty() || !region.rights.contains(needs) {
            return Err(Error::AccessDenied);
        }
        Ok(Slice { region: self.slots.handle(index), offset, len: range.len })
    }

    /// The part of a freshly checked slice that lies in its region's first buffer.
    #[inline(always)]
    pub(crate) fn first_buffer(&self, slice: &Slice) -> Span {
        self.slots[slice.region.index()].span.skip(clamp(slice.offset)).take(clamp(slice.len))
    }

    /// The run of bytes at `at` in `slices` laid end to end, and its region.
    #[inline]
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
                let region = region.ok_or(Error::UnknownKey)?;
                let piece = lists.piece(region.span, region.list, slice.offset + at);
                return Ok((piece.take(clamp(slice.len - at)), slice.region.index()));
            }
            at -= slice.len;
        }
        Err(Error::AccessDenied)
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
            if self.find(key).is_none() {
                return key;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn regions() -> Regions<'static> {
        Regions::new(&mut Arena::for_test(), 8, [5; 16], 9).unwrap()
    }

    /// Registers 64 bytes that no test touches, and returns the region's index and key.
    fn register(regions: &mut Regions<'_>, how: Registration) -> Result<(u32, Key), Error> {
        // SAFETY: only the address is used.
        let span = unsafe { Span::new(core::ptr::without_provenance_mut(0x1000), 64) };
        let index = regions.insert(&how, span, crate::storage::NONE, 64)?;
        Ok((index, regions.slots[index].key))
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
            regions.revoke(index);
            regions.slots.release(index);
            assert_eq!(regions.find(key), None);
        }
    }
}
