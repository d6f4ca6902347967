//! Addresses, in their 56-byte stored form and their text form.
//!
//! An [`Address`] value is always well formed: every way to make one checks it.

#[cfg(not(target_os = "none"))]
mod host_name;

use core::fmt;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use core::str::FromStr;

use crate::error::{Error, Limit};

/// The length of every stored address.
pub const ADDRESS_BYTES: usize = 56;
/// The longest well-known name.
pub const NAME_BYTES: usize = ADDRESS_BYTES - 2;

// The first byte is the form, and so also the format's version.
const EXACT: u8 = 1;
const NAME: u8 = 2;
const SOCKET: u8 = 3;
/// An exact address with several IP addresses.
const SEVERAL: u8 = 4;
#[cfg(not(target_os = "none"))]
const HOST: u8 = 5;

/// The bits of an id and of a host's hash that an address with several IP addresses has room for.
pub const SHORT_ID: u64 = (1 << 48) - 1;

/// Where to find a peer: one life of an endpoint, a well-known name, or a well-known port.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Address([u8; ADDRESS_BYTES]);

/// What an [`Address`] says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Form<'a> {
    /// One life of one endpoint.
    Exact(Life),
    /// Whichever endpoint on this host holds the name.
    Name(&'a str),
    /// Whichever endpoint listens on the port.
    Socket(SocketAddr),
    /// The same, by its host's name, which is looked up for each connection.
    Host(&'a str, u16),
}

/// One life of an endpoint, and the ways to reach it.
#[derive(Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Life {
    /// The secret that admits whoever knows it.
    pub token: [u8; 16],
    /// Random, public, never zero, and different after every restart.
    pub id: u64,
    /// Equal for endpoints that can share memory; zero for one that cannot.
    pub host: u64,
    /// The first address of the listeners below. [`ips`](Self::ips) gives all.
    pub ip: IpAddr,
    further: Further,
    /// The TCP listener's port, or zero.
    pub tcp: u16,
    /// The UDP socket's port, or zero.
    pub udp: u16,
    /// The TCP port that sets up verbs links, or zero.
    pub verbs: u16,
}

/// What an endpoint offers beside an IPv4 address: the number of a family, or zero, and 16 bytes.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Further(u8, [u8; 16]);

impl Life {
    /// Where its listeners are, the most preferred first.
    pub fn ips(&self) -> impl Iterator<Item = IpAddr> + Clone + use<> {
        let Further(family, bytes) = self.further;
        let v4 = (0..4).map(move |nth| Ipv4Addr::from(bytes.as_chunks().0[nth]).into());
        let further = v4.filter(move |_| family == 4).chain((family == 6).then(|| bytes.into()));
        [self.ip].into_iter().chain(further.filter(|ip: &IpAddr| !ip.is_unspecified()))
    }

    /// Sets where its listeners are. An address holds five IPv4 addresses, or one of each family,
    /// so the first of `ips` decide which. It holds only one if `id` or `host` is above
    /// [`SHORT_ID`].
    pub fn offer(&mut self, ips: &[IpAddr]) {
        let mut v4 =
            ips.iter().filter_map(|ip| if let IpAddr::V4(ip) = ip { Some(ip) } else { None });
        let v6 = ips.iter().find_map(|ip| if let IpAddr::V6(ip) = ip { Some(ip) } else { None });
        self.further = Further::default();
        let Some(&first) = v4.next() else {
            return self.ip = ips.first().copied().unwrap_or(self.ip);
        };
        self.ip = first.into();
        match v6.filter(|_| ips[..2.min(ips.len())].iter().any(IpAddr::is_ipv6)) {
            Some(ip) => self.further = Further(6, ip.octets()),
            None => {
                for (place, ip) in self.further.1.as_chunks_mut().0.iter_mut().zip(v4) {
                    (self.further.0, *place) = (4, ip.octets());
                }
            }
        }
    }

    /// A life that no transport reaches yet. Both arguments must be random.
    pub fn new(id: u64, token: [u8; 16]) -> Self {
        let ip = Ipv6Addr::UNSPECIFIED.into();
        let further = Further::default();
        Self { token, id: id.max(1), host: 0, ip, further, tcp: 0, udp: 0, verbs: 0 }
    }
}

/// Leaves out the token.
impl fmt::Debug for Life {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Life")
            .field("id", &self.id)
            .field("host", &self.host)
            .field("ip", &self.ip)
            .field("tcp", &self.tcp)
            .field("udp", &self.udp)
            .field("verbs", &self.verbs)
            .finish_non_exhaustive()
    }
}

