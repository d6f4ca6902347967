//! Making a card in the caller's storage.

use core::ffi::{CStr, c_char, c_void};
use core::mem::MaybeUninit;

use selvedge_core::link::Pair;
use selvedge_core::link::datagram::{Config, DATAGRAM_BYTES, Datagrams};
use selvedge_core::link::handshake::JobKey;
use selvedge_core::link::ring::RawWindow;
use selvedge_core::link::window::{Lanes, MIN_WINDOW_BYTES};
use selvedge_core::offload::wire::REPLY_BYTES;
use selvedge_core::{Binding, Domain, Error, Limit, Limits, Rights, Span};

use crate::card::{Secrets, SelvedgeCard};
use crate::cipher::Chosen;
use crate::codes::{Fault, status};
use crate::limits::SelvedgeLimits;
use crate::links::{Link, Links, NetworkLink, WindowLink};
use crate::network::{Callbacks, Ports, SelvedgeNetwork, SelvedgeSocket};
use crate::storage::{Storage, room_for, total};
use crate::window::{CachedWindow, SelvedgeCache};
use crate::{groups, offload};

/// All that a card is made from.
#[repr(C)]
pub struct SelvedgeSetup {
    /// How much it can hold.
    pub limits: SelvedgeLimits,
    /// Random, and different after every reset.
    pub seed: [u8; 16],
    /// Its address on the network, and its well-known address by either link.
    pub address: SelvedgeSocket,
    /// The job key that admits peers to that address, as in `SELVEDGE_KEY`; or null, to admit from
    /// the network only those that know the exact address.
    pub key: *const c_char,
    /// How long a peer may be silent, in nanoseconds; or zero for 30 s.
    pub liveness: u64,
    /// Its UDP stack.
    pub network: SelvedgeNetwork,
    /// Memory that the host maps too, aligned to 64 bytes; or null. One that is not even aligned
    /// to a word is a panic.
    pub window: *mut c_void,
    /// Its length: at least 8 KiB for each link.
    pub window_len: usize,
    /// For a window that is neither coherent nor uncached.
    pub cache: SelvedgeCache,
    /// How long a well-known address that nobody holds is retried; or zero for 30 s.
    pub connect_timeout: u64,
    /// The most frames that one `selvedge_progress` takes; or zero for 32.
    pub budget: u32,
    /// Rights such as `SELVEDGE_MAY_WRITE` that peers lack whatever a region allows: for reads and
    /// writes, and for atomics.
    pub denied: u8,
    pub denied_to_atomics: u8,
}

/// One byte more, so that a datagram that is too long is seen to be.
const INBOX_BYTES: usize = DATAGRAM_BYTES + 1;

/// The caller's limits, and what its groups and its offload service use.
fn engine_limits(given: &SelvedgeLimits) -> Limits {
    let (mut limits, groups) = (given.engine(), u32::from(given.groups));
    (limits.sends, limits.receives) = (limits.sends + 2 * groups, limits.receives + 2 * groups);
    limits.objects += groups / 2;
    if given.offload_bytes != 0 {
        limits.objects += 1;
        limits.inject_bytes = limits.inject_bytes.max(REPLY_BYTES as u32);
    }
    limits
}

fn network_config(limits: &SelvedgeLimits, liveness: u64, connect: u64) -> Config {
    let mut config = Config::new(limits.engine().connections);
    config.ports += u32::from(limits.offload_bytes != 0);
    limits.tune(&mut config, liveness, connect);
    config
}

/// How many bytes of storage `selvedge_open_window` needs, at any alignment.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_window_storage_bytes(limits: SelvedgeLimits) -> usize {
    total(&[
        room_for::<SelvedgeCard>(1) + room_for::<SelvedgeCache>(1),
        room_for::<Pair<WindowLink, NetworkLink>>(1),
        engine_limits(&limits).storage_bytes(),
        groups::storage_bytes(&limits),
        offload::storage_bytes(&limits),
    ])
}

/// How many bytes of storage a card with these limits needs, at any alignment.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_storage_bytes(limits: SelvedgeLimits) -> usize {
    let network = network_config(&limits, 0, 0).storage_bytes_with::<Chosen>();
    total(&[selvedge_window_storage_bytes(limits), room_for::<u8>(INBOX_BYTES), network])
}

/// Makes a card in `storage`, which it uses from then on, and stores its handle in `card`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_open(
    setup: &SelvedgeSetup,
    storage: *mut c_void,
    len: usize,
    card: &mut MaybeUninit<*mut SelvedgeCard>,
) -> i32 {
    // SAFETY: the caller gives the storage up, and vouches for the setup.
    status(|| unsafe {
        let mut maker = Maker::new(setup, storage, len, selvedge_storage_bytes(setup.limits))?;
        let links = Pair::new(maker.window()?, maker.network()?);
        let links = maker.storage.place(links);
        maker.finish(links, card)
    })
}

/// As `selvedge_open`, for a card with no network. Its firmware holds no code for one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_open_window(
    setup: &SelvedgeSetup,
    storage: *mut c_void,
    len: usize,
    card: &mut MaybeUninit<*mut SelvedgeCard>,
) -> i32 {
    status(|| {
        if setup.window.is_null() || setup.network.is_there() {
            return Err(Fault::Invalid("this call takes a window, and no network"));
        }
        let needed = selvedge_window_storage_bytes(setup.limits);
        // SAFETY: as in `selvedge_open`.
        let mut maker = unsafe { Maker::new(setup, storage, len, needed) }?;
        let links = maker.window()?;
        let links = maker.storage.place(links);
        maker.finish(links, card)
    })
}

