//! Tests that add and break Soft-RoCE devices, and so run only in the rig's own guest.

#[path = "device/node.rs"]
#[expect(dead_code, reason = "the device tests use the rest")]
mod node;

use std::fs::File;
use std::io::Read;
use std::os::fd::FromRawFd;
use std::process::Command;
use std::sync::Mutex;
use std::time::Duration;

use node::{Node, PORT, open, settings, until};
use selvedge::{Config, Endpoint, PeerId, Protection, Request};
use selvedge_core::Loss;
use selvedge_linux::{Backend, Timeouts, net};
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

/// What the user is told by default: the log's errors.
struct Reports(Mutex<Vec<String>>);

impl Reports {
    fn start() -> &'static Self {
        static REPORTS: Reports = Reports(Mutex::new(Vec::new()));
        let _ = log::set_logger(&REPORTS);
        log::set_max_level(log::LevelFilter::Error);
        REPORTS.0.lock().unwrap().clear();
        &REPORTS
    }

    fn count(&self, words: &[&str]) -> usize {
        let lines = self.0.lock().unwrap();
        lines.iter().filter(|line| words.iter().all(|word| line.contains(word))).count()
    }
}

impl log::Log for Reports {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        eprintln!("{}", record.args());
        self.0.lock().unwrap().push(record.args().to_string());
    }

    fn flush(&self) {}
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

/// Sends 20,000 bytes over a new link, and returns the transport that carried them.
fn exchange(client: &mut Endpoint, server: &mut Endpoint) -> &'static str {
    let peer = client.add_peer(&server.address()).unwrap();
    client.post(Request::send(peer, vec![9; 20_000])).unwrap();
    server.post(Request::receive(PeerId::ANY, vec![0; 20_000])).unwrap();
    let pause = Some(Duration::from_millis(1));
    let (mut sent, mut received) = (None, None);
    until(|| {
        sent = sent.take().or(client.wait(pause));
        received = received.take().or(server.wait(pause));
        Some(()).filter(|()| sent.is_some() && received.is_some())
    });
    let (sent, received) = (sent.unwrap(), received.unwrap());
    assert_eq!((sent.status, received.status, received.len), (Ok(()), Ok(()), 20_000));
    let transport = client.route(peer).unwrap().transport;
    client.remove_peer(peer).unwrap();
    until(|| {
        client
            .wait(pause)
            .map(drop)
            .or(server.wait(pause).map(drop))
            .or(server.next_loss().map(drop))
    });
    transport
}

fn endpoint(device: &str, mtu: &str) -> Endpoint {
    let mut config = Config::from_env().unwrap();
    for (name, value) in [("transports", "verbs,tcp"), ("verbs_device", device), ("verbs_mtu", mtu)]
    {
        config.set(name, value).unwrap();
    }
    Endpoint::with_config(&config).unwrap()
}

#[test]
fn a_switch_with_a_small_mtu_is_found_once_and_tcp_carries_the_work() {
    // Two switches with a narrow trunk: Soft-RoCE spins for ever if its own interface drops a packet.
    shell(
        "ip link add trunk5 mtu 1500 type veth peer name trunk6 mtu 1500
         for n in 5 6; do
             ip link add switch$n type bridge; ip link set switch$n up
             ip link add rig$n mtu 9000 type veth peer name port$n mtu 9000
             ip link set port$n master switch$n up; ip link set trunk$n master switch$n up
             echo 1 > /proc/sys/net/ipv4/conf/rig$n/accept_local
             echo 1 > /proc/sys/net/ipv4/conf/rig$n/arp_ignore
             ip address add 203.0.113.$n/24 dev rig$n; ip link set rig$n up
             rdma link add rxe$n type rxe netdev rig$n
         done",
    );
    until(|| open_device(5).and(open_device(6)).ok());
    let reports = Reports::start();
    let [mut client, mut server] = ["rxe5", "rxe6"].map(|device| endpoint(device, "1024"));
    assert_eq!(exchange(&mut client, &mut server), "verbs");

    let [mut client, mut server] = ["rxe5", "rxe6"].map(|device| endpoint(device, "auto"));
    assert_eq!(exchange(&mut client, &mut server), "tcp");
    let packets = || {
        // The kernel keeps a counter's value for 10 ms.
        std::thread::sleep(Duration::from_millis(50));
        std::fs::read_to_string("/sys/class/infiniband/rxe5/ports/1/hw_counters/sent_pkts").unwrap()
    };
    let before = packets();
    assert_eq!(exchange(&mut client, &mut server), "tcp");
    assert_eq!(packets(), before, "the path was probed again");
    assert_eq!(reports.count(&["rxe5", "packets of 4096 bytes", "SELVEDGE_VERBS_MTU"]), 1);
}

