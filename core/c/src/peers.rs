//! Peers and addresses. A handle is a 64-bit number, which is never zero.

use core::ffi::{CStr, c_char};
use core::fmt;
use core::mem::MaybeUninit;

use selvedge_core::address::{ADDRESS_BYTES, Form};
use selvedge_core::{Address, Error, Limit, PeerId};

use crate::card::SelvedgeCard;
use crate::codes::{Fault, status};

/// Room for the text of any address, with its final zero.
pub const SELVEDGE_ADDRESS_CHARS: usize = 115;
const _: () = assert!(SELVEDGE_ADDRESS_CHARS == "sv1:".len() + 2 * (ADDRESS_BYTES - 1) + 1);
/// As the source of a receive or a probe: any peer.
#[allow(dead_code, reason = "it is for the header")]
pub const SELVEDGE_ANY: u64 = 0;

/// An address for a log, which must not show its token.
pub(crate) struct Named<'a>(pub(crate) &'a Address);

impl fmt::Display for Named<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.form() {
            Form::Exact(life) => write!(f, "peer {:016x} at {}", life.id, life.ip),
            _ => write!(f, "peer {}", self.0),
        }
    }
}

/// # Safety
/// `text` must point at `room` bytes.
pub(crate) unsafe fn write(address: &Address, text: *mut c_char, room: usize) -> Result<(), Fault> {
    if room < SELVEDGE_ADDRESS_CHARS {
        return Err(Error::Exceeds(Limit::Storage).into());
    }
    let mut whole = [0; SELVEDGE_ADDRESS_CHARS];
    crate::hooks::format(&mut whole, address);
    // SAFETY: there is room for at least this many.
    unsafe { text.cast::<[u8; SELVEDGE_ADDRESS_CHARS]>().write(whole) };
    Ok(())
}

/// Writes the card's exact address into `room` bytes, which must be `SELVEDGE_ADDRESS_CHARS` or
/// more. Whoever has it can connect.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_address(
    card: &SelvedgeCard,
    text: *mut c_char,
    room: usize,
) -> i32 {
    // SAFETY: the caller vouches for `room` bytes.
    status(|| unsafe { write(&card.address, text, room) })
}

/// The same for the address that a peer was added under, or that it announced.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_peer_address(
    card: &SelvedgeCard,
    peer: u64,
    text: *mut c_char,
    room: usize,
) -> i32 {
    // SAFETY: the caller vouches for `room` bytes.
    status(|| unsafe { write(&card.domain.peer_address(PeerId::from_bits(peer))?, text, room) })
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
        Ok(())
    })
}

/// Hangs up on a peer, fails its work and frees its entry.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_remove_peer(card: &mut SelvedgeCard, peer: u64) -> i32 {
    status(|| Ok(card.domain.remove_peer(&mut card.links, PeerId::from_bits(peer))?))
}

/// Undoes `selvedge_add_peer`, but keeps the messages that the peer has sent.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_forget_peer(card: &mut SelvedgeCard, peer: u64) -> i32 {
    status(|| Ok(card.domain.forget_peer(&mut card.links, PeerId::from_bits(peer))?))
}

/// Keeps any value with a peer.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_set_peer_context(
    card: &mut SelvedgeCard,
    peer: u64,
    context: u64,
) -> i32 {
    status(|| Ok(card.domain.set_peer_context(PeerId::from_bits(peer), context)?))
}

/// Reads the value kept with a peer: all ones until it is set.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_peer_context(
    card: &SelvedgeCard,
    peer: u64,
    context: &mut MaybeUninit<u64>,
) -> i32 {
    status(|| {
        context.write(card.domain.peer_context(PeerId::from_bits(peer))?);
        Ok(())
    })
}

/// The next peer that was lost, or zero. `selvedge_error` then says how.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_next_loss(card: &mut SelvedgeCard) -> u64 {
    let Some(lost) = card.domain.next_loss() else { return 0 };
    Fault::from(lost.error).report();
    lost.peer.to_bits()
}
