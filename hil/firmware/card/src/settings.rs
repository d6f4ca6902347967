//! The settings sector: written when the board is flashed. With the second line, which is optional,
//! hosted endpoints speak in the clear to peers that trust the network too.
//!
//! ```text
//! IP:PORT PREFIX_LENGTH LIVENESS_SECONDS JOB_KEY
//! trusted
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
    #[cfg_attr(not(feature = "hosting"), expect(dead_code))]
    pub is_trusted: bool,
}

impl Settings {
    pub fn read(sector: &[u8]) -> Self {
        Self::parse(sector).expect("the settings sector must read `IP:PORT PREFIX LIVENESS KEY`")
    }

    fn parse(sector: &[u8]) -> Option<Self> {
        let (line, rest) = sector.split_at(sector.iter().position(|&byte| byte == b'\n')?);
        let mut words = core::str::from_utf8(line).ok()?.trim_end().splitn(4, ' ');
        Some(Self {
            address: words.next()?.parse().ok().filter(|it: &SocketAddrV4| it.port() != 0)?,
            prefix: words.next()?.parse().ok().filter(|&prefix| prefix <= 32)?,
            liveness: u64::from(words.next()?.parse::<u32>().ok()?) * 1_000_000_000,
            key: JobKey::new(words.next()?.as_bytes()),
            is_trusted: rest.trim_ascii_start().starts_with(b"trusted"),
        })
    }
}
