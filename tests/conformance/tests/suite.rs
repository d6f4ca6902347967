//! The suite on every transport that needs nothing but Linux.

use std::process::ExitCode;

use selvedge::TransportKind::{Shm, Tcp, Udp};
use selvedge_conformance::{Configuration, loopback_port};

fn shared_memory() -> [Configuration; 3] {
    let mut attaching = Configuration::new("shm", |config, _| config.transports = vec![Shm]);
    let mut segments = Configuration::new("shm-segments", |config, _| {
        (config.transports, config.shm.cross_memory) = (vec![Shm], false);
    });
    let mut shareable = Configuration::new("shm-shareable", attaching.configure);
    (attaching.heavy, segments.heavy, shareable.shareable_buffers) = (true, true, true);
    // Elsewhere, the mapping of a stopped peer is only read.
    shareable.leases = cfg!(target_arch = "x86_64");
    [attaching, segments, shareable].map(|mut configuration| {
        configuration.shared_memory = true;
        configuration
    })
}

fn sockets() -> [Configuration; 3] {
    let tcp = Configuration::new("tcp", |config, _| config.transports = vec![Tcp]);
    let udp = Configuration::new("udp", |config, _| config.transports = vec![Udp]);
    // The first process reaches the odd ones by TCP, and the even ones by shared memory.
    let mixed = Configuration::new("mixed", |config, n| {
        config.transports = if n & 1 == 0 { vec![Shm, Tcp] } else { vec![Tcp] };
    });
    [tcp, udp, mixed].map(|mut configuration| {
        (configuration.well_known, configuration.heavy) = (loopback_port, true);
        configuration
    })
}

fn main() -> ExitCode {
    selvedge_conformance::run(shared_memory().into_iter().chain(sockets()).collect())
}