impl Address {
    /// The well-known name `name`, which may hold no control character or `/`, and may not end in
    /// a space, which the text form would lose. Spaces at its start are dropped.
    pub fn named(name: &str) -> Result<Self, Error> {
        let name = name.trim_ascii_start();
        if name.len() > NAME_BYTES {
            return Err(Error::Exceeds(Limit::NameBytes));
        }
        let is_barred = |byte: u8| byte.is_ascii_control() || byte == b'/';
        if matches!(name.as_bytes(), [] | [.., b' ']) || name.bytes().any(is_barred) {
            return Err(Error::BadAddress);
        }
        let mut bytes = [0; ADDRESS_BYTES];
        bytes[..2].copy_from_slice(&[NAME, name.len() as u8]);
        bytes[2..2 + name.len()].copy_from_slice(name.as_bytes());
        Ok(Self(bytes))
    }

    /// Checks stored bytes.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let unchecked = Self(bytes.try_into().map_err(|_| Error::BadAddress)?);
        let rebuilt = match (bytes[0], unchecked.form()) {
            (_, Form::Exact(life)) => life.into(),
            #[cfg(not(target_os = "none"))]
            (HOST, Form::Host(name, port)) => Self::on_host(name, port)?,
            (NAME, Form::Name(name)) => Self::named(name)?,
            (SOCKET, Form::Socket(socket)) => socket.into(),
            _ => return Err(Error::BadAddress),
        };
        if rebuilt == unchecked { Ok(rebuilt) } else { Err(Error::BadAddress) }
    }

    fn from_hex(form: u8, hex: &str) -> Result<Self, Error> {
        let mut bytes = [form; ADDRESS_BYTES];
        read_hex(hex, &mut bytes[1..]).ok_or(Error::BadAddress)?;
        Self::from_bytes(&bytes)
    }

    /// The stored form.
    pub fn as_bytes(&self) -> &[u8; ADDRESS_BYTES] {
        &self.0
    }

    /// What the address says.
    pub fn form(&self) -> Form<'_> {
        match self.life() {
            Some(life) => Form::Exact(life),
            None if self.0[0] == NAME => {
                let name = self.0.get(2..2 + usize::from(self.0[1])).unwrap_or_default();
                Form::Name(core::str::from_utf8(name).unwrap_or_default())
            }
            #[cfg(not(target_os = "none"))]
            None if self.0[0] == HOST => {
                Form::Host(self.host_name().unwrap_or_default(), u16::from_le_bytes(self.field(54)))
            }
            None => Form::Socket(SocketAddr::new(self.ip(), u16::from_le_bytes(self.field(50)))),
        }
    }

    /// The life that this address names, unless it is a well-known name or port.
    pub fn life(&self) -> Option<Life> {
        let word = |at: usize| u64::from_le_bytes(self.field(at));
        let (id, host, ip, further) = match *self.0.first_chunk()? {
            [EXACT, _] => (word(18), word(26), self.ip(), Further::default()),
            [SEVERAL, family @ (4 | 6)] => {
                let (ip, further) = (self.field::<4>(30).into(), Further(family, self.field(34)));
                (word(18) & SHORT_ID, word(24) & SHORT_ID, ip, further)
            }
            _ => return None,
        };
        let [tcp, udp, verbs] = [50, 52, 54].map(|at| u16::from_le_bytes(self.field(at)));
        Some(Life { token: self.field(2), id, host, ip, further, tcp, udp, verbs })
    }

    /// A well-known port that may be at any of the first three of `ips`, as a host name's is. It
    /// is for dialling: its text shows the first alone, and its bytes are not for storing.
    pub fn at_any(ips: &[IpAddr], port: u16) -> Option<Self> {
        let mut this = Self::from(SocketAddr::new(*ips.first()?, port));
        for (place, &ip) in this.0[2..34].as_chunks_mut().0.iter_mut().zip(&ips[1..]) {
            *place = mapped(ip);
        }
        Some(this)
    }

    /// The IP addresses that it leads to, the most preferred first.
    pub fn ips(&self) -> impl Iterator<Item = IpAddr> + Clone + use<> {
        let this = *self;
        let places = [34, 2, 18].into_iter().filter(move |_| this.0[0] == SOCKET);
        let ips = places.map(move |at| (at, Ipv6Addr::from(this.field::<16>(at))));
        let ips = ips.filter(|(at, ip)| *at == 34 || !ip.is_unspecified());
        let exact = self.life().into_iter().flat_map(|life| life.ips());
        exact.chain(ips.map(|(_, ip)| ip.to_canonical()))
    }

    /// What tells one incarnation from another, unless it is a well-known name or port.
    pub(crate) fn token_and_id(&self) -> Option<&[u8]> {
        matches!(self.0[0], EXACT | SEVERAL).then_some(&self.0[2..26])
    }

    fn ip(&self) -> IpAddr {
        Ipv6Addr::from(self.field::<16>(34)).to_canonical()
    }

    fn field<const N: usize>(&self, at: usize) -> [u8; N] {
        let mut field = [0; N];
        field.copy_from_slice(&self.0[at..at + N]);
        field
    }

    fn with_ip(form: u8, ip: IpAddr, port: u16) -> [u8; ADDRESS_BYTES] {
        let mut bytes = [0; ADDRESS_BYTES];
        bytes[0] = form;
        bytes[34..50].copy_from_slice(&mapped(ip));
        bytes[50..52].copy_from_slice(&port.to_le_bytes());
        bytes
    }
}

