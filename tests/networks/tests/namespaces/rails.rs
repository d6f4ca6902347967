//! Hosts that share two networks.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use selvedge::Protection;
use selvedge_networks::{PATIENCE, Traffic, exchange};

use crate::rig::{Host, both, cable, pair, two_hosts};

crate::on_each_transport!(link_moves_to_the_other_network_when_its_own_goes_dead);

fn two_networks() -> [Host; 2] {
    let hosts = two_hosts();
    cable(hosts.each_ref(), "eth1", "10.0.2.");
    hosts
}

fn link_moves_to_the_other_network_when_its_own_goes_dead(transport: &str) {
    let hosts = two_networks();
    let mut nodes = pair(&hosts, &[("transports", transport)]);
    for (round, dead) in (0..).zip(["eth0", "eth1", "eth0", "eth1"]) {
        let numbers = 200 * round..200 * round + 200;
        let traffic = both(nodes.each_mut(), |_, endpoint, peer| {
            let mut traffic = Traffic::default();
            traffic.send(endpoint, peer, numbers.clone());
            traffic.expect(endpoint, peer, numbers.start..numbers.start + 50);
            traffic.run(endpoint, 175);
            Mutex::new(traffic)
        });
        // In silence, and then with the carrier lost.
        match round {
            0 | 1 => hosts.iter().for_each(|host| host.filter(&format!("iifname {dead} drop"))),
            _ => drop(hosts[0].ip(&format!("link set dev {dead} down"))),
        }
        both(nodes.each_mut(), |side, endpoint, peer| {
            let mut traffic = traffic[side].lock().unwrap();
            traffic.expect(endpoint, peer, numbers.start + 50..numbers.end);
            traffic.succeed(endpoint);
        });
        hosts.iter().for_each(Host::unfilter);
        hosts[0].ip(&format!("link set dev {dead} up"));
    }
    assert!(nodes.iter_mut().all(|node| node.endpoint.next_loss().is_none()));
}

#[test]
fn a_closed_endpoint_delivers_its_last_message_by_the_other_network() {
    for dead in ["eth0", "eth1"] {
        let hosts = two_networks();
        let mut nodes = pair(&hosts, &[("transports", "tcp")]);
        both(nodes.each_mut(), |_, endpoint, peer| exchange(endpoint, peer, 0..8));
        hosts.iter().for_each(|host| host.filter(&format!("iifname {dead} drop")));
        let [mut a, mut b] = nodes;
        a.run(|endpoint, peer| endpoint.send(peer, 9, b"last").unwrap());
        hosts[0].run(move || drop(a));
        assert_eq!(b.run(|endpoint, peer| endpoint.receive(peer, 9, &mut [0; 8]).unwrap().len), 4);
    }
}

#[test]
fn a_refusal_at_an_address_that_was_never_the_peers_does_not_end_a_link() {
    let hosts = two_networks();
    let refuse = |host: &Host| host.filter("iifname eth1 tcp flags syn reject with tcp reset");
    hosts.iter().for_each(refuse);
    let mut nodes = pair(&hosts, &[("transports", "tcp")]);
    both(nodes.each_mut(), |_, endpoint, peer| exchange(endpoint, peer, 0..8));
    hosts.iter().for_each(|host| host.filter("iifname eth0 drop"));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            std::thread::sleep(Duration::from_secs(4));
            hosts.iter().for_each(Host::unfilter);
        });
        both(nodes.each_mut(), |_, endpoint, peer| exchange(endpoint, peer, 8..16));
    });
    assert!(nodes.iter_mut().all(|node| node.endpoint.next_loss().is_none()));
}

#[test]
fn long_transfers_take_both_networks_and_clear_ones_only_those_that_are_trusted() {
    for (trusted, rails) in [("none", 2), ("eth*", 2), ("eth1", 1)] {
        let hosts = two_networks();
        hosts
            .iter()
            .for_each(|host| ["eth0", "eth1"].into_iter().for_each(|it| host.limit(it, "100mbit")));
        let mut nodes = pair(&hosts, &[("transports", "tcp"), ("trusted", trusted)]);
        let (began, mut first) = (Instant::now(), 0);
        let busy = || ["eth0", "eth1"].map(|name| hosts[0].bytes_sent(name) > 1 << 20);
        while began.elapsed() < Duration::from_secs(1) || (rails == 2 && busy() != [true; 2]) {
            assert!(began.elapsed() < PATIENCE, "one network stays idle");
            both(nodes.each_mut(), |_, endpoint, peer| {
                exchange(endpoint, peer, first..first + 100)
            });
            first += 100;
        }
        let route = nodes[0].endpoint.route(nodes[0].peer).unwrap();
        let protection =
            if trusted == "none" { Protection::Encrypted } else { Protection::Trusted };
        assert_eq!(
            (route.rails, route.protection, busy()),
            (rails, protection, [rails == 2, true])
        );
    }
}
