//! The endpoint, and the way into its domain: with a lock only if threads were asked for.

use std::borrow::Cow;
use std::cell::UnsafeCell;
use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::OnceLock;
use std::time::Duration;

use selvedge::raw::{self, Courtesy, Home};
use selvedge::{
    Address, AddressTableId, Binding, CompletionQueueId, Config, EndpointId, PeerId, Shared,
    Watcher,
};

use crate::codes::{self, Result, invalid, status};
use crate::progress::{Ending, inherited};

enum Access {
    OneThread(UnsafeCell<Home>),
    Threads(Shared<Home>, OnceLock<Watcher>),
}

pub struct Endpoint {
    access: Access,
    pub id: EndpointId,
    pub queue: CompletionQueueId,
    pub courtesy: Courtesy,
    table: AddressTableId,
}

impl Endpoint {
    /// The domain, if it takes no lock. Nothing that has it calls the program, so no two uses overlap.
    #[inline(always)]
    #[expect(clippy::mut_from_ref, reason = "C's threads take turns")]
    pub fn alone(&self) -> Option<&mut Home> {
        let Access::OneThread(home) = &self.access else { return None };
        // SAFETY: without `threads`, the caller makes one call at a time.
        Some(unsafe { &mut *home.get() })
    }

    /// Lends the domain to `action`, which may change anything.
    #[inline]
    pub fn with<T>(&self, action: impl FnOnce(&mut raw::Domain) -> T) -> T {
        let mut guard;
        let home = match &self.access {
            Access::Threads(shared, _) => {
                guard = shared.lock();
                &mut *guard
            }
            Access::OneThread(_) => self.alone().expect("it has no lock"),
        };
        action(&mut home.enter())
    }

    /// Makes progress until `condition` gives a value, or `timeout` is over. Zero polls once.
    pub fn wait_until<T>(
        &self,
        timeout: u64,
        mut condition: impl FnMut(&mut raw::Domain) -> Option<T>,
    ) -> Option<T> {
        let timeout = (timeout != u64::MAX).then(|| Duration::from_nanos(timeout));
        let condition = |home: &mut Home| condition(&mut home.enter());
        match &self.access {
            Access::Threads(shared, _) => shared.wait_until(timeout, condition),
            Access::OneThread(_) => self.alone()?.wait_until(timeout, condition),
        }
    }

    /// Makes progress once, and lets `look` take completions.
    pub fn poll<T>(&self, look: impl FnOnce(&mut raw::Domain) -> T) -> T {
        match &self.access {
            Access::Threads(shared, _) => shared.poll_with(|home| look(&mut home.enter())),
            Access::OneThread(_) => self.with(|domain| (domain.progress(), look(domain)).1),
        }
    }
}

/// The peer of a handle, of which zero is any.
#[inline(always)]
pub fn peer_of(handle: u64) -> PeerId {
    if handle == 0 { PeerId::ANY } else { PeerId::from_bits(handle) }
}

#[inline(always)]
pub fn handle_of(peer: PeerId) -> u64 {
    if peer == PeerId::ANY { 0 } else { peer.to_bits() }
}

/// A C string, or null.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Text(*const c_char);

impl Text {
    fn get(&self) -> Option<Cow<'_, str>> {
        // SAFETY: only C makes one, and keeps its string during the call.
        (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) }.to_string_lossy())
    }

    fn address(self) -> Result<Option<Address>> {
        Ok(self.get().map(|text| text.parse()).transpose()?)
    }
}

#[repr(C)]
struct Options {
    name: Text,
    settings: *const Text,
    threads: bool,
}

impl Options {
    fn apply(&self, config: &mut Config) -> Result {
        // SAFETY: the list ends with null, and nothing after that is read.
        let nth = |nth: usize| unsafe { self.settings.add(nth).read() };
        for at in (0..).step_by(2).take_while(|_| !self.settings.is_null()) {
            let Some(name) = nth(at).get().map(Cow::into_owned) else { break };
            let no_value = || invalid(format_args!("the setting `{name}` is followed by no value"));
            config.set(&name, &nth(at + 1).get().ok_or_else(no_value)?)?;
        }
        Ok(())
    }
}

