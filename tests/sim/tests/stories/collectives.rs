//! The core's collectives against a plain model, on every way of spreading members over hosts. Slots
//! and segments are tiny, so that short arrays take many rounds.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use bumpalo::Bump;
use half::{bf16, f16};
use selvedge_core::collective::*;
use selvedge_core::{Error, Limits, Loss, Misuse, Span};
use selvedge_sim::net::{Manner, Network};
use selvedge_sim::rig::{Node, Rig};

const SLOT: usize = 200;

type Outcome = Result<(), Failure>;

struct Member<'a> {
    node: Node<'a>,
    mail: &'a Mail,
    group: Group<'a>,
}

struct Job<'a> {
    rig: Rig<'a>,
    members: Vec<Member<'a>>,
    /// What each member needs beside its domain.
    bytes: usize,
}

fn span(bytes: &mut [u8]) -> Span {
    // SAFETY: each array outlives the job or the call that it is for.
    unsafe { Span::new(bytes.as_mut_ptr(), bytes.len()) }
}

impl<'a> Job<'a> {
    /// `hosts` has any number for each member's host.
    fn new(arena: &'a Bump, hosts: &[usize], scratch: usize) -> Self {
        let (mut rig, mut limits) = (Rig::new(arena, Manner::PLAIN), Limits::TINY);
        (limits.peers, limits.connections, limits.sends) = (hosts.len() as u32, 24, 40);
        let mut nodes = Vec::from_iter(hosts.iter().map(|_| rig.node(&limits)));
        let opened =
            Vec::from_iter(nodes.iter_mut().zip(0..).map(|(it, at)| rig.open(it, at, &[])));
        let leaders = Vec::from_iter(
            hosts.iter().map(|host| hosts.iter().position(|it| it == host).unwrap()),
        );
        let boards = Vec::from_iter((0..hosts.len()).map(|rank| {
            let locals = leaders.iter().filter(|&&leader| leader == rank).count();
            let memory = span(arena.alloc_slice_fill_copy(Board::bytes(locals, SLOT) + 128, 0));
            let memory = memory.skip(memory.as_ptr().align_offset(128));
            if locals > 1 { Board::new(memory, locals, SLOT) } else { Board::NONE }
        }));
        let mut bytes = 0;
        let members = Vec::from_iter(nodes.into_iter().enumerate().map(|(rank, mut node)| {
            let peers = &*arena.alloc_slice_fill_iter(opened.iter().map(|it| node.peer(it.1)));
            let room = arena.alloc_slice_fill_copy(Roster::room(hosts.len()), 0);
            bytes = size_of_val(peers) + size_of_val(room);
            let roster = Roster::new(rank as u32, peers, |it| leaders[it as usize] as u32, room);
            let mail = &*arena.alloc(Mail::new(opened[rank].0, node.queue, 7, Mail::CONTEXTS));
            let scratch = span(arena.alloc_slice_fill_copy(scratch, 0));
            let group =
                Group::new(mail, roster, boards[leaders[rank]], scratch, |it, on| it.apply(on));
            Member { node, mail, group }
        }));
        Self { rig, members, bytes }
    }

    /// Each member that has a call makes it. They take turns in a random order.
    fn run(&mut self, calls: &[Option<Call>], dice: &mut fastrand::Rng) -> Vec<Option<Outcome>> {
        type Task<'t> = Pin<Box<dyn Future<Output = Outcome> + 't>>;
        let mut outcomes = vec![None; calls.len()];
        let mut turns = Vec::new();
        for ((member, call), outcome) in self.members.iter_mut().zip(calls).zip(&mut outcomes) {
            let Member { node, mail, group } = member;
            turns.extend(
                call.as_ref().map(|call| (node, *mail, Box::pin(group.run(call)) as Task, outcome)),
            );
        }
        for _ in 0..100_000 {
            dice.shuffle(&mut turns);
            for (node, mail, task, outcome) in &mut turns {
                node.poll();
                node.completions()
                    .iter()
                    .filter(|it| it.context != 0)
                    .for_each(|it| mail.complete(it));
                mail.patience.set(Patience::Watching);
                if outcome.is_none()
                    && let Poll::Ready(ended) =
                        task.as_mut().poll(&mut Context::from_waker(Waker::noop()))
                {
                    **outcome = Some(ended);
                }
                mail.carry(&mut node.domain, &mut node.plug);
            }
            if turns.iter().all(|turn| turn.3.is_some()) {
                drop(turns);
                return outcomes;
            }
        }
        panic!("a collective hangs");
    }

