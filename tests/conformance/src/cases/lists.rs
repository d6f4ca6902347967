//! Lists that are too long for one frame.

use super::*;

cases! {
    Processes: long_list_lands_each_piece_and_reports_once,
        long_list_with_one_bad_piece_moves_nothing,
        long_list_keeps_its_place_among_other_work,
        message_goes_from_one_long_list_to_another;
}

/// One more than a frame holds.
const PIECES: u64 = 9;

/// Every other piece of `len` bytes, from the last to the first.
fn scattered(buffer: Buffer<'_>, len: u64) -> Vec<Buffer<'_>> {
    (0..PIECES).rev().map(|nth| buffer.slice(2 * nth * len, len)).collect()
}

fn ranges(whole: Range, len: u64) -> Vec<Range> {
    (0..PIECES).rev().map(|nth| Range { address: 2 * nth * len, len, ..whole }).collect()
}

fn long_list_lands_each_piece_and_reports_once(scene: &Scene) {
    let (a, b) = scene.pair();
    for len in [1, 700, scene.large() / 4] {
        let (out, back) = (a.buffer(PIECES * len), a.buffer(2 * PIECES * len));
        let (target, counter) = (b.buffer(2 * PIECES * len), b.counter());
        let region = target.expose();
        let (ranges, rooms) = (ranges(region.whole(), len), scattered(back, len));
        a.draft(Verb::Write, &[out], &ranges).data(7).run();
        let told = b.next(b.receives);
        assert_eq!((told.kind, told.data, told.len), (Kind::RemoteWrite, 7, PIECES * len));
        assert_eq!(a.draft(Verb::Read, &rooms, &ranges).run().len, PIECES * len);
        for (nth, (there, here)) in (0..).zip(scattered(target, len).into_iter().zip(rooms)) {
            there.assert_holds(out.slice(nth * len, len));
            here.assert_holds(out.slice(nth * len, len));
            target.slice((2 * nth + 1) * len, len).assert_untouched();
            back.slice((2 * nth + 1) * len, len).assert_untouched();
        }
        b.tell(Command::CountRegion(region.id, counter));
        b.settle();
        a.draft(Verb::Write, &[out], &ranges).run();
        assert_eq!(b.counts(counter), (1, 0));
        b.assert_no_completions();
        region.remove();
    }
}

fn long_list_with_one_bad_piece_moves_nothing(scene: &Scene) {
    let (a, b) = scene.pair();
    let (ours, target) = (a.buffer(PIECES * 64), b.buffer(2 * PIECES * 64));
    let region = target.expose();
    let bad = [
        (region.at(target.len() - 63, 64), Error::AccessDenied),
        (region.at(u64::MAX - 7, 64), Error::AccessDenied),
        (Range { key: Key(1), address: 0, len: 64 }, Error::UnknownKey),
    ];
    // The second time, the region may be leased.
    for _ in 0..2 {
        for (verb, place) in [(Verb::Write, 0), (Verb::Write, 8), (Verb::Read, 4)] {
            for (range, error) in bad {
                let mut ranges = ranges(region.whole(), 64);
                ranges[place] = range;
                a.draft(verb, &[ours], &ranges).post().fails(error);
            }
        }
        (0..4).for_each(|_| _ = a.read(a.buffer(8), region.at(0, 8)).run());
    }
    ours.assert_untouched();
    target.assert_untouched();
}

fn long_list_keeps_its_place_among_other_work(scene: &Scene) {
    let ((a, b), len) = (scene.pair(), scene.large() / 4);
    let (early, list, late) = (a.buffer(len), a.buffer(PIECES * len), a.buffer(8));
    let target = b.buffer(2 * PIECES * len);
    let (whole, receive) = (target.expose().whole(), b.receive(b.buffer(8)).post());
    a.pause();
    let work = [
        a.write(early, Range { len, ..whole }).post(),
        a.draft(Verb::Write, &[list], &ranges(whole, len)).post(),
        a.write(late, Range { len: 8, ..whole }).post(),
        a.send(late).post(),
    ];
    a.resume();
    receive.succeeds();
    target.take(8).assert_holds(late);
    target.slice(8, len - 8).assert_holds(list.skip((PIECES - 1) * len + 8));
    work.into_iter().for_each(|op| _ = op.succeeds());
}

fn message_goes_from_one_long_list_to_another(scene: &Scene) {
    let (a, b) = scene.pair();
    for len in [1, 700, scene.large() / 4] {
        let outs = scattered(a.buffer(2 * PIECES * len), len);
        let rooms = scattered(b.buffer(2 * PIECES * len), len);
        let receive = b.draft(Verb::Receive, &rooms, &[]).post();
        a.draft(Verb::Send, &outs, &[]).run();
        assert_eq!(receive.succeeds().len, PIECES * len);
        rooms.into_iter().zip(outs).for_each(|(room, out)| room.assert_holds(out));
    }
}