#[unsafe(no_mangle)]
extern "C" fn selvedge_open(
    options: Option<&Options>,
    out: &mut MaybeUninit<Box<Endpoint>>,
) -> i32 {
    status(|| {
        let mut config = Config::from_env()?;
        options.map(|it| it.apply(&mut config)).transpose()?;
        // SAFETY: nothing here moves the engine out of its domain.
        let mut domain = unsafe { raw::Domain::new(&config) }?;
        let (id, table) = (domain.open_endpoint()?, domain.open_address_table()?);
        let queue = domain.open_completion_queue()?;
        domain.bind(id, Binding::Peers(table))?;
        domain.bind(id, Binding::SendCompletions(queue))?;
        domain.bind(id, Binding::ReceiveCompletions(queue))?;
        if let Some(name) = options.map(|it| it.name.address()).transpose()?.flatten() {
            domain.set_name(id, &name)?;
        }
        domain.enable(id)?;
        let mut home = Home::new(domain);
        home.attend();
        let access = match options.is_some_and(|it| it.threads) {
            true => Access::Threads(Shared::new(home), OnceLock::new()),
            false => Access::OneThread(home.into()),
        };
        out.write(Box::new(Endpoint { access, id, queue, courtesy: Courtesy::default(), table }));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn selvedge_close(endpoint: Option<Box<Endpoint>>) {
    let Some(endpoint) = endpoint else { return };
    let mut ending = Ending::new();
    endpoint.with(|domain| {
        if domain.close_endpoint(endpoint.id, true).is_ok() && !domain.is_inherited() {
            ending.take_all(domain, endpoint.queue);
        }
    });
    ending.finish();
}

#[unsafe(no_mangle)]
unsafe extern "C" fn selvedge_address(endpoint: &Endpoint, text: *mut u8, room: usize) -> i32 {
    status(|| {
        let address = format!("{}\0", endpoint.with(|domain| domain.address(endpoint.id))?);
        if room < address.len() {
            return Err(invalid("an address needs SELVEDGE_ADDRESS_CHARS bytes of room"));
        }
        // SAFETY: the caller has that much room.
        unsafe { text.copy_from_nonoverlapping(address.as_ptr(), address.len()) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn selvedge_add_peer(
    endpoint: &Endpoint,
    address: Text,
    out: &mut MaybeUninit<u64>,
) -> i32 {
    status(|| {
        let address = address.address()?.ok_or_else(|| invalid("the address is null"))?;
        out.write(endpoint.with(|domain| domain.add_peer(endpoint.table, &address))?.to_bits());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn selvedge_remove_peer(endpoint: &Endpoint, peer: u64) -> i32 {
    status(|| Ok(endpoint.with(|domain| domain.remove_peer(peer_of(peer)))?))
}

#[unsafe(no_mangle)]
extern "C" fn selvedge_next_loss(endpoint: &Endpoint) -> u64 {
    endpoint.with(|domain| domain.next_loss()).map_or(0, |lost| handle_of(lost.peer))
}

#[unsafe(no_mangle)]
extern "C" fn selvedge_expect_losses(endpoint: &Endpoint) {
    endpoint.with(raw::Domain::expect_losses);
}

#[unsafe(no_mangle)]
extern "C" fn selvedge_try_wait(endpoint: &Endpoint) -> i32 {
    if endpoint.with(|domain| domain.is_inherited()) {
        return inherited();
    }
    let has_ended = |it: &raw::Domain| it.has_completions(endpoint.queue) || it.has_collectives();
    let descriptor = match &endpoint.access {
        Access::OneThread(_) => endpoint.with(|domain| {
            (domain.try_wait() && !has_ended(domain)).then(|| domain.as_fd().as_raw_fd())
        }),
        Access::Threads(shared, watcher) => {
            let watcher = match watcher
                .get()
                .map_or_else(|| shared.watcher().map(|new| watcher.get_or_init(|| new)), Ok)
            {
                Ok(watcher) => watcher,
                Err(error) => return codes::Code::from(error).0,
            };
            let is_idle = shared.try_wait(watcher, |home| has_ended(&home.enter()));
            is_idle.then(|| watcher.as_fd().as_raw_fd())
        }
    };
    descriptor.unwrap_or(codes::TRY_AGAIN)
}
