//! Two hosts a long way apart: network namespaces, joined by a relay that holds every packet back.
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

/// Jumbo frames, so that the relay leaves the cores to what is measured.
const MTU: usize = 9000;
const DEVICE: &str = "path0";

pub struct Host {
    namespace: File,
    pub ip: &'static str,
}

impl Host {
    /// A host, and the far side of its network device.
    fn new(ip: &'static str) -> io::Result<(Self, File)> {
        let make = move || {
            // SAFETY: the call takes no pointer, and changes only this thread.
            check(unsafe { libc::unshare(libc::CLONE_NEWNET) })?;
            let device = open_device()?;
            run_ip("link set lo up")?;
            run_ip(&format!("address add dev {DEVICE} {ip}/24"))?;
            run_ip(&format!("link set dev {DEVICE} mtu {MTU} txqueuelen 10000 up"))?;
            Ok((Self { namespace: File::open("/proc/thread-self/ns/net")?, ip }, device))
        };
        thread::spawn(make).join().expect("making a host does not panic")
    }

    /// Moves the calling thread to this host.
    pub fn enter(&self) {
        // SAFETY: the call takes no pointer, and changes only this thread.
        check(unsafe { libc::setns(self.namespace.as_raw_fd(), libc::CLONE_NEWNET) })
            .expect("a namespace of this process can be entered");
    }
}

/// Two hosts with this round trip between them. The relay ends with the process.
pub fn hosts(round_trip: Duration) -> io::Result<[Host; 2]> {
    let ((near, one), (far, other)) = (Host::new("10.0.1.1")?, Host::new("10.0.1.2")?);
    for (from, to) in [(one.try_clone()?, other.try_clone()?), (other, one)] {
        thread::spawn(move || relay(&from, &to, round_trip / 2));
    }
    Ok([near, far])
}

fn relay(mut from: &File, mut to: &File, delay: Duration) {
    let (mut packets, mut spare) = (VecDeque::<(Instant, usize, Vec<u8>)>::new(), Vec::new());
    loop {
        let now = Instant::now();
        while packets.front().is_some_and(|&(due, ..)| due <= now) {
            let Some((_, len, bytes)) = packets.pop_front() else { break };
            // A packet that the device refuses is lost, as on a wire.
            let _ = to.write(&bytes[..len]);
            spare.push(bytes);
        }
        let mut bytes = spare.pop().unwrap_or_else(|| vec![0; MTU]);
        if let Ok(len) = from.read(&mut bytes) {
            packets.push_back((Instant::now() + delay, len, bytes));
        } else {
            spare.push(bytes);
            let due = packets.front().map_or(now + delay, |&(due, ..)| due);
            await_packet(from, due.saturating_duration_since(Instant::now()));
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

fn run_ip(words: &str) -> io::Result<()> {
    let status = Command::new("ip").args(words.split(' ')).status()?;
    status.success().then_some(()).ok_or_else(|| io::Error::other(format!("`ip {words}` failed")))
}

fn check(result: libc::c_int) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
