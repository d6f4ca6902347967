//! The host's addresses: those that an endpoint offers, and those that its user trusts.
//!
//! No interface is judged by its name. An endpoint offers all that it may use, the likeliest first,
//! and a dialler races them.

use std::ffi::CStr;
use std::io;
use std::net::{IpAddr, SocketAddr};

use super::settings::Pattern;
use super::{BadSetting, Interfaces, Kind, RawAddress, Socket, Trusted};
use crate::os::check;

/// The most addresses that an endpoint tells a peer of.
pub(crate) const MOST_PATHS: usize = 16;

/// One address of an interface that is up.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Interface {
    /// The interface's name.
    pub name: String,
    /// The address.
    pub ip: IpAddr,
    has_carrier: bool,
}

impl Interface {
    /// Other hosts seldom reach these. Load balancers put addresses on `lo` that many hosts share.
    fn is_doubtful(&self) -> bool {
        !self.has_carrier
            || self.name == "lo"
            || matches!(self.ip, IpAddr::V4(ip) if ip.is_link_local())
    }

    /// An IPv6 link-local address means nothing without a scope, which no other host shares.
    fn is_usable(&self) -> bool {
        !matches!(self.ip, IpAddr::V6(ip) if ip.is_unicast_link_local())
    }
}

impl Interfaces {
    /// The first address that an endpoint offers.
    pub fn choose(&self) -> io::Result<IpAddr> {
        self.offered().map(|all| all[0].ip)
    }

    /// The addresses that an endpoint offers, the most preferred first. There is at least one.
    pub fn offered(&self) -> io::Result<Vec<Interface>> {
        let all = interfaces()?;
        let offered = self.offered_among(&all, &with_default_route());
        if !offered.is_empty() {
            return Ok(offered);
        }
        let have: Vec<_> = all.iter().map(|it| format!("{} {}", it.name, it.ip)).collect();
        let have = if have.is_empty() { "none that is up".into() } else { have.join(", ") };
        let why = format!("SELVEDGE_IFACE={self} matches no address; this host has {have}");
        // A host with no network at all is nobody's mistake.
        Err(match *self == Self::default() {
            true => io::Error::new(io::ErrorKind::AddrNotAvailable, why),
            false => io::Error::other(BadSetting(why)),
        })
    }

    fn offered_among(&self, all: &[Interface], gateways: &[String]) -> Vec<Interface> {
        let rank = |it: &Interface| {
            let preference =
                if self.wanted.is_empty() { 0 } else { self.place_of(&it.name, it.ip)? };
            let is_excluded = self.excluded.iter().any(|pattern| pattern.matches(&it.name, it.ip));
            let likelihood = (it.ip.is_loopback(), it.is_doubtful(), !gateways.contains(&it.name));
            (it.is_usable() && !is_excluded).then_some((preference, likelihood, it.ip.is_ipv6()))
        };
        let mut ranked = Vec::from_iter(all.iter().filter(|it| rank(it).is_some()).cloned());
        ranked.sort_by_key(rank);
        // Where an address has room for one family's further addresses only, IPv4's come first.
        let is_second_v4 = |it: &Interface| it.ip.is_ipv4() && !it.is_doubtful();
        if let [first, rest @ ..] = &mut ranked[..]
            && first.ip.is_ipv4()
            && let Some(place) = rest.iter().position(is_second_v4)
        {
            rest[..=place].rotate_right(1);
        }
        // Loopback leads to the dialler's own host, so it is offered alone or not at all.
        match ranked.first() {
            Some(first) if first.ip.is_loopback() => ranked.truncate(1),
            _ => ranked.retain(|it| !it.ip.is_loopback()),
        }
        ranked.truncate(MOST_PATHS);
        ranked
    }

    fn place_of(&self, name: &str, ip: IpAddr) -> Option<usize> {
        self.wanted.iter().position(|pattern| pattern.matches(name, ip))
    }
}

impl Trusted {
    /// Whether it covers traffic that leaves by the interface `name`, from `own` to `peer`. A
    /// subnet must hold both ends.
    pub fn covers(&self, name: &str, own: IpAddr, peer: IpAddr) -> bool {
        [own, peer].into_iter().all(|ip| self.covers_one(&[(name, ip)]))
    }

    /// Whether it covers one thing that has all these names and addresses, such as an RDMA port. An
    /// entry that leaves out any of them leaves it out.
    pub fn covers_one(&self, aliases: &[(&str, IpAddr)]) -> bool {
        let is_named = |it: &Pattern| aliases.iter().any(|&(name, ip)| it.matches(name, ip));
        self.0.wanted.iter().any(is_named) && !self.0.excluded.iter().any(is_named)
    }

    /// The names that it leaves out, and that no interface or RDMA device here has. A slip in one
    /// would send traffic in the clear.
    pub fn idle_exclusions(&self) -> Vec<String> {
        let devices = std::fs::read_dir("/sys/class/infiniband").into_iter().flatten().flatten();
        let names = interfaces().into_iter().flatten().map(|it| it.name);
        let names =
            Vec::from_iter(names.chain(devices.flat_map(|it| it.file_name().into_string())));
        let is_idle = |it: &&Pattern| {
            matches!(it, Pattern::Name(_))
                && !names.iter().any(|name| it.matches(name, [0; 4].into()))
        };
        self.0.excluded.iter().filter(is_idle).map(ToString::to_string).collect()
    }

