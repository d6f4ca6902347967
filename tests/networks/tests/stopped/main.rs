//! Buffers come back from a peer that is stopped in the middle of a transfer.
//!
//! The peer stays stopped until the buffer is back, so waiting for the peer is a hang. The buffer is
//! then filled with a guard, which must stay whole, and must not show at the peer once that runs again.

mod peer;

use std::time::{Duration, Instant};

use selvedge::{
    AsyncEndpoint, Atomic, AtomicOp, Completion, Datatype, Effect, Endpoint, ErrorKind, Loss,
    Memory, OpId, PeerId, Range, Request,
};
use selvedge_networks::PATIENCE;

use self::peer::{ASK, DEPOSIT, KEY, LONG, MESSAGE, OUTCOME, Peer, THEIRS, Way, fill};

const OURS: u8 = 0x22;
const GUARD: u8 = 0xee;
const WHOLE: [Range; 1] = [Range { key: KEY, address: 0, len: LONG as u64 }];
const WORD: [Range; 1] = [Range { key: KEY, address: 0, len: 8 }];
const BRIEF: Duration = Duration::from_millis(20);
/// How soon the manual says that a buffer comes back.
const PROMISE: Duration = Duration::from_millis(100);
const FETCH_ADD: Atomic = Atomic { op: AtomicOp::Sum, datatype: Datatype::U64, fetch: true };
/// How often each case must catch a transfer under way.
const CATCHES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Transfer {
    Read,
    Write,
    Receive,
    Send,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    Timeout,
    Cancel,
    Removal,
    Close,
}

struct Scene {
    way: Way<'static>,
    peer: Peer,
    endpoint: Endpoint,
    id: PeerId,
    buffer: Memory,
    /// How long the last buffer took to come back.
    delay: Duration,
}

fn bytes_of(memory: &Memory) -> Vec<u8> {
    let mut bytes = vec![0; LONG];
    memory.read(0, &mut bytes);
    bytes
}

impl Scene {
    fn new(way: Way<'static>) -> Self {
        let (peer, mut endpoint) = (Peer::start(way), way.open());
        let id = endpoint.add_peer(&peer.address).unwrap();
        let mut this =
            Self { way, peer, endpoint, id, buffer: way.memory(OURS), delay: Duration::ZERO };
        this.region();
        this
    }

    fn wait(&mut self, op: OpId) -> Completion {
        let ended = self.endpoint.wait_until(Some(PATIENCE), |it| it.take_completion(op).unwrap());
        ended.expect("an operation waits for its peer")
    }

    fn call(&mut self, request: Request<'_>) -> Completion {
        let op = self.endpoint.post(request).unwrap();
        self.wait(op)
    }

    /// What the peer's region holds, once the peer has dealt with all that came before.
    fn region(&mut self) -> Vec<u8> {
        let done = self.call(Request::read(self.id, &WHOLE, vec![0; LONG])).checked().unwrap();
        done.buffer.unwrap().into_vec().unwrap()
    }

    fn assert_guard_is_whole_and_private(&mut self) {
        assert!(!self.region().contains(&GUARD), "a returned buffer reached the peer");
        assert!(bytes_of(&self.buffer) == [GUARD; LONG], "a returned buffer was written to");
    }

    /// Starts a transfer, and stops the peer a little after its first bytes have moved.
    fn catch(&mut self, transfer: Transfer, timeout: Option<Duration>, round: u32) -> OpId {
        fill(&self.buffer, OURS);
        let (id, buffer) = (self.id, self.buffer.clone());
        let request = match transfer {
            Transfer::Read => Request::read(id, &WHOLE, buffer),
            Transfer::Write => Request::write(id, &WHOLE, buffer),
            Transfer::Send => Request::send(id, buffer).tag(DEPOSIT),
            Transfer::Receive => {
                self.endpoint.send(id, ASK, &[]).unwrap();
                Request::receive(id, buffer).tag(MESSAGE).abortable()
            }
        };
        let op = self.endpoint.post(timeout.into_iter().fold(request, Request::timeout)).unwrap();
        let (is_incoming, buffer) =
            (matches!(transfer, Transfer::Read | Transfer::Receive), &self.buffer);
        let has_begun = || !is_incoming || buffer.read_u64(0) as u8 != OURS;
        let queue = self.endpoint.queue();
        let began = Instant::now();
        while !has_begun() && !self.endpoint.has_completions(queue) && began.elapsed() < PATIENCE {
            self.endpoint.progress();
        }
        std::thread::sleep(Duration::from_micros(u64::from(round % 8) * 100));
        self.peer.stop();
        op
    }

