//! The matcher against plain vectors that are searched from the front.

use super::*;
use crate::memory::ShortSpan;
use crate::work::{Flags, Kind};

const INBOX: u16 = 1;

#[test]
fn matching_agrees_with_plain_lists() {
    let mut storage = Box::new_uninit_slice(1 << 20);
    for seed in 0..if cfg!(target_os = "none") { 20 } else { 200 } {
        let (mut random, arena) =
            (fastrand::Rng::with_seed(seed), &mut Arena::new(&mut storage, seed));
        let mut requests = Requests::new(arena, 1500, [0, 1500]);
        let mut matcher = Matcher::new(arena, 1, 1500, 1500, 0);
        matcher.open(true).unwrap();
        let (mut receives, mut messages) =
            (Vec::<(u32, Filter)>::new(), Vec::<(u32, Label)>::new());
        let (tags, masks) = (1 << random.u32(1..10), random.u64(1..14));
        for step in 0..2000 {
            let (tag, peer) =
                (random.u64(..tags).rotate_right(3), PeerId::from_bits(random.u64(..4)));
            // Alternate between building up receives and building up messages.
            if random.u32(..10) < if step / 250 % 2 == 0 { 8 } else { 2 } {
                let source = if random.u32(..4) == 0 { PeerId::ANY } else { peer };
                let filter = Filter { tag, ignore: random.u64(..masks).rotate_right(3), source };
                let due = messages.iter().position(|(_, it)| filter.accepts(it.tag, it.source));
                let found = matcher.find_message(INBOX, &filter);
                assert_eq!(found, due.map(|at| messages.remove(at).0), "seed {seed}");
                if let Some(message) = found {
                    matcher.remove(message, &mut |_, _| {});
                } else {
                    let mut receive = Request::new(Kind::Receive, ShortSpan::EMPTY);
                    (receive.tag, receive.data, receive.peer) = (tag, filter.ignore, source);
                    receives.push((
                        matcher.door(INBOX).post_new(&mut requests, receive).unwrap().index(),
                        filter,
                    ));
                }
            } else {
                let label = Label { inbox: INBOX, tag, source: peer };
                let due = receives.iter().position(|(_, filter)| filter.accepts(tag, peer));
                let popped = random
                    .bool()
                    .then(|| {
                        matcher
                            .door(INBOX)
                            .pop_receive(&mut requests, tag, peer, |_| true)
                            .map(|it| it.0.index())
                    })
                    .flatten();
                let found = popped.or_else(|| {
                    matcher.door(INBOX).find_receive(&mut requests, tag, peer).inspect(|&receive| {
                        matcher.door(INBOX).unpost(&mut requests, receive);
                        requests.remove(receive);
                    })
                });
                assert_eq!(found, due.map(|at| receives.remove(at).0), "seed {seed}");
                if found.is_none() {
                    let mut message = Message::new(Flags::TAGGED);
                    (message.tag, message.source) = (tag, peer);
                    messages.push((
                        matcher.door(INBOX).keep_tiny(message, Span::EMPTY).unwrap(),
                        label,
                    ));
                }
            }
            if random.u32(..16) == 0 && !receives.is_empty() {
                let cancelled = receives.remove(random.usize(..receives.len())).0;
                matcher.door(INBOX).unpost(&mut requests, cancelled);
                requests.remove(cancelled);
            }
            if random.u32(..16) == 0 && !messages.is_empty() {
                matcher.claim(messages.remove(random.usize(..messages.len())).0);
            }
        }
    }
}
