//! A test image: as `hosted`, but any host can pause the whole card, as the conformance suite needs.
#![no_std]
#![no_main]

use selvedge_agent::hosted::{BABBLE, ENDPOINT, PAUSE, POLL};
use selvedge_card::board::{Board, Hart, Versal};
use selvedge_card::hosting;
use selvedge_core::{EndpointId, Error, PeerId};

selvedge_card::entry!(|_| {
    let mut card = hosting::start();
    let (mut is_paused, mut is_polled, mut endpoint) = (false, false, EndpointId::NONE);
    loop {
        let runs = !is_paused | core::mem::take(&mut is_polled);
        let until = card.poll_with(Versal::now(), runs, &mut |domain, transport, request, word| {
            match request {
                PAUSE => is_paused = word != 0,
                POLL => is_polled = true,
                ENDPOINT => endpoint = EndpointId::from_bits(word),
                BABBLE => {
                    let to = (endpoint, PeerId::from_bits(word));
                    return selvedge_agent::babble(domain, transport, to).map(u64::from);
                }
                _ => return Err(Error::Unsupported),
            }
            Ok(0)
        });
        match is_paused {
            true if !runs => Versal::sleep(Hart::Links, until.unwrap_or(u64::MAX)),
            true => {}
            false => hosting::rest(&mut card, until),
        }
    }
});
