//! A card that hosts endpoints, on a board with slow DMA and a cache that is not coherent.

use std::panic::{AssertUnwindSafe, catch_unwind};

use bumpalo::Bump;
use selvedge_core::hosted::{Area, Call, Command, DmaLimits, Figures, Post, QUEUE_BYTES, Verb};
use selvedge_core::link::handshake::JobKey;
use selvedge_core::{CardFault, Error, Key, Loss, Object, Range, Registration, Rights};
use selvedge_sim::card::{Bench, Omission, WINDOW};
use selvedge_sim::dice::Dice;

const BYTEWISE: DmaLimits = DmaLimits { align: 1, pieces: 16, shortest: 128 };

fn noise(dice: &mut Dice, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(dice.word()).fill(&mut bytes);
    bytes
}

fn register(bench: &mut Bench<'_>, host: usize, area: Area) -> (u64, Key) {
    bench.tell(host, Command::Buffer(area));
    bench.ask(host, Command::Register(Registration::new(Rights::all()), 0)).unwrap()
}

fn access(
    bench: &mut Bench<'_>,
    hosts: [usize; 2],
    verb: Verb,
    (area, range): (Area, Range),
    context: u64,
) {
    let post = Post { range: Some(range), ..bench.draft(hosts, verb, area, context) };
    bench.tell(hosts[0], Command::Post(post));
}

/// Long accesses go by DMA and short ones by the processor, so this shows that neither passes the other.
#[test]
fn accesses_and_messages_keep_their_bytes_and_their_order_under_any_limits() {
    const SLOT: u64 = 16 << 10;
    for seed in 0..150 {
        let (arena, dice) = (Bump::new(), &mut Dice::new(seed));
        let limits = DmaLimits {
            align: dice.pick(&[1, 2, 8, 64]),
            pieces: dice.pick(&[1, 3, 16]),
            shortest: dice.pick(&[1, 128]),
        };
        let mut bench = Bench::new(&arena, limits, dice.pick(&[0, 0, 5]), dice);
        let region = Area { at: dice.below(70) as u64, len: SLOT };
        let (key, mut model) = (register(&mut bench, 1, region).1, vec![0; SLOT as usize]);
        let mut expected = Vec::new();
        for slot in 0..7 {
            let len = dice.pick(&[8, 200, 1500, 15_000]) as u64;
            let (area, address) =
                (Area { at: slot * SLOT + dice.below(70) as u64, len }, dice.below(100));
            let (bytes, verb) =
                (&mut model[address..][..len as usize], dice.pick(&[Verb::Write, Verb::Read]));
            if verb == Verb::Write {
                bytes.copy_from_slice(&noise(dice, len as usize));
                bench.bytes(0, area).write(bytes);
            }
            expected.push((area, bytes.to_vec()));
            access(
                &mut bench,
                [0, 1],
                verb,
                (area, Range { key, address: address as u64, len }),
                slot,
            );
        }
        let len = dice.pick(&[100, 3000, 40_000]);
        bench.exchange([2, 1], [3, 2 * SLOT + 5], &noise(dice, len));
        for ((area, bytes), slot) in expected.into_iter().zip(0..) {
            assert_eq!(bench.completion(0, slot).status, Ok(()), "seed {seed}");
            assert!(bench.read(0, area) == bytes, "seed {seed}: access {slot}");
        }
        assert!(bench.read(1, region) == model, "seed {seed}");
    }
}

#[test]
fn the_model_fails_when_any_call_of_the_cache_is_missing() {
    for (omits, complaint) in [
        (None, ""),
        (Some(Omission::CleanOfSource), "only in the cache"),
        (Some(Omission::CleanOfDestination), "written back over"),
        (Some(Omission::Invalidate), "changed on its way"),
    ] {
        let (arena, dice) = (Bump::new(), &mut Dice::new(1));
        let mut bench = Bench::new(&arena, BYTEWISE, 0, dice);
        bench.card.board().omits = omits;
        let run =
            catch_unwind(AssertUnwindSafe(|| bench.exchange([0, 1], [0, 0], &noise(dice, 60_000))));
        let said = run.err().map(|it| *it.downcast::<&str>().unwrap());
        assert!(
            said.is_some() == omits.is_some() && said.unwrap_or("").contains(complaint),
            "{omits:?}: {said:?}"
        );
    }
}

#[test]
fn an_engine_that_needs_alignment_still_moves_what_is_aligned_alike() {
    let (arena, dice) = (Bump::new(), &mut Dice::new(2));
    let mut bench = Bench::new(&arena, DmaLimits { align: 8, ..BYTEWISE }, 0, dice);
    let moved = Vec::from_iter((0..8).map(|at| {
        let before: Figures = bench.ask(0, Command::Figures).unwrap();
        bench.exchange([0, 1], [at, 0], &noise(dice, 100_000));
        bench.ask::<Figures>(0, Command::Figures).unwrap().dma_from_host - before.dma_from_host
    }));
    assert!(moved.iter().any(|&it| it > 99_000), "{moved:?}");
}

