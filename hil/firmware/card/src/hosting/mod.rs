//! A card that hosts endpoints, on the board that has DMA.

mod udp;

use core::mem::MaybeUninit;

use selvedge_core::Limits;
use selvedge_core::hosted::{Card, Config};
use static_cell::ConstStaticCell;
pub use udp::Udp;

use crate::board::{Board, HOSTS, Hart, Hooks, Versal};
use crate::settings::Settings;

const CONFIG: Config = {
    let mut limits = Limits::TINY;
    (limits.sends, limits.receives, limits.triggers, limits.deadlines) = (128, 128, 128, 64);
    (limits.unexpected, limits.unexpected_bytes, limits.accesses) = (128, 64 << 10, 16);
    (limits.share_unexpected, limits.share_bytes, limits.share_accesses) = (8, 4096, 4);
    (limits.peers, limits.connections, limits.objects) = (64, 8, 4);
    (limits.counters, limits.regions, limits.lists, limits.inject_bytes) = (64, 32, 32, 256);
    let mut config = Config::new(HOSTS as u32, limits);
    (config.groups, config.members) = (2, 64);
    let datagrams = &mut config.datagrams;
    (datagrams.send_buffers, datagrams.reorder_buffers, datagrams.window) = (96, 32, 32);
    config
};

pub type Hosting = Card<'static, Udp, Hooks>;

/// Brings the board up. Panics if it is called again.
pub fn start() -> Hosting {
    const BYTES: usize = CONFIG.storage_bytes();
    static STORAGE: ConstStaticCell<[MaybeUninit<u8>; BYTES]> =
        ConstStaticCell::new([MaybeUninit::uninit(); BYTES]);
    let (devices, (places, hooks, channel)) = (Versal::start(), Versal::start_hosting());
    let (settings, mut config) = (Settings::read(devices.settings), CONFIG);
    config.datagrams.liveness = settings.liveness;
    let network = Udp::new(devices.ethernet, channel, &settings);
    let card = Card::new(network, hooks, config, &places, STORAGE.take(), devices.random);
    defmt::info!("ready");
    card.expect("the storage is sized from the config")
}

/// Sleeps until the time that a poll has given, or until a device has more for the card.
pub fn rest(card: &mut Hosting, until: Option<u64>) {
    if !card.network().has_input() {
        Versal::sleep(Hart::Links, until.unwrap_or(u64::MAX));
    }
}
