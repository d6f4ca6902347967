//! Loom runs the real ring through every interleaving, and every stale read that its orderings allow.
//! A lost wake-up is a deadlock, and a frame that is read too soon or overwritten is a data race.

use std::ops::Range;
use std::rc::Rc;

use bumpalo::Bump;
use loom::cell::UnsafeCell;
use loom::sync::atomic::{AtomicU32, Ordering, fence};
use loom::sync::{Condvar, Mutex};
use selvedge_core::Span;
use selvedge_core::link::ring::{CONTROL_BYTES, RawWindow, Reader, Window, Writer};
use selvedge_core::transport::Header;
use selvedge_sim::buffers::Buffers;

const LINE: usize = 64;
const BYTES: usize = CONTROL_BYTES + 4 * LINE;
/// A body that fills two lines.
const LONG: usize = 2 * LINE - 32;

struct Memory {
    /// The first two words of each line, which are all that the ring loads and stores.
    words: Vec<AtomicU32>,
    /// Stands for the rest of each line, whose real bytes are in `bytes`.
    lines: Vec<UnsafeCell<()>>,
    bytes: Span,
    /// A barrier forced on the writer falls between two of its steps. Each takes this lock.
    steps: Option<Mutex<()>>,
}

#[derive(Clone)]
struct Side {
    memory: Rc<Memory>,
    writes: bool,
}

impl Side {
    fn word<T>(&self, at: usize, action: impl FnOnce(&AtomicU32) -> T) -> T {
        let _step = self.memory.steps.as_ref().filter(|_| self.writes).map(Mutex::lock);
        action(&self.memory.words[at / LINE * 2 + at % LINE / 4])
    }

    fn lines(at: usize, len: usize) -> Range<usize> {
        at / LINE..(at + len) / LINE
    }
}

impl Window for Side {
    fn size(&self) -> usize {
        BYTES
    }

    fn load(&self, at: usize) -> u32 {
        self.word(at, |word| word.load(RawWindow::LOAD))
    }

    fn store(&self, at: usize, value: u32) {
        self.word(at, |word| word.store(value, RawWindow::STORE));
    }

    fn fence(&self) {
        fence(RawWindow::FENCE);
    }

    fn span(&self, at: usize, len: usize) -> Span {
        self.memory.bytes.skip(at).take(len)
    }

    fn claim(&self, at: usize) {
        Self::lines(at, LINE).for_each(|line| self.memory.lines[line].with_mut(|_| ()));
    }

    fn clean(&self, at: usize, len: usize) {
        for line in Self::lines(at, len) {
            self.memory.lines[line].with_mut(|_| ());
        }
        // Payload covers the place of a stamp in every line but the first.
        for line in Self::lines(at, len).skip(1) {
            let mut bytes = [0; 4];
            self.span(line * LINE, 4).read(&mut bytes);
            self.word(line * LINE, |word| word.store(u32::from_le_bytes(bytes), Ordering::Relaxed));
        }
    }

    fn invalidate(&self, at: usize, len: usize) {
        Self::lines(at, len).for_each(|line| self.memory.lines[line].with(|_| ()));
    }
}

/// A descriptor that stays readable until it is waited for.
#[derive(Default)]
struct Bell(Mutex<bool>, Condvar);

impl Bell {
    fn ring(&self, wanted: bool) {
        if wanted {
            *self.0.lock().unwrap() = true;
            self.1.notify_one();
        }
    }

    fn wait(&self) {
        let mut rung = self.0.lock().unwrap();
        while !std::mem::take(&mut *rung) {
            rung = self.1.wait(rung).unwrap();
        }
    }
}

/// Bytes that look like the stamp of an empty frame in the second lap.
fn body(len: usize) -> Vec<u8> {
    (2u32 << 16).to_le_bytes().into_iter().cycle().take(len).collect()
}

fn write_all(mut writer: Writer<Side>, lens: &[usize], [input, room]: &[Bell; 2]) {
    for (nth, &len) in lens.iter().enumerate() {
        let header = Header([nth as u64, 0, 0]);
        loop {
            let written = (len == 0 && writer.write_short(header, &[], Span::EMPTY))
                || writer.write(header, 0, len, |to| _ = to.write(&body(len)));
            input.ring(writer.needs_signal());
            if written {
                writer.expect_frame(1);
                writer.expect_burst(2);
                break;
            }
            writer.await_room();
            if !writer.has_moved() {
                room.wait();
            }
        }
    }
}

/// With `in_runs`, reads as the hot path does, and peeks only at what that leaves.
fn read_all(side: Side, lens: &[usize], in_runs: bool, [input, room]: &[Bell; 2]) {
    let (barrier, mut reader) = (side.memory.clone(), Reader::new(side));
    let mut expected = lens.iter().enumerate().peekable();
    while expected.peek().is_some() {
        if !reader.has_input() {
            if reader.park() {
                barrier.steps.as_ref().map(Mutex::lock);
            }
            if !reader.has_input() {
                input.wait();
            }
            continue;
        }
        let mut check = |header: Header, body: Span| {
            let (nth, &len) = expected.next().unwrap();
            assert_eq!((header.0[0], body.len()), (nth as u64, len));
        };
        // A run goes on into lines that `has_input` has not looked at.
        let take = |header, body| {
            check(header, body);
            true
        };
        if in_runs && reader.take_run(u32::MAX, take) > 0 {
            reader.relax();
        } else if let Some(slot) = reader.peek().unwrap() {
            assert!(!in_runs, "a short frame was not offered as one");
            check(slot.header, slot.body);
            reader.relax();
        }
        if reader.release() {
            room.ring(reader.report(0));
        }
    }
}

/// Sends frames with bodies of these lengths, and has both sides sleep whenever they must wait.
fn explore(lens: &'static [usize], relaxing: bool, preemptions: usize) {
    for in_runs in [false, true] {
        explore_reader(lens, relaxing, in_runs, preemptions);
    }
}

fn explore_reader(lens: &'static [usize], relaxing: bool, in_runs: bool, preemptions: usize) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(preemptions);
    model.check(move || {
        let arena = Bump::new();
        let memory = Rc::new(Memory {
            words: (0..BYTES / LINE * 2).map(|_| AtomicU32::new(0)).collect(),
            lines: (0..BYTES / LINE).map(|_| UnsafeCell::new(())).collect(),
            bytes: Buffers::new(&arena, &[BYTES]).spans[0],
            steps: relaxing.then(Mutex::default),
        });
        let mut writer = Writer::new(Side { memory: memory.clone(), writes: true });
        if relaxing {
            writer.allow_relaxing();
        }
        let bells: Rc<[Bell; 2]> = Rc::default();
        let theirs = bells.clone();
        let thread = loom::thread::spawn(move || write_all(writer, lens, &theirs));
        read_all(Side { memory, writes: false }, lens, in_runs, &bells);
        thread.join().unwrap();
    });
}

#[test]
fn a_sleeping_reader_is_always_woken() {
    explore(&[0, 0], false, 3);
}

#[test]
fn a_relaxed_writer_still_wakes_a_reader_that_forces_a_barrier() {
    explore(&[0, 0, 0], true, 2);
}

#[test]
fn a_full_ring_wraps_without_a_race_and_wakes_its_writer() {
    explore(&[LONG, 0, LONG], false, 1);
    explore(&[LONG, LONG], false, 2);
}

#[test]
fn old_payload_is_never_taken_for_a_stamp() {
    explore(&[LONG, LONG, 0, 0], false, 1);
}
