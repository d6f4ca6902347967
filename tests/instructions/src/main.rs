//! Passes 8-byte messages over shared memory between two endpoints of one thread, so that
//! callgrind's counts do not depend on timing. Each counted step is a function of its own.
//!
//! `selvedge-instructions stream|queued|unexpected|reply|write|atomic` prints the number of messages.

use std::process::ExitCode;

use selvedge::{
    Atomic, AtomicOp, Buffer, Config, Datatype, Endpoint, Inject, Memory, PeerId, Range,
    Registration, Report, Request, Result, Rights,
};

const WINDOW: usize = 64;
const MESSAGES: usize = 500 * WINDOW;
const PAYLOAD: [u8; 8] = *b"selvedge";
const DATA: u64 = 1;
/// Far more polls than a window needs, so that a lost message fails and does not hang.
const MOST_POLLS: u32 = 1 << 20;

struct Side {
    endpoint: Endpoint,
    peer: PeerId,
    memory: Memory,
    spare: Vec<Buffer>,
}

impl Side {
    fn pair() -> Result<[Self; 2]> {
        let config = Config::default().with("transports", "shm")?;
        // The thread would do some of the work whenever callgrind is slow. The gate costs the same.
        let config = config.with("progress_thread", "off")?;
        let [first, second] = [Endpoint::with_config(&config)?, Endpoint::with_config(&config)?];
        let addresses = [first.address(), second.address()];
        let side = |mut endpoint: Endpoint, other: usize| -> Result<Self> {
            let (peer, memory) = (endpoint.add_peer(&addresses[other])?, Memory::new(8)?);
            let spare = (0..WINDOW).map(|_| memory.clone().into()).collect();
            Ok(Self { endpoint, peer, memory, spare })
        };
        Ok([side(first, 1)?, side(second, 0)?])
    }

    #[inline(always)]
    fn receive(&mut self, count: usize) {
        for _ in 0..count {
            let buffer = self.spare.pop().expect("a buffer is spare");
            let request = Request::receive(self.peer, buffer).tag(DATA);
            assert!(
                self.endpoint
                    .start(
                        request,
                        #[inline(always)]
                        |report, buffer| give_back(&mut self.spare, report, buffer)
                    )
                    .is_ok()
            );
        }
    }

    #[inline(always)]
    fn drain(&mut self) {
        self.endpoint.drain(
            #[inline(always)]
            |report, buffer| {
                give_back(&mut self.spare, report, buffer);
            },
        );
    }

    fn is_done(&self) -> bool {
        self.spare.len() == WINDOW
    }
}

#[inline(always)]
fn give_back(spare: &mut Vec<Buffer>, report: &Report, buffer: Option<Buffer>) {
    assert!(report.status.is_ok());
    spare.push(buffer.expect("the buffer comes back"));
}

#[inline(never)]
fn sending_start(side: &mut Side) {
    // A send that ends at once gives its buffer to the next.
    let mut free = None;
    for _ in 0..WINDOW {
        let buffer = free.take().or_else(|| side.spare.pop()).expect("a buffer is spare");
        let send = Request::send(side.peer, buffer).tag(DATA);
        assert!(
            side.endpoint
                .start(
                    send,
                    #[inline(always)]
                    |report, buffer| free = buffer.filter(|_| report.status.is_ok())
                )
                .is_ok()
        );
    }
    side.spare.extend(free);
}

#[inline(never)]
fn sending_post(side: &mut Side) {
    while let Some(buffer) = side.spare.pop() {
        assert!(side.endpoint.post(Request::send(side.peer, buffer).tag(DATA)).is_ok());
    }
}

#[inline(never)]
fn sending_inject(side: &mut Side) {
    assert!(side.endpoint.inject(side.peer, DATA, std::hint::black_box(&PAYLOAD)).is_ok());
}

