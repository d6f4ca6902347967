//! The limits of real transports: each is reached, and one more is refused by name or waits.

use std::net::{TcpListener, UdpSocket};
use std::process::{Command, Stdio};
use std::time::Duration;

use selvedge::{
    Address, Atomic, AtomicOp, Binding, Buffer, Completion, Config, Datatype, Domain, Endpoint,
    EndpointId, ErrorKind, Level, Limit, Limits, Loss, Memory, PeerId, Range, Registration,
    Request, Rights,
};
use selvedge_networks::{PATIENCE, Reaped, allow_descriptors, config, message, next};

/// The hub's address and a count of peers, in a process of peers.
const ORDERS: &str = "LIMITS_ORDERS";

fn settings(transport: &str) -> Config {
    let mut config =
        config(&[("transports", transport), ("iface", "lo"), ("spin", "0"), ("linger", "10ms")]);
    // A refusal that waited for either of these would count as a hang.
    (config.timeouts.connect, config.timeouts.peer) = (10 * PATIENCE, 10 * PATIENCE);
    config
}

/// A well-known address that nobody holds.
fn free_name(transport: &str) -> Address {
    match transport {
        "tcp" => TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().into(),
        "udp" => UdpSocket::bind("127.0.0.1:0").unwrap().local_addr().unwrap().into(),
        _ => Address::named(&format!("limits-{}", std::process::id())).unwrap(),
    }
}

fn open(transport: &str) -> Endpoint {
    Endpoint::with_config(&settings(transport)).unwrap()
}

/// Drives two endpoints until the first has a completion.
fn complete(first: &mut Endpoint, other: &mut Endpoint) -> Completion {
    let mut polls = (0..PATIENCE.as_millis()).map(|_| {
        other.progress();
        first.wait(Some(Duration::from_millis(1)))
    });
    polls.find_map(|done| done).expect("an operation neither completed nor failed")
}

/// The endpoints of one domain each greet the hub, and echo its one answer.
fn be_peers(transport: &str, hub: &Address, count: u32) {
    let mut domain = Domain::new(&settings(transport)).unwrap();
    let (table, queue) = (domain.open_address_table(), domain.open_completion_queue());
    let (table, queue) = (table.unwrap(), queue.unwrap());
    let hub = domain.add_peer(table, hub).unwrap();
    let start = |_| {
        let endpoint = domain.open_endpoint().unwrap();
        let bindings = [
            Binding::Peers(table),
            Binding::SendCompletions(queue),
            Binding::ReceiveCompletions(queue),
        ];
        bindings.into_iter().for_each(|binding| domain.bind(endpoint, binding).unwrap());
        domain.enable(endpoint).unwrap();
        endpoint
    };
    let endpoints: Vec<EndpointId> = (0..count).map(start).collect();
    for (nth, &endpoint) in (0..).zip(&endpoints) {
        domain.post(endpoint, Request::send(hub, message(0)).silent()).unwrap();
        domain.post(endpoint, Request::receive(hub, vec![0; 8]).context(nth)).unwrap();
    }
    while let Some(done) = domain.wait(queue, Some(PATIENCE)).filter(|done| done.status.is_ok()) {
        let endpoint = endpoints[done.context as usize];
        domain.post(endpoint, Request::send(hub, done.buffer.unwrap()).silent()).unwrap();
    }
}

/// Fills a hub with peers in other processes, which run the test called `test`.
fn fill_connections(test: &str, transport: &str, most: u32) {
    allow_descriptors(u64::from(most) + 500);
    if let Ok(orders) = std::env::var(ORDERS) {
        let (hub, count) = orders.split_once(' ').unwrap();
        return be_peers(transport, &hub.parse().unwrap(), count.parse().unwrap());
    }
    let mut config = settings(transport);
    config.limits.connections = most;
    let name = free_name(transport);
    let mut hub = Endpoint::listen(&config, &name).unwrap();
    let each = most.min(Limits::HOST.objects);
    let start = |_| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", test]).env(ORDERS, format!("{} {each}", hub.address()));
        Reaped(command.stdout(Stdio::null()).spawn().unwrap())
    };
    let _processes: Vec<_> = (0..most / each).map(start).collect();
    let hear = |hub: &mut Endpoint, from| {
        hub.post(Request::receive(from, vec![0; 8])).unwrap();
        let done = next(hub);
        done.result().unwrap();
        (done.peer, done.buffer.unwrap().into_vec().unwrap())
    };
    let peers: Vec<_> = (0..most).map(|_| hear(&mut hub, PeerId::ANY).0).collect();
    assert_eq!(hub.usage().connections, most);

    let refusal = |from: &mut Endpoint, address: &Address, to: &mut Endpoint| {
        let peer = from.add_peer(address).unwrap();
        from.post(Request::send(peer, message(0)).level(Level::Delivered)).unwrap();
        let error = complete(from, to).result().unwrap_err();
        assert!(error.to_string().contains("`connections`"), "{error}");
        error.kind()
    };
    // Only a well-known address is retried until the connect timeout.
    for address in [hub.address(), name] {
        let error = refusal(&mut open(transport), &address, &mut hub);
        assert_eq!(error, ErrorKind::Unreachable(Loss::TooManyPeers));
    }
    let mut extra = open(transport);
    let error = refusal(&mut hub, &extra.address(), &mut extra);
    assert_eq!(error, ErrorKind::Exceeds(Limit::Connections));
    let word = |nth: u64| nth.to_le_bytes().to_vec();
    for (nth, &peer) in (0..).zip(&peers) {
        hub.post(Request::send(peer, word(nth)).silent()).unwrap();
    }
    (0..).zip(&peers).for_each(|(nth, &peer)| assert_eq!(hear(&mut hub, peer).1, word(nth)));
}