#[test]
fn links_made_after_the_address_has_changed_use_the_new_gid() {
    add_device(4);
    let [mut near, mut far] = [(); 2].map(|()| Node::on(open_device(4).unwrap()));
    let reports = Reports::start();
    shell("ip address add 198.51.100.44/32 dev rig4; ip address del 198.51.100.4/32 dev rig4");
    for node in [&mut near, &mut far] {
        node.until(|node| node.verbs.device().to_string().contains("198.51.100.44").then_some(()));
    }
    let (link, _) = near.connect(&mut far);
    near.check(link, &mut far);
    assert_eq!(reports.count(&["rxe4", "198.51.100.44"]), 2);
}

#[test]
fn a_port_that_goes_down_is_reported_and_passed_over_until_it_is_back() {
    add_device(7);
    let [mut near, mut far] = [(); 2].map(|()| Node::on(open_device(7).unwrap()));
    let (reports, address) = (Reports::start(), far.address);
    shell("ip link set rig7 down");
    near.until(|near| near.verbs.reaches(PORT, &address).err());
    assert_eq!(reports.count(&["port 1 of rxe7 is down"]), 1);
    shell("ip link set rig7 up");
    for node in [&mut near, &mut far] {
        node.until(|node| {
            let is_back = node.verbs.device().to_string().contains("198.51.100.7");
            node.verbs.reaches(PORT, &address).ok().filter(|()| is_back)
        });
    }
    let (link, _) = near.connect(&mut far);
    near.check(link, &mut far);
}

#[test]
fn a_capture_holds_no_payload_or_tag_unless_the_fabric_is_trusted() {
    const TAG: u64 = 0x5ec2_e77a_6123_4567;
    shell(
        "ip link add rig8 type veth peer name rig9
         for n in 8 9; do
             echo 1 > /proc/sys/net/ipv4/conf/rig$n/accept_local
             echo 1 > /proc/sys/net/ipv4/conf/rig$n/arp_ignore
             ip address add 198.18.0.$n/24 dev rig$n; ip link set rig$n up
             rdma link add rxe$n type rxe netdev rig$n
         done",
    );
    until(|| open_device(8).and(open_device(9)).ok());
    for (trusted, is_clear) in
        [("none", false), ("lo,rxe8", false), ("rxe8,rig9", true), ("198.18.0.0/24", true)]
    {
        let every_protocol = (libc::ETH_P_ALL as u16).to_be().into();
        // SAFETY: the call returns a new descriptor.
        let mut tap = unsafe {
            let fd =
                libc::socket(libc::AF_PACKET, libc::SOCK_RAW | libc::SOCK_NONBLOCK, every_protocol);
            assert!(fd >= 0, "cannot capture: {}", std::io::Error::last_os_error());
            File::from_raw_fd(fd)
        };
        let [mut client, mut server] = ["rxe8", "rxe9"].map(|device| {
            let config = Config::from_env().unwrap().with("transports", "verbs").unwrap();
            let config = config.with("verbs_device", device).unwrap();
            Endpoint::with_config(&config.with("trusted", trusted).unwrap()).unwrap()
        });
        let (peer, payload) =
            (client.add_peer(&server.address()).unwrap(), b"for the two of them alone");
        client.send(peer, TAG, payload).unwrap();
        server.receive(PeerId::ANY, TAG, &mut [0; 64]).unwrap();
        let protection = if is_clear { Protection::Trusted } else { Protection::Encrypted };
        assert_eq!(client.route(peer).unwrap().protection, protection, "{trusted}");
        let (mut capture, mut packet) = (Vec::<u8>::new(), [0; 2048]);
        while let Ok(len) = tap.read(&mut packet) {
            capture.extend(&packet[..len]);
        }
        for secret in [&payload[..], &TAG.to_le_bytes()] {
            assert_eq!(capture.windows(secret.len()).any(|it| it == secret), is_clear, "{trusted}");
        }
    }
}