    /// Runs one collective on every member's array, in place or not, and returns the results.
    fn all(
        &mut self,
        what: (Collective, Element),
        inputs: &[Vec<u8>],
        dice: &mut fastrand::Rng,
    ) -> Vec<Vec<u8>> {
        let size = inputs.len();
        let len = match what.0 {
            Collective::Allgather => inputs[0].len() * size,
            Collective::ReduceScatter(_) => inputs[0].len() / size,
            _ => inputs[0].len(),
        };
        let (mut given, mut taken) = (inputs.to_vec(), vec![vec![0; len]; size]);
        let in_place = Vec::from_iter((0..size).map(|_| dice.bool()));
        let calls = Vec::from_iter((0..size).map(|rank| {
            let (input, output) = (span(&mut given[rank]), span(&mut taken[rank]));
            let (input, output) = match what.0 {
                _ if !in_place[rank] => (Some(input), output),
                Collective::Allgather => {
                    (output.skip(rank * input.len()).copy_from(input), (None, output)).1
                }
                _ => (None, input),
            };
            Some(Call::new(what.0, what.1, input, output, [rank as u32, size as u32]).unwrap())
        }));
        assert!(self.run(&calls, dice).iter().all(|it| *it == Some(Ok(()))));
        Vec::from_iter((0..size).map(|rank| match what.0 {
            _ if !in_place[rank] => (assert_eq!(given[rank], inputs[rank]), taken[rank].clone()).1,
            Collective::Allgather => taken[rank].clone(),
            Collective::ReduceScatter(_) => given[rank][rank * len..][..len].to_vec(),
            _ => given[rank].clone(),
        }))
    }
}

fn encode(element: Element, value: f64) -> Vec<u8> {
    match element {
        Element::F16 => f16::from_f64(value).to_le_bytes().into(),
        Element::Bf16 => bf16::from_f64(value).to_le_bytes().into(),
        Element::F32 => (value as f32).to_le_bytes().into(),
        Element::F64 => value.to_le_bytes().into(),
        _ => (value as i64).to_le_bytes()[..element.size()].into(),
    }
}

/// Of whole numbers so small that every type holds each partial result, or wraps it.
fn model(op: ReduceOp, element: Element, values: impl Iterator<Item = i64>) -> Vec<u8> {
    let is_unsigned = matches!(element, Element::U8 | Element::U16 | Element::U32 | Element::U64);
    let order =
        |value: &i64| if is_unsigned { i128::from(*value as u64) } else { i128::from(*value) };
    let values = Vec::from_iter(values);
    if op == ReduceOp::Product && element as u8 >= Element::F32 as u8 {
        // A zero has a sign.
        return encode(element, values.iter().map(|&it| it as f64).product());
    }
    let result = values.into_iter().reduce(|a, b| match op {
        ReduceOp::Min => std::cmp::min_by_key(a, b, order),
        ReduceOp::Max => std::cmp::max_by_key(a, b, order),
        ReduceOp::Sum => a + b,
        ReduceOp::Product => a * b,
        ReduceOp::LogicalOr => (a != 0 || b != 0).into(),
        ReduceOp::LogicalAnd => (a != 0 && b != 0).into(),
        ReduceOp::LogicalXor => ((a != 0) != (b != 0)).into(),
        ReduceOp::BitOr => a | b,
        ReduceOp::BitAnd => a & b,
        _ => a ^ b,
    });
    encode(element, result.unwrap() as f64)
}

/// One host, a host each, and two ways in between.
fn layouts(size: usize, dice: &mut fastrand::Rng) -> [Vec<usize>; 4] {
    let scattered = Vec::from_iter((0..size).map(|_| dice.usize(..size.div_ceil(2))));
    [vec![0; size], Vec::from_iter(0..size), Vec::from_iter((0..size).map(|it| it / 3)), scattered]
}

