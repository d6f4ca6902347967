//! The client's side: the calls to one server.
//!
//! A call has two lives. The program waits for it until it ends, times out or is dropped. Its
//! question keeps a place in the window until the server answers or is lost, however soon the
//! program gives up, so the server never holds more than a window of one client's questions.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::task::{Poll, Waker};

use super::driven::{BUDGET, Machine};
use super::wire::{Arrival, Head, LAST_NUMBER, Verb, WINDOW};
use crate::{
    Address, Completion, Endpoint, Error, ErrorKind, Limit, Loss, OpId, PeerId, Request, Result,
    raw,
};

/// A call whose future is alive.
struct Call {
    deadline: u64,
    waker: Option<Waker>,
    outcome: Option<Result<Vec<u8>>>,
}

/// A place in the window, and the operation that last moved its call.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Asked(OpId),
    Receiving(OpId),
}

/// Calls are known by their numbers, which come again only after 2⁴⁸ calls.
pub(super) struct Calls {
    server: Address,
    last_number: u64,
    calls: HashMap<u64, Call>,
    /// Of the calls that have no outcome.
    deadlines: BTreeSet<(u64, u64)>,
    /// The questions that wait for a place.
    queued: BTreeMap<u64, Vec<u8>>,
    window: HashMap<u64, Place>,
    places: usize,
    /// The server's entry, and a receive that names it and so fails when the connection does.
    watch: Option<(PeerId, OpId)>,
    /// Counts the connections that have ended.
    connection: u8,
    woken: Vec<Waker>,
    is_closed: bool,
}

impl Calls {
    pub(super) fn new(endpoint: &mut Endpoint, server: &Address) -> Result<Self> {
        endpoint.add_peer(server)?;
        let limits = endpoint.limits();
        let places =
            (limits.sends.min(limits.receives.saturating_sub(1)) as usize).clamp(1, WINDOW);
        Ok(Self {
            server: *server,
            last_number: 0,
            calls: HashMap::new(),
            deadlines: BTreeSet::new(),
            queued: BTreeMap::new(),
            window: HashMap::new(),
            places,
            watch: None,
            connection: 0,
            woken: Vec::new(),
            is_closed: false,
        })
    }

    /// Returns the call's number, which must be [forgotten](Self::forget) unless it is polled to
    /// its end.
    pub(super) fn begin(&mut self, endpoint: &mut Endpoint, bytes: Vec<u8>, deadline: u64) -> u64 {
        self.last_number = (self.last_number + 1) & LAST_NUMBER;
        let number = self.last_number;
        self.calls.insert(number, Call { deadline, waker: None, outcome: None });
        self.deadlines.insert((deadline, number));
        self.queued.insert(number, bytes);
        if self.is_closed {
            self.close();
        }
        self.advance(endpoint);
        number
    }

    pub(super) fn poll(&mut self, number: u64, waker: &Waker) -> Poll<Result<Vec<u8>>> {
        let call = self.calls.get_mut(&number).expect("a call is not polled after its end");
        if let Some(outcome) = call.outcome.take() {
            self.calls.remove(&number);
            return Poll::Ready(outcome);
        }
        if call.waker.as_ref().is_none_or(|kept| !kept.will_wake(waker)) {
            // The old one must not be dropped under the lock.
            self.woken.extend(call.waker.replace(waker.clone()));
        }
        Poll::Pending
    }

    pub(super) fn forget(&mut self, endpoint: &mut Endpoint, number: u64) {
        self.give_up(endpoint, number, ErrorKind::Cancelled);
        self.calls.remove(&number);
    }

    pub(super) fn hang_up(&mut self, endpoint: &mut Endpoint) {
        if let Some((peer, _)) = self.watch {
            let _ = endpoint.remove_peer(peer);
        }
    }

    fn tag(&self, verb: Verb, number: u64) -> u64 {
        Head { verb, connection: self.connection, number }.tag()
    }

    fn is_awaited(&self, number: u64) -> bool {
        self.calls.get(&number).is_some_and(|call| call.outcome.is_none())
    }

    /// Ends the program's wait, unless that is over.
    fn tell(&mut self, number: u64, outcome: Result<Vec<u8>>) {
        if let Some(call) = self.calls.get_mut(&number).filter(|call| call.outcome.is_none()) {
            call.outcome = Some(outcome);
            self.woken.extend(call.waker.take());
            self.deadlines.remove(&(call.deadline, number));
            self.queued.remove(&number);
        }
    }

    /// Frees the call's place too.
    fn finish(&mut self, number: u64, outcome: Result<Vec<u8>>) {
        self.window.remove(&number);
        self.tell(number, outcome);
    }

    fn failure(&self, kind: ErrorKind) -> Error {
        Error::with_peer(kind, Some(&self.server))
    }

    fn give_up(&mut self, endpoint: &mut Endpoint, number: u64, why: ErrorKind) {
        self.tell(number, Err(self.failure(why)));
        if let Some(&Place::Asked(send)) = self.window.get(&number) {
            // If the question can still be withdrawn, its send fails, and that frees the place.
            let _ = endpoint.cancel(send);
        }
    }