#[test]
fn a_failed_list_shuts_its_host_out_and_is_never_a_success() {
    for (verb, failing) in [(Verb::Write, 0), (Verb::Write, 1), (Verb::Read, 0), (Verb::Read, 1)] {
        let (arena, dice) = (Bump::new(), &mut Dice::new(3));
        let (mut bench, area) = (Bench::new(&arena, BYTEWISE, 0, dice), Area { at: 0, len: 9000 });
        let key = register(&mut bench, 1, area).1;
        bench.card.board().unreachable = Some(failing);
        access(&mut bench, [0, 1], verb, (area, Range { key, address: 0, len: area.len }), 1);
        assert_eq!(bench.until(|bench| bench.hosts[failing].end.fault()), CardFault::Dma);
        match failing {
            0 => assert!(bench.hosts[0].answers.is_empty()),
            _ => assert_eq!(bench.completion(0, 1).status, Err(Error::PeerLost(Loss::HungUp))),
        }
        bench.card.board().unreachable = None;
        bench.join(failing);
        bench.exchange([failing, 2], [0, 0], &noise(dice, 9000));
    }
}

#[test]
fn dma_has_ended_before_a_removal_is_answered_or_a_host_is_let_go() {
    for seed in 0..60 {
        let (arena, dice) = (Bump::new(), &mut Dice::new(seed));
        let (mut bench, area) =
            (Bench::new(&arena, BYTEWISE, 0, dice), Area { at: 0, len: WINDOW as u64 });
        let ((region, key), verb) =
            (register(&mut bench, 1, area), dice.pick(&[Verb::Write, Verb::Read]));
        bench.bytes(0, area).write(&[1; WINDOW]);
        access(&mut bench, [0, 1], verb, (area, Range { key, address: 0, len: area.len }), 1);
        bench.until(|bench| bench.card.board().is_touching(1).then_some(()));
        if seed % 2 == 0 {
            bench.ask::<()>(1, Command::Call(Call::Close(Object::Region, region))).unwrap();
        } else {
            bench.hosts[1].end.leave();
            bench.until(|bench| bench.hosts[1].end.fault());
        }
        assert!(!bench.card.board().is_touching(1), "seed {seed}");
        bench.bytes(1, area).write(&[2; WINDOW]);
        assert!(bench.completion(0, 1).status.is_err(), "seed {seed}");
        assert!(
            bench.read(1, area) == [2; WINDOW] && !bench.read(0, area).contains(&2),
            "seed {seed}"
        );
    }
}

#[test]
fn a_host_is_interrupted_once_for_each_time_that_it_asks() {
    let (arena, dice) = (Bump::new(), &mut Dice::new(4));
    let mut bench = Bench::new(&arena, BYTEWISE, 0, dice);
    let before = bench.card.board().interrupts.clone();
    bench.hosts[1].end.arm();
    (0..3).for_each(|_| bench.exchange([0, 1], [0, 0], &[1; 8]));
    assert_eq!(bench.card.board().interrupts, [before[0], before[1] + 1, before[2]]);
}

#[test]
fn a_long_stream_keeps_neither_another_host_nor_its_own_commands_waiting() {
    for hog in 0..2 {
        let (arena, dice) = (Bump::new(), &mut Dice::new(5));
        let mut bench = Bench::new(&arena, DmaLimits { pieces: 1, ..BYTEWISE }, 0, dice);
        let area = Area { at: 0, len: WINDOW as u64 };
        let range = Range { key: register(&mut bench, 2, area).1, address: 0, len: area.len };
        (0..4).for_each(|nth| access(&mut bench, [hog, 2], Verb::Write, (area, range), nth));
        access(
            &mut bench,
            [1 - hog, 2],
            Verb::Write,
            (Area { len: 5000, ..area }, Range { len: 5000, ..range }),
            9,
        );
        assert_eq!(bench.completion(1 - hog, 9).status, Ok(()));
        let moved = bench.ask::<Figures>(hog, Command::Figures).unwrap().dma_from_host;
        assert!(moved < area.len / 2, "{moved} bytes went first");
    }
}

#[test]
fn a_host_leaves_none_of_its_commands_for_the_next() {
    let (arena, dice) = (Bump::new(), &mut Dice::new(6));
    let mut bench = Bench::new(&arena, BYTEWISE, 0, dice);
    let enable =
        Command::Enable(bench.hosts[0].objects.0, None, Some(JobKey::from_random([0xab; 32])));
    bench.ask::<()>(0, enable).unwrap_err();
    let holds_key = |bench: &Bench<'_>| {
        let mut bytes = [0; QUEUE_BYTES];
        bench.hosts[0].place.queue.read(&mut bytes);
        bytes.windows(32).any(|it| it == [0xab; 32])
    };
    assert!(holds_key(&bench));
    bench.card.board().departures.push(0);
    bench.step();
    assert!(!holds_key(&bench));
}
