//! Ends the work of many peers, one peer at a time, so that callgrind can show that the cost for
//! each does not grow with their number.
//!
//! `selvedge-endings WAY PEERS` prints the number of operations and messages that it ended.

mod script;

use std::process::ExitCode;

use script::Script;
use selvedge_core::address::Life;
use selvedge_core::transport::{Event, Header, LinkId};
use selvedge_core::{
    Action, Binding, CompletionQueueId, Domain, EndpointId, Error, Flags, Limits, Loss, PeerId,
    Span, Work,
};

/// Of each kind, for each peer. A new link has credit for as many messages.
const EACH: u64 = 16;
// Kinds of frame, from `docs/wire.md`.
const REQUEST_TO_SEND: u64 = 3;
const WITHDRAW: u64 = 9;

/// An endpoint with receives for each peer, sends that wait for it, and its unexpected messages.
struct Server<'s> {
    domain: Domain<'s>,
    script: Script,
    endpoint: EndpointId,
    queue: CompletionQueueId,
    peers: Vec<PeerId>,
}

impl<'s> Server<'s> {
    fn new(mut domain: Domain<'s>, peers: u64) -> Result<Self, Error> {
        let (endpoint, table) = (domain.open_endpoint()?, domain.open_address_table()?);
        let queue = domain.open_completion_queue()?;
        domain.bind(endpoint, Binding::Peers(table))?;
        domain.bind(endpoint, Binding::SendCompletions(queue))?;
        domain.bind(endpoint, Binding::ReceiveCompletions(queue))?;
        domain.enable(endpoint)?;
        let peers = (1..=peers).map(|id| domain.add_peer(table, &Life::new(id, [0; 16]).into()));
        let peers = peers.collect::<Result<_, _>>()?;
        let mut server = Self { domain, script: Script::default(), endpoint, queue, peers };
        for (context, peer) in (0..).step_by(2 * EACH as usize).zip(server.peers.clone()) {
            for nth in 0..2 * EACH {
                let action = if nth < EACH { Action::Receive } else { Action::Send };
                let mut work = Work::new(action, endpoint, peer, &[Span::EMPTY]);
                (work.flags, work.context) = (Flags::TAGGED, context + nth);
                server.domain.post(&mut server.script, work)?;
            }
        }
        server.settle();
        server.each_peer(|it, link, _| it.offer(link, REQUEST_TO_SEND));
        Ok(server)
    }

    fn offer(&mut self, link: LinkId, kind: u64) {
        let frames = (0..EACH).rev().map(|id| (link, Header([kind | id << 32, 0, 0])));
        self.script.frames.extend(frames);
    }

    fn settle(&mut self) {
        assert!((0..1 << 20).any(|_| !self.domain.progress(&mut self.script, 64).worked));
        self.domain.drain_completions(self.queue, |it| assert!(it.status.is_err()));
    }

    /// The newest goes first, since a search from the oldest finds it last.
    fn each_peer(&mut self, step: impl Fn(&mut Self, LinkId, PeerId)) {
        for index in (0..self.peers.len()).rev() {
            step(self, LinkId(index as u32), self.peers[index]);
            self.settle();
        }
    }

    fn unfinished(&self) -> u32 {
        let usage = self.domain.usage();
        usage.sends + usage.receives + usage.unexpected
    }
}

#[inline(never)]
fn ending(server: &mut Server<'_>, way: &str) -> Option<()> {
    server.each_peer(match way {
        "loss" => |it: &mut Server<'_>, link, _| {
            it.script.events.push_back(Event::Lost(link, Loss::HungUp));
        },
        "removal" => |it: &mut Server<'_>, _, peer| {
            assert!(it.domain.remove_peer(&mut it.script, peer).is_ok());
        },
        "forgetting" => |it: &mut Server<'_>, _, peer| {
            assert!(it.domain.forget_peer(&mut it.script, peer).is_ok());
        },
        "cancellation" => |it: &mut Server<'_>, LinkId(link), _| {
            let mut contexts = (0..2 * EACH).map(|nth| 2 * EACH * u64::from(link) + nth).rev();
            assert!(contexts.all(|context| it.domain.cancel_context(it.endpoint, context)));
        },
        "withdrawal" => |it: &mut Server<'_>, link, _| it.offer(link, WITHDRAW),
        _ => return None,
    });
    Some(())
}

fn main() -> Result<ExitCode, Error> {
    let mut arguments = std::env::args().skip(1);
    let (way, peers) = (arguments.next(), arguments.next().and_then(|it| it.parse().ok()));
    let mut limits = Limits::HOST;
    (limits.sends, limits.receives, limits.unexpected) = (1 << 17, 1 << 17, 1 << 17);
    let mut storage = Box::new_uninit_slice(limits.storage_bytes());
    let mut server = Server::new(Domain::new(&mut storage, &limits, [1; 16])?, peers.unwrap_or(0))?;
    let before = server.unfinished();
    if peers.and(way).and_then(|way| ending(&mut server, &way)).is_none() {
        eprintln!("name loss, removal, forgetting, cancellation or withdrawal, and how many peers");
        return Ok(ExitCode::FAILURE);
    }
    let ended = before - server.unfinished();
    assert!(u64::from(ended) >= EACH * server.peers.len() as u64, "only {ended} have ended");
    println!("{ended}");
    Ok(ExitCode::SUCCESS)
}
