//! Peers, counters and regions. A handle is a 64-bit number, which is never zero.

use core::ffi::{CStr, c_char, c_void};
use core::mem::MaybeUninit;

use selvedge_core::address::ADDRESS_BYTES;
use selvedge_core::{
    Change, CounterId, Error, Limit, PeerId, RegionId, Registration, Rights, Span,
};

use crate::card::SelvedgeCard;
use crate::codes::{SELVEDGE_INVALID, status};

/// Room for the text of any address, with its final zero.
pub const SELVEDGE_ADDRESS_CHARS: usize = 115;
const _: () = assert!(SELVEDGE_ADDRESS_CHARS == "sv1:".len() + 2 * (ADDRESS_BYTES - 1) + 1);
/// Peers may read the region.
pub const SELVEDGE_MAY_READ: u8 = 1;
/// Peers may write the region.
pub const SELVEDGE_MAY_WRITE: u8 = 2;
const _: () =
    assert!(Rights::READ.bits() == SELVEDGE_MAY_READ && Rights::WRITE.bits() == SELVEDGE_MAY_WRITE);

/// Writes the card's exact address into `room` bytes, which must be `SELVEDGE_ADDRESS_CHARS` or
/// more. Whoever has it can connect.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_address(
    card: &SelvedgeCard,
    text: *mut c_char,
    room: usize,
) -> i32 {
    status(|| {
        if room < SELVEDGE_ADDRESS_CHARS {
            return Err(Error::Exceeds(Limit::Storage));
        }
        let mut whole = [0; SELVEDGE_ADDRESS_CHARS];
        crate::hooks::format(&mut whole, card.address);
        // SAFETY: the caller vouches for `room` bytes, which is at least this many.
        unsafe { text.cast::<[u8; SELVEDGE_ADDRESS_CHARS]>().write(whole) };
        Ok(0)
    })
}

/// Adds a peer by its exact address or `IP:PORT`. The connection is made on first use.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_add_peer(
    card: &mut SelvedgeCard,
    address: *const c_char,
    peer: &mut MaybeUninit<u64>,
) -> i32 {
    status(|| {
        // SAFETY: the caller passes a C string.
        let text = unsafe { CStr::from_ptr(address) }.to_str().map_err(|_| Error::BadAddress)?;
        peer.write(card.domain.add_peer(card.table, &text.parse()?)?.to_bits());
        Ok(0)
    })
}

/// Hangs up on a peer, fails its work and frees its entry.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_remove_peer(card: &mut SelvedgeCard, peer: u64) -> i32 {
    status(|| card.domain.remove_peer(&mut card.links, PeerId::from_bits(peer)).map(|()| 0))
}

/// The next peer that was lost, or zero.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_next_loss(card: &mut SelvedgeCard) -> u64 {
    card.domain.next_loss().map_or(0, |lost| lost.peer.to_bits())
}

/// Opens a counter at zero.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_open_counter(
    card: &mut SelvedgeCard,
    counter: &mut MaybeUninit<u64>,
) -> i32 {
    status(|| card.domain.open_counter().map(|id| counter.write(id.to_bits())).map(|_| 0))
}

/// Closes a counter that nothing refers to.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_close_counter(card: &mut SelvedgeCard, counter: u64) -> i32 {
    status(|| card.domain.close_counter(CounterId::from_bits(counter)).map(|()| 0))
}

/// Reads how many successes and errors a counter has seen.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_read_counter(
    card: &SelvedgeCard,
    counter: u64,
    successes: &mut MaybeUninit<u64>,
    errors: &mut MaybeUninit<u64>,
) -> i32 {
    status(|| {
        let counts = card.domain.counts(CounterId::from_bits(counter))?;
        successes.write(counts.successes);
        errors.write(counts.errors);
        Ok(0)
    })
}

/// Adds to a counter, and starts the work whose threshold that reaches.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_add_to_counter(
    card: &mut SelvedgeCard,
    counter: u64,
    count: u64,
) -> i32 {
    let (counter, change) = (CounterId::from_bits(counter), Change::Add(count));
    status(|| card.domain.change_counter(&mut card.links, counter, change).map(|()| 0))
}

/// Opens bytes to peers, who address them by offset, until they are removed. Each change that a
/// peer makes raises `counter`, unless that is zero.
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
    if rights & !(SELVEDGE_MAY_READ | SELVEDGE_MAY_WRITE) != 0 {
        log::warn!("there are no rights {rights:#x}");
        return SELVEDGE_INVALID;
    }
    status(|| {
        let counter = (counter != 0).then(|| CounterId::from_bits(counter));
        counter.map(|counter| card.domain.counts(counter)).transpose()?;
        // SAFETY: the caller keeps the bytes valid until the region is removed.
        let buffers = [unsafe { Span::new(bytes.cast(), len) }];
        let how = Registration::new(Rights::from_bits_truncate(rights));
        let (id, picked) = card.domain.register(&buffers, &how)?;
        region.write(id.to_bits());
        key.write(picked.0);
        counter.map_or(Ok(()), |counter| card.domain.count_region(id, counter)).map(|()| 0)
    })
}

/// Removes a region. Once this has succeeded, no peer touches its bytes.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_remove_region(card: &mut SelvedgeCard, region: u64) -> i32 {
    status(|| card.domain.remove_region(RegionId::from_bits(region)).map(|()| 0))
}
