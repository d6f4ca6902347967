//! Two hosts, which are network namespaces, joined by a relay that holds packets back or by cables.
//!
//! The namespaces have no names and no other link, so nothing reaches the machine's own network.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

const DEVICE: &str = "path0";
/// The second host's address.
pub const FAR: &str = "10.0.1.2";

pub struct Host(File);

impl Host {
    pub fn new() -> io::Result<Self> {
        let make = || {
            // SAFETY: the call takes no pointer, and changes only this thread.
            check(unsafe { libc::unshare(libc::CLONE_NEWNET) })?;
            run("ip link set lo up").and_then(|()| File::open("/proc/thread-self/ns/net"))
        };
        thread::spawn(make).join().expect("making a host does not panic").map(Self)
    }

    /// Moves the calling thread to this host.
    pub fn enter(&self) {
        // SAFETY: the call takes no pointer, and changes only this thread.
        check(unsafe { libc::setns(self.0.as_raw_fd(), libc::CLONE_NEWNET) })
            .expect("a namespace of this process can be entered");
    }
}

/// What a relay does to packets, each way.
#[derive(Clone, Copy)]
pub struct Relay {
    /// Jumbo frames leave the cores to what is measured.
    pub mtu: usize,
    pub delay: Duration,
    /// How much later still one packet in a hundred comes.
    pub late: Option<Duration>,
}

/// Two hosts with a relay between them, which ends with the process.
pub fn relayed(relay: Relay) -> io::Result<[Host; 2]> {
    let (hosts, mut devices) = ([Host::new()?, Host::new()?], Vec::new());
    for (host, number) in hosts.iter().zip(1..) {
        host.enter();
        devices.push(open_device()?);
        run(&format!("ip address add dev {DEVICE} 10.0.1.{number}/24"))?;
        run(&format!("ip link set dev {DEVICE} mtu {} txqueuelen 10000 up", relay.mtu))?;
    }
    for side in [0, 1] {
        let (from, to) = (devices[side].try_clone()?, devices[1 - side].try_clone()?);
        thread::spawn(move || relay.run(&from, &to));
    }
    Ok(hosts)
}

/// Two hosts on the networks `rail1` and `rail2`, each limited to `rate`.
pub fn cabled(rate: &str) -> io::Result<[Host; 2]> {
    let hosts = [Host::new()?, Host::new()?];
    let far = format!("/proc/{}/fd/{}", std::process::id(), hosts[1].0.as_raw_fd());
    for rail in [1, 2] {
        hosts[0].enter();
        run(&format!("ip link add rail{rail} type veth peer name rail{rail} netns {far}"))?;
        for (host, number) in hosts.iter().zip(1..) {
            host.enter();
            run(&format!("ip address add dev rail{rail} 10.0.{rail}.{number}/24"))?;
            run(&format!("ip link set dev rail{rail} up"))?;
            run(&format!(
                "tc qdisc add dev rail{rail} root tbf rate {rate} burst 256k latency 20ms"
            ))?;
        }
    }
    Ok(hosts)
}

impl Relay {
    fn run(self, mut from: &File, mut to: &File) {
        // Those on time and those that are late, each in the order in which they are due.
        let mut queues = [(); 2].map(|()| VecDeque::<(Instant, usize, Vec<u8>)>::new());
        let (mut spare, mut count) = (Vec::new(), 0u32);
        loop {
            let now = Instant::now();
            for queue in &mut queues {
                while queue.front().is_some_and(|&(due, ..)| due <= now) {
                    let Some((_, len, bytes)) = queue.pop_front() else { break };
                    // A packet that the device refuses is lost, as on a wire.
                    let _ = to.write(&bytes[..len]);
                    spare.push(bytes);
                }
            }
            let mut bytes = spare.pop().unwrap_or_else(|| vec![0; self.mtu]);
            if let Ok(len) = from.read(&mut bytes) {
                count = count.wrapping_add(1);
                let late = self.late.filter(|_| count.is_multiple_of(100));
                let due = Instant::now() + self.delay + late.unwrap_or_default();
                queues[usize::from(late.is_some())].push_back((due, len, bytes));
            } else {
                spare.push(bytes);
                let due = queues.iter().filter_map(|queue| Some(queue.front()?.0)).min();
                let due = due.unwrap_or(now + Duration::from_secs(60));
                await_packet(from, due.saturating_duration_since(Instant::now()));
            }
        }
    }
}

fn await_packet(device: &File, most: Duration) {
    let mut wanted = libc::pollfd { fd: device.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    let most = libc::timespec { tv_sec: most.as_secs() as _, tv_nsec: most.subsec_nanos() as _ };
    // SAFETY: both structures outlive the call.
    unsafe { libc::ppoll(&mut wanted, 1, &most, std::ptr::null()) };
}

fn open_device() -> io::Result<File> {
    let mut options = File::options();
    let device =
        options.read(true).write(true).custom_flags(libc::O_NONBLOCK).open("/dev/net/tun")?;
    // SAFETY: all zeros is a valid request.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name.iter_mut().zip(DEVICE.bytes()).for_each(|(to, byte)| *to = byte as _);
    request.ifr_ifru.ifru_flags = (libc::IFF_TUN | libc::IFF_NO_PI) as _;
    // SAFETY: `request` is the structure that this call takes, and outlives it.
    check(unsafe { libc::ioctl(device.as_raw_fd(), libc::TUNSETIFF, &mut request) })?;
    Ok(device)
}

fn run(line: &str) -> io::Result<()> {
    let mut words = line.split(' ');
    let status = Command::new(words.next().unwrap_or_default()).args(words).status()?;
    status.success().then_some(()).ok_or_else(|| io::Error::other(format!("`{line}` failed")))
}

fn check(result: libc::c_int) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
