//! Where an endpoint's sockets listen, and where they dial.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering};

use selvedge_core::address::{Address, Form, Life};
use selvedge_core::link::handshake::Identity;

use super::{BadSetting, Kind, Settings, Socket, Trusted, source_for};
use crate::{os, report};

/// Which of an endpoint's listeners a socket is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// The TCP transport's.
    Tcp,
    /// The UDP transport's.
    Udp,
    /// The TCP listener that sets up verbs links. It leaves the well-known port to TCP.
    Verbs,
    /// The same where TCP is not in use, so that it takes the well-known port.
    VerbsAlone,
}

impl Role {
    fn port_in(self, life: &mut Life) -> &mut u16 {
        match self {
            Self::Tcp => &mut life.tcp,
            Self::Udp => &mut life.udp,
            Self::Verbs | Self::VerbsAlone => &mut life.verbs,
        }
    }
}

/// Where a socket of this role may find `address`, or why it cannot.
pub(crate) fn destinations(role: Role, address: &Address) -> Result<Vec<SocketAddr>, &'static str> {
    let port = match address.form() {
        Form::Exact(mut life) => match *role.port_in(&mut life) {
            0 => return Err("the peer has not enabled this transport"),
            port => port,
        },
        Form::Socket(_) | Form::Host(..) if role == Role::Verbs => {
            return Err("a well-known port belongs to TCP while that is enabled");
        }
        Form::Socket(socket) => socket.port(),
        Form::Host(_, port) => port,
        _ => return Err("a well-known name is found only through shared memory"),
    };
    Ok(address.ips().map(|ip| SocketAddr::new(loopback_for_any(ip), port)).collect())
}

/// Puts trusted paths first. A peer that has an address that this host lacks is on another, and
/// any that both have are left out, since they would lead here.
pub(crate) fn worth_dialling(places: Vec<SocketAddr>, trusted: &Trusted) -> Vec<SocketAddr> {
    if places.len() < 2 {
        return places;
    }
    let mut paths = Vec::from_iter(places.into_iter().map(|to| (source_for(to.ip()), to)));
    let is_own = |&(from, to): &(Option<IpAddr>, SocketAddr)| from == Some(to.ip());
    if !paths.iter().all(is_own) {
        paths.retain(|path| !is_own(path) || path.1.ip().is_loopback());
    }
    paths.sort_by_cached_key(|(from, to)| !from.is_some_and(|it| trusted.covers_path(it, to.ip())));
    paths.into_iter().map(|(_, to)| to).collect()
}

/// An endpoint's listener.
#[derive(Debug)]
pub(crate) struct Bound {
    pub(crate) socket: Socket,
    /// Where peers may find it, which can be more than its address has room for.
    pub(crate) ips: Vec<IpAddr>,
    /// It listens at every address, and must turn away whoever comes by another than those.
    pub(crate) is_picky: bool,
}

/// Makes an endpoint's listener for `role`, and writes its IP addresses and port into
/// `identity.life`.
pub(crate) fn bind(role: Role, settings: &Settings, identity: &mut Identity) -> io::Result<Bound> {
    let well_known = identity.well_known.and_then(|address| match address.form() {
        Form::Socket(socket) => Some(socket),
        _ => None,
    });
    let asked = well_known.map(|socket| allowed_ip(socket, settings, identity)).transpose()?;
    let ips = match asked {
        Some(ip) if !ip.is_unspecified() => vec![ip],
        _ => settings.interfaces.offered()?.into_iter().map(|it| it.ip).collect(),
    };
    let is_restricted = settings.interfaces != Default::default();
    let well_known = well_known.filter(|_| role != Role::Verbs);
    let wildcard = asked.filter(|ip| ip.is_unspecified() && well_known.is_some() && !is_restricted);
    identity.life.offer(&ips);
    let ip = match wildcard {
        None if ips.len() == 1 => ips[0],
        // Only the IPv6 wildcard covers both families.
        _ if ips.iter().chain(&wildcard).any(IpAddr::is_ipv6) => Ipv6Addr::UNSPECIFIED.into(),
        _ => Ipv4Addr::UNSPECIFIED.into(),
    };
    let kind = if role == Role::Udp { Kind::Datagram } else { Kind::Stream };
    let socket = match well_known.map_or(0, |socket| socket.port()) {
        0 => listen_in_range(kind, ip, settings)?,
        port => os::once_vacant(|| listen_at(kind, SocketAddr::new(ip, port)))?,
    };
    *role.port_in(&mut identity.life) = socket.local_address()?.port();
    Ok(Bound { socket, ips, is_picky: is_restricted && ip.is_unspecified() })
}

