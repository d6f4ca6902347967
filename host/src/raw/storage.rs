//! The engine together with the mapping that it lives in.

use selvedge_core::{Domain, Limits};
use selvedge_linux::os::{self, Mapping, Resource};
use selvedge_linux::report;

use crate::context::Place;
use crate::{Config, Error, ErrorKind, Result};

/// Pools are not shrunk below this many entries.
const FLOOR: u64 = 64;
/// That is where every one is after this many halvings.
const MOST_HALVINGS: u32 = 20;

#[repr(C)]
pub(super) struct Engine {
    /// Its lifetime is really that of `_storage`, so it must never be moved out.
    pub(super) domain: Domain<'static>,
    _storage: Mapping,
    _place: Place,
}

/// The limits of `config`, with each large pool that was left alone halved `times`. Counters and
/// regions are halved `least` times, since `fi_getinfo` promises their number to every domain.
fn halved(config: &Config, least: u32, times: u32) -> Limits {
    // Links over shared memory are early.
    let mut limits = config.limits.for_early_links();
    macro_rules! halve {
        ($times:ident: $($pool:ident)*) => {$(
            if limits.$pool == Limits::HOST.$pool && !config.given.contains(stringify!($pool)) {
                limits.$pool = (limits.$pool >> $times.min(MOST_HALVINGS)).max(FLOOR as _);
            }
        )*};
    }
    halve!(least: counters regions);
    halve!(times: sends receives unexpected unexpected_bytes accesses peers connections);
    halve!(times: triggers deadlines lists pieces injects);
    limits
}

/// The tighter of this process's two limits on what it maps, and the command that sets it.
fn allowance() -> Option<(u64, &'static str)> {
    let limits = [(Resource::AddressSpace, "ulimit -v"), (Resource::Data, "ulimit -d")];
    limits.into_iter().filter_map(|(resource, name)| Some((resource.limit()?, name))).min()
}

/// How many halvings bring the defaults to the share of the `nth` live domain. A thousand such
/// shares add up to less than the limit, and the first few leave most of it to the program.
fn halvings(nth: u64) -> u32 {
    let share = allowance().map_or(u64::MAX, |(limit, _)| limit / (8 * nth));
    let defaults = Config::default();
    let fits = |&times: &u32| halved(&defaults, times, times).storage_bytes() as u64 <= share;
    (0..MOST_HALVINGS).find(fits).unwrap_or(MOST_HALVINGS)
}

/// The limits that a process's first domain gets under its `RLIMIT_AS` and `RLIMIT_DATA`.
pub fn fitted_limits(config: &Config) -> Limits {
    let times = halvings(1);
    halved(config, times, times)
}

/// What keeps storage from being reserved, and the remedy.
fn shortage(limits: &Limits) -> String {
    let remedy = match allowance() {
        Some((limit, name)) => {
            format!("`{name}` allows this process {} KiB: raise it", limit >> 10)
        }
        None => "the system has no room: check `vm.overcommit_memory`".into(),
    };
    let needed = limits.storage_bytes() >> 10;
    format!("a domain's {needed} KiB of storage cannot be reserved, since {remedy}")
}

impl Engine {
    pub(super) fn new(config: &Config) -> Result<Self> {
        let place = Place::take();
        let (least, times) = (halvings(1), halvings(place.nth));
        let mut sizes = (0..=MOST_HALVINGS).map(|more| halved(config, least + more, times + more));
        let fitted = halved(config, least, times);
        let reserve =
            |limits: Limits| Some((Mapping::private(limits.storage_bytes()).ok()?, limits));
        let Some((storage, limits)) = sizes.find_map(reserve) else {
            let why = shortage(&halved(config, MOST_HALVINGS, MOST_HALVINGS));
            let why = format_args!("{why}, close domains, or lower the pools that you have set");
            return Err(Error::new(ErrorKind::System, why));
        };
        if limits != fitted {
            let (why, room) = (shortage(&fitted), limits.unexpected);
            report!("{why}. Its pools are smaller, with room for {room} unexpected messages");
        } else if limits != config.limits.for_early_links() {
            log::info!("the address space is limited, so the limits are now {limits:?}");
        }
        storage.avoid_huge_pages();
        let seed =
            os::random().map_err(|error| Error::system("cannot get random bytes", &error))?;
        // SAFETY: the mapping is private, nothing else refers to it, and it outlives the domain,
        // which is dropped first and never moved out.
        let bytes = unsafe {
            std::slice::from_raw_parts_mut(storage.span().as_ptr().cast(), storage.span().len())
        };
        Ok(Self { domain: Domain::new(bytes, &limits, seed)?, _storage: storage, _place: place })
    }
}