#[inline(never)]
fn sending_write(side: &mut Side, to: &[Range]) {
    while let Some(buffer) = side.spare.pop() {
        assert!(side.endpoint.post(Request::write(side.peer, to, buffer)).is_ok());
    }
}

#[inline(never)]
fn sending_atomic(side: &mut Side, to: &[Range]) {
    let swap = Atomic { op: AtomicOp::Write, datatype: Datatype::U64, fetch: true };
    assert!(side.endpoint.post(Request::atomic(side.peer, swap, to, Inject(&PAYLOAD))).is_ok());
}

/// Says whether the atomic has ended.
#[inline(never)]
fn sending_fetch(side: &mut Side) -> bool {
    side.endpoint.drain(|report, _| assert!(report.status.is_ok())) > 0
}

#[inline(never)]
fn sending_poll(side: &mut Side) {
    side.drain();
}

#[inline(never)]
fn receiving_post(side: &mut Side, count: usize) {
    side.receive(count);
}

/// Says whether all has come. That also keeps the compiler from merging it with `sending_poll`.
#[inline(never)]
fn receiving_poll(side: &mut Side) -> bool {
    side.drain();
    side.is_done()
}

fn finish(sender: &mut Side, receiver: &mut Side) {
    for _ in 0..MOST_POLLS {
        if !receiving_poll(receiver) || !sender.is_done() {
            sending_poll(sender);
        }
        if sender.is_done() && receiver.is_done() {
            return;
        }
    }
    panic!("a message never arrived");
}

fn main() -> Result<ExitCode> {
    let [mut sender, mut receiver] = Side::pair()?;
    sender.memory.write(0, &PAYLOAD);
    let (_, key) =
        receiver.endpoint.register(receiver.memory.clone(), Registration::new(Rights::all()))?;
    let region = [Range { key, address: 0, len: PAYLOAD.len() as u64 }];
    match std::env::args().nth(1).as_deref() {
        Some(pattern @ ("stream" | "queued")) => (0..MESSAGES / WINDOW).for_each(|_| {
            receiving_post(&mut receiver, WINDOW);
            if pattern == "stream" {
                sending_start(&mut sender)
            } else {
                sending_post(&mut sender)
            }
            finish(&mut sender, &mut receiver);
            sending_poll(&mut sender);
        }),
        Some("unexpected") => (0..MESSAGES / WINDOW).for_each(|_| {
            sending_start(&mut sender);
            receiving_poll(&mut receiver);
            receiving_post(&mut receiver, WINDOW);
            finish(&mut sender, &mut receiver);
            sending_poll(&mut sender);
        }),
        Some("reply") => (0..MESSAGES).for_each(|_| {
            receiving_post(&mut receiver, 1);
            // The receiver is waiting when the message comes.
            (0..2).for_each(|_| receiver.drain());
            sending_inject(&mut sender);
            finish(&mut sender, &mut receiver);
            std::mem::swap(&mut sender, &mut receiver);
        }),
        Some("write") => (0..MESSAGES / WINDOW).for_each(|_| {
            sending_write(&mut sender, &region);
            finish(&mut sender, &mut receiver);
        }),
        Some("atomic") => (0..MESSAGES).for_each(|_| {
            (0..2).for_each(|_| receiver.drain());
            sending_atomic(&mut sender, &region);
            (0..2).for_each(|_| sender.drain());
            assert!(
                (0..MOST_POLLS)
                    .any(|_| receiving_poll(&mut receiver) && sending_fetch(&mut sender))
            );
        }),
        _ => {
            eprintln!("name a pattern: stream, queued, unexpected, reply, write or atomic");
            return Ok(ExitCode::FAILURE);
        }
    }
    let mut arrived = [0; PAYLOAD.len()];
    receiver.memory.read(0, &mut arrived);
    assert_eq!(arrived, PAYLOAD);
    println!("{MESSAGES}");
    Ok(ExitCode::SUCCESS)
}