fn mapped(ip: IpAddr) -> [u8; 16] {
    match ip {
        IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
        IpAddr::V6(ip) => ip.octets(),
    }
}

/// Fills `bytes` from exactly twice as many hex digits.
pub(crate) fn read_hex(hex: &str, bytes: &mut [u8]) -> Option<()> {
    let digit = |byte: u8| char::from(byte).to_digit(16);
    for (byte, pair) in bytes.iter_mut().zip(hex.as_bytes().chunks_exact(2)) {
        *byte = (digit(pair[0])? << 4 | digit(pair[1])?) as u8;
    }
    (hex.len() == 2 * bytes.len()).then_some(())
}

impl From<Life> for Address {
    fn from(life: Life) -> Self {
        let mut bytes = Self::with_ip(EXACT, life.ip, life.tcp);
        bytes[2..18].copy_from_slice(&life.token);
        bytes[18..26].copy_from_slice(&life.id.max(1).to_le_bytes());
        bytes[26..34].copy_from_slice(&life.host.to_le_bytes());
        if life.further.0 != 0 && life.ip.is_ipv4() && life.id | life.host <= SHORT_ID {
            (bytes[0], bytes[1]) = (SEVERAL, life.further.0);
            bytes[24..32].copy_from_slice(&life.host.to_le_bytes());
            bytes[30..34].copy_from_slice(&mapped(life.ip)[12..]);
            bytes[34..50].copy_from_slice(&life.further.1);
        }
        bytes[52..54].copy_from_slice(&life.udp.to_le_bytes());
        bytes[54..56].copy_from_slice(&life.verbs.to_le_bytes());
        Self(bytes)
    }
}

impl From<SocketAddr> for Address {
    fn from(socket: SocketAddr) -> Self {
        Self(Self::with_ip(SOCKET, socket.ip(), socket.port()))
    }
}

/// The text form. For an exact address it holds the token, so treat it as a secret.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.form() {
            Form::Exact(_) => {
                f.write_str(if self.0[0] == EXACT { "sv1:" } else { "sv2:" })?;
                self.0[1..].iter().try_for_each(|byte| write!(f, "{byte:02x}"))
            }
            Form::Name(name) => write!(f, "name:{name}"),
            Form::Socket(socket) => write!(f, "{socket}"),
            Form::Host(name, port) => write!(f, "{name}:{port}"),
        }
    }
}

