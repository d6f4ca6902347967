//! What the fuzzers call: one function for each parser, which panics if a rule is broken.

mod commands;
mod frames;
mod handshake;
mod offload;
mod ring;

use bumpalo::Bump;
use selvedge_core::Address;

use crate::dice::Dice;
use crate::plan::Plan;
pub use crate::resumption::records;
pub use commands::commands;
pub use frames::frames;
pub use handshake::handshake;
pub use offload::offload;
pub use ring::ring;

/// Every target.
pub const ALL: &[fn(&[u8])] = &[
    address, commands, datagrams, frames, handshake, offload, records, resumption, ring, simulation,
];

/// Text or bytes that pass for an address come back unchanged in both forms.
pub fn address(input: &[u8]) {
    let text = std::str::from_utf8(input).ok().and_then(|text| text.parse::<Address>().ok());
    let stored = Address::from_bytes(input).ok();
    assert!(stored.is_none_or(|address| address.as_bytes() == input));
    for address in text.into_iter().chain(stored) {
        assert_eq!(Address::from_bytes(address.as_bytes()), Ok(address));
        assert_eq!(address.to_string().parse(), Ok(address));
    }
}

/// The input makes every choice of a simulation, the program's and the network's.
pub fn simulation(input: &[u8]) {
    crate::simulate(&mut Bump::new(), Dice::scripted(input));
}

/// The input decides what happens to a session's rails.
pub fn resumption(input: &[u8]) {
    crate::resumption::resume(Dice::scripted(input));
}

/// The first byte picks a program. The rest decides how its datagrams are forged, checksum and all.
pub fn datagrams(input: &[u8]) {
    let Some((&seed, script)) = input.split_first() else { return };
    let mut dice = Dice::new(seed.into());
    let mut plan = Plan::draw(&mut dice);
    (plan.datagrams, plan.pipes.lies, plan.steps) = (true, 30, 60);
    crate::follow(&mut Bump::new(), &plan, dice, Dice::scripted(script));
}

/// Takes the next `N` bytes of an input, with zeros past its end.
fn take<const N: usize>(input: &mut &[u8]) -> [u8; N] {
    std::array::from_fn(|_| input.split_off_first().copied().unwrap_or(0))
}
