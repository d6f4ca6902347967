//! The server's side: every client's questions, from their arrival until their answers have left.
//!
//! A question waits as a claim, with its bytes in the engine or at its sender. It is *admitted*
//! when its client's account has room, and is then received, handed to the program and answered.
//! Accounts share nothing, so a client that stops fills only its own, and needs no timer.

use std::collections::{HashMap, VecDeque};

use super::driven::{BUDGET, Machine};
use super::wire::{Arrival, Head, MAX_CALL_BYTES, Verb, WINDOW};
use crate::{Address, Claim, Completion, Endpoint, Limits, OpId, PeerId, Request, raw};

/// All that is known of a question, but for its bytes.
#[derive(Clone, Copy)]
pub(super) struct Ticket {
    client: Address,
    pub(super) peer: PeerId,
    head: Head,
    len: usize,
    pub(super) deadline: u64,
}

/// One client. It is kept by address, so that reconnecting does not empty it.
#[derive(Default)]
struct Account {
    /// None once the server has hung up.
    peer: Option<PeerId>,
    connection: u8,
    waiting: VecDeque<(Ticket, Claim)>,
    /// Received, and not yet handed to the program.
    ready: VecDeque<(Ticket, Vec<u8>)>,
    admitted: usize,
    /// Of the admitted questions that have no answer yet.
    question_bytes: usize,
    /// Of the replies that the client has not taken.
    reply_bytes: usize,
    /// It is in `turns`.
    has_turn: bool,
}

impl Account {
    fn can_hand_out(&self) -> bool {
        !self.ready.is_empty() && self.reply_bytes < MAX_CALL_BYTES
    }

    fn is_closed(&self) -> bool {
        self.peer.is_none() && self.admitted == 0
    }

    fn hang_up(&mut self) {
        self.peer = None;
        self.waiting.clear();
        for (ticket, _) in self.ready.drain(..) {
            self.admitted -= 1;
            self.question_bytes -= ticket.len;
        }
    }
}

enum Transfer {
    Question,
    Answer { len: usize },
}

pub(super) struct Questions {
    accounts: HashMap<Address, Account>,
    /// The clients that have a question to hand out, the next first.
    turns: VecDeque<Address>,
    transfers: HashMap<OpId, (Ticket, Transfer)>,
    /// The questions of one client that are admitted at once.
    places: usize,
    /// The number of accounts at which to sweep.
    sweep_at: usize,
    /// The program takes no more questions.
    is_refusing: bool,
}

impl Questions {
    pub(super) fn new(limits: &Limits) -> Self {
        // Stopped clients must not be able to fill the pools between them.
        let share = limits.sends.min(limits.receives) / limits.connections.max(1);
        let (accounts, turns, transfers, sweep_at, is_refusing) = Default::default();
        let places = (share as usize).clamp(1, WINDOW);
        Self { accounts, turns, transfers, places, sweep_at, is_refusing }
    }

    /// The next client's oldest question, which must be [answered](Self::answer).
    pub(super) fn hand_out(&mut self) -> Option<(Ticket, Vec<u8>)> {
        while let Some(client) = self.turns.pop_front() {
            let Some(account) = self.accounts.get_mut(&client) else { continue };
            let question = account.can_hand_out().then(|| account.ready.pop_front()).flatten();
            account.has_turn = false;
            self.file(client);
            if question.is_some() {
                return question;
            }
        }
        None
    }

    /// Ends a question that was handed out.
    pub(super) fn answer(
        &mut self,
        endpoint: &mut Endpoint,
        ticket: Ticket,
        verb: Verb,
        bytes: Vec<u8>,
    ) {
        // Sending to a client that is lost would dial it.
        self.forget_the_lost(endpoint);
        let (verb, bytes) =
            if raw::now() < ticket.deadline { (verb, bytes) } else { (Verb::Expired, Vec::new()) };
        let (account, len) = (self.account(&ticket), bytes.len());
        account.question_bytes -= ticket.len;
        account.reply_bytes += len;
        let send = Request::send(ticket.peer, bytes).tag(Head { verb, ..ticket.head }.tag());
        self.begin(endpoint, ticket, Transfer::Answer { len }, send);
        self.admit(endpoint, ticket.client);
    }

