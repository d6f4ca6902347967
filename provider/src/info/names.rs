//! Addresses as a libfabric program holds them: Selvedge's own bytes, or a `sockaddr`.

use std::ffi::CStr;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use dns_lookup::AddrInfoHints;
use selvedge::Address;
use selvedge::address::{ADDRESS_BYTES, Form};

use crate::abi::*;
use crate::errno::{Errno, Required, Result, ensure};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Native,
    /// `sockaddr_in`. Every endpoint is then a well-known port.
    V4,
    /// `sockaddr_in6`, likewise.
    V6,
}

impl Format {
    pub fn of(info: &fi_info) -> Option<Self> {
        let given = [(info.src_addr, info.src_addrlen), (info.dest_addr, info.dest_addrlen)];
        let is_v6 = |(address, len)| matches!(Self::V6.decode_given(address, len), Ok(Some(_)));
        match info.addr_format {
            FI_FORMAT_UNSPEC => Some(Self::Native),
            FI_SOCKADDR if given.into_iter().any(is_v6) => Some(Self::V6),
            FI_SOCKADDR | FI_SOCKADDR_IN => Some(Self::V4),
            FI_SOCKADDR_IN6 => Some(Self::V6),
            _ => None,
        }
    }

    pub fn number(self) -> u32 {
        match self {
            Self::Native => FI_FORMAT_UNSPEC,
            Self::V4 => FI_SOCKADDR_IN,
            Self::V6 => FI_SOCKADDR_IN6,
        }
    }

    /// The length of every address.
    pub fn len(self) -> usize {
        match self {
            Self::Native => ADDRESS_BYTES,
            Self::V4 => size_of::<libc::sockaddr_in>(),
            Self::V6 => size_of::<libc::sockaddr_in6>(),
        }
    }

    /// The source address that leaves everything to the settings.
    pub fn anywhere(self) -> Address {
        let ip: IpAddr = match self {
            Self::V6 => Ipv6Addr::UNSPECIFIED.into(),
            _ => Ipv4Addr::UNSPECIFIED.into(),
        };
        SocketAddr::new(ip, 0).into()
    }

    /// The family's number, and where the IP address is in its `sockaddr`.
    fn layout(self) -> (u16, usize) {
        if self == Self::V4 { (libc::AF_INET as u16, 4) } else { (libc::AF_INET6 as u16, 8) }
    }

    pub fn decode(self, address: Ptr<u8>) -> Result<Address> {
        let bytes = address.slice(self.len()).required()?;
        if self == Self::Native {
            return Ok(Address::from_bytes(bytes)?);
        }
        let (family, at) = self.layout();
        ensure(bytes[..2] == family.to_ne_bytes(), FI_EINVAL)?;
        let ip = match self {
            Self::V4 => IpAddr::from(std::array::from_fn::<u8, 4, _>(|i| bytes[at + i])),
            _ => IpAddr::from(std::array::from_fn::<u8, 16, _>(|i| bytes[at + i])),
        };
        Ok(SocketAddr::new(ip, u16::from_be_bytes([bytes[2], bytes[3]])).into())
    }

    /// An address that comes with its length, and may be absent.
    pub fn decode_given(self, address: Ptr<u8>, len: usize) -> Result<Option<Address>> {
        if address.is_null() {
            return Ok(None);
        }
        ensure(len >= self.len(), FI_EINVAL)?;
        self.decode(address).map(Some)
    }

    pub fn encode(self, address: &Address) -> Vec<u8> {
        let (ip, port) = match address.form() {
            _ if self == Self::Native => return address.as_bytes().to_vec(),
            Form::Socket(socket) => (socket.ip(), socket.port()),
            Form::Exact(life) => {
                let ip = life.ips().find(|ip| ip.is_ipv4() == (self == Self::V4));
                (ip.unwrap_or(life.ip), life.tcp.max(life.udp))
            }
            _ => (Ipv4Addr::UNSPECIFIED.into(), 0),
        };
        let octets = match ip {
            IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
            IpAddr::V6(ip) => ip.octets(),
        };
        let octets = if self == Self::V4 { &octets[12..] } else { &octets };
        let (family, at) = self.layout();
        let mut bytes = vec![0; self.len()];
        bytes[..2].copy_from_slice(&family.to_ne_bytes());
        bytes[2..4].copy_from_slice(&port.to_be_bytes());
        bytes[at..at + octets.len()].copy_from_slice(octets);
        bytes
    }

