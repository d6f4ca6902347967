//! Frames arrive once, in order and intact, and at a sensible cost.

use selvedge_core::link::datagram::Config;

use crate::world::{Dice, Faults, MICRO, MILLI, SECOND, World, roomy};

#[test]
fn every_frame_arrives_once_and_in_order_whatever_the_network_does() {
    for seed in 0..300 {
        let mut dice = Dice::new(seed);
        let mut chance = |most| if dice.percent(60) { dice.below(most) } else { 0 };
        let faults = Faults {
            loss: chance(25),
            duplicate: chance(20),
            corrupt: chance(8),
            full: chance(10),
            delay: chance(5 * MILLI),
            jitter: chance(2 * MILLI),
            ..Faults::default()
        };
        let mut config = roomy();
        config.window = [1, 4, 16, 1024][dice.below(4) as usize];
        config.send_buffers = [0, 3, 64, 256][dice.below(4) as usize];
        config.reorder_buffers = [0, 3, 64, 256][dice.below(4) as usize];
        println!("seed {seed}: {faults:?} {config:?}");
        let mut world = World::new(seed, 3, config, faults);
        for node in 0..3 {
            world.nodes[node].replies = 100;
            world.dial(node, (node + 1) % 3, 150);
        }
        world.run_until(300 * SECOND, |world| (0..3).all(|node| world.received(node) == 250));
        world.run_for(5 * SECOND);
        for node in &world.nodes {
            assert!(node.links.len() == 2 && node.links.iter().all(|link| link.lost.is_none()));
        }
    }
}

/// Sends full datagrams one way, and returns the time taken and how many were transmitted.
fn stream(frames: u64, config: Config, faults: Faults) -> (u64, u64) {
    let mut world = World::new(7, 2, config, faults);
    world.dial(0, 1, frames);
    world.link(0).size = Some(1322);
    let time = world.run_until(100 * SECOND, |world| world.received(1) == frames);
    let count = world.wire().log.iter().filter(|packet| packet.bytes.len() == 1400).count();
    (time, count as u64)
}

#[test]
fn only_what_was_lost_is_sent_again() {
    assert_eq!(stream(5000, roomy(), Faults::default()).1, 5000);
    let (_, sent) = stream(5000, roomy(), Faults { loss: 10, ..Faults::default() });
    assert!((5400..5900).contains(&sent), "{sent}");
}

#[test]
fn the_probe_timer_learns_a_long_round_trip() {
    let (_, sent) = stream(5000, roomy(), Faults { delay: 100 * MILLI, ..Faults::default() });
    assert!(sent < 5020, "{sent}");
}

#[test]
fn the_probe_timer_learns_a_short_round_trip() {
    let mut world = World::pair(100);
    world.run_for(100 * MILLI);
    world.wire().cut = vec![1];
    world.link(0).goal += 3;
    world.run_for(MICRO);
    world.wire().cut.clear();
    world.run_until(2 * MILLI, |world| world.received(1) == 103);
}

#[test]
fn the_congestion_window_fills_a_bottleneck_without_flooding_it() {
    let bottleneck = Some((10 * MICRO, 16));
    let faults = Faults { bottleneck, delay: 50 * MICRO, ..Faults::default() };
    let (time, sent) = stream(10_000, roomy(), faults);
    assert!(time < 125 * MILLI && sent < 10_400, "{time} ns, {sent} datagrams");
}

#[test]
fn the_smaller_window_holds() {
    let mut world = World::new(1, 2, roomy(), Faults::default());
    world.config.window = 5;
    world.nodes[1] = world.boot(1, Some("job"));
    world.dial(0, 1, 0);
    world.run_for(MILLI);
    world.nodes[1].paused = true;
    (world.link(0).goal, world.link(0).size) = (100, Some(1322));
    world.run_for(SECOND);
    assert_eq!(world.link(0).sent, 5);
}

#[test]
fn the_widest_window_has_1024_datagrams_under_way() {
    let mut config = roomy();
    (config.window, config.send_buffers) = (1024, 4096);
    let mut world = World::new(1, 2, config, Faults::default());
    // The congestion window must grow first.
    world.dial(0, 1, 5000);
    world.link(0).size = Some(1322);
    world.run_until(SECOND, |world| world.received(1) == 5000);
    world.run_for(MILLI);
    (world.nodes[1].paused, world.link(0).goal) = (true, 7000);
    world.run_for(SECOND);
    assert_eq!(world.link(0).sent, 5000 + 1024);
}

#[test]
fn small_frames_share_datagrams_and_replies_carry_the_acknowledgements() {
    let mut world = World::pair(0);
    world.run_for(MILLI);
    world.wire().log.clear();
    for round in 1..=10 {
        for side in 0..2 {
            (world.link(side).goal, world.link(side).size) = (39 * round, Some(8));
            world.run_until(MILLI, |world| world.received(1 - side) == 39 * round);
        }
    }
    assert_eq!(world.wire().log.len(), 20);
}

#[test]
fn silent_peers_cannot_take_every_buffer() {
    let mut config = roomy();
    config.send_buffers = 6;
    let mut world = World::new(1, 8, config, Faults::default());
    (1..8).for_each(|node| _ = world.dial(0, node, 0));
    world.run_for(MILLI);
    world.wire().cut = (1..7).collect();
    world.nodes[0].links.iter_mut().for_each(|link| link.goal = 500);
    world.run_until(SECOND, |world| world.received(7) == 500);
}

#[test]
fn the_same_seed_gives_the_same_datagrams() {
    let run = || {
        let mut world = World::new(3, 2, roomy(), Faults { loss: 20, ..Faults::default() });
        world.dial(0, 1, 200);
        world.run_until(10 * SECOND, |world| world.received(1) == 200);
        Vec::from_iter(world.wire().log.drain(..).map(|packet| packet.bytes))
    };
    assert!(run() == run());
}

#[test]
fn late_datagrams_are_not_taken_for_lost_ones() {
    let time = |late| {
        let (delay, bottleneck) = (50 * MICRO, Some((20 * MICRO, 200)));
        let mut config = roomy();
        (config.window, config.send_buffers, config.reorder_buffers) = (512, 1024, 1024);
        let mut world =
            World::new(1, 2, config, Faults { delay, bottleneck, late, ..Faults::default() });
        world.dial(0, 1, 20_000);
        world.link(0).size = Some(1300);
        world.run_until(60 * SECOND, |world| world.received(1) == 20_000)
    };
    let (orderly, reordered) = (time((0, 0)), time((1, 2 * MILLI)));
    assert!(reordered < orderly * 5 / 4, "{reordered} ns against {orderly}");
}
