//! Endpoints, executors, and the format of a call for peers that break its rules.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use selvedge::{AsyncEndpoint, Buffer, Client, Config, Endpoint, PeerId, Request, Server};

pub const TRANSPORTS: [&str; 2] = ["shm", "tcp"];
/// It only ends a hang.
pub const LIMIT: Duration = Duration::from_secs(120);
pub const BRIEF: Duration = Duration::from_millis(30);
/// Every transport sends this by rendezvous.
pub const LONG: usize = 1 << 20;
pub const WINDOW: u64 = 64;
pub const QUESTION: u64 = 0xc0 << 56;
pub const REPLY: u64 = 0xc1 << 56;

pub fn config(transport: &str) -> Config {
    let settings = [("transports", transport), ("iface", "lo"), ("linger", "0")];
    settings.iter().fold(Config::default(), |it, (name, value)| it.with(name, value).unwrap())
}

pub fn open(transport: &str) -> Endpoint {
    Endpoint::with_config(&config(transport)).unwrap()
}

pub fn client_of(server: &Server, transport: &str) -> Client {
    Client::on_tokio(open(transport), &server.endpoint().address()).unwrap()
}

pub fn pair(transport: &str) -> (Server, Client) {
    let server = Server::on_tokio(open(transport)).unwrap();
    let client = client_of(&server, transport);
    (server, client)
}

pub fn question(server: PeerId, number: u64, bytes: impl Into<Buffer>) -> Request<'static> {
    Request::send(server, bytes).tag(QUESTION | number).data(u64::MAX)
}

/// Letters that differ with `seed` and with their place.
pub fn text(seed: usize, len: usize) -> Vec<u8> {
    let mut bytes = format!("{seed} sphinx of black quartz ").repeat(len / 24 + 1).into_bytes();
    bytes.truncate(len);
    bytes
}

/// Asks a shouting server, and checks its reply.
pub async fn check(client: Client, seed: usize, len: usize) {
    let reply = client.call(text(seed, len), LIMIT).await.unwrap();
    assert!(reply == text(seed, len).to_ascii_uppercase(), "call {seed} of {len} bytes");
}

pub fn block_on<T>(test: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(2 * LIMIT, test).await.expect("the test hangs") })
}

pub fn on_each_transport(test: impl AsyncFn(&'static str)) {
    TRANSPORTS.into_iter().for_each(|transport| block_on(test(transport)));
}

/// An executor that knows nothing of Tokio.
pub fn park_on<T>(future: impl Future<Output = T>) -> T {
    struct Unpark(std::thread::Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let waker = Waker::from(Arc::new(Unpark(std::thread::current())));
    let (mut future, deadline) = (pin!(future), Instant::now() + LIMIT);
    loop {
        if let Poll::Ready(value) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return value;
        }
        std::thread::park_timeout(LIMIT);
        assert!(Instant::now() < deadline, "no wake-up came");
    }
}

/// Waits for something that no future tells of.
pub async fn until(mut condition: impl FnMut() -> bool) {
    while !condition() {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

/// The operations and messages that an endpoint holds. A connected client has one receive.
pub fn held(endpoint: &AsyncEndpoint) -> u32 {
    endpoint.with(|it| it.usage().slots)
}

/// The messages that have come to an endpoint.
pub fn arrived(endpoint: &AsyncEndpoint) -> u64 {
    endpoint.with(|it| it.statistics(PeerId::ANY).unwrap().incoming.total().count)
}
