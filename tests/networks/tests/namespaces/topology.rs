//! Several networks, firewalls and IPv6.

use selvedge::{ErrorKind, Loss, PeerId};
use selvedge_networks::{Traffic, exchange};

use crate::rig::{Host, Node, both, cable, pair, two_hosts};

crate::on_each_transport!(
    unreachable_network_is_named_and_the_setting_avoids_it,
    link_that_is_down_is_named_and_works_once_it_is_up,
    container_bridge_is_skipped_by_default,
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

fn unreachable_network_is_named_and_the_setting_avoids_it(transport: &str) {
    let hosts = two_networks();
    let brief = [("transports", transport), ("peer_timeout", "1s"), ("connect_timeout", "1s")];
    let [mut a, _b] = pair(&hosts, &brief);
    let error = a.run(|endpoint, peer| endpoint.send(peer, 0, b"")).unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::Unreachable(_)), "{error}");
    assert!(error.to_string().contains("10.0.1.2"), "{error}");
    for iface in ["^eth0", "Fast*", " 10.0.2.0/24 ", "ib0, fast0, eth0"] {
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

fn container_bridge_is_skipped_by_default(transport: &str) {
    let (hosts, containers) = ([Host::new(), Host::new()], [Host::new(), Host::new()]);
    for (host, container) in hosts.iter().zip(&containers) {
        cable([host, container], "docker0", "172.17.0.");
        cable([host, container], "usb0", "169.254.0.");
    }
    cable(hosts.each_ref(), "eth0", "10.0.1.");
    let routes = talk(pair(&hosts, &[("transports", &format!("shm,{transport}"))]));
    assert!(routes.iter().all(|route| route.transport == transport), "{routes:?}");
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