/// As `selvedge_open`, for a card with no window. Its firmware holds no code for one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_open_network(
    setup: &SelvedgeSetup,
    storage: *mut c_void,
    len: usize,
    card: &mut MaybeUninit<*mut SelvedgeCard>,
) -> i32 {
    status(|| {
        if !setup.window.is_null() || !setup.network.is_there() {
            return Err(Fault::Invalid("this call takes a network, and no window"));
        }
        let needed = selvedge_storage_bytes(setup.limits);
        // SAFETY: as in `selvedge_open`.
        let mut maker = unsafe { Maker::new(setup, storage, len, needed) }?;
        let links = maker.network()?;
        let links = maker.storage.place(links);
        maker.finish(links, card)
    })
}

/// A key that has lost its end would be taken for a weak passphrase.
fn job_key(text: &CStr) -> Result<JobKey, Fault> {
    let is_generated = text.to_bytes().starts_with(JobKey::PREFIX.as_bytes());
    match text.to_str().ok().and_then(JobKey::generated) {
        Some(key) => Ok(key),
        None if text.is_empty() => Err(Fault::Invalid("`key` is empty: for no key, make it null")),
        None if is_generated => Err(Fault::Invalid("a generated key is `svk1:` and 64 hex digits")),
        None => Ok(JobKey::new(text.to_bytes())),
    }
}

/// Zeros are what a forgotten field has.
pub(crate) fn check_seed(seed: [u8; 16]) -> Result<(), Fault> {
    (seed != [0; 16])
        .then_some(())
        .ok_or(Fault::Invalid("`seed` is zero: fill it with random bytes"))
}

/// A setup that its caller has vouched for, and the storage for it.
struct Maker<'a> {
    setup: &'a SelvedgeSetup,
    config: Config,
    secrets: Secrets,
    storage: Storage,
}

impl<'a> Maker<'a> {
    /// # Safety
    /// The storage must be given up, and the setup's pointers be as the header says.
    unsafe fn new(
        setup: &'a SelvedgeSetup,
        storage: *mut c_void,
        len: usize,
        needed: usize,
    ) -> Result<Self, Fault> {
        let config = network_config(&setup.limits, setup.liveness, setup.connect_timeout);
        if config.links > 128 {
            return Err(Error::Exceeds(Limit::Connections).into());
        }
        setup.network.check()?;
        // SAFETY: the caller's promise.
        let storage = unsafe { Storage::new(storage, len, needed) }?;
        // SAFETY: a key that is not null is a C string.
        let key = (!setup.key.is_null()).then(|| unsafe { CStr::from_ptr(setup.key) });
        let job_key = key.map(job_key).transpose()?;
        Ok(Self { setup, config, secrets: Secrets { seed: setup.seed, job_key }, storage })
    }

    fn window(&mut self) -> Result<WindowLink, Fault> {
        let len = if self.setup.window.is_null() { 0 } else { self.setup.window_len };
        if (1..MIN_WINDOW_BYTES).contains(&len) {
            return Err(Fault::Invalid("a window needs at least 8 KiB"));
        }
        let is_cached = self.setup.cache.clean.or(self.setup.cache.invalidate).is_some();
        if is_cached && !self.setup.window.addr().is_multiple_of(64) {
            return Err(Fault::Invalid("a window behind a cache must start on a multiple of 64"));
        }
        // SAFETY: the setup has been vouched for.
        let window = RawWindow::new(unsafe { Span::new(self.setup.window.cast(), len) });
        let window = CachedWindow(window, self.storage.place(self.setup.cache));
        Ok(Lanes::card(window, self.config.liveness, self.secrets.seed("window", 0)))
    }

    fn network(&mut self) -> Result<NetworkLink, Error> {
        let network = Callbacks::new(Ports { sockets: [SelvedgeNetwork::ABSENT; 2], turn: 0 });
        let (inbox, seed) =
            (self.storage.fill(INBOX_BYTES, |_| 0), self.secrets.seed("datagrams", 0));
        let storage = self.storage.take(self.config.storage_bytes_with::<Chosen>());
        Datagrams::with_cipher(network, self.config, storage, inbox, seed)
    }

    /// Out of line, so that the stack does not hold the links and the domain at once.
    #[inline(never)]
    fn finish(
        self,
        links: &'static mut dyn Link,
        handle: &mut MaybeUninit<*mut SelvedgeCard>,
    ) -> Result<(), Fault> {
        let Self { setup, secrets, mut storage, .. } = self;
        check_seed(setup.seed)?;
        let (limits, mut links) = (engine_limits(&setup.limits), Links(links));
        let engine = storage.take(limits.storage_bytes());
        let mut domain = Domain::new(engine, &limits, secrets.seed("domain", 0))?;
        #[cfg(feature = "log")]
        domain.set_reporter(|peer, notice| warn!("{}: {notice}", crate::peers::Named(peer)));
        let (endpoint, table) = (domain.open_endpoint()?, domain.open_address_table()?);
        let queue = domain.open_completion_queue()?;
        domain.bind(endpoint, Binding::Peers(table))?;
        domain.bind(endpoint, Binding::SendCompletions(queue))?;
        domain.bind(endpoint, Binding::ReceiveCompletions(queue))?;
        let left = |denied: u8| Rights::from_bits_truncate(!denied);
        domain.restrict(endpoint, left(setup.denied), left(setup.denied_to_atomics))?;
        domain.enable(endpoint)?;
        let address =
            secrets.publish(&mut links, endpoint, (setup.address.into(), &setup.network))?;
        handle.write(storage.slots(1)[0].write(SelvedgeCard {
            domain,
            links,
            endpoint,
            table,
            queue,
            address,
            limits: setup.limits,
            budget: if setup.budget == 0 { 32 } else { setup.budget },
            secrets,
            storage,
            groups: None,
            offload: None,
        }));
        Ok(())
    }
}
