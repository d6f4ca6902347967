//! Long lists, strides, mapped regions and the program's own memory, through the safe API.

mod lists;
mod mapped;
mod owners;

use selvedge::{Buffer, Completion, Endpoint, Key, Memory, PeerId, Registration, Request, Rights};
use selvedge_networks::{config, next};

/// A client, its handle of a server, and the server.
fn pair(transport: &str) -> (Endpoint, PeerId, Endpoint) {
    let open = || Endpoint::with_config(&config(&[("transports", transport), ("iface", "lo")]));
    let (mut client, server) = (open().unwrap(), open().unwrap());
    let peer = client.add_peer(&server.address()).unwrap();
    (client, peer, server)
}

type Allocate = fn(usize) -> selvedge::Result<Memory>;

/// Each transport, with each kind of memory that makes a difference to it.
fn ways() -> [(&'static str, Allocate); 4] {
    [("shm", Memory::shareable), ("shm", Memory::new), ("tcp", Memory::new), ("udp", Memory::new)]
}

fn expose(server: &mut Endpoint, buffer: impl Into<Buffer>) -> Key {
    server.register(buffer.into(), Registration::new(Rights::all())).unwrap().1
}

fn run(endpoint: &mut Endpoint, request: Request<'_>) -> Completion {
    endpoint.post(request).unwrap();
    next(endpoint)
}

fn noise(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(len as u64).fill(&mut bytes);
    bytes
}

fn contents(memory: &Memory) -> Vec<u8> {
    let mut bytes = vec![0; memory.len()];
    memory.read(0, &mut bytes);
    bytes
}