    /// Ends one transfer, and says whether it was still under way.
    fn interrupt(&mut self, transfer: Transfer, ending: Ending, round: u32) -> bool {
        let timeout = (ending == Ending::Timeout).then_some(BRIEF * (1 + round / 8));
        let op = self.catch(transfer, timeout, round);
        let began = Instant::now();
        let expected = match ending {
            Ending::Timeout => ErrorKind::TimedOut,
            Ending::Cancel => self.endpoint.cancel(op).map(|_| ErrorKind::Cancelled).unwrap(),
            Ending::Removal => {
                self.endpoint.remove_peer(self.id).unwrap();
                ErrorKind::PeerLost(Loss::Removed)
            }
            Ending::Close => return self.close(op),
        };
        let done = self.wait(op);
        self.delay = began.elapsed().saturating_sub(timeout.unwrap_or_default());
        fill(&self.buffer, GUARD);
        self.peer.resume();
        assert!(done.status.is_ok() || done.status == Err(expected), "{done:?}");
        if ending == Ending::Removal {
            self.id = self.endpoint.add_peer(&self.peer.address).unwrap();
        } else if transfer == Transfer::Receive {
            if done.effect == Effect::None {
                self.call(Request::receive(self.id, Vec::<u8>::new()).tag(MESSAGE));
            }
            let outcome = self.call(Request::receive(self.id, Vec::<u8>::new()).tag(OUTCOME));
            assert_eq!(outcome.data == 1, done.effect == Effect::MayHave, "the sender is told");
        }
        self.assert_guard_is_whole_and_private();
        done.effect
            == if transfer == Transfer::Receive { Effect::MayHave } else { Effect::StillMay }
    }

    fn close(&mut self, op: OpId) -> bool {
        self.delay = Duration::ZERO;
        let was_under_way = self.endpoint.pending().any(|it| it.op == op);
        // A buffer that the endpoint leaked would keep this alive.
        let witness: std::sync::Arc<[u8]> = vec![0; 8].into();
        self.endpoint.post(Request::write(self.id, &WORD, witness.clone())).unwrap();
        drop(std::mem::replace(&mut self.endpoint, self.way.open()));
        assert_eq!(std::sync::Arc::strong_count(&witness), 1, "closing has leaked its buffers");
        fill(&self.buffer, GUARD);
        self.peer.resume();
        self.id = self.endpoint.add_peer(&self.peer.address).unwrap();
        self.assert_guard_is_whole_and_private();
        was_under_way
    }
}

fn interrupt(way: Way<'static>, transfers: &[Transfer], endings: &[Ending]) {
    let mut scene = Scene::new(way);
    for (&transfer, &ending) in
        transfers.iter().flat_map(|it| endings.iter().map(move |end| (it, end)))
    {
        let (mut catches, mut least) = (0, Duration::MAX);
        // A busy machine can delay any one of them, so the promptest must keep the promise.
        for round in 0..200 {
            if scene.interrupt(transfer, ending, round) {
                (catches, least) = (catches + 1, least.min(scene.delay));
            }
            if catches >= CATCHES && least < PROMISE {
                break;
            }
        }
        assert!(catches >= CATCHES && least < PROMISE, "{transfer:?} by {ending:?}: {least:?}");
    }
}

fn an_access_times_out_or_is_cancelled(way: Way<'static>) {
    interrupt(way, &[Transfer::Read, Transfer::Write], &[Ending::Timeout, Ending::Cancel]);
}

fn an_abortable_receive_gives_its_sender_up(way: Way<'static>) {
    interrupt(way, &[Transfer::Receive], &[Ending::Timeout, Ending::Cancel]);
}

fn removing_the_peer_or_closing_ends_any_transfer(way: Way<'static>) {
    let all = [Transfer::Read, Transfer::Write, Transfer::Receive, Transfer::Send];
    interrupt(way, &all, &[Ending::Removal, Ending::Close]);
}

