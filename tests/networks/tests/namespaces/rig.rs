//! Hosts as network namespaces, and the cables and firewalls between them.
//!
//! A namespace has no name, and lives only as long as its [`Host`] and its sockets. Threads enter
//! it one by one, so nothing here changes or reaches the machine's own network.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use selvedge::{Address, Endpoint, PeerId};
use selvedge_networks::{config, serve_until};

pub struct Host(File);

impl Host {
    pub fn new() -> Self {
        let make = || {
            // SAFETY: the call takes no pointer, and changes only this thread.
            let made = unsafe { libc::unshare(libc::CLONE_NEWNET) };
            assert_eq!(made, 0, "cannot make a namespace: {}", std::io::Error::last_os_error());
            File::open("/proc/thread-self/ns/net").unwrap()
        };
        let host = Self(std::thread::spawn(make).join().unwrap());
        host.ip("link set lo up");
        host.nft("add table inet rig");
        host.nft("add chain inet rig arriving { type filter hook input priority 0; }");
        host
    }

    /// Runs `work` on this host.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let enter_and_work = || {
            // SAFETY: the call takes no pointer, and changes only this thread.
            assert_eq!(unsafe { libc::setns(self.0.as_raw_fd(), libc::CLONE_NEWNET) }, 0);
            work()
        };
        let result = std::thread::scope(|scope| scope.spawn(enter_and_work).join());
        result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    fn command(&self, program: &str, words: &str) -> String {
        let output = self.run(|| Command::new(program).args(words.split(' ')).output()).unwrap();
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{program} {words}: {complaint}");
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn ip(&self, words: &str) -> String {
        self.command("ip", words)
    }

    /// Limits how fast an interface sends.
    pub fn limit(&self, name: &str, rate: &str) {
        self.command(
            "tc",
            &format!("qdisc add dev {name} root tbf rate {rate} burst 64k latency 20ms"),
        );
    }

    pub fn bytes_sent(&self, name: &str) -> u64 {
        let table = self.run(|| std::fs::read_to_string("/proc/thread-self/net/dev")).unwrap();
        let line = table.lines().find_map(|it| it.trim().strip_prefix(name)?.strip_prefix(':'));
        line.unwrap().split_whitespace().nth(8).unwrap().parse().unwrap()
    }

    fn nft(&self, words: &str) -> String {
        self.command("nft", words)
    }

    /// Adds a firewall rule for arriving packets.
    pub fn filter(&self, rule: &str) {
        self.nft(&format!("add rule inet rig arriving {rule}"));
    }

    /// Removes the rules, of which one with a counter must have had something to do.
    pub fn unfilter(&self) {
        let rules = self.nft("list chain inet rig arriving");
        assert!(!rules.contains("packets 0 "), "no packet met the fault: {rules}");
        self.nft("flush chain inet rig arriving");
    }

    /// Opens an endpoint on this host.
    pub fn open(&self, settings: &[(&str, &str)], well_known: Option<&str>) -> Node<'_> {
        let endpoint = self.run(|| match well_known {
            Some(address) => Endpoint::listen(&config(settings), &address.parse().unwrap()),
            None => Endpoint::with_config(&config(settings)),
        });
        Node { host: self, endpoint: endpoint.unwrap(), peer: PeerId::ANY }
    }
}

/// Joins two hosts by a cable. Its ends have this name, and addresses that end in 1 and 2.
pub fn cable(hosts: [&Host; 2], name: &str, subnet: &str) {
    let far = format!("/proc/{}/fd/{}", std::process::id(), hosts[1].0.as_raw_fd());
    hosts[0].ip(&format!("link add name {name} type veth peer name {name} netns {far}"));
    for (host, number) in hosts.into_iter().zip(1..) {
        let length = if subnet.contains(':') { "64 nodad" } else { "24" };
        host.ip(&format!("address add dev {name} {subnet}{number}/{length}"));
        // Without segmentation offload, so that a loss is of one packet, as on a wire.
        host.ip(&format!("link set dev {name} gso_max_segs 1 up"));
    }
    for host in hosts {
        let is_up = |_| {
            std::thread::sleep(std::time::Duration::from_millis(10));
            host.ip(&format!("link show dev {name}")).contains("state UP")
        };
        assert!((0..3000).any(is_up), "{name} did not come up");
    }
}

/// Two hosts on one network, at 10.0.1.1 and 10.0.1.2.
pub fn two_hosts() -> [Host; 2] {
    let hosts = [Host::new(), Host::new()];
    cable(hosts.each_ref(), "eth0", "10.0.1.");
    hosts
}

/// Drops every packet between the hosts, and tells neither.
pub fn partition(hosts: &[Host; 2]) {
    hosts.iter().for_each(|host| host.filter("iifname != lo drop"));
}

pub fn heal(hosts: &[Host; 2]) {
    hosts.iter().for_each(Host::unfilter);
}

/// An endpoint on its host, with one peer.
pub struct Node<'a> {
    host: &'a Host,
    pub endpoint: Endpoint,
    pub peer: PeerId,
}

impl Node<'_> {
    pub fn add(&mut self, address: Address) {
        self.peer = self.endpoint.add_peer(&address).unwrap();
    }

    pub fn run<T: Send>(&mut self, work: impl FnOnce(&mut Endpoint, PeerId) -> T + Send) -> T {
        self.host.run(|| work(&mut self.endpoint, self.peer))
    }
}

/// An endpoint on each host, each with the other as its peer.
pub fn pair<'a>(hosts: &'a [Host; 2], settings: &[(&str, &str)]) -> [Node<'a>; 2] {
    let [mut a, mut b] = hosts.each_ref().map(|host| host.open(settings, None));
    a.add(b.endpoint.address());
    b.add(a.endpoint.address());
    [a, b]
}

/// Runs `work` on both nodes at once, with each one's place. The first to finish keeps making
/// progress until the other has.
pub fn both<T: Send>(
    nodes: [&mut Node<'_>; 2],
    work: impl Fn(usize, &mut Endpoint, PeerId) -> T + Sync,
) -> [T; 2] {
    let finished = [AtomicBool::new(false), AtomicBool::new(false)];
    let side = |place: usize, node: &mut Node<'_>| {
        node.run(|endpoint, peer| {
            let attempt = std::panic::AssertUnwindSafe(|| work(place, endpoint, peer));
            let result = std::panic::catch_unwind(attempt);
            finished[place].store(true, Ordering::Relaxed);
            serve_until(endpoint, &finished[1 - place]);
            result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    };
    let [a, b] = nodes;
    std::thread::scope(|scope| {
        let other = scope.spawn(|| side(1, b));
        [side(0, a), other.join().unwrap()]
    })
}
