//! Memory, regions and counters.

use std::collections::BTreeMap;
use std::mem::MaybeUninit;

use selvedge::{Change, CounterId, ErrorKind, Key, Memory, RegionId, Registration, Rights};
use selvedge_linux::os::Global;

use crate::codes::{self, invalid, status};
use crate::endpoint::Endpoint;
use crate::work::Bytes;

type Out<'a, T = u64> = &'a mut MaybeUninit<T>;

const BY_ADDRESS: u8 = 4;

/// What C has allocated, by its address.
static ALLOCATED: Global<BTreeMap<u64, Memory>> = Global::new(BTreeMap::new());

#[unsafe(no_mangle)]
extern "C" fn selvedge_allocate(len: usize) -> *mut u8 {
    let Ok(memory) = Memory::shareable(len).map_err(codes::keep) else {
        return std::ptr::null_mut();
    };
    let address = memory.address();
    ALLOCATED.with(|all| all.insert(address, memory));
    std::ptr::with_exposed_provenance_mut(address as usize)
}

#[unsafe(no_mangle)]
extern "C" fn selvedge_free(bytes: *mut u8) -> i32 {
    let found = ALLOCATED.with(|all| all.remove(&(bytes.addr() as u64)));
    status(|| match found.is_some() || bytes.is_null() {
        true => Ok(()),
        false => Err(invalid("this memory is not from `selvedge_allocate`, or is freed already")),
    })
}

#[unsafe(no_mangle)]
extern "C" fn selvedge_register(
    endpoint: &Endpoint,
    bytes: Bytes,
    len: usize,
    rights: u8,
    counter: u64,
    region: Out<'_>,
    key: Out<'_, Key>,
) -> i32 {
    status(|| {
        let known = Rights::from_bits(rights & !BY_ADDRESS);
        let unknown = || invalid(format_args!("there are no rights {rights:#x}"));
        let mut how = Registration::new(known.ok_or_else(unknown)?);
        how.virtual_addresses = rights & BY_ADDRESS != 0;
        endpoint.with(|domain| {
            let (made, picked) = domain.register(&[bytes.span(len)], &how)?;
            if counter != 0
                && let Err(cause) = domain.count_region(made, CounterId::from_bits(counter))
            {
                return domain.remove_region(made).and(Err(cause));
            }
            region.write(made.to_bits());
            key.write(picked);
            Ok(())
        })?;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn selvedge_remove_region(endpoint: &Endpoint, region: u64) -> i32 {
    status(|| Ok(endpoint.with(|domain| domain.remove_region(RegionId::from_bits(region)))?))
}

#[unsafe(no_mangle)]
extern "C" fn selvedge_open_counter(endpoint: &Endpoint, counter: Out<'_>) -> i32 {
    status(|| Ok(_ = counter.write(endpoint.with(|domain| domain.open_counter())?.to_bits())))
}

#[unsafe(no_mangle)]
extern "C" fn selvedge_close_counter(endpoint: &Endpoint, counter: u64) -> i32 {
    status(|| Ok(endpoint.with(|domain| domain.close_counter(CounterId::from_bits(counter)))?))
}

#[unsafe(no_mangle)]
extern "C" fn selvedge_read_counter(
    endpoint: &Endpoint,
    counter: u64,
    successes: Out<'_>,
    errors: Out<'_>,
) -> i32 {
    status(|| {
        // A send that is counted must be on its way.
        let counts =
            endpoint.poll(|it| (it.flush(), it.counts(CounterId::from_bits(counter))).1)?;
        successes.write(counts.successes);
        errors.write(counts.errors);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn selvedge_add_to_counter(endpoint: &Endpoint, counter: u64, count: u64) -> i32 {
    let counter = CounterId::from_bits(counter);
    status(|| Ok(endpoint.with(|domain| domain.change_counter(counter, Change::Add(count)))?))
}

#[unsafe(no_mangle)]
extern "C" fn selvedge_wait_counter(
    endpoint: &Endpoint,
    counter: u64,
    threshold: u64,
    timeout: u64,
) -> i32 {
    let mut errors = None;
    let mut outcome = |domain: &mut selvedge::raw::Domain| {
        let inherited = domain.inside().err().map(Err);
        let counter = CounterId::from_bits(counter);
        inherited
            .or_else(|| domain.counter_outcome(counter, threshold, &mut errors))
            .inspect(|_| domain.flush())
    };
    // Now, since the wait may make progress before it first looks.
    let ended = endpoint.with(&mut outcome).or_else(|| endpoint.wait_until(timeout, outcome));
    status(|| Ok(ended.unwrap_or(Err(ErrorKind::TimedOut)).map(drop)?))
}
