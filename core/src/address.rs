//! Addresses, in their 56-byte stored form and their text form.
//!
//! An [`Address`] value is always well formed: every way to make one checks it.

use core::fmt;
use core::net::{IpAddr, Ipv6Addr, SocketAddr};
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
    /// The address of the listeners below.
    pub ip: IpAddr,
    /// The TCP listener's port, or zero.
    pub tcp: u16,
    /// The UDP socket's port, or zero.
    pub udp: u16,
    /// The TCP port that sets up verbs links, or zero.
    pub verbs: u16,
}

impl Life {
    /// A life that no transport reaches yet. Both arguments must be random.
    pub fn new(id: u64, token: [u8; 16]) -> Self {
        let ip = Ipv6Addr::UNSPECIFIED.into();
        Self { token, id: id.max(1), host: 0, ip, tcp: 0, udp: 0, verbs: 0 }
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
            (EXACT, Form::Exact(life)) => life.into(),
            (NAME, Form::Name(name)) => Self::named(name)?,
            (SOCKET, Form::Socket(socket)) => socket.into(),
            _ => return Err(Error::BadAddress),
        };
        if rebuilt == unchecked { Ok(rebuilt) } else { Err(Error::BadAddress) }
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
            None => Form::Socket(SocketAddr::new(self.ip(), u16::from_le_bytes(self.field(50)))),
        }
    }

    /// The life that this address names, unless it is a well-known name or port.
    pub fn life(&self) -> Option<Life> {
        let port = |at: usize| u16::from_le_bytes(self.field(at));
        (self.0[0] == EXACT).then(|| Life {
            token: self.field(2),
            id: u64::from_le_bytes(self.field(18)),
            host: u64::from_le_bytes(self.field(26)),
            ip: self.ip(),
            tcp: port(50),
            udp: port(52),
            verbs: port(54),
        })
    }

    /// What tells one incarnation from another, unless it is a well-known name or port.
    pub(crate) fn token_and_id(&self) -> Option<&[u8]> {
        (self.0[0] == EXACT).then_some(&self.0[2..26])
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
        let ip = match ip {
            IpAddr::V4(ip) => ip.to_ipv6_mapped(),
            IpAddr::V6(ip) => ip,
        };
        let mut bytes = [0; ADDRESS_BYTES];
        bytes[0] = form;
        bytes[34..50].copy_from_slice(&ip.octets());
        bytes[50..52].copy_from_slice(&port.to_le_bytes());
        bytes
    }
}

impl From<Life> for Address {
    fn from(life: Life) -> Self {
        let mut bytes = Self::with_ip(EXACT, life.ip, life.tcp);
        bytes[2..18].copy_from_slice(&life.token);
        bytes[18..26].copy_from_slice(&life.id.max(1).to_le_bytes());
        bytes[26..34].copy_from_slice(&life.host.to_le_bytes());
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
                f.write_str("sv1:")?;
                self.0[1..].iter().try_for_each(|byte| write!(f, "{byte:02x}"))
            }
            Form::Name(name) => write!(f, "name:{name}"),
            Form::Socket(socket) => write!(f, "{socket}"),
        }
    }
}

/// Names the peer without its token, for logs and errors.
impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.form() {
            Form::Exact(life) if life.ip.is_unspecified() => write!(f, "endpoint {:016x}", life.id),
            Form::Exact(life) => write!(f, "endpoint {:016x} at {}", life.id, life.ip),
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
            Some((form, hex)) if form.eq_ignore_ascii_case("sv1") => {
                if hex.len() != 2 * (ADDRESS_BYTES - 1) {
                    return Err(Error::BadAddress);
                }
                let digit = |byte: u8| char::from(byte).to_digit(16).ok_or(Error::BadAddress);
                let mut bytes = [EXACT; ADDRESS_BYTES];
                for (byte, pair) in bytes[1..].iter_mut().zip(hex.as_bytes().chunks_exact(2)) {
                    *byte = (digit(pair[0])? << 4 | digit(pair[1])?) as u8;
                }
                Self::from_bytes(&bytes)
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
    fn malformed_addresses_are_refused() {
        for text in ["", "sv1:", "sv1:zz", "name:", "name:a/b", "1.2.3.4", "sv2:00"] {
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
