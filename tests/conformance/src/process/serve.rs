//! An agent's life as a Linux process. It sleeps whenever the library says that it may, so every
//! case also checks that no wake-up is lost.

use std::io::{Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use selvedge::raw::{self, Span};
use selvedge::{Address, Config, EndpointId, ErrorKind, Memory};
use selvedge_agent::{Agent, Home, RECORD_BYTES, Record, Step};

use super::requests::Requests;
use super::{Setup, confine, memory};
use crate::configuration::{Configuration, is_emulated};

const MEMORY_BYTES: u64 = 192 << 20;

struct Host {
    domain: raw::Domain,
    requests: Requests,
}

impl Home for Host {
    type Transport = raw::Transports;

    fn engine(&mut self) -> (&mut selvedge_core::Domain<'static>, &mut raw::Transports) {
        self.domain.parts()
    }

    fn progress(&mut self) -> bool {
        self.requests.polls += 1;
        self.domain.progress().worked
    }

    fn now(&self) -> u64 {
        raw::now()
    }

    fn open(&mut self) -> Result<EndpointId, ErrorKind> {
        self.domain.open_endpoint()
    }

    fn enable(&mut self, id: EndpointId, name: Option<Address>) -> Result<Address, ErrorKind> {
        name.map(|name| self.domain.set_name(id, &name)).transpose()?;
        self.domain.enable(id).map_err(|error| error.kind())?;
        self.domain.address(id)
    }

    fn close(&mut self, endpoint: EndpointId) -> Result<(), ErrorKind> {
        self.domain.close_endpoint(endpoint, true)
    }

    fn special(&mut self, request: u8, argument: u64) -> Result<u64, ErrorKind> {
        self.requests.answer(request, argument)
    }
}

/// The settings of one of a case's domains. The environment has no say.
pub(crate) fn config(configuration: &Configuration, setup: &Setup) -> Config {
    let mut config = Config::default().with("iface", "lo").expect("`lo` names an interface");
    config.transports.clear();
    // Agents are woken by commands, and by each other, on cores that may be crowded.
    config.spin = Duration::ZERO;
    config.timeouts.peer *= configuration.slowness;
    config.timeouts.connect *= configuration.slowness;
    config.timeouts.linger *= configuration.slowness;
    (configuration.configure)(&mut config, setup.number);
    config.limits = setup.limits.unwrap_or(config.limits);
    let time = |millis: u32| Duration::from_millis(millis.into()) * configuration.slowness;
    config.timeouts.connect = setup.connect_millis.map_or(config.timeouts.connect, time);
    config.timeouts.linger = setup.linger_millis.map_or(config.timeouts.linger, time);
    config
}

fn memory_for(configuration: &Configuration, setup: &Setup) -> Span {
    // Verbs pins shareable memory whole, which is slow under an emulator.
    let len = setup.memory.unwrap_or(if is_emulated() { MEMORY_BYTES / 4 } else { MEMORY_BYTES });
    if setup.folded {
        memory::folded(len)
    } else if configuration.shareable_buffers {
        let memory = Box::leak(Memory::shareable(len as usize).expect("it should be made").into());
        let start = std::ptr::with_exposed_provenance_mut(Memory::address(memory) as usize);
        // SAFETY: the memory is leaked, and lends out no reference.
        unsafe { Span::new(start, len as usize) }
    } else {
        memory::private(len)
    }
}

/// The next command. The process ends when the suite hangs up.
fn read(mut channel: &UnixStream) -> Record {
    let mut record = [0; RECORD_BYTES];
    channel.read_exact(&mut record).unwrap_or_else(|_| std::process::exit(0));
    record
}

/// Serves the suite, which is at the other end of standard input.
pub(crate) fn serve(configuration: &Configuration) -> ! {
    // SAFETY: nothing else in this process uses standard input.
    let channel = unsafe { UnixStream::from_raw_fd(0) };
    let setup: Setup = selvedge_agent::decode(&read(&channel)).expect("the setup comes first");
    confine::confine(&setup);
    // SAFETY: the memory is never unmapped.
    let mut agent = unsafe { Agent::new(memory_for(configuration, &setup)) };
    let requests = Requests::new();
    // SAFETY: neither the agent nor `Host` moves the engine out.
    let domain = unsafe { raw::Domain::new(&config(configuration, &setup)) };
    let mut host = Host { domain: domain.expect("the domain should open"), requests };
    (configuration.prepare)(&mut host.domain);
    let Some(stack) = setup.stack else { obey(&mut agent, &mut host, &channel) };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(stack as usize);
        let spawned = thread.spawn_scoped(scope, || obey(&mut agent, &mut host, &channel));
        spawned.expect("the thread should start");
    });
    unreachable!("the agent ends only with its process")
}

fn obey(agent: &mut Agent, host: &mut Host, mut channel: &UnixStream) -> ! {
    loop {
        let (watched, millis) = match agent.step(host) {
            Step::Reply(record) => {
                channel.write_all(record).unwrap_or_else(|_| std::process::exit(0));
                continue;
            }
            Step::Paused => (1, -1),
            Step::Idle(until) if host.domain.try_wait() => (2, millis_until(until)),
            Step::Idle(_) | Step::Again => (1, 0),
        };
        if is_first_ready(&[channel.as_fd(), host.domain.as_fd()][..watched], millis) {
            agent.accept(&read(channel));
        }
    }
}

/// The timeout of a `poll` that ends at a time, or never.
pub(crate) fn millis_until(until: Option<u64>) -> i32 {
    until.map_or(-1, |until| until.saturating_sub(raw::now()).div_ceil(1_000_000) as i32)
}

/// Sleeps until one of two descriptors at most is readable, and says whether the first is.
pub(crate) fn is_first_ready(descriptors: &[BorrowedFd<'_>], millis: i32) -> bool {
    let mut watches = [0, 1].map(|nth| libc::pollfd {
        fd: descriptors.get(nth).map_or(-1, AsRawFd::as_raw_fd),
        events: libc::POLLIN,
        revents: 0,
    });
    // SAFETY: the entries are valid for the call.
    unsafe { libc::poll(watches.as_mut_ptr(), 2, millis) };
    watches[0].revents != 0
}
