//! A card that hosts endpoints for programs on its hosts.

mod board;
mod sockets;

use core::ffi::c_void;
use core::mem::MaybeUninit;

use board::{Board, SelvedgeDma, SelvedgeInterrupts};
use selvedge_core::hosted::{ANSWER_BYTES, Card, Config, Place, QUEUE_BYTES};
use selvedge_core::{Error, Limit};
use sockets::SelvedgeSockets;

use crate::cipher::Chosen;
use crate::codes::{Fault, status};
use crate::limits::SelvedgeLimits;
use crate::network::Callbacks;
use crate::storage::{SelvedgeBuffer, Storage, array, room_for, total};
use crate::window::SelvedgeCache;

/// The bytes of the card's memory that each host maps.
pub const SELVEDGE_QUEUE_BYTES: usize = 16384;
/// The bytes at the start of a host's memory that hold the card's answers.
pub const SELVEDGE_ANSWER_BYTES: usize = 16384;
const _: () = assert!(SELVEDGE_QUEUE_BYTES == QUEUE_BYTES && SELVEDGE_ANSWER_BYTES == ANSWER_BYTES);

/// One host's share of the card. Both parts start on a word, and the processor sees them uncached
/// or coherently.
#[repr(C)]
pub struct SelvedgePlace {
    /// `SELVEDGE_QUEUE_BYTES` of the card's memory that only this host maps.
    pub queue: SelvedgeBuffer,
    /// The host's memory, as the processor and the DMA engine reach it.
    pub memory: SelvedgeBuffer,
}

/// All that a card that hosts endpoints is made from.
#[repr(C)]
pub struct SelvedgeHostingSetup {
    /// What each host can hold, with at most 4 groups. Hosts times links is at most 128. All hosts
    /// share the datagram buffers.
    pub limits: SelvedgeLimits,
    /// A place for each host. Hosts are numbered by it, from zero.
    pub places: *const SelvedgePlace,
    pub hosts: u32,
    /// Random, and different after every reset.
    pub seed: [u8; 16],
    /// As in `SelvedgeSetup`.
    pub liveness: u64,
    pub connect_timeout: u64,
    pub sockets: SelvedgeSockets,
    pub dma: SelvedgeDma,
    pub interrupts: SelvedgeInterrupts,
    /// For DMA to and from the card's own memory.
    pub cache: SelvedgeCache,
}

/// A card that hosts endpoints.
pub struct SelvedgeHosting {
    card: Card<'static, Callbacks<SelvedgeSockets>, Board, Chosen>,
}

fn config(limits: &SelvedgeLimits, hosts: u32, liveness: u64, connect: u64) -> Config {
    let mut config = Config::new(hosts, limits.engine());
    (config.groups, config.members) = (limits.groups.into(), limits.members.into());
    limits.tune(&mut config.datagrams, liveness, connect);
    config
}

/// How many bytes of storage a card for so many hosts needs, at any alignment.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_hosting_storage_bytes(limits: SelvedgeLimits, hosts: u32) -> usize {
    let card = config(&limits, hosts, 0, 0).storage_bytes_with::<Chosen>();
    total(&[room_for::<SelvedgeHosting>(1), room_for::<Place>(hosts as usize), card])
}

/// Makes such a card in `storage`, which DMA must reach, and stores its handle in `hosting`. The DMA
/// engine must be idle. Hosts of an earlier start learn that it is over.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_open_hosting(
    setup: &SelvedgeHostingSetup,
    storage: *mut c_void,
    len: usize,
    hosting: &mut MaybeUninit<*mut SelvedgeHosting>,
) -> i32 {
    status(|| {
        let board = Board::new(setup.dma, setup.interrupts, setup.cache)?;
        setup.sockets.check()?;
        crate::open::check_seed(setup.seed)?;
        // SAFETY: the caller has a place for each host.
        let given = unsafe { array(setup.places, setup.hosts as usize) };
        let is_bad = |it: SelvedgeBuffer| it.bytes.is_null() || !it.bytes.addr().is_multiple_of(4);
        if given.iter().any(|place| is_bad(place.queue) || is_bad(place.memory)) {
            return Err(Fault::Invalid("a host's queue and memory must each start on a word"));
        } else if setup.limits.groups > 4 {
            return Err(Error::Exceeds(Limit::Groups).into());
        }
        let needed = selvedge_hosting_storage_bytes(setup.limits, setup.hosts);
        // SAFETY: the caller gives these bytes up.
        let mut storage = unsafe { Storage::new(storage, len, needed) }?;
        let mut nth = 0;
        let places = storage.fill(given.len(), |_| {
            let SelvedgePlace { queue, memory } = given[nth];
            nth += 1;
            // SAFETY: the caller keeps both mapped for good.
            unsafe { Place { queue: queue.span(), memory: memory.span() } }
        });
        let config = config(&setup.limits, setup.hosts, setup.liveness, setup.connect_timeout);
        let (network, bytes) =
            (Callbacks::new(setup.sockets), config.storage_bytes_with::<Chosen>());
        let card =
            Card::with_cipher(network, board, config, places, storage.take(bytes), setup.seed)?;
        hosting.write(storage.place(SelvedgeHosting { card }));
        Ok(())
    })
}

/// Does a bounded amount of work for each host, and returns when to call again at the latest:
/// `now` if work remains, and `UINT64_MAX` if no timer runs. Call it also after a host's doorbell,
/// a datagram, a departure and the end of a DMA list.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_poll_hosting(hosting: &mut SelvedgeHosting, now: u64) -> u64 {
    hosting.card.poll(now).unwrap_or(u64::MAX)
}
