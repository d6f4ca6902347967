//! No wake-up is lost when a task polls once, at any moment, and then goes quiet.
//!
//! One thread plays the peer and the task, in a seeded order. The library's threads share its core
//! and cannot pre-empt it, so the task gets to whatever woke them first.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use selvedge::{
    Address, AsyncEndpoint, Buffer, Completion, Endpoint, Level, Memory, Operation, PeerId, Range,
    Registration, Request, Rights, Shared,
};

use crate::echo::{LIMIT, block_on, config};

/// By seed. The second row uses no lane, whose timer would soon make up for a lost wake-up.
const SIZES: [&[usize]; 2] = [&[8, 700, 16 << 10, 70_000, 1 << 20], &[8, 1 << 20, 1 << 20]];
const ROUNDS: u64 = 60;

#[derive(Default)]
struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Release);
    }
}

/// An endpoint that makes progress by itself.
enum Subject {
    Futures(AsyncEndpoint, Option<Operation>, Arc<Flag>),
    Threads(Box<Shared<Endpoint>>),
}

impl Subject {
    fn meet(&self, address: &Address) -> (PeerId, Address) {
        let meet = |it: &mut Endpoint| (it.add_peer(address).unwrap(), it.address());
        match self {
            Self::Futures(endpoint, ..) => endpoint.with(meet),
            Self::Threads(shared) => meet(&mut shared.lock()),
        }
    }

    fn post(&mut self, request: Request<'_>) {
        match self {
            Self::Futures(endpoint, operation, is_woken) => {
                *operation = Some(endpoint.post(request).unwrap());
                is_woken.wake_by_ref();
            }
            Self::Threads(shared) => _ = shared.lock().post(request).unwrap(),
        }
    }

    /// What another task does: it makes progress once, and never again.
    fn poll_once(&self) {
        match self {
            Self::Futures(endpoint, ..) => {
                let loss = pin!(endpoint.next_loss()).poll(&mut Context::from_waker(Waker::noop()));
                assert!(loss.is_pending());
            }
            Self::Threads(shared) => shared.poll_with(|_| ()),
        }
    }

    /// The completion, with no progress made unless the library has asked for a poll.
    fn take(&mut self) -> Option<Completion> {
        match self {
            Self::Futures(_, operation, is_woken) => {
                is_woken.0.swap(false, Ordering::Acquire).then_some(())?;
                let waker = Waker::from(is_woken.clone());
                match pin!(operation.as_mut()?).poll(&mut Context::from_waker(&waker)) {
                    Poll::Ready(done) => Some(done),
                    Poll::Pending => None,
                }
            }
            Self::Threads(shared) => {
                let mut endpoint = shared.lock();
                let queue = endpoint.queue();
                endpoint.next_completion(queue)
            }
        }
    }
}

/// Threads that this one starts inherit both settings.
fn keep_one_core_until_asleep() {
    // SAFETY: all zeroes is valid for both structures, and they outlive the calls.
    unsafe {
        let mut cores: libc::cpu_set_t = std::mem::zeroed();
        libc::CPU_SET(libc::sched_getcpu() as usize, &mut cores);
        assert_eq!(libc::sched_setaffinity(0, size_of_val(&cores), &cores), 0);
        assert_eq!(libc::sched_setscheduler(0, libc::SCHED_BATCH, &std::mem::zeroed()), 0);
    }
}

fn buffer(dice: &mut fastrand::Rng, len: usize) -> Buffer {
    if dice.bool() { Memory::shareable(len).unwrap().slice(..) } else { vec![0; len].into() }
}

async fn nap() {
    tokio::time::sleep(Duration::from_millis(1)).await;
}

async fn play(seed: u64, transport: &str, start: fn(Endpoint) -> Subject) {
    let open = || Endpoint::with_config(&config(transport).with("spin", "0").unwrap()).unwrap();
    let (mut subject, mut peer, mut dice) = (start(open()), open(), fastrand::Rng::with_seed(seed));
    let (to, address) = subject.meet(&peer.address());
    let back = peer.add_peer(&address).unwrap();
    let (_, key) = peer.register(vec![0; 1 << 20], Registration::new(Rights::all())).unwrap();
    // The news that shareable memory is freed would also wake the subject.
    let mut kept = Vec::new();
    for round in 0..ROUNDS {
        let len = *dice.choice(SIZES[seed as usize % 2]).unwrap();
        let (own, theirs) = (buffer(&mut dice, len), buffer(&mut dice, len));
        let ranges = [Range { key, address: 0, len: len as u64 }];
        let (request, mut answer) = match dice.u8(..6) {
            0..3 => {
                (Request::send(to, own).level(Level::Matched), Some(Request::receive(back, theirs)))
            }
            3 => (Request::receive(to, own), Some(Request::send(back, theirs))),
            4 => (Request::write(to, &ranges, own), None),
            _ => (Request::read(to, &ranges, own), None),
        };
        let mut is_peer_done = answer.is_none();
        let mut run_peer = || {
            answer.take().map(|answer| peer.post(answer).unwrap());
            is_peer_done |= peer.poll().map(|done| kept.push(done.checked().unwrap())).is_some();
            is_peer_done
        };
        subject.post(request);
        let mut done = subject.take();
        for _ in 0..dice.u8(..8) {
            match dice.u8(..6) {
                0 => nap().await,
                1 => _ = run_peer(),
                2 => subject.poll_once(),
                _ => {
                    nap().await;
                    // After quick polls, the next one skips the clock and so the descriptors.
                    (0..dice.u8(..24)).for_each(|_| subject.poll_once());
                    run_peer();
                    subject.poll_once();
                }
            }
        }
        let began = Instant::now();
        while !(0..8).fold(false, |_, _| run_peer()) || done.is_none() {
            nap().await;
            done = done.or_else(|| subject.take());
            assert!(
                began.elapsed() < LIMIT / 6,
                "round {round} of seed {seed} hangs on {transport}"
            );
        }
        assert_eq!(done.unwrap().checked().unwrap().len, len);
    }
}

fn play_everywhere(start: fn(Endpoint) -> Subject) {
    keep_one_core_until_asleep();
    let play = |seed, transport| play(seed, transport, start);
    block_on(1, async {
        tokio::join!(play(0, "tcp"), play(2, "udp"));
        for seed in 3..8 {
            play(seed, "shm").await;
        }
    });
}

#[test]
fn a_driver_thread_is_woken() {
    play_everywhere(|it| {
        Subject::Futures(AsyncEndpoint::on_thread(it).unwrap(), None, Arc::default())
    });
}

#[test]
fn a_driver_task_is_woken() {
    play_everywhere(|it| {
        Subject::Futures(AsyncEndpoint::on_tokio(it).unwrap(), None, Arc::default())
    });
}

#[test]
fn a_progress_thread_is_woken() {
    play_everywhere(|it| Subject::Threads(Shared::with_progress_thread(it).unwrap().into()));
}
