//! Well-known ports by host name, and on this host.

use selvedge::{Address, Endpoint, ErrorKind, Loss, PeerId, Protection};
use selvedge_networks::config;

fn open(transports: &str, port: Option<&str>) -> Endpoint {
    let config = config(&[("transports", transports), ("iface", "lo"), ("key", "names")]);
    let listen = |port: &str| Endpoint::listen(&config, &port.parse().unwrap());
    port.map_or_else(|| Endpoint::with_config(&config), listen).unwrap()
}

fn port_of(server: &Endpoint) -> u16 {
    server.address().life().map(|life| life.tcp.max(life.udp)).unwrap()
}

fn visit(client: &mut Endpoint, peer: PeerId, server: &mut Endpoint) -> selvedge::Route {
    client.send(peer, 7, b"hello").unwrap();
    assert_eq!(server.receive(PeerId::ANY, 7, &mut [0; 8]).unwrap().len, 5);
    client.route(peer).unwrap()
}

#[test]
fn a_port_on_this_host_gets_shared_memory_where_both_sides_prefer_it() {
    for (client, server, expected) in [
        ("shm,tcp", "shm,tcp", "shm"),
        ("shm,udp", "udp,shm", "shm"),
        ("tcp,shm", "shm,tcp", "tcp"),
        ("shm,tcp", "tcp", "tcp"),
        ("udp", "shm,udp", "udp"),
    ] {
        for host in ["127.0.0.1", "LocalHost"] {
            let (mut client, mut server) = (open(client, None), open(server, Some("localhost:0")));
            let address: Address = format!("{host}:{}", port_of(&server)).parse().unwrap();
            let peer = client.add_peer(&address).unwrap();
            let route = visit(&mut client, peer, &mut server);
            let protection =
                if expected == "shm" { Protection::Local } else { Protection::Encrypted };
            assert_eq!((route.transport, route.protection), (expected, protection), "{route:?}");
            assert_eq!((server.usage().connections, server.next_loss().is_none()), (1, true));
        }
    }
}

#[test]
fn a_server_that_restarts_is_found_again_by_its_name() {
    let (mut client, mut server) = (open("shm,tcp", None), open("shm,tcp", Some("localhost:0")));
    let address = format!("localhost:{}", port_of(&server));
    let peer = client.add_peer(&address.parse().unwrap()).unwrap();
    visit(&mut client, peer, &mut server);
    let lost = client.post(selvedge::Request::receive(peer, vec![0; 8])).unwrap();
    drop(server);
    assert_eq!(client.wait_for(lost).unwrap().status, Err(ErrorKind::PeerLost(Loss::HungUp)));
    let route = visit(&mut client, peer, &mut open("shm,tcp", Some(&address)));
    assert_eq!(route.transport, "shm");
}
