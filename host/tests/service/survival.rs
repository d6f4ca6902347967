//! The manual's server as a process, with clients that are processes and fail.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicU32, Ordering};

use selvedge::{Address, Client, Endpoint, ErrorKind};
use tokio::task::JoinSet;

use crate::roles::Process;
use crate::support::*;

/// What a client can make this server hold: 16 MiB of questions and of replies, and one more of each.
const MIB_PER_CLIENT: usize = 34;
/// The program, its pools, its lanes, and what its allocator keeps.
const MIB_BESIDE: usize = 28;

struct Scene {
    transport: &'static str,
    address: Address,
    server: Process,
    /// It keeps the rules, and must always be served.
    witness: Client,
    descriptors: usize,
}

impl Scene {
    async fn new(transport: &'static str) -> Self {
        static SCENES: AtomicU32 = AtomicU32::new(0);
        let nth = SCENES.fetch_add(1, Ordering::Relaxed);
        let address = match transport {
            "shm" => format!("name:shout-{}-{nth}", std::process::id()),
            _ => TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string(),
        };
        let address = address.parse().unwrap();
        let mut server = Process::start("server", transport, &address);
        until(|| server.rounds() == 1).await;
        let witness = Client::on_tokio(open(transport), &address).unwrap();
        check(witness.clone(), 0, LONG).await;
        Self { transport, address, descriptors: server.descriptors(), server, witness }
    }

    fn start(&self, role: &str) -> Process {
        Process::start(role, self.transport, &self.address)
    }

    /// The server answers an old client and a new one.
    async fn serves(&self) {
        let patient = config(self.transport).with("linger", "5").unwrap();
        let newcomer =
            Client::on_tokio(Endpoint::with_config(&patient).unwrap(), &self.address).unwrap();
        let calls = [0, 65, 5000, 60_000, LONG]
            .map(|len| [&self.witness, &newcomer].map(|client| check(client.clone(), len, len)));
        JoinSet::from_iter(calls.into_iter().flatten()).join_all().await;
    }

    /// Checks what the server has held, with at most `clients` at once, and what it still holds.
    async fn end(mut self, clients: usize) {
        self.serves().await;
        until(|| self.server.descriptors() <= self.descriptors).await;
        let (peak, transport) = (self.server.peak_mib(), self.transport);
        assert!(peak <= MIB_BESIDE + clients * MIB_PER_CLIENT, "{peak} MiB on {transport}");
        assert_eq!(self.server.rounds(), 1);
    }
}

#[test]
fn clients_that_are_killed() {
    on_each_transport(async |transport| {
        let scene = Scene::new(transport).await;
        for round in 0..12 {
            let mut victim = scene.start("busy");
            victim.plays(1 + 7 * round).await;
            if round % 3 == 0 {
                victim.stop().await;
            }
            drop(victim);
            scene.serves().await;
        }
        scene.end(1).await;
    });
}

#[test]
fn clients_that_are_stopped() {
    on_each_transport(async |transport| {
        let scene = Scene::new(transport).await;
        let mut victims = [(); 3].map(|()| scene.start("busy"));
        for round in 0..6 {
            for victim in &mut victims {
                victim.plays(1 + round).await;
                victim.stop().await;
            }
            scene.serves().await;
            victims.iter_mut().for_each(Process::resume);
        }
        // None of their calls has failed.
        for victim in &mut victims {
            victim.plays(200).await;
        }
        drop(victims);
        scene.end(3).await;
    });
}

/// The others are served while the rogue runs, and while it is stopped.
fn outlasts(role: &str) {
    on_each_transport(async |transport| {
        let scene = Scene::new(transport).await;
        let mut rogue = scene.start(role);
        for _ in 0..5 {
            rogue.plays(4).await;
            scene.serves().await;
            rogue.stop().await;
            scene.serves().await;
            rogue.resume();
        }
        drop(rogue);
        scene.end(1).await;
    });
}

#[test]
fn a_client_that_floods() {
    outlasts("flood");
}

#[test]
fn a_client_that_takes_no_replies() {
    outlasts("deaf");
}

#[test]
fn a_client_that_sends_malformed_messages() {
    outlasts("malformed");
}

#[test]
fn sockets_that_send_noise_or_nothing() {
    block_on(async {
        let (scene, mut dice) = (Scene::new("tcp").await, fastrand::Rng::with_seed(1));
        let connect = || TcpStream::connect(scene.address.to_string()).unwrap();
        let silent = [(); 8].map(|()| connect());
        for _ in 0..8 {
            let mut noisy = connect();
            noisy.set_read_timeout(Some(LIMIT)).unwrap();
            // The server may hang up before the end.
            let _ = noisy.write_all(&[(); 4096].map(|()| dice.u8(..)));
            let ended = noisy.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
            assert!(matches!(ended, Ok(_) | Err(std::io::ErrorKind::ConnectionReset)), "{ended:?}");
        }
        scene.serves().await;
        drop(silent);
        scene.end(0).await;
    });
}

#[test]
fn calls_to_a_stopped_server_time_out_and_those_to_a_killed_one_fail() {
    on_each_transport(async |transport| {
        let mut scene = Scene::new(transport).await;
        let calls = |client: &Client, timeout| {
            JoinSet::from_iter((0..100).map(|nth| {
                let (client, len) = (client.clone(), [9, 20_000, LONG][nth % 3]);
                async move { client.call(vec![b'a'; len], timeout).await.map_err(|it| it.kind()) }
            }))
        };
        for _ in 0..4 {
            let mut under_way = calls(&scene.witness, 10 * BRIEF);
            under_way.join_next().await;
            scene.server.stop().await;
            for outcome in under_way.join_all().await {
                let is_whole = outcome.map(|reply| reply.iter().all(|&byte| byte == b'A'));
                assert!(matches!(is_whole, Ok(true) | Err(ErrorKind::TimedOut)), "{is_whole:?}");
            }
            let late = scene.witness.call("late", BRIEF).await;
            assert_eq!(late.unwrap_err().kind(), ErrorKind::TimedOut);
            scene.server.resume();
            scene.serves().await;
        }

        scene.server.stop().await;
        let kill = async {
            tokio::task::yield_now().await;
            scene.server = Process::start("server", transport, &scene.address);
        };
        let (lost, ()) = tokio::join!(biased; scene.witness.call("doomed", LIMIT), kill);
        assert!(matches!(lost.unwrap_err().kind(), ErrorKind::PeerLost(_)));
        scene.serves().await;
    });
}
