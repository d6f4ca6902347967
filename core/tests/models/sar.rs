//! However a message is cut up on its way, it arrives as one copy would have put it.

use selvedge_core::{Action, Error, MAX_BUFFERS, PeerId, Work};

use crate::bench::{for_seeds, noise, scatter};

#[test]
fn interleaved_messages_land_as_plain_copies_would() {
    for_seeds(400, |bench| {
        let random = &mut bench.random.fork();
        let mut messages = Vec::new();
        for _ in 0..random.usize(1..12) {
            let len = random.usize(..60_000) >> random.u32(..16);
            let room = [len, len + random.usize(..50), random.usize(..=len)][random.usize(..3)];
            messages.push((noise(len, random), room, noise(room + 16, random)));
        }
        let expected = messages.iter().map(|(bytes, room, memory)| {
            let (mut memory, len) = (memory.clone(), bytes.len().min(*room));
            memory[8..8 + len].copy_from_slice(&bytes[..len]);
            (memory, len, bytes.len() - len)
        });
        let expected: Vec<_> = expected.collect();

        let (mut sends, mut receives) = (Vec::new(), Vec::new());
        while sends.len() + receives.len() < 2 * messages.len() {
            match random.u8(..3) {
                0 if sends.len() < messages.len() => {
                    let spans = scatter(&mut messages[sends.len()].0, MAX_BUFFERS, random);
                    sends.push(bench.post(bench.work(Action::Send, &spans)).unwrap());
                }
                1 if receives.len() < messages.len() => {
                    let (_, room, memory) = &mut messages[receives.len()];
                    let spans = scatter(&mut memory[8..8 + *room], MAX_BUFFERS, random);
                    let work = Work::new(Action::Receive, bench.endpoints[1], PeerId::ANY, &spans);
                    receives.push(bench.post(work).unwrap());
                }
                _ => (0..random.u8(..6)).for_each(|_| _ = bench.step()),
            }
        }
        for (nth, (memory, len, cut_off)) in expected.into_iter().enumerate() {
            assert_eq!(bench.finish(sends[nth]).status, Ok(()));
            let done = bench.finish(receives[nth]);
            let status = if cut_off > 0 { Err(Error::Truncated) } else { Ok(()) };
            assert_eq!((done.status, done.len, done.cut_off), (status, len, cut_off as u64));
            assert!(messages[nth].2 == memory, "message {nth} differs");
        }
        let usage = bench.domain.usage();
        assert_eq!((usage.slots, usage.chunks, usage.blocks, usage.credit_held), (0, 0, 0, 0));
    });
}