    fn expire(&mut self, endpoint: &mut Endpoint) -> bool {
        let due = self.deadlines.first().filter(|(deadline, _)| *deadline <= raw::now());
        let Some(&(_, number)) = due else { return false };
        self.give_up(endpoint, number, ErrorKind::TimedOut);
        true
    }

    fn launch(&mut self, endpoint: &mut Endpoint) -> bool {
        let has_place = self.window.len() < self.places;
        let Some((number, bytes)) = has_place.then(|| self.queued.pop_first()).flatten() else {
            return false;
        };
        let timeout = self.calls[&number].deadline.saturating_sub(raw::now());
        let posted = self.watched(endpoint).and_then(|server| {
            let send = Request::send(server, bytes).tag(self.tag(Verb::Question, number));
            Ok(endpoint.post(send.data(timeout).context(number))?)
        });
        match posted {
            Ok(send) => _ = self.window.insert(number, Place::Asked(send)),
            Err(error) => self.tell(number, Err(error)),
        }
        true
    }

    fn watched(&mut self, endpoint: &mut Endpoint) -> Result<PeerId> {
        if let Some((server, _)) = self.watch {
            return Ok(server);
        }
        let server = endpoint.add_peer(&self.server)?;
        let watch = Request::receive(server, vec![0; 0]).tag(self.tag(Verb::Watch, 0));
        self.watch = Some((server, endpoint.post(watch)?));
        Ok(server)
    }

    fn arrive(&mut self, endpoint: &mut Endpoint, Arrival { claim, head, len, .. }: Arrival) {
        let is_open = |number| matches!(self.window.get(&number), Some(Place::Asked(_)));
        let Some(Head { verb, number, .. }) = head.filter(|head| is_open(head.number)) else {
            let _ = endpoint.discard(claim);
            return;
        };
        let why = match verb {
            Verb::Reply if self.is_awaited(number) => {
                match endpoint.post(Request::receive_claimed(claim, vec![0; len]).context(number)) {
                    Ok(receive) => {
                        self.window.insert(number, Place::Receiving(receive));
                        return;
                    }
                    Err(rejected) => rejected.error,
                }
            }
            Verb::Reply | Verb::Expired => ErrorKind::TimedOut,
            Verb::Unanswered => ErrorKind::Unanswered,
            Verb::ReplyTooLong => ErrorKind::Exceeds(Limit::ReplyBytes),
            Verb::Question | Verb::Watch => ErrorKind::PeerLost(Loss::Nonsense),
        };
        let _ = endpoint.discard(claim);
        self.finish(number, Err(self.failure(why)));
    }

    fn end(&mut self, endpoint: &mut Endpoint, done: Completion) {
        if self.watch.is_some_and(|(_, watch)| watch == done.op) {
            return self.lose(endpoint, &done);
        }
        let (number, status) = (done.context, done.result());
        match self.window.get(&number) {
            Some(&Place::Asked(send)) if send == done.op && status.is_err() => {
                self.finish(number, status.map(|()| Vec::new()));
            }
            Some(&Place::Receiving(receive)) if receive == done.op => {
                let bytes = done.buffer.and_then(|buffer| buffer.into_vec().ok());
                self.finish(number, status.map(|()| bytes.unwrap_or_default()));
            }
            _ => {}
        }
    }

    /// Fails the questions that were asked on a connection that has ended.
    fn lose(&mut self, endpoint: &mut Endpoint, watch: &Completion) {
        let why = match watch.status {
            Ok(()) | Err(ErrorKind::Truncated) => {
                self.hang_up(endpoint);
                ErrorKind::PeerLost(Loss::Nonsense)
            }
            Err(why) => why,
        };
        (self.watch, self.connection) = (None, self.connection.wrapping_add(1));
        let asked = self.window.iter().filter(|(_, place)| matches!(place, Place::Asked(_)));
        for number in Vec::from_iter(asked.map(|(&number, _)| number)) {
            self.finish(number, Err(self.failure(why)));
        }
    }
}

impl Machine for Calls {
    fn advance(&mut self, endpoint: &mut Endpoint) -> bool {
        let (mut worked, queue) = (false, endpoint.queue());
        // In this order, a reply that has come beats both the loss of its server and its deadline,
        // and no question is asked on a connection that is known to have ended.
        for _ in 0..BUDGET {
            if let Some(arrival) = Arrival::next(endpoint) {
                self.arrive(endpoint, arrival);
            } else if let Some(done) = endpoint.next_completion(queue) {
                self.end(endpoint, done);
            } else if !self.expire(endpoint) && !self.launch(endpoint) {
                return worked;
            }
            worked = true;
        }
        // A server that sends without pause must not put deadlines off.
        while self.expire(endpoint) {}
        true
    }

    fn deadline(&self) -> Option<u64> {
        self.deadlines.first().map(|&(deadline, _)| deadline)
    }

    fn take_woken(&mut self) -> Vec<Waker> {
        std::mem::take(&mut self.woken)
    }

    fn close(&mut self) {
        self.is_closed = true;
        while let Some(&(_, number)) = self.deadlines.first() {
            self.tell(number, Err(Error::new(ErrorKind::Closed, "its runtime has shut down")));
        }
    }
}