/// Names the peer without its token, for logs and errors.
impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.form() {
            Form::Exact(life) if life.ip.is_unspecified() => write!(f, "endpoint {:016x}", life.id),
            Form::Exact(life) => {
                write!(f, "endpoint {:016x} at {}", life.id, life.ip)?;
                life.ips().skip(1).try_for_each(|ip| write!(f, " or {ip}"))
            }
            _ => fmt::Display::fmt(self, f),
        }
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.trim_start_matches('\u{feff}').trim_ascii();
        match text.split_once(':').map(|(form, rest)| (form.trim_ascii(), rest.trim_ascii())) {
            Some((form, name)) if form.eq_ignore_ascii_case("name") => Self::named(name),
            Some((form, hex)) if form.eq_ignore_ascii_case("sv1") => Self::from_hex(EXACT, hex),
            // A host may have this name, and no port is so long.
            Some((form, hex)) if form.eq_ignore_ascii_case("sv2") && hex.len() > 5 => {
                Self::from_hex(SEVERAL, hex)
            }
            #[cfg(not(target_os = "none"))]
            Some((name, port)) if host_name::is_valid(name) => {
                Self::on_host(name, port.parse().map_err(|_| Error::BadAddress)?)
            }
            _ => text.parse::<SocketAddr>().map(Self::from).map_err(|_| Error::BadAddress),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn samples() -> [Address; 4] {
        let ip = "10.1.2.3".parse().unwrap();
        let life = Life { host: 9, ip, tcp: 1, udp: 2, verbs: 3, ..Life::new(7, [0xab; 16]) };
        let parse = |text: &str| text.parse().unwrap();
        [life.into(), parse("name:störe 1"), parse("127.0.0.1:80"), parse("[::1]:9")]
    }

    #[test]
    fn text_and_bytes_come_back_unchanged() {
        for address in samples() {
            assert_eq!(format!("\u{feff} {address}\r\n").parse(), Ok(address));
            assert_eq!(Address::from_bytes(address.as_bytes()), Ok(address));
        }
    }

    #[test]
    fn the_stored_form_is_fixed() {
        let stored = "sv1:00abababababababababababababababab07000000000000000900000000000000\
                      00000000000000000000ffff0a010203010002000300";
        assert_eq!(samples()[0].to_string(), stored);
        assert_eq!(stored.to_uppercase().parse(), Ok(samples()[0]));
    }

    #[test]
    fn several_ip_addresses_fit_the_same_bytes() {
        let offered = |ips: &[&str]| {
            let mut life = samples()[0].life().unwrap();
            life.offer(&Vec::from_iter(ips.iter().map(|ip| ip.parse().unwrap())));
            let address: Address = Address::from(life).to_string().parse().unwrap();
            assert_eq!(address.life(), Some(life));
            (address.to_string(), Vec::from_iter(address.ips().map(|ip| ip.to_string())))
        };
        let v4 = ["10.0.0.1", "10.0.0.2", "10.0.0.3", "10.0.0.4", "10.0.0.5", "10.0.0.6"];
        assert_eq!(offered(&v4).1, v4[..5]);
        assert_eq!(offered(&[v4[0], v4[1], "fd00::1"]).1, v4[..2]);
        assert_eq!(offered(&["fd00::1", "fd00::2", v4[0], v4[1]]).1, [v4[0], "fd00::1"]);
        assert_eq!(offered(&["fd00::1", "fd00::2"]).1, ["fd00::1"]);
        let stored = "sv2:04abababababababababababababababab070000000000090000000000\
                      0a0000010a000002000000000000000000000000010002000300";
        assert_eq!(offered(&v4[..2]).0, stored);
    }

    #[test]
    fn malformed_addresses_are_refused() {
        for text in [
            "",
            "sv1:",
            "sv1:zz",
            "name:",
            "name:a/b",
            "1.2.3.4",
            "sv2:000000",
            "1.2.3:4",
            "a b:1",
            "a..b:1",
            "a:65536",
            "a:",
        ] {
            assert_eq!(text.parse::<Address>(), Err(Error::BadAddress), "{text}");
        }
        for bytes in [&[][..], &[0; 56], &[NAME; 56], &[EXACT; 55], &[0xff; 56]] {
            assert_eq!(Address::from_bytes(bytes), Err(Error::BadAddress));
        }
        assert!(Address::named(&"x".repeat(54)).is_ok());
        assert_eq!(Address::named(&"x".repeat(55)), Err(Error::Exceeds(Limit::NameBytes)));
    }

    #[test]
    fn a_name_comes_back_from_its_text_or_is_refused() {
        assert_eq!(Address::named("VVV "), Err(Error::BadAddress));
        for name in [" a b", "a\u{a0}", "a\u{2003}"] {
            assert_eq!(format!("name:{name}\n").parse(), Ok(Address::named(name).unwrap()));
        }
    }

    #[test]
    fn debug_output_hides_the_token() {
        assert_eq!(format!("{:?}", samples()[0]), "endpoint 0000000000000007 at 10.1.2.3");
        let shown = |token| {
            let life = Life::new(7, [token; 16]);
            let well_known = Some(life.into());
            let identity = crate::link::handshake::Identity { life, well_known, job_key: None };
            format!("{life:?} {identity:?} {:?}", Form::Exact(life))
        };
        assert_eq!(shown(1), shown(2));
    }
}
