//! Processes that each leave a message and exit lock nobody out, and their messages are kept.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use selvedge::{Config, Endpoint, Level, PeerId, Request};
use selvedge_networks::{PATIENCE, Reaped, config, next};

const CONNECTIONS: u64 = 4;
const CLIENTS: u64 = 5 * CONNECTIONS;
/// The server's address and the client's number, in a client.
const ORDERS: &str = "DEPARTED_ORDERS";

fn settings(transport: &str) -> Config {
    config(&[("transports", transport), ("iface", "lo"), ("spin", "0")])
}

/// Some fit in their envelopes, and the others take room of their own.
fn message(number: u64) -> Vec<u8> {
    vec![number as u8; 10 * number as usize]
}

fn be_client(transport: &str, orders: &str) {
    let (server, number) = orders.split_once(' ').unwrap();
    let number: u64 = number.parse().unwrap();
    let mut client = Endpoint::with_config(&settings(transport)).unwrap();
    let server = client.add_peer(&server.parse().unwrap()).unwrap();
    let request = Request::send(server, message(number)).tag(number).level(Level::Delivered);
    client.call(request).unwrap().result().unwrap();
    // The first clients do not even close their endpoints.
    if number < CONNECTIONS {
        std::process::exit(0);
    }
}

fn serve(test: &str, transport: &str) {
    if let Ok(orders) = std::env::var(ORDERS) {
        return be_client(transport, &orders);
    }
    let mut config = settings(transport);
    config.limits.connections = CONNECTIONS as u32;
    let mut server = Endpoint::with_config(&config).unwrap();
    for first in (0..CLIENTS).step_by(CONNECTIONS as usize) {
        let start = |number| {
            let mut command = Command::new(std::env::current_exe().unwrap());
            command.args(["--exact", test]).env(ORDERS, format!("{} {number}", server.address()));
            Reaped(command.stdout(Stdio::null()).spawn().unwrap())
        };
        let mut clients: Vec<_> = (first..first + CONNECTIONS).map(start).collect();
        let began = Instant::now();
        while !clients.is_empty() || server.usage().connections > 0 {
            assert!(began.elapsed() < PATIENCE, "from client {first} on: {:?}", server.usage());
            assert!(server.wait(Some(Duration::from_millis(5))).is_none());
            clients.retain_mut(|client| {
                let status = client.0.try_wait().unwrap();
                status.inspect(|it| assert!(it.success(), "from client {first} on")).is_none()
            });
        }
    }
    assert_eq!(u64::from(server.usage().unexpected), CLIENTS);
    for number in 0..CLIENTS {
        server.post(Request::receive(PeerId::ANY, vec![0; 1000]).tag(number)).unwrap();
        assert_eq!(next(&mut server).bytes(), Some(&message(number)[..]));
    }
}

#[test]
fn on_shm() {
    serve("on_shm", "shm");
}

#[test]
fn on_tcp() {
    serve("on_tcp", "tcp");
}

#[test]
fn on_udp() {
    serve("on_udp", "udp");
}
