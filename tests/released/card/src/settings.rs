//! The settings sector: one line, written when the board is flashed.
//!
//! ```text
//! IP:PORT PREFIX_LENGTH LIVENESS_SECONDS JOB_KEY
//! ```

use core::net::SocketAddrV4;

use selvedge_core::link::handshake::JobKey;

pub struct Settings {
    /// The card's well-known address, over either link.
    pub address: SocketAddrV4,
    pub prefix: u8,
    /// In nanoseconds.
    pub liveness: u64,
    pub key: JobKey,
}

impl Settings {
    pub fn parse(sector: &[u8]) -> Option<Self> {
        let line = &sector[..sector.iter().position(|&byte| byte == b'\n')?];
        let mut words = core::str::from_utf8(line).ok()?.trim_end().splitn(4, ' ');
        Some(Self {
            address: words.next()?.parse().ok().filter(|it: &SocketAddrV4| it.port() != 0)?,
            prefix: words.next()?.parse().ok().filter(|&prefix| prefix <= 32)?,
            liveness: u64::from(words.next()?.parse::<u32>().ok()?) * 1_000_000_000,
            key: JobKey::new(words.next()?.as_bytes()),
        })
    }
}
