//! One-way streams between two hosts, counted where they arrive.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use selvedge::{Buffer, Endpoint, PeerId, Request};
use selvedge_networks::{PATIENCE, config, next};

use crate::path::{FAR, Host};

/// The time for windows to open, and the time that is measured after it.
const OPENING: Duration = Duration::from_secs(1);
const STEADY: Duration = Duration::from_secs(2);
/// The sends in a batch, and the receives that are kept posted.
const DEPTH: usize = 64;
/// A burst ends after this many messages, or this long.
const BURST: (u64, Duration) = (1024, Duration::from_millis(500));

/// Megabytes a second.
#[derive(Clone, Copy)]
pub struct Rates {
    pub opening: f64,
    pub steady: f64,
}

/// The bytes that have arrived.
#[derive(Default)]
struct Arrived(AtomicU64);

impl Arrived {
    /// Runs `send` on `host` until its rates are known. It must end once its flag is set.
    fn time(&self, host: &Host, send: impl FnOnce(&AtomicBool) + Send) -> Rates {
        let rate = |time| {
            let (began, before) = (Instant::now(), self.0.load(Relaxed));
            thread::sleep(time);
            (self.0.load(Relaxed) - before) as f64 / began.elapsed().as_secs_f64() / 1e6
        };
        let is_over = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| {
                host.enter();
                send(&is_over);
            });
            let rates = Rates { opening: rate(OPENING), steady: rate(STEADY) };
            is_over.store(true, Relaxed);
            rates
        })
    }
}

/// A socket at its best: with no framing, and 64 KiB to each system call.
pub fn socket([near, far]: &[Host; 2]) -> Rates {
    far.enter();
    let (listener, arrived) = (TcpListener::bind((FAR, 0)).unwrap(), Arrived::default());
    thread::scope(|scope| {
        scope.spawn(|| {
            let (mut stream, mut room) = (listener.accept().unwrap().0, vec![0; 64 << 10]);
            stream.set_read_timeout(Some(PATIENCE)).unwrap();
            while let len @ 1.. = stream.read(&mut room).unwrap() {
                arrived.0.fetch_add(len as u64, Relaxed);
            }
        });
        arrived.time(near, |is_over| {
            let mut stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            let bytes = vec![1; 64 << 10];
            while !is_over.load(Relaxed) {
                stream.write_all(&bytes).unwrap();
            }
        })
    })
}

/// Messages of `len` bytes, once `quiet` other peers have each sent a burst and made no more calls.
#[derive(Clone, Copy)]
pub struct Stream {
    pub transport: &'static str,
    pub len: usize,
    pub quiet: usize,
    pub settings: &'static [(&'static str, &'static str)],
}

impl Stream {
    pub fn time(self, [near, far]: &[Host; 2]) -> Rates {
        let Self { transport, len, quiet, settings } = self;
        let config = config(&[&[("transports", transport)], settings].concat());
        let open = || Endpoint::with_config(&config).unwrap();
        far.enter();
        let mut receiver = open();
        let (address, arrived, is_done) =
            (receiver.address(), Arrived::default(), AtomicBool::new(false));
        let dial = || {
            let mut sender = open();
            let peer = sender.add_peer(&address).unwrap();
            (sender, peer)
        };
        thread::scope(|scope| {
            scope.spawn(|| receive(&mut receiver, len, &arrived, &is_done));
            near.enter();
            let (mut others, mut sent) = (Vec::from_iter((0..quiet).map(|_| dial())), 0);
            for (other, peer) in &mut others {
                let began = Instant::now();
                sent +=
                    send(other, *peer, len, |count| count < BURST.0 && began.elapsed() < BURST.1);
                while arrived.0.load(Relaxed) < sent * len as u64 {
                    assert!(began.elapsed() < PATIENCE, "a burst did not arrive");
                    other.wait(Some(Duration::from_millis(1)));
                }
            }
            let (mut sender, peer) = dial();
            let rates = arrived.time(near, |is_over| {
                send(&mut sender, peer, len, |_| !is_over.load(Relaxed));
            });
            drop((sender, others));
            is_done.store(true, Relaxed);
            rates
        })
    }
}

/// Sends batches while `goes_on` says so of the count so far, and returns that count.
fn send(sender: &mut Endpoint, to: PeerId, len: usize, goes_on: impl Fn(u64) -> bool) -> u64 {
    let (mut buffers, mut count) =
        (Vec::from_iter((0..DEPTH).map(|_| Buffer::from(vec![1; len]))), 0);
    while goes_on(count) {
        for buffer in buffers.drain(..) {
            sender.post(Request::send(to, buffer)).unwrap();
        }
        buffers.extend((0..DEPTH).map(|_| next(sender).checked().unwrap().buffer.unwrap()));
        count += DEPTH as u64;
    }
    count
}

fn receive(receiver: &mut Endpoint, len: usize, arrived: &Arrived, is_done: &AtomicBool) {
    for _ in 0..DEPTH {
        receiver.post(Request::receive(PeerId::ANY, vec![0; len])).unwrap();
    }
    let mut last = Instant::now();
    while !is_done.load(Relaxed) && last.elapsed() < PATIENCE {
        while let Some(done) = receiver.wait(Some(Duration::from_millis(50))) {
            let done = done.checked().unwrap();
            if arrived.0.fetch_add(done.len as u64, Relaxed).is_multiple_of(1 << 16) {
                last = Instant::now();
            }
            receiver.post(Request::receive(PeerId::ANY, done.buffer.unwrap())).unwrap();
        }
    }
}
