//! A ring is read and written in every way, while the other side may scribble on its window.

use std::collections::VecDeque;

use bumpalo::Bump;
use selvedge_core::Span;
use selvedge_core::link::ring::{CONTROL_BYTES, RawWindow, Reader, Window, Writer, body_limit};
use selvedge_core::transport::Header;

use super::take;
use crate::buffers::{Buffers, payload};

const LINE: usize = 64;

/// Checks every offset, which shared memory does not, and does its worst with each claim.
struct Strict(RawWindow);

impl Window for Strict {
    fn size(&self) -> usize {
        self.0.size()
    }

    fn load(&self, at: usize) -> u32 {
        assert!(at.is_multiple_of(4));
        self.0.load(at)
    }

    fn store(&self, at: usize, word: u32) {
        assert!(at.is_multiple_of(4));
        self.0.store(at, word);
    }

    fn span(&self, at: usize, len: usize) -> Span {
        self.0.span(at, len)
    }

    fn claim(&self, at: usize) {
        assert!(at >= CONTROL_BYTES && at.is_multiple_of(LINE));
        self.span(at, LINE).skip(4).write(&[0xff; LINE]);
    }
}

/// Nothing panics, and every frame lies inside the window. Until the first scribble, frames come
/// whole and in order.
pub fn ring(mut input: &[u8]) {
    let arena = Bump::new();
    let [style] = take(&mut input);
    let size = CONTROL_BYTES + LINE * (4 + usize::from(style % 32));
    let memory = Buffers::new(&arena, &[size]);
    let bytes = memory.spans[0];
    bytes.write(&vec![0; size]);
    let window = || Strict(RawWindow::new(bytes));
    let (mut writer, mut reader) = (Writer::new(window()), Reader::new(window()));
    let (mut unread, mut honest, mut number) = (VecDeque::new(), true, 0);
    while let [action, amount] = take(&mut input)
        && !input.is_empty()
    {
        number += 1;
        let header = Header([number as u64; 3]);
        let mut check = |header: Header, body: Span| {
            let start = body.as_ptr().addr() - bytes.as_ptr().addr();
            assert!(start >= CONTROL_BYTES && start + body.len() <= size);
            let mut copy = vec![0; body.len()];
            body.read(&mut copy);
            let is_it = |(words, sent): ([u64; 3], &[u8])| words == header.0 && sent == copy;
            assert!(!honest || unread.pop_front().is_some_and(is_it));
            true
        };
        match action % 10 {
            0 | 1 if style & 0x80 != 0 => {
                bytes.skip(LINE * usize::from(amount) % size).write(&take::<4>(&mut input));
                honest = false;
            }
            0..=3 => {
                let body = payload(number, usize::from(amount) * body_limit(size) / 255);
                let fill = |to: Span| assert_eq!(to.write(body), body.len());
                if writer.write(header, 0, body.len(), fill) {
                    unread.push_back((header.0, body));
                }
                _ = (writer.needs_signal(), writer.has_moved());
                assert!(!honest || !writer.is_corrupt());
            }
            4 if amount % 2 == 0 => _ = reader.park(),
            4 => reader.relax(),
            5 => {
                let body = payload(number, usize::from(amount % 40));
                if writer.write_short(header, body, Span::EMPTY) {
                    unread.push_back((header.0, body));
                }
            }
            6 => {
                writer.expect_frame(amount.into());
                writer.expect_burst(amount.into());
            }
            7 => _ = reader.take_run(amount.into(), check),
            _ if !reader.has_input() => assert!(!honest || unread.is_empty()),
            _ => match reader.peek() {
                Ok(slot) => _ = slot.map(|slot| check(slot.header, slot.body)),
                Err(_) => assert!(!honest),
            },
        }
        if reader.release() {
            reader.report(0);
        }
    }
    memory.poison();
    assert!(memory.is_untouched());
}
