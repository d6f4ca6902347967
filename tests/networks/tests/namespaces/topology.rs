//! Several networks, firewalls and IPv6.

use selvedge::{Endpoint, ErrorKind, Loss, PeerId, Request};
use selvedge_networks::{Traffic, config, exchange, next};

use crate::rig::{Host, Node, both, cable, pair, two_hosts};

crate::on_each_transport!(
    unreachable_network_is_passed_over_or_else_named,
    link_that_is_down_is_named_and_works_once_it_is_up,
    no_name_or_shared_address_of_an_interface_keeps_hosts_apart,
    either_family_is_enough_where_both_are_offered,
    interface_that_is_left_out_admits_nobody,
    ipv6_alone_is_enough,
    firewall_needs_to_open_only_the_range_of_ports,
    well_known_port_admits_another_host_only_with_the_key,
);

fn talk(mut nodes: [Node<'_>; 2]) -> [selvedge::Route; 2] {
    both(nodes.each_mut(), |_, endpoint, peer| {
        exchange(endpoint, peer, 0..32);
        endpoint.route(peer).unwrap()
    })
}

/// Hosts whose first network, `eth0`, drops everything, and whose second works.
fn two_networks() -> [Host; 2] {
    let hosts = two_hosts();
    cable(hosts.each_ref(), "fast0", "10.0.2.");
    hosts.iter().for_each(|host| host.filter("iifname eth0 drop"));
    hosts
}

fn unreachable_network_is_passed_over_or_else_named(transport: &str) {
    let hosts = two_networks();
    let brief = [("transports", transport), ("peer_timeout", "1s"), ("iface", "eth0")];
    let [mut a, _b] = pair(&hosts, &brief);
    let error = a.run(|endpoint, peer| endpoint.send(peer, 0, b"")).unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::Unreachable(_)), "{error}");
    assert!(error.to_string().contains("10.0.1.2"), "{error}");
    for iface in ["auto", "eth0, fast0", "^eth0", "Fast*", " 10.0.2.0/24 ", "ib0, fast0, eth0"] {
        talk(pair(&hosts, &[("transports", transport), ("iface", iface)]));
    }
}

fn link_that_is_down_is_named_and_works_once_it_is_up(transport: &str) {
    let hosts = two_hosts();
    let [mut a, b] = pair(&hosts, &[("transports", transport)]);
    hosts[0].ip("link set dev eth0 down");
    let error = a.run(|endpoint, peer| endpoint.send(peer, 0, b"")).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unreachable(Loss::NoRoute));
    let text = error.to_string();
    assert!(text.contains("10.0.1.2") && text.contains("the network link is up"), "{text}");
    hosts[0].ip("link set dev eth0 up");
    talk([a, b]);
}

#[test]
fn tcp_peers_that_dial_each_other_need_only_one_way_to_be_open() {
    let hosts = two_networks();
    // Which attempt is preferred depends on the endpoints' random ids.
    for _ in 0..8 {
        let mut a = hosts[0].open(&[("transports", "tcp"), ("iface", "eth0")], None);
        let mut b = hosts[1].open(&[("transports", "tcp"), ("iface", "fast0")], None);
        a.add(b.endpoint.address());
        b.add(a.endpoint.address());
        talk([a, b]);
    }
}

fn no_name_or_shared_address_of_an_interface_keeps_hosts_apart(transport: &str) {
    let (hosts, containers) = ([Host::new(), Host::new()], [Host::new(), Host::new()]);
    for (host, container) in hosts.iter().zip(&containers) {
        cable([host, container], "eth0", "172.17.0.");
        cable([host, container], "usb0", "169.254.0.");
    }
    // One of the other host's addresses leads to a container, where nothing answers.
    cable([&hosts[0], &containers[0]], "pods", "10.88.0.");
    cable([&containers[1], &hosts[1]], "pods", "10.88.0.");
    containers[0].filter("iifname pods drop");
    cable(hosts.each_ref(), "br-ex", "10.0.1.");
    let routes = talk(pair(&hosts, &[("transports", &format!("shm,{transport}"))]));
    assert!(routes.iter().all(|route| route.transport == transport), "{routes:?}");
}

fn either_family_is_enough_where_both_are_offered(transport: &str) {
    for dead in ["ip", "ip6"] {
        let hosts = two_hosts();
        cable(hosts.each_ref(), "eth1", "fd00:1::");
        hosts.iter().for_each(|host| host.filter(&format!("meta protocol {dead} drop")));
        talk(pair(&hosts, &[("transports", transport)]));
    }
}

fn interface_that_is_left_out_admits_nobody(transport: &str) {
    let hosts = two_hosts();
    cable(hosts.each_ref(), "eth1", "10.0.2.");
    cable(hosts.each_ref(), "public", "10.0.3.");
    let settings = [("transports", transport), ("key", "left out"), ("connect_timeout", "1s")];
    let mut server =
        hosts[1].open(&[&settings[..], &[("iface", "eth*")]].concat(), Some("0.0.0.0:7000"));
    for (address, is_admitted) in [("10.0.1.2:7000", true), ("10.0.3.2:7000", false)] {
        let mut client = hosts[0].open(&settings, None);
        client.add(address.parse().unwrap());
        let [sent, _] = both([&mut client, &mut server], |side, endpoint, peer| {
            side == 0 && endpoint.send(peer, 0, b"").is_ok()
        });
        assert_eq!(sent, is_admitted, "{address}");
    }
}

