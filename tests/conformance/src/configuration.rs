//! What the suite runs on: a choice of transport, and perhaps a board as the far side.

use std::any::Any;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU32, Ordering};

use selvedge::Config;
use selvedge::raw::Domain;
use selvedge_core::Address;

/// One way to run the suite. Start from [`Configuration::new`] and change fields.
#[non_exhaustive]
pub struct Configuration {
    /// What its tests' names start with.
    pub name: &'static str,
    /// Names the transports of a case's `n`th process. Sockets start out confined to `lo`.
    pub configure: fn(config: &mut Config, n: u32),
    /// Runs on a process's new domain, such as to add a transport.
    pub prepare: fn(&mut Domain),
    /// Makes a well-known address that nobody holds.
    pub well_known: fn() -> Address,
    /// The far side, if it is not a process. Only two-party cases run then, in both directions.
    pub board: Option<Box<dyn Board>>,
    /// What every time limit is multiplied by.
    pub slowness: u32,
    /// The length of a large message, which must be above the eager limit. Floods scale with it.
    pub large: u64,
    /// Whether the cases about shared memory apply.
    pub shared_memory: bool,
    /// Whether processes keep their buffers in shareable memory.
    pub shareable_buffers: bool,
    /// Whether peers read and write regions by themselves, through a mapping or an adapter.
    pub leases: bool,
    /// Whether to run the cases that move gigabytes or make a million calls.
    pub heavy: bool,
    /// The bytes of buffers that a domain pins for its device when it opens.
    pub pinned: u64,
}

impl Configuration {
    /// Linux processes on the transports that `configure` names.
    pub fn new(name: &'static str, configure: fn(&mut Config, u32)) -> Self {
        let emulated = is_emulated();
        Self {
            name,
            configure,
            prepare: |_| {},
            well_known: unique_name,
            board: None,
            slowness: if emulated { 3 } else { 1 },
            // Verbs registers memory for one transfer only from 256 KiB.
            large: if emulated { 512 << 10 } else { 2 << 20 },
            shared_memory: false,
            shareable_buffers: false,
            leases: false,
            heavy: false,
            pinned: 0,
        }
    }
}

/// Starts a far side that is not a process.
pub trait Board: Send + Sync {
    /// Gives an agent whose domain is new. It is called once for each case.
    fn start(&self) -> io::Result<Started>;
}

/// A far side that is ready for commands.
pub struct Started {
    /// Carries records to and from the agent.
    pub channel: UnixStream,
    /// Variables for the near side's process, such as the path of a window.
    pub environment: Vec<(String, String)>,
    /// Dropped when the case is over.
    pub guard: Box<dyn Any>,
}

/// Whether a rig has said that the suite runs under an emulator, which gets less work and more time.
pub(crate) fn is_emulated() -> bool {
    std::env::var_os("CONFORMANCE_EMULATED").is_some()
}

fn serial() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

fn unique_name() -> Address {
    let name = format!("conformance-{:016x}-{}", fastrand::u64(..), serial());
    Address::named(&name).expect("the name is well formed")
}

/// A well-known port for sockets. Its loopback address is this process's own, so no other
/// program that runs meanwhile can be met there.
pub fn loopback_port() -> Address {
    let ip = Ipv4Addr::from_bits(0x7f40_0000 | std::process::id());
    SocketAddr::from((ip, 20_000 + serial() as u16)).into()
}
