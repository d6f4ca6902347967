//! What others can do with sealed datagrams: nothing.

use selvedge_core::Loss;
use selvedge_core::link::datagram::Discard;

use crate::bad_input::reseal;
use crate::world::{Dice, Faults, MICRO, MILLI, Packet, SECOND, World, body_of, roomy};

#[test]
fn payloads_show_on_the_wire_only_where_it_is_trusted() {
    for is_trusted in [false, true] {
        let mut world = World::pair(5);
        (world.wire().is_trusted, world.link(0).size) = (is_trusted, Some(100));
        world.run_until(SECOND, |world| world.received(1) == 5);
        let shows = |packet: &Packet| packet.bytes.windows(16).any(|it| it == body_of(3, 16));
        assert_eq!(world.wire().log.iter().any(shows), is_trusted);
    }
}

#[test]
fn forged_altered_cut_and_replayed_datagrams_harm_no_link() {
    for seed in 0..100 {
        let mut dice = Dice::new(seed);
        let mut world = World::new(seed, 2, roomy(), Faults { loss: 5, ..Faults::default() });
        world.nodes[1].replies = 300;
        world.dial(0, 1, 300);
        world.run_until(SECOND, |world| world.received(0) > 0 && world.received(1) > 0);
        let handshake = world.wire().log.len();
        for _ in 0..60 {
            world.run_for(dice.below(20 * MILLI).min(dice.below(4).pow(9) * 100 * MICRO));
            let wire = &mut *world.wire();
            let first = dice.below(2) as usize * (handshake - 1);
            let mut packet =
                wire.log[first + dice.below((wire.log.len() - first) as u64) as usize].clone();
            let at = dice.below(packet.bytes.len() as u64) as usize;
            match dice.below(6) {
                0 => {}
                1 => packet.bytes.truncate(at.max(32)),
                2 => packet.bytes[at] ^= 1 << dice.below(8),
                // As if it had never been sealed, and as a reset.
                3 => packet.bytes[4] &= !0x40,
                4 => packet.bytes[4] = 6 | (dice.below(2) as u8 * 0x40),
                _ => {
                    (packet.to, packet.from, packet.bounced) =
                        (packet.from, packet.to, Some(Loss::HungUp))
                }
            }
            wire.inject(0, reseal(packet));
        }
        world.run_until(10 * SECOND, |world| world.received(0) + world.received(1) == 600);
        world.run_for(2 * SECOND);
        assert_eq!([world.link(0).lost, world.link(1).lost], [None; 2], "seed {seed}");
        assert!(world.nodes.iter().any(|node| node.discards().contains(&Discard::Forged)));
    }
}

#[test]
fn replays_do_not_keep_a_dead_peer_alive() {
    let mut world = World::pair(5);
    world.run_for(SECOND);
    let last = world.wire().log.iter().rfind(|packet| packet.from == 1).unwrap().clone();
    world.nodes[1].dead = true;
    (0..100).for_each(|nth| world.wire().inject((2 + nth) * SECOND, last.clone()));
    world.run_until(40 * SECOND, |world| world.nodes[0].links[0].lost == Some(Loss::Silent));
}
