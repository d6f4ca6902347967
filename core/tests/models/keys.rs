//! An access succeeds exactly when a table of regions, checked in wide arithmetic, says so; and
//! then it moves exactly the bytes that it names.

use fastrand::Rng;
use selvedge_core::{Action, Error, Key, Range, RegionId, Registration, Rights};

use crate::bench::{Bench, for_seeds, noise, scatter};

struct Region {
    id: RegionId,
    key: Key,
    rights: Rights,
    base: u64,
    removed: bool,
    memory: Vec<u8>,
    /// What `memory` should hold.
    model: Vec<u8>,
}

/// The region and the offset that a range names.
fn look_up(regions: &[Region], range: &Range, needs: Rights) -> Result<(usize, usize), Error> {
    let found = regions.iter().position(|region| !region.removed && region.key == range.key);
    let nth = found.ok_or(Error::UnknownKey)?;
    let start = i128::from(range.address) - i128::from(regions[nth].base);
    let inside = start >= 0 && start + i128::from(range.len) <= regions[nth].model.len() as i128;
    match inside && regions[nth].rights.contains(needs) {
        true => Ok((nth, start as usize)),
        false => Err(Error::AccessDenied),
    }
}

fn register(bench: &mut Bench<'_>, regions: &mut Vec<Region>, random: &mut Rng) {
    let mut memory = noise(random.usize(..20_000) >> random.u32(..12), random);
    let mut how = Registration::new(Rights::from_bits_retain(random.u8(1..6).min(3)));
    how.key = random.bool().then(|| Key(random.u64(..3) << (32 * random.u32(..2))));
    how.virtual_addresses = random.bool();
    let (model, spans) = (memory.clone(), scatter(&mut memory, 8, random));
    let base = if how.virtual_addresses { spans[0].as_ptr().addr() as u64 } else { 0 };
    let taken = regions.iter().any(|region| !region.removed && Some(region.key) == how.key);
    match bench.domain.register(&spans, &how) {
        Ok((id, key)) => {
            assert!(
                !taken
                    && how.key.map_or(regions.iter().all(|old| old.key != key), |own| own == key)
            );
            regions.push(Region {
                id,
                key,
                rights: how.rights,
                base,
                removed: false,
                memory,
                model,
            });
        }
        Err(error) => assert_eq!((error, taken), (Error::KeyTaken, true)),
    }
}

/// Mostly inside a region, and otherwise just outside it, or far enough to wrap.
fn any_range(regions: &[Region], random: &mut Rng) -> Range {
    let region = &regions[random.usize(..regions.len())];
    let (size, key) = (region.model.len() as u64, region.key);
    let len = random.u64(..=size) >> random.u32(..3);
    let at = |offset: u64, len| Range { key, address: region.base.wrapping_add(offset), len };
    match random.u8(..20) {
        0 => at(size - len + 1, len),
        1 => at(u64::MAX, len),
        2 => at(1 << 32, len),
        3 => Range { key, address: len.wrapping_neg(), len },
        4 => Range { key: Key(key.0 ^ 1 << random.u32(..64)), ..at(0, len) },
        5..9 => at(size - len, len),
        _ => at(random.u64(..=size - len), len),
    }
}

fn access(bench: &mut Bench<'_>, regions: &mut [Region], random: &mut Rng) {
    let count = if random.bool() { 1 } else { random.usize(..4) };
    let ranges: Vec<Range> = (0..count).map(|_| any_range(regions, random)).collect();
    let (action, needs) = match random.bool() {
        true => (Action::Write(&ranges), Rights::WRITE),
        false => (Action::Read(&ranges), Rights::READ),
    };
    let mut local = noise(ranges.iter().map(|range| range.len as usize).sum(), random);
    let (mut expected, mut at) = (local.clone(), 0);
    let places: Result<Vec<_>, _> =
        ranges.iter().map(|range| look_up(regions, range, needs)).collect();
    for (&(nth, start), range) in places.iter().flatten().zip(&ranges) {
        let len = range.len as usize;
        let (ours, theirs) =
            (&mut expected[at..at + len], &mut regions[nth].model[start..start + len]);
        if needs == Rights::WRITE {
            theirs.copy_from_slice(ours)
        } else {
            ours.copy_from_slice(theirs)
        }
        at += len;
    }
    let spans = scatter(&mut local, 8, random);
    let op = bench.post(bench.work(action, &spans)).unwrap();
    assert_eq!(bench.finish(op).status, places.map(drop), "{action:?}");
    assert!(local == expected, "the local bytes differ after {action:?}");
    assert!(
        regions.iter().all(|region| region.memory == region.model),
        "a region differs after {action:?}"
    );
}

#[test]
fn accesses_succeed_and_move_bytes_exactly_as_a_table_of_regions_says() {
    for_seeds(150, |bench| {
        let (random, mut regions) = (&mut bench.random.fork(), Vec::<Region>::new());
        for _ in 0..120 {
            match random.u8(..24) {
                _ if regions.is_empty() => register(bench, &mut regions, random),
                0..3 if regions.len() < 16 => register(bench, &mut regions, random),
                3 => {
                    let nth = random.usize(..regions.len());
                    let stale = std::mem::replace(&mut regions[nth].removed, true);
                    assert_eq!(bench.domain.remove_region(regions[nth].id).is_err(), stale);
                }
                _ => access(bench, &mut regions, random),
            }
        }
    });
}
