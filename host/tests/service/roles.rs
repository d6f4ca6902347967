//! The other processes: copies of this program that each play one role until they are killed.
//!
//! A role prints a line for each round that it has played.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use selvedge::{Address, AsyncEndpoint, Buffer, Client, Endpoint, PeerId, Request, Server};
use tokio::task::JoinSet;

use crate::shout::serve;
use crate::support::*;

const ROLE: &str = "SERVICE_TEST_ROLE";
const ROUND: &str = "played a round";

/// It is killed when dropped.
pub struct Process {
    child: Child,
    rounds: Arc<AtomicUsize>,
}

impl Process {
    pub fn start(role: &str, transport: &str, server: &Address) -> Self {
        let mut child = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", "roles::play", "--ignored", "--nocapture"])
            .env(ROLE, format!("{role} {transport} {server}"))
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (output, rounds) = (child.stdout.take().unwrap(), Arc::new(AtomicUsize::new(0)));
        let counted = rounds.clone();
        std::thread::spawn(move || {
            for line in BufReader::new(output).lines().map_while(Result::ok) {
                counted.fetch_add(line.ends_with(ROUND).into(), Ordering::Relaxed);
            }
        });
        Self { child, rounds }
    }

    pub fn rounds(&mut self) -> usize {
        assert_eq!(self.child.try_wait().unwrap(), None, "a process has ended");
        self.rounds.load(Ordering::Relaxed)
    }

    pub async fn plays(&mut self, more: usize) {
        let goal = self.rounds() + more;
        until(|| self.rounds() >= goal).await;
    }

    fn signal(&mut self, signal: i32) {
        self.rounds();
        // SAFETY: the id is that of a child that has not been reaped.
        assert_eq!(unsafe { libc::kill(self.child.id() as i32, signal) }, 0);
    }

    pub async fn stop(&mut self) {
        self.signal(libc::SIGSTOP);
        until(|| self.status("State:") == "T").await;
    }

    pub fn resume(&mut self) {
        self.signal(libc::SIGCONT);
    }

    fn status(&self, field: &str) -> String {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        status.split_whitespace().skip_while(|word| *word != field).nth(1).unwrap().into()
    }

    /// The most that has ever been resident.
    pub fn peak_mib(&self) -> usize {
        self.status("VmHWM:").parse::<usize>().unwrap() >> 10
    }

    pub fn descriptors(&self) -> usize {
        std::fs::read_dir(format!("/proc/{}/fd", self.child.id())).unwrap().count()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[test]
#[ignore = "the other tests run it as a process"]
fn play() {
    let Ok(words) = std::env::var(ROLE) else { return };
    let [role, transport, server] = words.split(' ').collect::<Vec<_>>()[..] else { panic!() };
    let server: Address = server.parse().unwrap();
    // SAFETY: it takes no pointer. A stopped process would outlive its own time limit.
    unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) };
    block_on(async {
        let (short, long) = (Buffer::from_owner([b'a'; 100]), Buffer::from_owner(text(0, LONG)));
        let copy = |bytes: &Buffer| bytes.try_clone().unwrap();
        let mut dice = fastrand::Rng::with_seed(1);
        match role {
            "server" => {
                let endpoint = Endpoint::listen(&config(transport), &server).unwrap();
                println!("{ROUND}");
                serve(Server::on_tokio(endpoint).unwrap()).await.unwrap();
            }
            "busy" => busy(Client::on_tokio(open(transport), &server).unwrap()).await,
            "flood" => rogue(transport, &server, |to| question(to, 0, copy(&short))).await,
            "deaf" => rogue(transport, &server, |to| question(to, 0, copy(&long))).await,
            "malformed" => {
                let junk = |to| {
                    let len = *dice.choice(&[0, 65, 5000, 40_000, LONG]).unwrap();
                    let send = Request::send(to, copy(&long).slice(..len));
                    match dice.u8(..5) {
                        0 => send,
                        1 => send.tag(dice.u64(..)).data(dice.u64(..)),
                        2 => send.tag(QUESTION),
                        3 => send.tag(REPLY).data(0),
                        _ => send.tag(QUESTION | dice.u64(..4)).data(dice.u64(..) >> dice.u8(..64)),
                    }
                };
                rogue(transport, &server, junk).await;
            }
            _ => panic!("there is no role {role}"),
        }
    });
}

/// Keeps more calls pending than its window holds, with every protocol, and checks each reply.
async fn busy(client: Client) {
    let mut calls = JoinSet::new();
    for nth in 0.. {
        calls.spawn(check(client.clone(), nth, [9, 700, 20_000, 60_000, LONG][nth % 5]));
        if calls.len() > 100 {
            calls.join_next().await.unwrap().unwrap();
            println!("{ROUND}");
        }
    }
}

/// Sends as fast as it can, and receives nothing. A round ends when the server hangs up.
async fn rogue(
    transport: &str,
    server: &Address,
    mut next: impl FnMut(PeerId) -> Request<'static>,
) {
    // With little room, even short replies soon wait at the server.
    let small = config(transport).with("unexpected", "64").unwrap();
    let endpoint = AsyncEndpoint::on_tokio(Endpoint::with_config(&small).unwrap()).unwrap();
    loop {
        let peer = endpoint.add_peer(server).unwrap();
        for _ in 0..2000 {
            drop(endpoint.post(next(peer)).unwrap());
        }
        endpoint.next_loss().await;
        endpoint.remove_peer(peer).unwrap();
        println!("{ROUND}");
    }
}