/// The IP address that the well-known `socket` may really be bound to.
fn allowed_ip(socket: SocketAddr, settings: &Settings, identity: &Identity) -> io::Result<IpAddr> {
    static IS_TOLD: AtomicBool = AtomicBool::new(false);
    let refuse = |why: String| Err(io::Error::other(BadSetting(why)));
    let (ip, port, ports) = (socket.ip(), socket.port(), settings.ports);
    if port != 0 && ports.range().is_some_and(|range| !range.contains(&port)) {
        return refuse(format!("cannot listen on {socket}: it is outside SELVEDGE_PORTS={ports}"));
    }
    match identity.job_key {
        None if ip.is_unspecified() => {
            let is_meant = settings.interfaces == Settings::loopback().interfaces;
            if !is_meant && !IS_TOLD.swap(true, Ordering::Relaxed) {
                report!(
                    "listening on loopback alone, at {}, not on {socket}, since there is no job key. \
                     To admit other hosts, set SELVEDGE_KEY on both sides: `selvedge keygen` makes one",
                    loopback_for_any(ip)
                );
            }
            Ok(loopback_for_any(ip))
        }
        None if !ip.is_loopback() => refuse(format!(
            "cannot listen on {socket} without a job key: set SELVEDGE_KEY on both sides"
        )),
        _ => Ok(ip),
    }
}

fn loopback_for_any(ip: IpAddr) -> IpAddr {
    match ip {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        ip => ip,
    }
}

fn listen_in_range(kind: Kind, ip: IpAddr, settings: &Settings) -> io::Result<Socket> {
    let Some(range) = settings.ports.range() else { return listen_at(kind, (ip, 0).into()) };
    // A random start keeps the ranks of a job from all trying the same ports in turn.
    let start = u32::from_ne_bytes(os::random()?) as usize % range.len();
    for port in range.clone().cycle().skip(start).take(range.len()) {
        match listen_at(kind, (ip, port).into()) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
            result => return result,
        }
    }
    let why = format!("every port of SELVEDGE_PORTS={} is taken on {ip}", settings.ports);
    Err(io::Error::other(BadSetting(why)))
}

fn listen_at(kind: Kind, address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(kind, address.ip())?;
    if address.ip() == Ipv6Addr::UNSPECIFIED {
        socket.set_option(libc::IPPROTO_IPV6, libc::IPV6_V6ONLY, 0)?;
    }
    let bound = match kind {
        Kind::Datagram => socket.bind(address),
        // Lets a restarted endpoint take its port while old connections wait out their time.
        Kind::Stream => socket
            .set_option(libc::SOL_SOCKET, libc::SO_REUSEADDR, 1)
            .and_then(|()| socket.bind(address))
            .and_then(|()| socket.listen()),
    };
    match bound {
        Ok(()) => Ok(socket),
        Err(e) => Err(io::Error::new(e.kind(), format!("cannot listen on {address}: {e}"))),
    }
}

#[cfg(test)]
mod tests {
    use selvedge_core::link::handshake::JobKey;

    use super::*;

    fn identity(well_known: Option<&str>) -> Identity {
        let well_known = well_known.map(|text| text.parse().unwrap());
        Identity { life: Life::new(1, [1; 16]), well_known, job_key: None }
    }

    #[test]
    fn every_listener_of_an_endpoint_shares_one_ip_address() {
        let mut me = identity(Some("127.0.0.9:0"));
        for role in [Role::Verbs, Role::Tcp, Role::Udp] {
            let socket = bind(role, &Settings::loopback(), &mut me).unwrap().socket;
            assert_eq!(
                destinations(role, &me.life.into()),
                Ok(vec![socket.local_address().unwrap()])
            );
            assert_eq!(me.life.ip, Ipv4Addr::new(127, 0, 0, 9));
        }
    }

    #[test]
    fn a_well_known_port_stays_on_loopback_without_a_key_or_when_the_interface_says_so() {
        let settings = Settings::loopback();
        for job_key in [None, Some(JobKey::from_random([1; 32]))] {
            let mut me = Identity { job_key, ..identity(Some("0.0.0.0:0")) };
            let socket = bind(Role::Tcp, &settings, &mut me).unwrap().socket;
            assert!(socket.local_address().unwrap().ip().is_loopback());
        }
        let error = bind(Role::Tcp, &settings, &mut identity(Some("203.0.113.1:7000")));
        assert!(error.unwrap_err().to_string().contains("SELVEDGE_KEY"));
    }

    #[test]
    fn listeners_keep_to_the_range_and_name_it_when_it_is_full() {
        let settings = Settings { ports: "21001-21003".parse().unwrap(), ..Settings::loopback() };
        // An address of this process's own, so that runs side by side do not meet.
        let ip = Ipv4Addr::from_bits(127 << 24 | 1 << 23 | std::process::id());
        let listen =
            |port| bind(Role::Tcp, &settings, &mut identity(Some(&format!("{ip}:{port}"))));
        let sockets = [0; 3].map(|port| listen(port).unwrap().socket);
        let mut ports = sockets.each_ref().map(|socket| socket.local_address().unwrap().port());
        ports.sort();
        assert_eq!(ports, [21001, 21002, 21003]);
        for port in [0, 21004] {
            assert!(listen(port).unwrap_err().to_string().contains("SELVEDGE_PORTS=21001-21003"));
        }
        assert_eq!(listen(21002).unwrap_err().kind(), io::ErrorKind::AddrInUse);
    }
}
