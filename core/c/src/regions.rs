//! Memory regions.

use core::ffi::c_void;
use core::mem::MaybeUninit;

use selvedge_core::{Error, Key, Limit, MAX_BUFFERS, Registration, Rights, Span};

use crate::card::SelvedgeCard;
use crate::codes::{Fault, status};
use crate::counters::counter_of;
use crate::handles;
use crate::storage::{SelvedgeBuffer, array, convert};

/// Peers may read the region.
pub const SELVEDGE_MAY_READ: u8 = 1;
/// Peers may write the region.
pub const SELVEDGE_MAY_WRITE: u8 = 2;
/// Peers name its bytes by address, counting on from the first buffer's, and not by offset.
pub const SELVEDGE_BY_ADDRESS: u8 = 4;
/// It has the `key` of its `SelvedgeRegion`, and not one that cannot be guessed.
pub const SELVEDGE_OWN_KEY: u8 = 8;
const _: () =
    assert!(Rights::READ.bits() == SELVEDGE_MAY_READ && Rights::WRITE.bits() == SELVEDGE_MAY_WRITE);

/// A region, with all its options.
#[repr(C)]
pub struct SelvedgeRegion {
    /// Up to 8 buffers, which peers see laid end to end.
    pub buffers: *const SelvedgeBuffer,
    pub buffer_count: usize,
    /// Such as `SELVEDGE_MAY_READ | SELVEDGE_OWN_KEY`.
    pub rights: u8,
    pub key: u64,
    /// Any value. The completion of a peer's write with data has it.
    pub context: u64,
    /// A counter that each write or atomic of a peer raises, or zero.
    pub counter: u64,
}

/// Opens bytes to peers until they are removed. Each change that a peer makes raises `counter`,
/// unless that is zero.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_register(
    card: &mut SelvedgeCard,
    bytes: *mut c_void,
    len: usize,
    rights: u8,
    counter: u64,
    region: &mut MaybeUninit<u64>,
    key: &mut MaybeUninit<u64>,
) -> i32 {
    if rights & SELVEDGE_OWN_KEY != 0 {
        return status(|| Err(Fault::Invalid("an own key needs `selvedge_register_with`")));
    }
    let buffers = &SelvedgeBuffer { bytes, len };
    let how = SelvedgeRegion { buffers, buffer_count: 1, rights, key: 0, context: 0, counter };
    // SAFETY: the caller keeps the bytes valid until the region is removed.
    unsafe { selvedge_register_with(card, &how, region, key) }
}

/// The same, with all the options.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_register_with(
    card: &mut SelvedgeCard,
    how: &SelvedgeRegion,
    region: &mut MaybeUninit<u64>,
    key: &mut MaybeUninit<u64>,
) -> i32 {
    status(|| {
        let rights = Rights::from_bits(how.rights & !(SELVEDGE_BY_ADDRESS | SELVEDGE_OWN_KEY));
        let mut options =
            Registration::new(rights.ok_or(Fault::Invalid("there are no such rights"))?);
        if how.key != 0 && how.rights & SELVEDGE_OWN_KEY == 0 {
            return Err(Fault::Invalid("`key` needs the right `SELVEDGE_OWN_KEY`"));
        }
        options.key = (how.rights & SELVEDGE_OWN_KEY != 0).then_some(Key(how.key));
        options.virtual_addresses = how.rights & SELVEDGE_BY_ADDRESS != 0;
        options.context = how.context;
        let (counter, mut spans) = (counter_of(how.counter), [Span::EMPTY; MAX_BUFFERS]);
        counter.map(|counter| card.domain.counts(counter)).transpose()?;
        // SAFETY: the caller has the list, and keeps its bytes valid until the region is removed.
        let count = unsafe {
            convert(array(how.buffers, how.buffer_count), &mut spans, Limit::Buffers, |it| {
                it.span()
            })
        }?;
        let (id, picked) = card.domain.register(&spans[..count], &options)?;
        region.write(handles::of_region(id));
        key.write(picked.0);
        Ok(counter.map_or(Ok(()), |counter| card.domain.count_region(id, counter))?)
    })
}

/// Finds the region that has `key`, and its context.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_find_region(
    card: &SelvedgeCard,
    key: u64,
    region: &mut MaybeUninit<u64>,
    context: &mut MaybeUninit<u64>,
) -> i32 {
    status(|| {
        let found = card.domain.find_region(Key(key)).ok_or(Error::UnknownKey)?;
        region.write(handles::of_region(found.0));
        context.write(found.1);
        Ok(())
    })
}

/// Removes a region. Once this has succeeded, no peer touches its bytes.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_remove_region(card: &mut SelvedgeCard, region: u64) -> i32 {
    status(|| Ok(card.domain.remove_region(handles::region(region))?))
}
