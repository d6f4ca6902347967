//! The other process: a copy of this program that serves a region, and sends when it is asked to.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use selvedge::{
    Address, Buffer, Endpoint, ErrorKind, Key, Kind, Memory, PeerId, Registration, Request, Rights,
};
use selvedge_networks::{PATIENCE, Reaped, config};

/// More than any transport's own buffers hold.
pub const LONG: usize = 16 << 20;
pub const KEY: Key = Key(1);
/// What the region holds at first, and every message of the peer's.
pub const THEIRS: u8 = 0x11;

/// Asks for a long message.
pub const ASK: u64 = 1;
/// That message.
pub const MESSAGE: u64 = 2;
/// Follows it. Its data is 1 if the send was abandoned.
pub const OUTCOME: u64 = 3;
/// A message that lands in the region.
pub const DEPOSIT: u64 = 4;

const WAY: &str = "STOPPED_WAY";

/// How long payloads move: a transport, or `segments` or `shareable` on shared memory.
#[derive(Clone, Copy)]
pub struct Way<'a>(pub &'a str);

impl Way<'_> {
    pub fn open(self) -> Endpoint {
        let transport = if matches!(self.0, "tcp" | "udp") { self.0 } else { "shm" };
        let attach = if self.0 == "segments" { "off" } else { "on" };
        let mut config =
            config(&[("transports", transport), ("iface", "lo"), ("linger", "0"), ("log", "off")]);
        config = config.with("cross_memory", attach).unwrap().with("peer_timeout", "5m").unwrap();
        Endpoint::with_config(&config).unwrap()
    }

    pub fn memory(self, byte: u8) -> Memory {
        let memory =
            if self.0 == "shareable" { Memory::shareable(LONG) } else { Memory::new(LONG) };
        let memory = memory.unwrap();
        fill(&memory, byte);
        memory
    }
}

pub fn fill(memory: &Memory, byte: u8) {
    (0..LONG).step_by(4096).for_each(|at| memory.write(at, &[byte; 4096]));
}

pub struct Peer {
    child: Reaped,
    pub address: Address,
}

impl Peer {
    pub fn start(way: Way<'_>) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["peer::serve", "--exact", "--ignored", "--nocapture"]).env(WAY, way.0);
        let mut child = Reaped(command.stdout(Stdio::piped()).spawn().unwrap());
        let mut lines =
            BufReader::new(child.0.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        let address = lines.find_map(|line| line[line.find("sv1:")?..].parse().ok()).unwrap();
        Self { child, address }
    }

    /// Returns once every thread has stopped.
    pub fn stop(&self) {
        let (pid, mut status) = (self.child.0.id() as i32, 0);
        // SAFETY: the child is not yet reaped, so the id is its own, and `status` is valid.
        unsafe {
            libc::kill(pid, libc::SIGSTOP);
            libc::waitpid(pid, &mut status, libc::WUNTRACED);
        }
        assert!(libc::WIFSTOPPED(status), "the peer has ended");
    }

    pub fn resume(&self) {
        // SAFETY: as above.
        unsafe { libc::kill(self.child.0.id() as i32, libc::SIGCONT) };
    }
}

#[test]
#[ignore = "it is the other process"]
fn serve() {
    let Ok(way) = std::env::var(WAY) else { return };
    let (way, began) = (Way(&way), Instant::now());
    let (mut endpoint, region, source) = (way.open(), way.memory(THEIRS), way.memory(THEIRS));
    let mut how = Registration::new(Rights::all());
    how.key = Some(KEY);
    let (id, _) = endpoint.register(region.clone(), how).unwrap();
    // Otherwise an access to shareable memory would not wait for this process.
    if way.0 == "shareable" {
        let counter = endpoint.open_counter().unwrap();
        endpoint.count_region(id, counter).unwrap();
    }
    let receive = |tag| {
        let room = if tag == ASK { Buffer::from(Vec::<u8>::new()) } else { region.clone().into() };
        Request::receive(PeerId::ANY, room).tag(tag).context(tag)
    };
    [ASK, DEPOSIT].into_iter().for_each(|tag| _ = endpoint.post(receive(tag)).unwrap());
    println!("{}", endpoint.address());
    while began.elapsed() < 4 * PATIENCE {
        let Some(done) = endpoint.wait(Some(Duration::from_secs(1))) else { continue };
        if done.kind == Kind::Receive {
            endpoint.post(receive(done.context)).unwrap();
        }
        let next = match done.context {
            ASK => Request::send(done.peer, source.clone()).tag(MESSAGE).context(MESSAGE),
            MESSAGE => {
                let was_abandoned = done.status == Err(ErrorKind::Abandoned);
                Request::send(done.peer, Vec::<u8>::new()).tag(OUTCOME).data(was_abandoned.into())
            }
            _ => continue,
        };
        // Its peer may have left.
        let _ = endpoint.post(next);
    }
}