fn other_work_on_the_link_survives_a_timeout(way: Way<'static>) {
    let mut scene = Scene::new(way);
    let (id, half) = (scene.id, LONG / 2);
    let [front, back] =
        [0, half as u64].map(|address| [Range { key: KEY, address, len: half as u64 }]);
    let (patient, fetched) = (way.memory(OURS), way.memory(0));
    scene.peer.stop();
    let [before, late, after, check, message] = [
        Request::read(id, &front, fetched.slice(..half)),
        Request::write(id, &back, scene.buffer.slice(half..)).timeout(BRIEF),
        Request::write(id, &back, patient.slice(half..)),
        Request::read(id, &back, fetched.slice(half..)),
        Request::send(id, patient.clone()).tag(DEPOSIT),
    ]
    .map(|request| scene.endpoint.post(request).unwrap());
    assert_eq!(scene.wait(late).status, Err(ErrorKind::TimedOut));
    fill(&scene.buffer, GUARD);
    scene.peer.resume();
    assert_eq!([before, after, check, message].map(|op| scene.wait(op).status), [Ok(()); 4]);
    assert!(bytes_of(&fetched) == [vec![THEIRS; half], vec![OURS; half]].concat());
    assert!(scene.region() == [OURS; LONG]);
    assert_eq!(scene.endpoint.usage().slots, 0);
}

fn a_short_access_says_whether_it_has_left(way: Way<'static>) {
    let mut scene = Scene::new(way);
    let (id, room) = (scene.id, scene.buffer.slice(..16));
    scene.buffer.write_u64(0, 1);
    scene.peer.stop();
    // The first search by context builds an index, which later work must join.
    assert!(!scene.endpoint.cancel_context(7));
    let add = || Request::atomic(id, FETCH_ADD, &WORD, room.try_clone().unwrap());
    let [left, held] =
        [add().context(7), add().fence().timeout(BRIEF)].map(|it| scene.endpoint.post(it).unwrap());
    assert!(scene.endpoint.cancel_context(7));
    let ends = [left, held].map(|op| scene.wait(op)).map(|done| (done.status, done.effect));
    assert_eq!(ends[0], (Err(ErrorKind::Cancelled), Effect::StillMay));
    assert_eq!(ends[1], (Err(ErrorKind::TimedOut), Effect::None));
    fill(&scene.buffer, GUARD);
    scene.peer.resume();
    assert_eq!(scene.region()[..2], [THEIRS + 1, THEIRS]);
    scene.assert_guard_is_whole_and_private();
}

fn a_dropped_future_writes_nothing_more(way: Way<'static>) {
    let Scene { peer, endpoint, id, buffer, .. } = Scene::new(way);
    let endpoint = AsyncEndpoint::on_thread(endpoint).unwrap();
    let first_byte = || endpoint.with(|it| it.fetch_add(id, KEY, 0, 0)).unwrap() as u8;
    for round in 0..CATCHES as u8 {
        let read = endpoint.post(Request::read(id, &WHOLE, buffer.clone())).unwrap();
        let began = Instant::now();
        while buffer.read_u64(64) as u8 != THEIRS && began.elapsed() < PATIENCE {
            std::hint::spin_loop();
        }
        peer.stop();
        let operands = vec![1u64.to_le_bytes().to_vec().into(), buffer.slice(..8)];
        let add = endpoint.post(Request::atomic(id, FETCH_ADD, &WORD, operands)).unwrap();
        drop((read, add));
        fill(&buffer, GUARD);
        peer.resume();
        assert_eq!(first_byte(), THEIRS + round + 1, "a dropped atomic still takes effect");
        assert!(bytes_of(&buffer) == [GUARD; LONG], "a dropped future wrote to its buffer");
    }
}

macro_rules! on_each {
    ($($way:ident)*: $cases:tt) => { $(on_each!($way $cases);)* };
    ($way:ident [$($case:ident)*]) => {
        mod $way {
            $(#[test]
            fn $case() {
                super::$case(super::Way(stringify!($way)));
            })*
        }
    };
}

on_each!(shm shareable segments tcp udp: [
    an_access_times_out_or_is_cancelled
    an_abortable_receive_gives_its_sender_up
    removing_the_peer_or_closing_ends_any_transfer
    other_work_on_the_link_survives_a_timeout
    a_short_access_says_whether_it_has_left
    a_dropped_future_writes_nothing_more
]);