fn ipv6_alone_is_enough(transport: &str) {
    let hosts = [Host::new(), Host::new()];
    cable(hosts.each_ref(), "eth0", "fd00:1::");
    talk(pair(&hosts, &[("transports", transport)]));
}

fn firewall_needs_to_open_only_the_range_of_ports(transport: &str) {
    let hosts = two_hosts();
    for host in &hosts {
        host.filter("tcp flags syn / syn,ack tcp dport != 7000-7003 drop");
        host.filter("udp dport != 7000-7003 drop");
    }
    talk(pair(&hosts, &[("transports", transport), ("ports", "7000-7003")]));
}

#[test]
fn udp_takes_over_where_a_firewall_stops_tcp() {
    for verdict in ["reject with tcp reset", "reject", "drop"] {
        let hosts = two_hosts();
        hosts[1].filter(&format!("meta l4proto tcp {verdict}"));
        let mut nodes = pair(&hosts, &[("transports", "tcp,udp"), ("peer_timeout", "3s")]);
        both(nodes.each_mut(), |side, endpoint, peer| {
            let mut traffic = Traffic::default();
            match side {
                0 => traffic.send(endpoint, peer, 0..16),
                _ => traffic.expect(endpoint, PeerId::ANY, 0..16),
            }
            traffic.succeed(endpoint);
        });
        let route = nodes[0].endpoint.route(nodes[0].peer).unwrap();
        assert!(route.transport == "udp" && route.reason.contains("tcp could not"), "{route:?}");
    }
}

fn well_known_port_admits_another_host_only_with_the_key(transport: &str) {
    let attempt = |server_key, client_key| {
        let hosts = two_hosts();
        let settings = |key| [("transports", transport), ("connect_timeout", "3s"), ("key", key)];
        let mut server = hosts[1].open(&settings(server_key), Some("0.0.0.0:7000"));
        let mut client = hosts[0].open(&settings(client_key), None);
        client.add("10.0.1.2:7000".parse().unwrap());
        let [sent, _] = both([&mut client, &mut server], |side, endpoint, peer| {
            (side == 0).then(|| endpoint.send(peer, 0, b"").map_err(|error| error.kind()))
        });
        sent.unwrap()
    };
    assert_eq!(attempt("secret", "secret"), Ok(()));
    assert_eq!(attempt("secret", "guess"), Err(ErrorKind::Unreachable(Loss::Refused)));
    assert_eq!(attempt("secret", ""), Err(ErrorKind::Unreachable(Loss::Refused)));
    assert!(matches!(attempt("", "secret"), Err(ErrorKind::Unreachable(_))), "it is on loopback");
}

/// A thread with its own view of `/etc/hosts`, which the threads that it starts share.
fn with_hosts_file(file: &std::path::Path) {
    let source = std::ffi::CString::new(file.to_str().unwrap()).unwrap();
    let (private, null) = (libc::MS_REC | libc::MS_PRIVATE, std::ptr::null());
    // SAFETY: the strings are terminated, and only this thread's mounts change.
    unsafe {
        assert_eq!(libc::unshare(libc::CLONE_NEWNS), 0);
        assert_eq!(libc::mount(null, c"/".as_ptr(), null, private, null.cast()), 0);
        assert_eq!(
            libc::mount(source.as_ptr(), c"/etc/hosts".as_ptr(), null, libc::MS_BIND, null.cast()),
            0
        );
    }
}

#[test]
fn a_host_name_is_looked_up_again_after_a_loss_and_one_that_is_unknown_is_named() {
    let (hosts, moved) = (two_hosts(), Host::new());
    cable([&hosts[0], &moved], "eth1", "10.0.2.");
    let name = "store-0.store.a-long-namespace-of-this-test.svc.cluster.invalid";
    let settings = [("transports", "tcp"), ("key", "names"), ("connect_timeout", "1s")];
    let file = tempfile::NamedTempFile::new().unwrap();
    hosts[0].run(|| {
        with_hosts_file(file.path());
        let mut client = Endpoint::with_config(&config(&settings)).unwrap();
        let peer = client.add_peer(&format!("{name}:7000").parse().unwrap()).unwrap();
        let error = client.send(peer, 0, b"").unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unreachable(Loss::NoHost));
        assert!(error.to_string().contains(name), "{error}");
        for (host, ip) in [(&hosts[1], "10.0.1.2"), (&moved, "10.0.2.2")] {
            std::fs::write(file.path(), format!("{ip} {name}\n")).unwrap();
            let mut server = host.open(&settings, Some("0.0.0.0:7000"));
            client.send(peer, 0, b"").unwrap();
            server.endpoint.receive(PeerId::ANY, 0, &mut []).unwrap();
            client.post(Request::receive(peer, vec![0; 8])).unwrap();
            drop(server);
            assert_eq!(next(&mut client).status, Err(ErrorKind::PeerLost(Loss::HungUp)));
        }
    });
}