    /// Whether it covers traffic between this host's address `own` and `peer`.
    pub fn covers_path(&self, own: IpAddr, peer: IpAddr) -> bool {
        *self != Self::default() && name_of(own).is_some_and(|it| self.covers(&it, own, peer))
    }
}

/// The interface that has the address `own`.
pub(crate) fn name_of(own: IpAddr) -> Option<String> {
    let is_it = |it: &Interface| it.ip == own || (it.ip.is_loopback() && own.is_loopback());
    interfaces().ok()?.into_iter().find(is_it).map(|it| it.name)
}

/// The address from which this host would send to `peer`. Asking sends nothing.
pub(crate) fn source_for(peer: IpAddr) -> Option<IpAddr> {
    let socket = Socket::new(Kind::Datagram, peer).ok()?;
    socket.connect(SocketAddr::new(peer, 1)).ok()?;
    Some(socket.local_address().ok()?.ip())
}

/// The interfaces that have a default route, of either family.
fn with_default_route() -> Vec<String> {
    let table = |name| std::fs::read_to_string(format!("/proc/thread-self/net/{name}"));
    let tables = ["route", "ipv6_route"].map(|name| table(name).unwrap_or_default());
    let defaults = tables.iter().flat_map(|table| table.lines()).filter_map(|line| {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [name, "00000000", _, _, _, _, _, "00000000", _, _, _] => Some(name.into()),
            [_, "00", _, _, _, _, _, _, _, name] => Some(name.into()),
            _ => None,
        }
    });
    defaults.collect()
}

fn interfaces() -> io::Result<Vec<Interface>> {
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
            found.push(Interface { name, ip: address.ip(), has_carrier: has(libc::IFF_RUNNING) });
        }
    }
    // SAFETY: the list came from `getifaddrs` and is not used again.
    unsafe { libc::freeifaddrs(list) };
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offered(setting: &str) -> String {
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
        let host = host.map(|(name, ip)| Interface {
            name: name.into(),
            ip: ip.parse().unwrap(),
            has_carrier: name != "unplugged",
        });
        let offered = setting.parse::<Interfaces>().unwrap().offered_among(&host, &["eth0".into()]);
        Vec::from_iter(offered.iter().map(|it| it.ip.to_string())).join(" ")
    }

    #[test]
    fn the_default_route_comes_first_and_dead_cables_last() {
        assert_eq!(offered(""), "10.1.0.2 172.17.0.1 fd00::2 10.2.0.2 169.254.3.1 10.9.0.1");
        assert_eq!(offered("^10.0.0.0/8"), "fd00::2 172.17.0.1 169.254.3.1");
        assert_eq!(offered("^docker0,^ib0,^usb0"), "10.1.0.2 fd00::2 10.9.0.1");
        assert_eq!(offered("^eth*,^ib0,^d*,^u*"), "127.0.0.1");
    }

    #[test]
    fn the_list_is_an_order_of_preference() {
        assert_eq!(offered("hsn0,IB*,eth0"), "10.2.0.2 10.1.0.2 fd00::2");
        assert_eq!([offered("10.2.0.0/15,lo"), offered("lo,ib0")], ["10.2.0.2", "127.0.0.1"]);
        assert_eq!(offered("::/0"), "fd00::2");
        assert_eq!([offered("eth"), offered("fe80::/10"), offered("ib0,^ib0")], [""; 3]);
    }

    #[test]
    fn a_list_that_matches_nothing_says_what_the_host_has() {
        let error = "nosuch9".parse::<Interfaces>().unwrap().choose().unwrap_err().to_string();
        assert!(error.contains("SELVEDGE_IFACE=nosuch9") && error.contains("lo 127.0.0.1"));
    }

    #[test]
    fn a_port_is_left_out_under_any_of_its_names() {
        let aliases = [("mlx5_0", "fe80::1"), ("ib0", "10.2.0.2")]
            .map(|(name, ip)| (name, ip.parse().unwrap()));
        let covers = |setting: &str| setting.parse::<Trusted>().unwrap().covers_one(&aliases);
        assert_eq!(["mlx5_0", "ib0", "10.2.0.0/16", "all,^eth0"].map(covers), [true; 4]);
        assert_eq!(["all,^ib0", "all,^mlx5_0", "all,^10.2.0.0/16", "none"].map(covers), [false; 4]);
    }

    #[test]
    fn a_trusted_subnet_must_hold_both_ends() {
        let covers = |setting: &str, peer: &str| {
            let own = "10.1.0.2".parse().unwrap();
            setting.parse::<Trusted>().unwrap().covers("ib0", own, peer.parse().unwrap())
        };
        for setting in ["IB*", "10.0.0.0/8", "10.1.0.0/16, 10.2.0.0/16", "all"] {
            assert!(covers(setting, "10.2.0.9"), "{setting}");
        }
        for setting in ["", "none", "Off", "eth0", "10.1.0.0/16", "all,^10.2.0.0/16", "*,^ib0"] {
            assert!(!covers(setting, "10.2.0.9"), "{setting}");
        }
        for setting in ["^eth0", "auto", "on", "1", "all,none", "all,-eth0", "all,^10.2.*"] {
            assert!(setting.parse::<Trusted>().is_err(), "{setting}");
        }
        assert_eq!("all,^lo,^eht0".parse::<Trusted>().unwrap().idle_exclusions(), ["eht0"]);
    }
}