fn check(
    job: &mut Job<'_>,
    Reduction { op, element }: Reduction,
    block: usize,
    dice: &mut fastrand::Rng,
) {
    let size = job.members.len();
    let mut value = || {
        if op == ReduceOp::Product {
            [-1, 1, 1, 1, 2, -1, 1, 1, 1, 0][dice.usize(..10)]
        } else {
            dice.i64(-3..4)
        }
    };
    let values =
        Vec::from_iter((0..size).map(|_| Vec::from_iter((0..size * block).map(|_| value()))));
    let arrays = Vec::from_iter(
        values
            .iter()
            .map(|it| Vec::from_iter(it.iter().flat_map(|&it| encode(element, it as f64)))),
    );
    let total = Vec::from_iter(
        (0..size * block).flat_map(|at| model(op, element, values.iter().map(|it| it[at]))),
    );
    let (root, len) = (dice.usize(..size), block * element.size());
    let block_of = |array: &[u8], rank: usize| array[rank * len..][..len].to_vec();
    let blocks = Vec::from_iter(arrays.iter().map(|it| block_of(it, 0)));
    let mut is = |what, inputs: &[Vec<u8>], expected: &dyn Fn(usize) -> Option<Vec<u8>>| {
        for (rank, result) in job.all((what, element), inputs, dice).into_iter().enumerate() {
            assert!(
                expected(rank).is_none_or(|it| it == result),
                "{what:?} of {block} {element:?} on {rank} of {size}"
            );
        }
    };
    is(Collective::Barrier, &vec![Vec::new(); size], &|_| Some(Vec::new()));
    is(Collective::Broadcast(root as u32), &arrays, &|_| Some(arrays[root].clone()));
    is(Collective::Reduce(op, root as u32), &arrays, &|rank| (rank == root).then(|| total.clone()));
    is(Collective::Allreduce(op), &arrays, &|_| Some(total.clone()));
    is(Collective::ReduceScatter(op), &arrays, &|rank| Some(block_of(&total, rank)));
    is(Collective::Allgather, &blocks, &|_| Some(blocks.concat()));
    is(Collective::AllToAll, &arrays, &|rank| {
        Some(arrays.iter().flat_map(|it| block_of(it, rank)).collect())
    });
}

#[test]
fn every_collective_agrees_with_the_model_on_1_to_17_members() {
    let all = ReduceOp::ALL
        .into_iter()
        .flat_map(|op| Element::ALL.map(|element| Reduction { op, element }));
    let (mut reductions, mut dice) =
        (all.filter(|it| it.is_supported()).cycle(), fastrand::Rng::with_seed(1));
    for size in 1..=17 {
        for hosts in layouts(size, &mut dice) {
            let arena = Bump::new();
            let mut job = Job::new(&arena, &hosts, 1000);
            for block in [0, 1, dice.usize(2..80)] {
                check(&mut job, reductions.next().unwrap(), block, &mut dice);
            }
        }
    }
    let arena = Bump::new();
    let mut job = Job::new(&arena, &[0, 1, 0], 1000);
    reductions.take(96).for_each(|reduction| check(&mut job, reduction, 45, &mut dice));
}

#[test]
fn long_sums_of_floats_have_the_same_bits_on_every_member_and_in_every_run() {
    let mut dice = fastrand::Rng::with_seed(2);
    for hosts in
        [3, 7, 12].into_iter().flat_map(|size| layouts(size, &mut fastrand::Rng::with_seed(3)))
    {
        let terms = Vec::from_iter(
            hosts.iter().map(|_| Vec::from_iter((0..5003).map(|_| dice.f64() * 1e3))),
        );
        let arrays = Vec::from_iter(
            terms.iter().map(|it| Vec::from_iter(it.iter().flat_map(|it| it.to_le_bytes()))),
        );
        let [first, second] = [(); 2].map(|()| {
            let sum = (Collective::Allreduce(ReduceOp::Sum), Element::F64);
            Job::new(&Bump::new(), &hosts, 100_000).all(sum, &arrays, &mut dice)
        });
        assert!(first.iter().chain(&second).all(|it| *it == first[0]), "{hosts:?}");
        for (at, sum) in first[0].as_chunks().0.iter().enumerate() {
            assert!(
                (f64::from_le_bytes(*sum) - terms.iter().map(|it| it[at]).sum::<f64>()).abs()
                    < 1e-9
            );
        }
    }
}

const KINDS: [Collective; 7] = {
    use Collective::*;
    const SUM: ReduceOp = ReduceOp::Sum;
    [Barrier, Broadcast(0), Reduce(SUM, 0), Allreduce(SUM), Allgather, ReduceScatter(SUM), AllToAll]
};

