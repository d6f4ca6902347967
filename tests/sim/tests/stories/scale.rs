//! Large jobs. What each peer costs must not grow with the job; `--nocapture` prints it.

use bumpalo::Bump;
use selvedge_core::{
    Action, Atomic, AtomicOp, Datatype, Flags, Key, Limits, PeerId, Range, Registration, Rights,
    Span, Trigger, Work,
};
use selvedge_sim::buffers::{Buffers, payload};
use selvedge_sim::net::Manner;
use selvedge_sim::rig::{Rig, settle};

use crate::mapping::Mapping;

const SIZES: [usize; 3] = [41, 410, 4096];

/// Sums up a binary tree and writes the total back down, with everything posted beforehand as
/// triggers. Returns the frames sent.
fn allreduce(size: usize) -> u64 {
    const SUM: Atomic = Atomic { op: AtomicOp::Sum, datatype: Datatype::U64, fetch: false };
    let arena = Bump::new();
    let mut rig = Rig::new(&arena, Manner::PLAIN);
    let (mut nodes, mut endpoints, mut totals) = (Vec::new(), Vec::new(), Vec::new());
    for rank in 0..size {
        nodes.push(rig.node(&Limits::TINY));
        endpoints.push(rig.open(&mut nodes[rank], rank, &[]));
    }
    let mut arrivals = Vec::new();
    for (rank, node) in nodes.iter_mut().enumerate() {
        let [(partial, arrived), (total, told)] = [0, 1].map(|key| {
            let (memory, mut how) = (rig.buffer(8), Registration::new(Rights::WRITE));
            how.key = Some(Key(key));
            let region = node.domain.register(memory, &how).unwrap().0;
            let counter = node.domain.open_counter().unwrap();
            node.domain.count_region(region, counter).unwrap();
            (memory, counter)
        });
        partial[0].write(&(rank as u64).pow(2).to_le_bytes());
        let children = (2 * rank + 1..2 * rank + 3).filter(|&child| child < size);
        let gathered = Trigger::at(arrived, 1 + children.clone().count() as u64);
        let (total, known) =
            if rank == 0 { (partial, gathered) } else { (total, Trigger::at(told, 1)) };
        let [up, down] = [0, 1].map(|key| [Range { key: Key(key), address: 0, len: 8 }]);
        let parent =
            (rank > 0).then(|| (Action::Atomic(SUM, &up), (rank - 1) / 2, partial, gathered));
        for (action, to, from, trigger) in
            children.map(|to| (Action::Write(&down), to, total, known)).chain(parent)
        {
            let mut work = Work::new(action, endpoints[rank].0, node.peer(endpoints[to].1), from);
            (work.flags, work.trigger) = (Flags::SILENT, Some(trigger));
            node.post(work).unwrap();
        }
        arrivals.push(arrived);
        totals.push(total[0]);
    }
    for (node, arrived) in nodes.iter_mut().zip(arrivals) {
        node.domain.change_counter(&mut node.plug, arrived, selvedge_core::Change::Add(1)).unwrap();
    }
    settle(&mut nodes);
    let expected: u64 = (0..size as u64).map(|rank| rank * rank).sum();
    for (node, total) in nodes.iter_mut().zip(totals) {
        assert_eq!(bytes_of(total), expected.to_le_bytes());
        assert_eq!((node.outcomes(), node.domain.usage().slots), (vec![], 0));
    }
    rig.pipes.frames()
}

fn bytes_of(span: Span) -> Vec<u8> {
    let mut bytes = vec![0; span.len()];
    span.read(&mut bytes);
    bytes
}

#[test]
fn an_allreduce_by_triggers_costs_each_endpoint_the_same_at_any_size() {
    for size in SIZES {
        let frames = allreduce(size) as f64 / size as f64;
        println!(
            "allreduce of {size}: {frames:.1} frames and {} bytes each",
            Limits::TINY.storage_bytes()
        );
        assert!(frames <= 8.0);
    }
}

const MESSAGES: usize = 32;
const MESSAGE_BYTES: usize = 200;

/// Every sender floods one receiver before it posts anything. Returns the frames sent.
fn incast(senders: usize, storage: &mut Mapping) -> u64 {
    let arena = Bump::new();
    let mut rig = Rig::new(&arena, Manner::PLAIN);
    let mut nodes = vec![rig.node_in(storage.bytes(), &Limits::HOST)];
    let (endpoint, address) = rig.open(&mut nodes[0], 0, &[]);
    let mut limits = Limits::TINY;
    limits.sends = MESSAGES as u32;
    let buffers = Vec::from_iter((0..MESSAGES).map(|nth| {
        let buffers = Buffers::new(&arena, &[MESSAGE_BYTES]);
        buffers.write(payload(nth, MESSAGE_BYTES));
        buffers.spans
    }));
    for place in 1..=senders {
        let mut node = rig.node(&limits);
        let (from, to) = (rig.open(&mut node, place, &[]).0, node.peer(address));
        buffers.iter().for_each(|buffer| _ = node.send(from, to, buffer));
        nodes.push(node);
    }
    settle(&mut nodes);
    let (room, mut counts) = (rig.buffer(MESSAGE_BYTES), vec![0; senders]);
    for _ in 0..senders * MESSAGES {
        nodes[0].receive(endpoint, PeerId::ANY, room);
        if !nodes[0].domain.has_completions(nodes[0].queue) {
            settle(&mut nodes);
        }
        let [completion] = nodes[0].completions()[..] else { panic!("a message is missing") };
        let count = &mut counts[completion.peer.index() as usize];
        assert_eq!(bytes_of(room[0]), payload(*count, MESSAGE_BYTES));
        *count += 1;
    }
    assert!(counts.iter().all(|&count| count == MESSAGES));
    assert!(nodes[1..].iter_mut().all(|node| node.outcomes() == [Ok(()); MESSAGES]));
    assert_eq!(nodes[0].domain.usage().credit_held, 0);
    rig.pipes.frames()
}

#[test]
fn thousands_of_senders_to_one_receiver_each_cost_it_the_same() {
    for senders in SIZES.map(|size| size - 1) {
        let mut storage = Mapping::new();
        let frames = incast(senders, &mut storage) as f64 / senders as f64;
        let bytes = storage.resident() / senders;
        println!("{senders} senders: {frames:.1} frames and {bytes} resident bytes each");
        assert!(frames <= 1.25 * MESSAGES as f64 && bytes <= 32 << 10);
    }
}
