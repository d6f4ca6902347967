//! Looking at unexpected messages, and throwing them away.

use core::mem::MaybeUninit;

use selvedge_core::{Claim, Peek};

use crate::card::SelvedgeCard;
use crate::codes::{refuse, status};
use crate::completion::{
    SELVEDGE_KIND_RECEIVE, SELVEDGE_UNTAGGED, SELVEDGE_WITH_DATA, SelvedgeCompletion, number_of,
    peer_of,
};

fn probe(
    card: &mut SelvedgeCard,
    mut peek: Peek,
    found: &mut MaybeUninit<SelvedgeCompletion>,
    claim: Option<&mut MaybeUninit<u64>>,
) -> i32 {
    peek.claim = claim.is_some();
    let message = match card.domain.peek(card.endpoint, peek) {
        Ok(Some(message)) => message,
        Ok(None) => return 0,
        Err(error) => return refuse(error.into()),
    };
    let len = usize::try_from(message.len).unwrap_or(usize::MAX);
    found.write(SelvedgeCompletion {
        kind: SELVEDGE_KIND_RECEIVE,
        flags: message.data.map_or(0, |_| SELVEDGE_WITH_DATA)
            | peek.tag.map_or(SELVEDGE_UNTAGGED, |_| 0),
        peer: number_of(message.source),
        tag: message.tag,
        data: message.data.unwrap_or(0),
        len,
        cut_off: message.len - len as u64,
        ..SelvedgeCompletion::default()
    });
    if let Some((place, claim)) = claim.zip(message.claim) {
        place.write(claim.to_bits());
    }
    1
}

/// Returns 1 if such a receive would take a message now, or else 0. `found` then describes it.
/// Unless `claim` is null, the message is set aside for `SELVEDGE_RECEIVE_CLAIMED` or
/// `selvedge_discard`. This makes no progress.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_probe(
    card: &mut SelvedgeCard,
    peer: u64,
    tag: u64,
    ignore: u64,
    found: &mut MaybeUninit<SelvedgeCompletion>,
    claim: Option<&mut MaybeUninit<u64>>,
) -> i32 {
    probe(card, Peek::new(peer_of(peer)).tag(tag).ignore(ignore), found, claim)
}

/// The same among untagged messages.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_probe_untagged(
    card: &mut SelvedgeCard,
    peer: u64,
    found: &mut MaybeUninit<SelvedgeCompletion>,
    claim: Option<&mut MaybeUninit<u64>>,
) -> i32 {
    probe(card, Peek::new(peer_of(peer)), found, claim)
}

/// Throws a claimed message away. Its sender sees it as received.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_discard(card: &mut SelvedgeCard, claim: u64) -> i32 {
    status(|| Ok(card.domain.discard(&mut card.links, Claim::from_bits(claim))?))
}