    /// A host and a port, or a node alone that is an address in our text form or in libfabric's.
    pub fn resolve(
        self,
        node: Option<&CStr>,
        service: Option<&CStr>,
        flags: u64,
    ) -> Result<Address> {
        let [node, service] = [node, service].map(|text| text.map(CStr::to_str).transpose().ok());
        let (node, service) = node.zip(service).required()?;
        let written = node.and_then(|node| node.parse::<Address>().ok());
        if let Some(mut address) = written {
            if self != Self::Native || flags & FI_SOURCE != 0 {
                address = selvedge::resolve(&address).map_err(|_| Errno(FI_EADDRNOTAVAIL))?;
                address =
                    if let Form::Socket(first) = address.form() { first.into() } else { address };
            }
            let fits = |address: &Address| {
                self.decode(Ptr::to(self.encode(address).as_ptr())) == Ok(*address)
            };
            return Some(address).filter(fits).required();
        }
        let (family, node, port) = node.and_then(split_uri).unwrap_or((Self::Native, node, None));
        let found = look_up(node, port.or(service), flags).into_iter().flatten();
        let found = found.filter(|at| self.holds(at) && family.holds(at));
        // Two sides must agree on what a name means, so IPv4 comes first.
        found.min_by_key(SocketAddr::is_ipv6).map(Address::from).ok_or(Errno(FI_EADDRNOTAVAIL))
    }

    fn holds(self, address: &SocketAddr) -> bool {
        self == Self::Native || address.is_ipv4() == (self == Self::V4)
    }
}

/// The family, host and port of `FORMAT://[HOST][:PORT][/FIELD][?KEY=VALUE]`, from `fi_getinfo(3)`.
fn split_uri(text: &str) -> Option<(Format, Option<&str>, Option<&str>)> {
    let (family, rest) = match text.split_once("://")? {
        ("fi_sockaddr", rest) => (Format::Native, rest),
        ("fi_sockaddr_in", rest) => (Format::V4, rest),
        ("fi_sockaddr_in6", rest) => (Format::V6, rest),
        _ => return None,
    };
    let place = rest.split(['/', '?']).next()?;
    let (host, port) =
        place.rsplit_once(':').filter(|_| !place.ends_with(']')).unwrap_or((place, ""));
    let [host, port] =
        [host.trim_matches(['[', ']']), port].map(|it| Some(it).filter(|it| !it.is_empty()));
    Some((family, host, port))
}

fn look_up(node: Option<&str>, service: Option<&str>, flags: u64) -> Option<Vec<SocketAddr>> {
    let flag = |ours: u64, theirs| if flags & ours != 0 { theirs } else { 0 };
    let flags = flag(FI_SOURCE, libc::AI_PASSIVE) | flag(FI_NUMERICHOST, libc::AI_NUMERICHOST);
    let hints = AddrInfoHints { flags, socktype: libc::SOCK_STREAM, ..AddrInfoHints::default() };
    let found = dns_lookup::getaddrinfo(node, service, Some(hints)).ok()?;
    Some(found.flatten().map(|entry| entry.sockaddr).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_and_service_come_back_from_every_format() {
        for (format, node, text) in [
            (Format::Native, c"127.0.0.1", "127.0.0.1:258"),
            (Format::V4, c"127.0.0.1", "127.0.0.1:258"),
            (Format::V6, c"::1", "[::1]:258"),
            (Format::Native, c"name:store", "name:store"),
            (Format::V4, c"fi_sockaddr_in://127.0.0.1:7/path", "127.0.0.1:7"),
            (Format::V6, c"fi_sockaddr_in6://[::1]", "[::1]:258"),
            (Format::Native, c"fi_sockaddr://[::1]:7?qos=3", "[::1]:7"),
        ] {
            let address = format.resolve(Some(node), Some(c"258"), FI_NUMERICHOST).unwrap();
            let bytes = format.encode(&address);
            assert_eq!(bytes.len(), format.len());
            assert_eq!(format.decode(Ptr::to(bytes.as_ptr())).unwrap().to_string(), text);
        }
    }

    #[test]
    fn an_address_that_the_format_cannot_hold_is_refused() {
        for node in [c"::1", c"[::1]:9", c"name:store", c"fi_sockaddr_in6://127.0.0.1:9"] {
            assert!(Format::V4.resolve(Some(node), None, FI_NUMERICHOST).is_err(), "{node:?}");
        }
    }
}
