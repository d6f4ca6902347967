//! Counters.

use core::mem::MaybeUninit;

use selvedge_core::{Binding, Change, CounterId, Events};

use crate::card::SelvedgeCard;
use crate::codes::{Fault, status};
use crate::handles;

/// What a bound counter counts. Fetching atomics are reads, and other atomics are writes.
pub const SELVEDGE_ON_SEND: u8 = 1;
pub const SELVEDGE_ON_RECEIVE: u8 = 2;
pub const SELVEDGE_ON_READ: u8 = 4;
pub const SELVEDGE_ON_WRITE: u8 = 8;
pub const SELVEDGE_ON_REMOTE_READ: u8 = 16;
pub const SELVEDGE_ON_REMOTE_WRITE: u8 = 32;
const _: () = assert!(
    Events::SEND.bits() == SELVEDGE_ON_SEND
        && Events::RECEIVE.bits() == SELVEDGE_ON_RECEIVE
        && Events::READ.bits() == SELVEDGE_ON_READ
        && Events::WRITE.bits() == SELVEDGE_ON_WRITE
        && Events::REMOTE_READ.bits() == SELVEDGE_ON_REMOTE_READ
        && Events::REMOTE_WRITE.bits() == SELVEDGE_ON_REMOTE_WRITE
);

/// The counter that a field names, unless the field is zero.
pub(crate) fn counter_of(number: u64) -> Option<CounterId> {
    (number != 0).then(|| handles::counter(number))
}

/// Opens a counter at zero.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_open_counter(
    card: &mut SelvedgeCard,
    counter: &mut MaybeUninit<u64>,
) -> i32 {
    status(|| {
        counter.write(handles::of_counter(card.domain.open_counter()?));
        Ok(())
    })
}

/// Closes a counter that nothing refers to.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_close_counter(card: &mut SelvedgeCard, counter: u64) -> i32 {
    status(|| Ok(card.domain.close_counter(handles::counter(counter))?))
}

/// Has a counter count `events`, such as `SELVEDGE_ON_SEND | SELVEDGE_ON_WRITE`, from now on. Each
/// kind of event has at most one counter.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_bind_counter(card: &mut SelvedgeCard, counter: u64, events: u8) -> i32 {
    status(|| {
        let events = Events::from_bits(events).ok_or(Fault::Invalid("there are no such events"))?;
        Ok(card.domain.bind(card.endpoint, Binding::Counter(handles::counter(counter), events))?)
    })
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
        let counts = card.domain.counts(handles::counter(counter))?;
        successes.write(counts.successes);
        errors.write(counts.errors);
        Ok(())
    })
}

fn change(card: &mut SelvedgeCard, counter: u64, change: Change) -> i32 {
    status(|| Ok(card.domain.change_counter(&mut card.links, handles::counter(counter), change)?))
}

/// Adds to a counter, and starts the work whose threshold that reaches.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_add_to_counter(
    card: &mut SelvedgeCard,
    counter: u64,
    count: u64,
) -> i32 {
    change(card, counter, Change::Add(count))
}

/// Sets its successes, likewise.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_set_counter(card: &mut SelvedgeCard, counter: u64, count: u64) -> i32 {
    change(card, counter, Change::Set(count))
}

/// Adds to its errors, likewise.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_add_to_errors(card: &mut SelvedgeCard, counter: u64, count: u64) -> i32 {
    change(card, counter, Change::AddErrors(count))
}

/// Sets its errors, likewise.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_set_errors(card: &mut SelvedgeCard, counter: u64, count: u64) -> i32 {
    change(card, counter, Change::SetErrors(count))
}

/// Cancels the operations that wait for `counter`; or, with zero, for any counter. Zero is refused
/// beside the offload service, whose steps wait for counters too.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_cancel_triggers(card: &mut SelvedgeCard, counter: u64) -> i32 {
    status(|| match counter_of(counter) {
        None if card.offload.is_some() => Err(crate::codes::Fault::Invalid(
            "name a counter, since the offload service has triggers too",
        )),
        counter => Ok(card.domain.cancel_triggers(counter)?),
    })
}
