//! Closing, silence and restarts.

use selvedge_core::Loss;

use crate::world::{Faults, MICRO, MILLI, PORT, SECOND, World, roomy, socket_of};

fn all_lost(world: &World) -> bool {
    world.nodes.iter().flat_map(|node| &node.links).all(|link| link.lost.is_some())
}

fn open_pair() -> World {
    let mut world = World::pair(10);
    world.run_for(10 * MILLI);
    world
}

#[test]
fn closing_delivers_every_frame_that_was_taken() {
    for seed in 0..200 {
        let faults = Faults { loss: 15, duplicate: 10, jitter: MILLI, ..Faults::default() };
        let mut world = World::new(seed, 2, roomy(), faults);
        world.nodes[1].replies = seed % 2 * 300;
        world.dial(0, 1, 100);
        world.link(0).closes = true;
        world.run_until(20 * SECOND, all_lost);
        assert_eq!(world.received(1), 100, "seed {seed}");
        assert_eq!(world.link(0).lost, Some(Loss::Removed));
        assert_eq!(world.link(1).lost, Some(Loss::HungUp));
    }
}

#[test]
fn closing_waits_for_a_busy_peer_only_while_frames_are_unacknowledged() {
    for (more, least, most) in [(0, 0, 20 * MILLI), (1, 5 * SECOND, 5 * SECOND + MILLI)] {
        let mut world = open_pair();
        world.nodes[1].paused = true;
        (world.link(0).goal, world.link(0).closes) = (10 + more, true);
        assert!(world.run_until(most, |world| world.nodes[0].links[0].lost.is_some()) >= least);
        world.nodes[1].paused = false;
        world.run_until(MILLI, all_lost);
        assert_eq!(world.received(1), 10 + more);
    }
}

#[test]
fn closing_at_any_moment_of_the_handshake_leaves_nothing_open() {
    for micros in (0..120).step_by(10) {
        let mut world = World::pair(0);
        world.run_for(micros * MICRO);
        world.nodes[0].close(0);
        world.run_for(SECOND);
        assert!(all_lost(&world), "after {micros} µs");
        let now = world.now();
        assert_eq!(world.nodes[0].transport.tick(now), None);
    }
}

#[test]
fn closing_a_port_ends_its_links() {
    let mut world = open_pair();
    world.nodes[1].transport.close_port(PORT);
    world.run_until(MILLI, all_lost);
    assert_eq!((world.link(0).lost, world.link(1).lost), (Some(Loss::HungUp), Some(Loss::Removed)));
}

#[test]
fn a_closed_port_is_used_until_its_closed_links_have_delivered() {
    let mut world = open_pair();
    world.wire().cut = vec![1];
    (world.link(0).goal, world.link(0).closes) = (20, true);
    world.run_for(MICRO);
    world.nodes[0].transport.close_port(PORT);
    world.wire().cut.clear();
    world.run_until(SECOND, |world| !world.nodes[0].transport.is_using(PORT));
    assert_eq!(world.received(1), 20);
}

#[test]
fn an_idle_link_stays_open_on_a_lossy_network_at_little_cost() {
    let mut world = open_pair();
    world.wire().faults.loss = 20;
    world.run_for(1000 * SECOND);
    assert_eq!((world.link(0).lost, world.link(1).lost), (None, None));
    assert!(world.wire().log.len() < 3000);
}

#[test]
fn a_partition_that_heals_loses_nothing() {
    let mut world = World::pair(2000);
    world.run_for(200 * MICRO);
    world.wire().cut = vec![1];
    world.run_for(28 * SECOND);
    assert!((1..2000).contains(&world.received(1)));
    world.wire().cut.clear();
    world.run_until(1100 * MILLI, |world| world.received(1) == 2000);
}

#[test]
fn a_partition_that_lasts_ends_both_sides_at_the_liveness_timeout() {
    let mut world = open_pair();
    world.link(0).goal = 2000;
    world.wire().cut = vec![1];
    assert!(world.run_until(31 * SECOND, all_lost) >= 30 * SECOND);
    assert_eq!((world.link(0).lost, world.link(1).lost), (Some(Loss::Silent), Some(Loss::Silent)));
}

#[test]
fn a_path_that_carries_only_short_datagrams_is_given_up() {
    let mut world = open_pair();
    world.wire().faults.mtu = Some(1000);
    world.link(0).goal = 100;
    world.run_until(32 * SECOND, all_lost);
    assert_eq!(world.link(0).lost, Some(Loss::Silent));
}

