//! A host gives its card altered commands, and scribbles on its queue.

use bumpalo::Bump;
use selvedge_core::collective::{Collective, Element, ReduceOp};
use selvedge_core::hosted::record::{RECORD_BYTES, decode, encode};
use selvedge_core::hosted::{Area, Call, Collect, Command, DmaLimits, Post, Verb};
use selvedge_core::{
    Atomic, AtomicOp, Binding, Change, Counts, Datatype, Events, Flags, Object, Peek, Range,
    Registration, Rights, Trigger,
};

use super::take;
use crate::card::{Bench, WINDOW};
use crate::dice::Dice;

/// Every kind of command, with handles that are good. The second host has a region for them.
fn samples(bench: &mut Bench<'_>) -> Vec<Command> {
    let (area, how) = (Area { at: 64, len: 3000 }, Registration::new(Rights::all()));
    bench.tell(1, Command::Buffer(area));
    let (_, key): (u64, _) = bench.ask(1, Command::Register(how, 0)).unwrap();
    let ((endpoint, table, queue), peer) = (bench.hosts[0].objects, bench.peer(0, 1));
    let counter = bench.ask(0, Command::Call(Call::Open(Object::Counter))).unwrap();
    let (range, word) = (Range { key, address: 0, len: area.len }, Area { at: 0, len: 8 });
    let peers = Area { at: 8192, len: 16 };
    bench.bytes(0, peers).skip(8).write(&peer.to_bits().to_le_bytes());
    let add = Verb::Atomic(Atomic { op: AtomicOp::Sum, datatype: Datatype::U64, fetch: true });
    let mut post = |verb| bench.draft([0, 1], verb, area, 1);
    let posts = [
        post(Verb::Send),
        Post { buffer: Some(word), ..post(Verb::Send) },
        Post {
            flags: Flags::MULTI,
            completions: Some(queue),
            patience: Some(5000),
            ..post(Verb::Receive)
        },
        Post { range: Some(range), counter: Some(counter), ..post(Verb::Write) },
        Post { range: Some(range), trigger: Some(Trigger::at(counter, 1)), ..post(Verb::Read) },
        Post { range: Some(Range { len: 8, ..range }), buffer: Some(word), ..post(add) },
        Post { data: 1, ..post(Verb::CounterAdd(counter)) },
    ];
    let calls = [
        Call::Open(Object::CompletionQueue),
        Call::Close(Object::Endpoint, endpoint.to_bits()),
        Call::Close(Object::CompletionQueue, queue.to_bits()),
        Call::Bind(endpoint, Binding::Counter(counter, Events::all())),
        Call::AddPeer(table, bench.hosts[0].address),
        Call::RemovePeer(peer),
        Call::NextLoss,
        Call::CancelContext(endpoint, 1),
        Call::CancelTriggers(None),
        Call::Peek(endpoint, Peek::new(peer).claim()),
        Call::Change(counter, Change::Add(1)),
        Call::Outcome(counter, 1, None),
    ];
    let what = Collective::Allreduce(ReduceOp::Sum);
    let others = [
        Command::Buffer(area),
        Command::Range(range),
        Command::Watch(counter, Counts { successes: 1, errors: 1 }),
        Command::Enable(endpoint, None, None),
        Command::Register(how, 0),
        Command::OpenGroup(1, 0, peers),
        Command::Collect(Collect {
            group: 0,
            what,
            element: Element::F32,
            input: None,
            output: area,
        }),
        Command::CancelGroup(0),
        Command::CloseGroup(0),
        Command::Figures,
    ];
    posts.map(Command::Post).into_iter().chain(calls.map(Command::Call)).chain(others).collect()
}

/// Nothing panics, nothing of the third host's is touched, the others still reach each other, and
/// the liar's place serves a new host.
pub fn commands(mut input: &[u8]) {
    let (arena, limits) = (Bump::new(), DmaLimits { align: 4, pieces: 3, shortest: 64 });
    let mut bench = Bench::new(&arena, limits, 0, &mut Dice::new(1));
    let (samples, queue) = (samples(&mut bench), bench.hosts[0].place.queue);
    while !input.is_empty() {
        let [which, at, byte, steps] = take(&mut input);
        let mut record = encode(&samples[usize::from(which) % samples.len()]);
        record.get_mut(usize::from(at)).into_iter().for_each(|it| *it = byte);
        let end = &mut bench.hosts[0].end;
        match decode(&record) {
            _ if steps >= 0xf8 => _ = queue.skip(usize::from(at) % 128).write(&[byte]),
            Some(command) if end.has_room(1) => end.push(&command),
            // Every entry, since this side does not know which the card reads next.
            None if steps >= 0xf0 && end.has_room(1) => {
                end.push(&Command::Figures);
                (128..queue.len())
                    .step_by(RECORD_BYTES)
                    .for_each(|at| _ = queue.skip(at).write(&record));
            }
            _ => {}
        }
        (0..steps % 8).for_each(|_| _ = bench.step());
    }
    (0..20).for_each(|_| _ = bench.step());
    assert!(bench.read(2, Area { at: 0, len: WINDOW as u64 }).iter().all(|&byte| byte == 0));
    bench.exchange([1, 2], [4096, 1], &[7; 5000]);
    bench.card.board().departures.push(0);
    bench.until(|bench| {
        (bench.card.board().departures.is_empty() && !bench.card.board().is_touching(0))
            .then_some(())
    });
    bench.step();
    bench.join(0);
    bench.exchange([2, 0], [0, 0], &[8; 5000]);
}