#[test]
fn connections_on_shm() {
    fill_connections("connections_on_shm", "shm", Limits::HOST.connections);
}

#[test]
fn connections_on_tcp() {
    fill_connections("connections_on_tcp", "tcp", 64);
}

#[test]
fn connections_on_udp() {
    fill_connections("connections_on_udp", "udp", 64);
}

#[test]
fn an_atomic_takes_24_buffers() {
    let (mut near, mut far) = (open("shm"), open("shm"));
    let peer = near.add_peer(&far.address()).unwrap();
    let (region, key) = far.register(vec![0; 25], Registration::new(Rights::all())).unwrap();
    let mut add = |count: u8| {
        let list: Vec<Buffer> = (1..=count).map(|nth| vec![nth].into()).collect();
        let atomic = Atomic { op: AtomicOp::Sum, datatype: Datatype::U8, fetch: false };
        let range = [Range { key, address: 0, len: count.into() }];
        near.post(Request::atomic(peer, atomic, &range, list))
    };
    add(24).unwrap();
    let rejected = add(25).unwrap_err();
    assert_eq!(rejected.error, ErrorKind::Exceeds(Limit::AtomicBuffers));
    assert_eq!(rejected.buffer.unwrap().into_parts().len(), 25);
    complete(&mut near, &mut far).result().unwrap();
    let sums = far.remove_region(region).unwrap().into_vec().unwrap();
    assert_eq!(sums, Vec::from_iter((1..=24).chain([0])));
}

#[test]
fn sixteen_messages_leave_before_the_receiver_has_run_however_small_its_shares() {
    let mut tiny = settings("shm");
    (tiny.limits, tiny.progress_thread) = (Limits::TINY, false);
    let (mut sender, mut receiver) = (open("shm"), Endpoint::with_config(&tiny).unwrap());
    let peer = sender.add_peer(&receiver.address()).unwrap();
    (0..17).for_each(|nth| _ = sender.post(Request::send(peer, vec![nth; 256])).unwrap());
    assert_eq!(std::iter::from_fn(|| sender.wait(Some(Duration::from_millis(50)))).count(), 16);
    receiver.wait_until(Some(PATIENCE), |it| (it.usage().unexpected == 16).then_some(())).unwrap();
    for nth in 0..17 {
        receiver.post(Request::receive(PeerId::ANY, vec![0; 256])).unwrap();
        let done = complete(&mut receiver, &mut sender);
        assert_eq!(done.buffer.unwrap().into_vec().unwrap(), [nth; 256]);
    }
}

#[test]
fn a_link_maps_64_shareable_allocations_and_copies_the_next_like_any_memory() {
    // A length that no other mapping has.
    const LEN: usize = 13 << 16;
    let mapped = || {
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        let length = |line: &str| {
            let ends = line.split([' ', '-']).map(|hex| usize::from_str_radix(hex, 16).ok());
            ends.take(2).reduce(|start, end| Some(end? - start?)).flatten()
        };
        maps.lines().filter(|line| line.contains("memfd:") && length(line) == Some(LEN)).count()
    };
    let (mut sender, mut receiver) = (open("shm"), open("shm"));
    let peer = sender.add_peer(&receiver.address()).unwrap();
    sender.post(Request::send(peer, message(0)).tag(1).level(Level::Delivered)).unwrap();
    complete(&mut sender, &mut receiver).result().unwrap();
    let allocations: Vec<_> = (0..65).map(|_| Memory::shareable(LEN).unwrap()).collect();
    for (nth, memory) in (1..).zip(&allocations) {
        let bytes = message(8 * nth as u64 - 1);
        memory.write(0, &bytes);
        sender.post(Request::send(peer, memory.slice(..bytes.len())).silent()).unwrap();
        receiver.post(Request::receive(PeerId::ANY, vec![0; bytes.len()])).unwrap();
        assert!(complete(&mut receiver, &mut sender).buffer.unwrap().into_vec().unwrap() == bytes);
        assert_eq!(mapped() - allocations.len(), nth.min(64));
    }
}

#[test]
fn more_peers_than_lanes_all_get_their_bytes() {
    allow_descriptors(2000);
    let (mut hub, bytes) = (open("shm"), message(4));
    let mut tiny = settings("shm");
    tiny.limits = Limits::TINY;
    let mut peers: Vec<_> = (0..65).map(|_| Endpoint::with_config(&tiny).unwrap()).collect();
    for peer in &mut peers {
        let to = hub.add_peer(&peer.address()).unwrap();
        hub.post(Request::send(to, message(0)).tag(1).level(Level::Delivered)).unwrap();
        complete(&mut hub, peer).result().unwrap();
        // Too long for the ring, and unread, so that it keeps its lane.
        hub.post(Request::send(to, bytes[..4000].to_vec()).silent()).unwrap();
    }
    for peer in peers.iter_mut().rev() {
        peer.post(Request::receive(PeerId::ANY, vec![0; 4000])).unwrap();
        assert!(complete(peer, &mut hub).buffer.unwrap().into_vec().unwrap() == bytes[..4000]);
    }
}
