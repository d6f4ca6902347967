//! Peers, counters and regions. A handle is a 64-bit number, which is never zero.

use core::ffi::{CStr, c_char, c_void};

use selvedge_core::address::ADDRESS_BYTES;
use selvedge_core::{Change, CounterId, Error, PeerId, RegionId, Registration, Rights, Span};

use crate::card::SelvedgeCard;
use crate::codes::status;

/// Room for the text of any address, with its final zero.
pub const SELVEDGE_ADDRESS_CHARS: usize = 115;
const _: () = assert!(SELVEDGE_ADDRESS_CHARS == "sv1:".len() + 2 * (ADDRESS_BYTES - 1) + 1);
/// Peers may read the region.
pub const SELVEDGE_MAY_READ: u8 = 1;
/// Peers may write the region.
pub const SELVEDGE_MAY_WRITE: u8 = 2;
const _: () =
    assert!(Rights::READ.bits() == SELVEDGE_MAY_READ && Rights::WRITE.bits() == SELVEDGE_MAY_WRITE);

/// Writes the card's exact address. Whoever has it can connect.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_address(card: &SelvedgeCard, text: *mut c_char, room: usize) {
    // SAFETY: the caller vouches for `room` bytes, and they are initialised before they are viewed.
    let room = unsafe {
        text.write_bytes(0, room);
        core::slice::from_raw_parts_mut(text.cast(), room)
    };
    crate::hooks::format(room, card.address);
}

/// Adds a peer by its exact address or `IP:PORT`. The connection is made on first use.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_add_peer(
    card: &mut SelvedgeCard,
    address: *const c_char,
    peer: &mut u64,
) -> i32 {
    status(|| {
        // SAFETY: the caller passes a C string.
        let text = unsafe { CStr::from_ptr(address) }.to_str().map_err(|_| Error::BadAddress)?;
        *peer = card.domain.add_peer(card.table, &text.parse()?)?.to_bits();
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
pub extern "C" fn selvedge_open_counter(card: &mut SelvedgeCard, counter: &mut u64) -> i32 {
    status(|| card.domain.open_counter().map(|id| *counter = id.to_bits()).map(|()| 0))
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
    successes: &mut u64,
    errors: &mut u64,
) -> i32 {
    status(|| {
        let counts = card.domain.counts(CounterId::from_bits(counter))?;
        (*successes, *errors) = (counts.successes, counts.errors);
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
    region: &mut u64,
    key: &mut u64,
) -> i32 {
    status(|| {
        let counter = (counter != 0).then(|| CounterId::from_bits(counter));
        counter.map(|counter| card.domain.counts(counter)).transpose()?;
        // SAFETY: the caller keeps the bytes valid until the region is removed.
        let buffers = [unsafe { Span::new(bytes.cast(), len) }];
        let how = Registration::new(Rights::from_bits_truncate(rights));
        let (id, picked) = card.domain.register(&buffers, &how)?;
        (*region, *key) = (id.to_bits(), picked.0);
        counter.map_or(Ok(()), |counter| card.domain.count_region(id, counter)).map(|()| 0)
    })
}

/// Removes a region. No peer touches its bytes afterwards.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_remove_region(card: &mut SelvedgeCard, region: u64) -> i32 {
    status(|| card.domain.remove_region(RegionId::from_bits(region)).map(|()| 0))
}
