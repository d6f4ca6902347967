//! Both queues against plain vectors searched from the front.

use super::*;
use crate::completion::Kind;
use crate::op::{Ops, Payer};
use crate::storage::Arena;

fn entry(ops: &mut Ops<'_>, tag: u64, ignore: u64, peer: PeerId) -> u32 {
    let op = Op { tag, data: ignore, peer, inbox: 1, ..Op::new(Kind::Receive, Payer::Receives) };
    ops.insert(op).unwrap()
}

#[test]
fn matching_agrees_with_plain_lists() {
    let mut storage = Box::new_uninit_slice(1 << 20);
    for seed in 0..if cfg!(target_os = "none") { 20 } else { 200 } {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut arena = Arena { rest: &mut storage, first_generation: 0 };
        let mut ops = Ops::new(&mut arena, 2000).unwrap();
        let mut index = Index::new(&mut arena, 64, 64, seed).unwrap();
        let Inbox { mut posted, mut unexpected } = Inbox::default();
        let (mut receives, mut messages) = (Vec::<u32>::new(), Vec::<u32>::new());
        let (tags, masks) = (1 << random.u32(1..10), random.u64(1..14));
        for step in 0..2000 {
            let tag = random.u64(..tags).rotate_right(3);
            let peer = PeerId::from_bits(random.u64(..4));
            // Alternate between building up receives and building up messages.
            let posts = if step / 250 % 2 == 0 { 8 } else { 2 };
            if random.u32(..10) < posts {
                let source = if random.u32(..4) == 0 { PeerId::ANY } else { peer };
                let filter = Filter { tag, ignore: random.u64(..masks).rotate_right(3), source };
                let due = messages.iter().position(|&m| filter.accepts(ops[m].tag, ops[m].peer));
                let found = unexpected.find(&mut ops, &mut index, 1, &filter);
                assert_eq!(found, due.map(|at| messages.remove(at)), "seed {seed}");
                if let Some(message) = found {
                    unexpected.remove(&mut ops, &mut index, message);
                    ops.release(message);
                } else {
                    receives.push(entry(&mut ops, tag, filter.ignore, source));
                    posted.push(&mut ops, receives[receives.len() - 1]);
                }
            } else {
                let due = receives.iter().position(|&r| Filter::of(&ops[r]).accepts(tag, peer));
                let found = posted.find(&mut ops, &mut index, 1, tag, peer);
                assert_eq!(found, due.map(|at| receives.remove(at)), "seed {seed}");
                if let Some(receive) = found {
                    posted.remove(&mut ops, &mut index, receive);
                    ops.release(receive);
                } else {
                    messages.push(entry(&mut ops, tag, 0, peer));
                    unexpected.push(&mut ops, messages[messages.len() - 1]);
                }
            }
            if random.u32(..16) == 0 && !receives.is_empty() {
                let cancelled = receives.remove(random.usize(..receives.len()));
                posted.remove(&mut ops, &mut index, cancelled);
                ops.release(cancelled);
            }
            if random.u32(..16) == 0 && !messages.is_empty() {
                let claimed = messages.remove(random.usize(..messages.len()));
                unexpected.claim(&mut ops, &mut index, claimed);
            }
        }
    }
}
