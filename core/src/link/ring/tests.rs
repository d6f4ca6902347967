use std::collections::VecDeque;

use super::*;
use crate::memory::Span;
use crate::transport::Header;

const BYTES: usize = CONTROL_BYTES + 23 * LINE;

fn ring() -> (Writer<RawWindow>, Reader<RawWindow>, RawWindow) {
    let words = vec![0u32; BYTES / 4].leak();
    // SAFETY: the words are leaked, and nothing else refers to them.
    let window = RawWindow::new(unsafe { Span::new(words.as_mut_ptr().cast(), BYTES) });
    (Writer::new(window), Reader::new(window), window)
}

fn read(reader: &mut Reader<RawWindow>) -> Option<(u64, Vec<u8>)> {
    while reader.has_input() {
        let frame = reader.peek().unwrap().map(|slot| {
            let mut body = vec![0; slot.body.len()];
            slot.body.read(&mut body);
            (slot.header.0[2], body)
        });
        if reader.release() {
            reader.report(0);
        }
        if frame.is_some() {
            return frame;
        }
    }
    None
}

#[test]
fn frames_come_in_order_even_when_payloads_look_like_stamps() {
    let mut random = fastrand::Rng::with_seed(3);
    let (mut writer, mut reader, _) = ring();
    let mut model = VecDeque::new();
    for number in 0..400_000 {
        if random.bool() {
            assert_eq!(read(&mut reader), model.pop_front());
            continue;
        }
        let longest = if random.bool() { 40 } else { body_limit(BYTES) };
        let next_stamp = writer_lap(&reader).wrapping_add(ONE_LAP * random.u32(1..3)).to_le_bytes();
        let body: Vec<u8> = next_stamp.into_iter().cycle().take(random.usize(..=longest)).collect();
        let mut write =
            || writer.write(Header([0, 0, number]), 0, body.len(), |to| _ = to.write(&body));
        let mut written = write();
        if !written && model.is_empty() {
            assert_eq!(read(&mut reader), None);
            written = write();
            assert!(written, "a drained ring must take any frame");
        }
        model.extend(written.then_some((number, body)));
    }
}

fn writer_lap(reader: &Reader<RawWindow>) -> u32 {
    (reader.position() / 23 + 1).wrapping_mul(ONE_LAP)
}

#[test]
fn a_parked_reader_is_signalled_once() {
    let (mut writer, mut reader, _) = ring();
    writer.allow_relaxing();
    let mut write = || writer.write(Header::default(), 0, 0, |_| {}) && writer.needs_signal();
    assert!(!write());
    assert!(reader.park(), "the writer was relaxed");
    assert_eq!([write(), write()], [true, false]);
    assert!(!reader.park(), "the writer already fences");
    reader.relax();
    assert_eq!([write(), write()], [true, false]);
}

#[test]
fn a_frame_that_runs_past_the_ring_is_corrupt() {
    for low in [SKIP - 1, SKIP, SKIP + 1] {
        let (_, mut reader, window) = ring();
        window.store(CONTROL_BYTES, ONE_LAP | low);
        assert!(reader.has_input());
        assert_eq!(reader.peek().err(), Some(Corrupt));
    }
}

#[test]
fn room_is_reported_even_if_another_frame_has_found_it_first() {
    let (mut writer, mut reader, _) = ring();
    while writer.write(Header::default(), 0, 0, |_| {}) {}
    assert!(!writer.has_moved());
    while read(&mut reader).is_some() {}
    assert!(writer.write(Header::default(), 0, 0, |_| {}));
    assert!(writer.has_moved());
}
