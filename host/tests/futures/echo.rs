//! The other process: a copy of this program that sends every message back, and lends a region.

use std::pin::pin;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use selvedge::{
    AsyncEndpoint, Config, Endpoint, Key, Memory, PeerId, Registration, Request, Rights,
};

pub const TRANSPORTS: [&str; 3] = ["shm", "tcp", "udp"];
pub const LIMIT: Duration = Duration::from_secs(120);
/// The longest message, which every transport sends by rendezvous.
pub const LONG: usize = 300_000;
const PARENT: &str = "ECHO_PARENT";
const HELLO: u64 = u64::MAX;

pub fn config(transport: &str) -> Config {
    let settings = [("transports", transport), ("iface", "lo"), ("linger", "0")];
    settings
        .iter()
        .fold(Config::default(), |config, (name, value)| config.with(name, value).unwrap())
}

pub fn open(config: &Config) -> AsyncEndpoint {
    AsyncEndpoint::on_tokio(Endpoint::with_config(config).unwrap()).unwrap()
}

pub fn block_on<T>(threads: usize, test: impl Future<Output = T>) -> T {
    let mut builder = match threads {
        1 => tokio::runtime::Builder::new_current_thread(),
        _ => tokio::runtime::Builder::new_multi_thread(),
    };
    let runtime = builder.worker_threads(threads).enable_all().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(LIMIT, test).await.expect("the test hangs") })
}

/// The smallest executor there is, which knows nothing of Tokio.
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

pub struct Echo {
    pub process: Child,
    pub peer: PeerId,
    /// Its region of `LONG` bytes.
    pub key: Key,
}

impl Echo {
    pub async fn start(endpoint: &AsyncEndpoint, transport: &str) -> Self {
        let process = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", "echo::messages_of_every_size_come_back"])
            .env(PARENT, format!("{transport} {}", endpoint.address()))
            .stdout(Stdio::null())
            .spawn();
        let mut echo = Self { process: process.unwrap(), peer: PeerId::ANY, key: Key(0) };
        let hello = endpoint.receive(PeerId::ANY, HELLO, vec![0; 0]).await.unwrap();
        (echo.peer, echo.key) = (hello.peer, Key(hello.data));
        echo
    }
}

impl Drop for Echo {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// It ends with its parent, and keeps no timer that would wake it.
#[tokio::main(worker_threads = 2)]
async fn serve(transport: &str, parent: &str) {
    let endpoint = open(&config(transport));
    let parent = endpoint.add_peer(&parent.parse().unwrap()).unwrap();
    let (memory, how) = (Memory::new(LONG).unwrap(), Registration::new(Rights::all()));
    let (_, key) = endpoint.with(|endpoint| endpoint.register(memory, how)).unwrap();
    endpoint.call(Request::send(parent, vec![0; 0]).tag(HELLO).data(key.0)).await.unwrap();
    let mut buffer = selvedge::Buffer::from(vec![0; LONG]);
    loop {
        let receive = Request::receive(parent, buffer).ignore(u64::MAX);
        let Ok(message) = endpoint.call(receive).await.unwrap().checked() else { return };
        let reply = Request::send(parent, message.bytes().unwrap().to_vec()).tag(message.tag);
        drop(endpoint.post(reply).unwrap());
        buffer = message.buffer.unwrap();
    }
}

/// The other process runs this test too, and takes the other part.
#[test]
fn messages_of_every_size_come_back() {
    if let Ok(parent) = std::env::var(PARENT) {
        let (transport, address) = parent.split_once(' ').unwrap();
        return serve(transport, address);
    }
    for transport in TRANSPORTS {
        block_on(1, async {
            let endpoint = open(&config(transport));
            let echo = Echo::start(&endpoint, transport).await;
            for len in [0, 1, 33, 5000, LONG] {
                let bytes: Vec<u8> = (0..len).map(|at| (at % 251) as u8).collect();
                endpoint.send(echo.peer, 5, bytes.clone()).await.unwrap();
                let back = endpoint.receive(echo.peer, 5, vec![0; LONG]).await.unwrap();
                assert!(back.bytes() == Some(&bytes[..]), "{len} bytes by {transport}");
            }
        });
    }
}
