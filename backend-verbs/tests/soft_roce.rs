//! Tests that add and break Soft-RoCE devices, and so run only in the rig's own guest.

#[path = "device/node.rs"]
#[expect(dead_code, reason = "the device tests use the rest")]
mod node;

use std::process::Command;
use std::time::Duration;

use node::{Node, open, settings, until};
use selvedge::{Config, Endpoint, PeerId};
use selvedge_core::Loss;
use selvedge_linux::{Timeouts, net};
use selvedge_verbs::Verbs;

fn shell(script: &str) {
    let in_guest = std::fs::read_to_string("/sys/class/infiniband/rxe0/parent");
    assert_eq!(in_guest.unwrap_or_default(), "rig0\n", "run this with `cargo xtask hil verbs`");
    assert!(Command::new("timeout").args(["60", "sh", "-ec", script]).status().unwrap().success());
}

/// Makes the device `rxeN`, on an interface of its own that leads nowhere.
fn add_device(n: u8) {
    shell(&format!(
        "ip link add rig{n} type dummy; ip address add 198.51.100.{n}/32 dev rig{n}
         ip link set rig{n} up; rdma link add rxe{n} type rxe netdev rig{n}"
    ));
}

fn open_device(n: u8) -> std::io::Result<Verbs> {
    let mut settings = settings(8);
    settings.choice.device = Some(format!("rxe{n}"));
    open(&settings)
}

#[test]
fn the_gid_and_the_mtu_are_found_by_query() {
    let chosen = open_device(0).unwrap().device().to_string();
    assert_eq!(chosen, "rxe0 port 1, RoCE, GID 1 (::ffff:192.0.2.1), MTU 4096");
}

#[test]
fn a_port_that_is_down_is_named() {
    add_device(1);
    assert!(open_device(1).is_ok());
    shell("ip link set rig1 down");
    let message = until(|| open_device(1).err()).to_string();
    assert!(message.starts_with("port 1 of rxe1 is down: check"), "{message}");
}

#[test]
fn a_peer_on_another_fabric_is_lost_before_its_link_opens() {
    add_device(2);
    let (mut near, mut far) =
        (Node::on(open_device(0).unwrap()), Node::on(open_device(2).unwrap()));
    let link = near.dial(&far.address);
    let lost = near.until(|near| {
        far.poll();
        assert!(near.open.is_empty() && far.open.is_empty());
        std::thread::sleep(Duration::from_millis(1));
        near.lost.pop()
    });
    // The other side may be the first to give up.
    assert!(lost == (link, Loss::NoRoute) || lost == (link, Loss::HungUp), "{lost:?}");
    far.until(|far| (far.verbs.usage().queue_pairs == 0).then_some(()));
    assert!(far.lost.is_empty());
}

#[test]
fn a_host_that_vanishes_is_lost_and_can_be_dialled_when_it_is_back() {
    let [mut near, mut far] = [(); 2].map(|()| {
        let mut timeouts = Timeouts::default();
        timeouts.peer = Duration::from_secs(3);
        let (role, network) = (net::Role::Verbs, net::Settings::loopback());
        Node::on(Verbs::open(&settings(8), role, network, timeouts).unwrap())
    });
    let (link, _) = near.connect(&mut far);
    near.check(link, &mut far);
    shell("ip link set lo down");
    let lost = [&mut near, &mut far].map(|node| {
        node.until(|node| {
            std::thread::sleep(Duration::from_millis(1));
            node.lost.pop()
        })
    });
    shell("ip link set lo up");
    assert_eq!(lost.map(|(_, loss)| loss), [Loss::Silent; 2]);
    let (link, _) = near.connect(&mut far);
    near.check(link, &mut far);
}

#[test]
fn the_host_library_prefers_verbs_and_falls_back_when_the_fabrics_differ() {
    add_device(3);
    for (device, transport) in [("rxe0", "verbs"), ("rxe3", "tcp")] {
        let [mut client, mut server] = ["rxe0", device].map(|device| {
            let config = Config::from_env().unwrap().with("transports", "verbs,tcp").unwrap();
            Endpoint::with_config(&config.with("verbs_device", device).unwrap()).unwrap()
        });
        let peer = client.add_peer(&server.address()).unwrap();
        let server = std::thread::spawn(move || {
            server.receive(PeerId::ANY, 1, &mut [0; 8]).map(|message| (message.len, server))
        });
        client.send(peer, 1, b"hello").unwrap();
        assert_eq!(client.route(peer).unwrap().transport, transport);
        drop(client);
        assert_eq!(server.join().unwrap().unwrap().0, 5);
    }
}