fn calls(size: usize, arena: &Bump, of: impl Fn(usize) -> Option<Collective>) -> Vec<Option<Call>> {
    let array = || span(arena.alloc_slice_fill_copy(8 * size, 1));
    let call = |what, rank| Call::new(what, Element::U8, None, array(), [rank as u32, size as u32]);
    Vec::from_iter((0..size).map(|rank| of(rank).map(|what| call(what, rank).unwrap())))
}

#[test]
fn a_death_fails_every_kind_on_all_the_others_and_is_named() {
    let mut dice = fastrand::Rng::with_seed(4);
    for (size, what) in [2, 3, 6, 11].into_iter().flat_map(|size| KINDS.map(|what| (size, what))) {
        for hosts in layouts(size, &mut dice) {
            let (arena, dead) = (Bump::new(), dice.usize(..size));
            let mut job = Job::new(&arena, &hosts, 1000);
            job.run(&calls(size, &arena, |_| Some(what)), &mut dice);
            job.rig.pipes.kill(&mut job.members[dead].node.plug);
            for what in [what, Collective::Barrier] {
                let outcomes =
                    job.run(&calls(size, &arena, |rank| (rank != dead).then_some(what)), &mut dice);
                for failure in outcomes.into_iter().flatten().map(Result::unwrap_err) {
                    let is_lost = matches!(
                        failure.cause,
                        Error::PeerLost(Loss::HungUp) | Error::Unreachable(_)
                    );
                    assert!(
                        is_lost && failure.member as usize == dead,
                        "{what:?} {hosts:?}: {failure:?}"
                    );
                }
            }
        }
    }
}

#[test]
fn a_member_that_makes_another_call_fails_it_on_all() {
    let mut dice = fastrand::Rng::with_seed(5);
    for (what, other) in KINDS.into_iter().flat_map(|what| KINDS.map(|other| (what, other))) {
        let size = dice.usize(2..9);
        for hosts in layouts(size, &mut dice) {
            let (arena, odd) = (Bump::new(), dice.usize(..size));
            let calls = calls(size, &arena, |rank| Some(if rank == odd { other } else { what }));
            let expected =
                if what == other { Ok(()) } else { Err(Error::Invalid(Misuse::Mismatch)) };
            for outcome in Job::new(&arena, &hosts, 1000).run(&calls, &mut dice) {
                assert_eq!(
                    outcome.unwrap().map_err(|it| it.cause),
                    expected,
                    "{what:?} {other:?} {hosts:?}"
                );
            }
        }
    }
}

/// Frames and connections grow with the logarithm of the hosts, and tables with the members.
#[test]
fn a_thousand_members_cost_each_no_more_than_the_algorithm_needs() {
    let mut dice = fastrand::Rng::with_seed(6);
    for (size, on_a_host) in [(100, 1), (1000, 1), (1000, 8)] {
        let (arena, hosts) = (Bump::new(), Vec::from_iter((0..size).map(|rank| rank / on_a_host)));
        let (mut job, steps) =
            (Job::new(&arena, &hosts, 2048), (size / on_a_host).ilog2() as f64 + 1.0);
        let inputs = Vec::from_iter((0..size).map(|rank| vec![rank as u8]));
        let sum = inputs.iter().fold(0u8, |sum, it| sum.wrapping_add(it[0]));
        // The first also makes the connections.
        job.all((Collective::Barrier, Element::U8), &vec![Vec::new(); size], &mut dice);
        for (what, expected) in [
            (Collective::Allreduce(ReduceOp::Sum), vec![sum]),
            (Collective::Broadcast(77), vec![77]),
            (Collective::Allgather, inputs.concat()),
        ] {
            let before = job.rig.pipes.frames();
            assert!(
                job.all((what, Element::U8), &inputs, &mut dice).iter().all(|it| *it == expected)
            );
            let frames = (job.rig.pipes.frames() - before) as f64 / (size / on_a_host) as f64;
            println!(
                "{what:?} of {size}, {on_a_host} on a host: {frames:.1} frames for each leader"
            );
            // A long message takes a few frames.
            assert!(frames <= if what == Collective::Allgather { 4.0 } else { 2.0 } * steps);
        }
        let connections =
            job.members.iter().map(|it| it.node.domain.usage().connections).max().unwrap();
        println!("{size}: at most {connections} connections, and {} bytes of tables", job.bytes);
        assert!((connections as usize) < steps as usize + on_a_host && job.bytes <= 16 * size + 4);
    }
}
