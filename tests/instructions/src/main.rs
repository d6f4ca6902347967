//! Passes 8-byte messages over shared memory between two endpoints of one thread, so that
//! callgrind's counts do not depend on timing. Each counted step is a function of its own.
//!
//! `selvedge-instructions stream|unexpected|reply` prints the number of messages.

use std::process::ExitCode;

use selvedge::{Buffer, Config, Endpoint, Kind, Memory, PeerId, Request, Result};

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
    fn post_all(&mut self, count: usize, request: fn(PeerId, Buffer) -> Request<'static>) {
        for _ in 0..count {
            let buffer = self.spare.pop().expect("a buffer is spare");
            assert!(self.endpoint.post(request(self.peer, buffer).tag(DATA)).is_ok());
        }
    }

    #[inline(always)]
    fn drain(&mut self, kind: Kind) {
        self.endpoint.drain(|report, buffer| {
            assert!(report.status.is_ok() && report.kind == kind);
            self.spare.extend(buffer);
        });
    }

    fn is_done(&self) -> bool {
        self.spare.len() == WINDOW
    }
}

#[inline(never)]
fn sending_post(side: &mut Side) {
    side.post_all(WINDOW, Request::send);
}

#[inline(never)]
fn sending_inject(side: &mut Side) {
    assert!(side.endpoint.inject(side.peer, DATA, std::hint::black_box(&PAYLOAD)).is_ok());
}

#[inline(never)]
fn sending_poll(side: &mut Side) {
    side.drain(Kind::Send);
}

#[inline(never)]
fn receiving_post(side: &mut Side, count: usize) {
    side.post_all(count, Request::receive);
}

#[inline(never)]
fn receiving_poll(side: &mut Side) {
    side.drain(Kind::Receive);
}

fn finish(sender: &mut Side, receiver: &mut Side) {
    for _ in 0..MOST_POLLS {
        receiving_poll(receiver);
        if !sender.is_done() || !receiver.is_done() {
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
    match std::env::args().nth(1).as_deref() {
        Some("stream") => (0..MESSAGES / WINDOW).for_each(|_| {
            receiving_post(&mut receiver, WINDOW);
            sending_post(&mut sender);
            finish(&mut sender, &mut receiver);
            sending_poll(&mut sender);
        }),
        Some("unexpected") => (0..MESSAGES / WINDOW).for_each(|_| {
            sending_post(&mut sender);
            receiving_poll(&mut receiver);
            receiving_post(&mut receiver, WINDOW);
            finish(&mut sender, &mut receiver);
            sending_poll(&mut sender);
        }),
        Some("reply") => (0..MESSAGES).for_each(|_| {
            receiving_post(&mut receiver, 1);
            // The receiver is waiting when the message comes.
            (0..2).for_each(|_| receiver.drain(Kind::Receive));
            sending_inject(&mut sender);
            finish(&mut sender, &mut receiver);
            std::mem::swap(&mut sender, &mut receiver);
        }),
        _ => {
            eprintln!("name a pattern: stream, unexpected or reply");
            return Ok(ExitCode::FAILURE);
        }
    }
    let mut arrived = [0; PAYLOAD.len()];
    receiver.memory.read(0, &mut arrived);
    assert_eq!(arrived, PAYLOAD);
    println!("{MESSAGES}");
    Ok(ExitCode::SUCCESS)
}
