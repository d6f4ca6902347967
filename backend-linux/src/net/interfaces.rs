//! The host's addresses, and the choice of the one that an endpoint advertises.

use std::ffi::CStr;
use std::io;
use std::net::IpAddr;

use super::{BadSetting, Interfaces, RawAddress};
use crate::os::check;

/// How the names of bridges and tunnels that container and VM managers make begin. Each host has
/// the same addresses on them, or ones that other hosts cannot reach.
const CONTAINER_BRIDGES: [&str; 12] = [
    "docker", "br-", "virbr", "lxcbr", "lxdbr", "incusbr", "podman", "cni", "flannel", "cali",
    "cilium", "kube-",
];

/// One address of an interface that is up.
#[derive(Debug)]
struct Candidate {
    name: String,
    ip: IpAddr,
    has_carrier: bool,
}

impl Candidate {
    fn is_skipped_by_default(&self) -> bool {
        !self.has_carrier
            || matches!(self.ip, IpAddr::V4(ip) if ip.is_link_local())
            || CONTAINER_BRIDGES.iter().any(|start| self.name.starts_with(start))
    }

    /// An IPv6 link-local address means nothing without a scope, which no other host shares.
    fn is_usable(&self) -> bool {
        !matches!(self.ip, IpAddr::V6(ip) if ip.is_unicast_link_local())
    }
}

impl Interfaces {
    /// The address that an endpoint advertises: the first that the list matches, IPv4 before
    /// IPv6, and loopback last.
    pub fn choose(&self) -> io::Result<IpAddr> {
        let candidates = candidates()?;
        self.choose_among(&candidates).ok_or_else(|| {
            let have: Vec<_> = candidates.iter().map(|c| format!("{} {}", c.name, c.ip)).collect();
            let have = if have.is_empty() { "none that is up".into() } else { have.join(", ") };
            let why = format!("SELVEDGE_IFACE={self} matches no address; this host has {have}");
            // A host with no network at all is nobody's mistake.
            match *self == Self::default() {
                true => io::Error::new(io::ErrorKind::AddrNotAvailable, why),
                false => io::Error::other(BadSetting(why)),
            }
        })
    }

    fn choose_among(&self, candidates: &[Candidate]) -> Option<IpAddr> {
        let rank = |c: &Candidate| {
            let preference = match self.wanted.as_slice() {
                [] => (!c.is_skipped_by_default()).then_some(0)?,
                wanted => wanted.iter().position(|pattern| pattern.matches(&c.name, c.ip))?,
            };
            let excluded = self.excluded.iter().any(|pattern| pattern.matches(&c.name, c.ip));
            // Load balancers put addresses on `lo` that many hosts share.
            let local = (c.name == "lo", !c.ip.is_loopback());
            (c.is_usable() && !excluded).then_some((preference, local, c.ip.is_ipv6()))
        };
        let ranked = candidates.iter().filter_map(|c| Some((rank(c)?, c.ip)));
        ranked.min_by_key(|&(rank, _)| rank).map(|(_, ip)| ip)
    }
}

fn candidates() -> io::Result<Vec<Candidate>> {
    let mut list = std::ptr::null_mut();
    // SAFETY: `list` is a valid place for the result.
    check(unsafe { libc::getifaddrs(&mut list) })?;
    let (mut found, mut next) = (Vec::new(), list);
    // SAFETY: the list is valid until it is freed below.
    while let Some(entry) = unsafe { next.as_ref() } {
        next = entry.ifa_next;
        // SAFETY: the address is null or as long as its family says, and the name is a C string.
        let (address, name) =
            unsafe { (RawAddress::read(entry.ifa_addr), CStr::from_ptr(entry.ifa_name)) };
        let has = |flag: i32| entry.ifa_flags & flag as u32 != 0;
        if let Some(address) = address.filter(|_| has(libc::IFF_UP)) {
            let name = name.to_string_lossy().into_owned();
            found.push(Candidate { name, ip: address.ip(), has_carrier: has(libc::IFF_RUNNING) });
        }
    }
    // SAFETY: the list came from `getifaddrs` and is not used again.
    unsafe { libc::freeifaddrs(list) };
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(setting: &str) -> Option<String> {
        let host = [
            ("lo", "127.0.0.1"),
            ("lo", "::1"),
            ("docker0", "172.17.0.1"),
            ("usb0", "169.254.3.1"),
            ("unplugged", "10.9.0.1"),
            ("eth0", "fe80::1"),
            ("eth0", "fd00::2"),
            ("eth0", "10.1.0.2"),
            ("ib0", "10.2.0.2"),
        ];
        let host = host.map(|(name, ip)| Candidate {
            name: name.into(),
            ip: ip.parse().unwrap(),
            has_carrier: name != "unplugged",
        });
        setting.parse::<Interfaces>().unwrap().choose_among(&host).map(|ip| ip.to_string())
    }

    #[test]
    fn the_default_skips_bridges_link_local_addresses_and_dead_cables() {
        assert_eq!(chosen("").unwrap(), "10.1.0.2");
        assert_eq!(chosen("^eth0").unwrap(), "10.2.0.2");
        assert_eq!(chosen("^10.0.0.0/8").unwrap(), "fd00::2");
        assert_eq!(chosen("^eth*,^ib0").unwrap(), "127.0.0.1");
    }

    #[test]
    fn the_list_is_an_order_of_preference_and_overrides_the_default() {
        assert_eq!(chosen("hsn0,IB*,eth0").unwrap(), "10.2.0.2");
        assert_eq!(chosen("docker0").unwrap(), "172.17.0.1");
        assert_eq!(chosen("10.2.0.0/15,lo").unwrap(), "10.2.0.2");
        assert_eq!(chosen("::/0").unwrap(), "fd00::2");
        assert_eq!([chosen("eth"), chosen("fe80::/10"), chosen("ib0,^ib0")], [None, None, None]);
    }

    #[test]
    fn a_list_that_matches_nothing_says_what_the_host_has() {
        let error = "nosuch9".parse::<Interfaces>().unwrap().choose().unwrap_err().to_string();
        assert!(error.contains("SELVEDGE_IFACE=nosuch9") && error.contains("lo 127.0.0.1"));
    }
}