    /// Fails every question that has not been handed out, from now on.
    pub(super) fn refuse_all(&mut self, endpoint: &mut Endpoint) {
        self.is_refusing = true;
        self.advance(endpoint);
    }

    fn account(&mut self, ticket: &Ticket) -> &mut Account {
        self.accounts.get_mut(&ticket.client).expect("an admitted question keeps its account")
    }

    fn arrive(&mut self, endpoint: &mut Endpoint, arrival: Arrival) {
        let Arrival { claim, source: peer, head, data, len } = arrival;
        let Ok(client) = endpoint.peer_address(peer) else {
            let _ = endpoint.discard(claim);
            return;
        };
        let (Some(head @ Head { verb: Verb::Question, .. }), Some(timeout)) = (head, data) else {
            log::warn!("hanging up on {client:?}: it sent a message that is not a question");
            return self.hang_up(endpoint, client, peer);
        };
        self.sweep(endpoint);
        let account = self.accounts.entry(client).or_default();
        if account.peer != Some(peer) {
            // The program may have removed the entry that it had.
            account.hang_up();
            (account.peer, account.connection) = (Some(peer), head.connection);
        }
        if account.connection != head.connection {
            // The old connection may still look alive here, and would swallow the answers.
            log::warn!("hanging up on {client:?}: it has lost a connection that this side has not");
            return self.hang_up(endpoint, client, peer);
        }
        if account.waiting.len() == WINDOW {
            log::warn!("hanging up on {client:?}: it has over {WINDOW} questions under way");
            return self.hang_up(endpoint, client, peer);
        }
        let deadline = raw::now().saturating_add(timeout);
        account.waiting.push_back((Ticket { client, peer, head, len, deadline }, claim));
        self.admit(endpoint, client);
    }

    /// Starts to receive as many of a client's questions as its account has room for.
    fn admit(&mut self, endpoint: &mut Endpoint, client: Address) {
        while let Some(account) = self.accounts.get_mut(&client)
            && account.admitted < self.places
            && account.question_bytes < MAX_CALL_BYTES
            && let Some((ticket, claim)) = account.waiting.pop_front()
        {
            account.admitted += 1;
            account.question_bytes += ticket.len;
            let receive = Request::receive_claimed(claim, vec![0; ticket.len]);
            self.begin(endpoint, ticket, Transfer::Question, receive);
        }
        self.file(client);
    }

    /// Gives an account its turn if it is due one, and drops it if it is closed.
    fn file(&mut self, client: Address) {
        let Some(account) = self.accounts.get_mut(&client).filter(|it| !it.has_turn) else {
            return;
        };
        if account.can_hand_out() {
            account.has_turn = true;
            self.turns.push_back(client);
        } else if account.is_closed() {
            self.accounts.remove(&client);
        }
    }

    fn begin(
        &mut self,
        endpoint: &mut Endpoint,
        ticket: Ticket,
        transfer: Transfer,
        request: Request<'_>,
    ) {
        match endpoint.post(request) {
            Ok(op) => _ = self.transfers.insert(op, (ticket, transfer)),
            Err(rejected) => {
                if rejected.is_try_again() {
                    log::warn!("hanging up on {:?}: {rejected}", ticket.client);
                }
                self.release(&ticket, transfer);
                self.hang_up(endpoint, ticket.client, ticket.peer);
            }
        }
    }

    fn end(&mut self, endpoint: &mut Endpoint, done: Completion) {
        let Some((ticket, transfer)) = self.transfers.remove(&done.op) else { return };
        let (account, has_failed) = (self.account(&ticket), done.status.is_err());
        match (transfer, done.buffer.and_then(|buffer| buffer.into_vec().ok())) {
            (Transfer::Question, Some(bytes))
                if !has_failed && account.peer == Some(ticket.peer) =>
            {
                account.ready.push_back((ticket, bytes));
            }
            (transfer, _) => self.release(&ticket, transfer),
        }
        if has_failed {
            // Otherwise the client would wait for an answer that cannot come.
            self.hang_up(endpoint, ticket.client, ticket.peer);
        }
        self.admit(endpoint, ticket.client);
    }

