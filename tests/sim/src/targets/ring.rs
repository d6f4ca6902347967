//! The other side of a ring scribbles on the window while it is read and written.

use bumpalo::Bump;
use selvedge_core::Span;
use selvedge_core::link::ring::{CONTROL_BYTES, RawWindow, Reader, Writer, body_limit};
use selvedge_core::transport::Header;

use super::take;
use crate::buffers::{Buffers, payload};

/// Nothing panics, and every frame lies inside the window.
pub fn ring(mut input: &[u8]) {
    let arena = Bump::new();
    let [lines] = take(&mut input);
    let size = CONTROL_BYTES + 64 * (4 + usize::from(lines % 32));
    let memory = Buffers::new(&arena, &[size]);
    let bytes = memory.spans[0];
    bytes.write(&vec![0; size]);
    let (mut writer, mut reader) =
        (Writer::new(RawWindow::new(bytes)), Reader::new(RawWindow::new(bytes)));
    let inside = |body: Span| {
        let start = body.as_ptr().addr() - bytes.as_ptr().addr();
        start >= CONTROL_BYTES && start + body.len() <= size
    };
    while let [action, amount] = take(&mut input)
        && !input.is_empty()
    {
        match action % 8 {
            0 | 1 => _ = bytes.skip(64 * usize::from(amount) % size).write(&take::<4>(&mut input)),
            2 | 3 => {
                let len = usize::from(amount) * body_limit(size) / 255;
                writer.write(Header::default(), 0, len, |to| {
                    assert_eq!(to.write(payload(0, len)), len)
                });
                _ = (writer.needs_signal(), writer.is_corrupt(), writer.has_moved());
            }
            4 => _ = reader.park(),
            5 => reader.relax(),
            6 => {
                writer.write_short(
                    Header::default(),
                    payload(0, usize::from(amount % 40)),
                    Span::EMPTY,
                );
                reader.take_short(amount.into(), |_, body| {
                    assert!(inside(body));
                    Some(())
                });
                reader.release();
            }
            _ if !reader.has_input() => {}
            _ => {
                if let Ok(Some(slot)) = reader.peek() {
                    assert!(inside(slot.body));
                }
                if reader.release() {
                    reader.report(0);
                }
            }
        }
    }
    memory.poison();
    assert!(memory.is_untouched());
}