#[test]
fn a_job_that_is_suspended_as_a_whole_goes_on() {
    let mut world = World::pair(2000);
    world.run_for(200 * MICRO);
    for paused in [true, false] {
        world.nodes.iter_mut().for_each(|node| node.paused = paused);
        world.run_for(1000 * SECOND);
    }
    assert_eq!((world.received(1), world.link(0).lost), (2000, None));
}

#[test]
fn an_idle_peer_that_dies_is_noticed_by_the_next_keep_alive() {
    let mut world = open_pair();
    world.wire().faults.icmp = true;
    world.nodes[1].dead = true;
    world.run_for(2500 * MILLI);
    assert_eq!(world.link(0).lost, Some(Loss::HungUp));
}

#[test]
fn a_restart_ends_the_old_link_and_its_datagrams_never_enter_the_new_one() {
    let mut world = open_pair();
    world.nodes[1] = world.boot(1, Some("job"));
    world.link(0).goal = 20;
    world.run_until(250 * MILLI, all_lost);
    assert_eq!(world.link(0).lost, Some(Loss::HungUp));
    // The new connection has the same slots as the old one.
    let stale = std::mem::take(&mut world.wire().log);
    let link = world.nodes[0].connect(socket_of(1).into(), 0);
    world.run_for(MILLI);
    stale.into_iter().for_each(|packet| world.wire().inject(0, packet));
    world.run_for(MILLI);
    assert_eq!(world.received(1), 0);
    world.nodes[0].links[link].goal = 50;
    world.run_until(SECOND, |world| world.received(1) == 50);
    assert_eq!((world.nodes[1].links.len(), world.link(1).lost), (1, None));
}

/// Runs until the second node has a second link, and returns how its first had ended by then.
fn loss_before_successor(world: &mut World) -> Option<Loss> {
    world.run_until(10 * SECOND, |world| world.nodes[1].links.len() == 2);
    world.link(1).lost
}

#[test]
fn a_link_that_the_dialler_has_given_up_ends_before_the_next_opens() {
    for (seed, well_known) in (0..100).zip([false, true].into_iter().cycle()) {
        let mut world = World::new(seed, 2, roomy(), Faults::default());
        world.dial(seed as usize / 2 % 2, 1 - seed as usize / 2 % 2, 1);
        world.run_for(10 * MILLI);
        world.wire().cut = vec![1];
        world.nodes[1].paused = true;
        world.run_until(32 * SECOND, |world| world.nodes[0].links[0].lost.is_some());
        // The second node's keep-alive, which would tell it too, is lost.
        world.nodes[1].paused = false;
        world.run_for(MICRO);
        world.wire().cut.clear();
        world.wire().faults.loss = 10;
        let address = if well_known { socket_of(1).into() } else { world.nodes[1].address() };
        world.nodes[0].connect(address, 0);
        assert_eq!(loss_before_successor(&mut world), Some(Loss::HungUp), "seed {seed}");
    }
}

#[test]
fn a_closed_link_delivers_everything_before_the_next_opens() {
    for seed in 0..100 {
        let mut world = World::new(seed, 2, roomy(), Faults::default());
        world.dial(0, 1, 0);
        world.run_for(10 * MILLI);
        world.wire().faults.loss = 30;
        (world.link(0).goal, world.link(0).closes) = (20, true);
        world.run_for(MICRO);
        world.dial(0, 1, 0);
        assert_eq!(loss_before_successor(&mut world), Some(Loss::HungUp), "seed {seed}");
        assert_eq!(world.link(1).received, 20);
    }
}

#[test]
fn a_second_link_to_the_same_peer_leaves_the_first_alone() {
    for seed in 0..300 {
        let faults = Faults { loss: 20, duplicate: 20, jitter: MILLI, ..Faults::default() };
        let mut world = World::new(seed, 2, roomy(), faults);
        world.nodes[seed as usize % 2].connect(socket_of(1 - seed as usize % 2).into(), 3);
        world.run_for(seed * 20 * MICRO);
        world.nodes[0].connect(socket_of(1).into(), 3);
        world.run_for(20 * SECOND);
        assert_eq!(world.received(0) + world.received(1), 6, "seed {seed}");
        assert!(world.nodes.iter().flat_map(|node| &node.links).all(|link| link.lost.is_none()));
    }
}
