//! The firmware of a card that hosts endpoints.
#![no_std]
#![no_main]

use selvedge_card::board::{Board, Versal};
use selvedge_card::hosting;

selvedge_card::entry!(|_| {
    let mut card = hosting::start();
    loop {
        let until = card.poll(Versal::now());
        hosting::rest(&mut card, until);
    }
});