    fn release(&mut self, ticket: &Ticket, transfer: Transfer) {
        let account = self.account(ticket);
        account.admitted -= 1;
        match transfer {
            Transfer::Question => account.question_bytes -= ticket.len,
            Transfer::Answer { len } => account.reply_bytes -= len,
        }
    }

    /// Removing a peer also drops its messages, claimed or not.
    fn hang_up(&mut self, endpoint: &mut Endpoint, client: Address, peer: PeerId) {
        let _ = endpoint.remove_peer(peer);
        if let Some(account) = self.accounts.get_mut(&client).filter(|it| it.peer == Some(peer)) {
            account.hang_up();
            if std::mem::take(&mut account.has_turn) {
                self.turns.retain(|other| *other != client);
            }
            self.file(client);
        }
    }

    /// No loss tells of a peer that the program removes, so those are looked for whenever the
    /// accounts have doubled.
    fn sweep(&mut self, endpoint: &mut Endpoint) {
        if self.accounts.len() >= self.sweep_at {
            let removed = self.accounts.iter().filter_map(|(&client, account)| {
                Some((client, account.peer.filter(|&peer| endpoint.peer_address(peer).is_err())?))
            });
            for (client, peer) in Vec::from_iter(removed) {
                self.hang_up(endpoint, client, peer);
            }
            self.sweep_at = 2 * self.accounts.len() + 1;
        }
    }

    fn forget_the_lost(&mut self, endpoint: &mut Endpoint) -> bool {
        let mut any = false;
        while let Some(loss) = endpoint.next_loss() {
            self.hang_up(endpoint, loss.address, loss.peer);
            any = true;
        }
        any
    }
}

impl Machine for Questions {
    fn advance(&mut self, endpoint: &mut Endpoint) -> bool {
        let (mut worked, queue) = (self.forget_the_lost(endpoint), endpoint.queue());
        for _ in 0..BUDGET {
            let Some(arrival) = Arrival::next(endpoint) else { break };
            self.arrive(endpoint, arrival);
            worked = true;
        }
        loop {
            if let Some(done) = endpoint.next_completion(queue) {
                self.end(endpoint, done);
            } else if let Some((ticket, _)) = self.is_refusing.then(|| self.hand_out()).flatten() {
                self.answer(endpoint, ticket, Verb::Unanswered, Vec::new());
            } else {
                return worked;
            }
            worked = true;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::Config;

    #[test]
    fn the_accounts_of_clients_that_have_gone_do_not_pile_up() {
        let config = Config::default().with("transports", "shm").unwrap();
        let mut server = Endpoint::with_config(&config).unwrap();
        let mut questions = Questions::new(server.limits());
        for nth in 0..30 {
            let mut client = Endpoint::with_config(&config).unwrap();
            let peer = client.add_peer(&server.address()).unwrap();
            let tag = Head { verb: Verb::Question, connection: 0, number: 1 }.tag();
            client.post(Request::send(peer, vec![0; 1]).tag(tag).data(u64::MAX)).unwrap();
            let asked = server.wait_until(Some(Duration::from_secs(60)), |server| {
                questions.advance(server);
                questions.hand_out()
            });
            let (ticket, bytes) = asked.unwrap();
            questions.answer(&mut server, ticket, Verb::Reply, bytes);
            questions.advance(&mut server);
            if nth % 2 == 0 {
                server.remove_peer(ticket.peer).unwrap();
            } else {
                drop(client);
                let lost = |server: &mut Endpoint| questions.forget_the_lost(server).then_some(());
                server.wait_until(Some(Duration::from_secs(60)), lost).unwrap();
            }
            assert!(questions.accounts.len() <= 2 && questions.turns.is_empty(), "client {nth}");
        }
    }
}
