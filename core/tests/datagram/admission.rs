//! Dialling, crossed attempts, keys and limits.

use selvedge_core::Loss;
use selvedge_core::address::Life;
use selvedge_core::link::datagram::Discard;
use selvedge_core::link::handshake::Refusal;

use crate::world::{Dice, Faults, MICRO, MILLI, SECOND, World, roomy, socket_of};

fn is_lost(world: &World) -> bool {
    world.nodes[0].links.last().is_some_and(|link| link.lost.is_some())
}

/// Runs until the first node's newest link is lost.
fn loss_within(world: &mut World, limit: u64) -> Loss {
    world.run_until(limit, is_lost);
    world.nodes[0].links.last().unwrap().lost.unwrap()
}

#[test]
fn crossed_attempts_become_the_one_link_that_each_side_asked_for() {
    for seed in 0..2000 {
        let (loss, jitter) = (seed % 4 * 10, seed % 3 * MILLI);
        let faults = Faults { loss, duplicate: loss, jitter, ..Faults::default() };
        let mut world = World::new(seed, 2, roomy(), faults);
        world.dial(0, 1, 3);
        world.run_for(Dice::new(seed).below(60 * MICRO + jitter));
        match world.nodes[1].links.first_mut() {
            Some(link) => link.goal = 3,
            None => _ = world.dial(1, 0, 3),
        }
        world.run_for(20 * SECOND);
        for (node, peer) in [(0, 1), (1, 0)] {
            let links = &world.nodes[node].links;
            assert_eq!((links.len(), links[0].lost, links[0].received), (1, None, 3), "{seed}");
            assert_eq!(links[0].peer, Some(world.nodes[peer].identity.life));
        }
    }
}

#[test]
fn an_endpoint_can_dial_itself() {
    let mut world = World::new(1, 1, roomy(), Faults::default());
    world.nodes[0].replies = 7;
    world.dial(0, 0, 5);
    world.run_for(SECOND);
    assert_eq!(Vec::from_iter(world.nodes[0].links.iter().map(|link| link.received)), [7, 5]);
}

#[test]
fn a_well_known_address_is_retried_until_its_holder_starts() {
    let mut world = World::new(1, 2, roomy(), Faults { icmp: true, ..Faults::default() });
    world.nodes[1].dead = true;
    world.nodes[0].connect(socket_of(1).into(), 5);
    world.run_for(20 * SECOND);
    world.nodes[1] = world.boot(1, Some("job"));
    world.run_until(300 * MILLI, |world| world.received(1) == 5);
    assert_eq!(world.nodes[0].links[0].peer, Some(world.nodes[1].identity.life));
}

#[test]
fn a_well_known_address_that_nobody_holds_is_absent_at_the_connect_timeout() {
    let mut config = roomy();
    (config.connect, config.liveness) = (3 * SECOND, SECOND);
    let mut world = World::new(1, 1, config, Faults { icmp: true, ..Faults::default() });
    world.nodes[0].connect(socket_of(1).into(), 0);
    assert_eq!(world.run_until(4 * SECOND, is_lost), 3 * SECOND);
    assert_eq!(world.link(0).lost, Some(Loss::Absent));
}

#[test]
fn a_dead_exact_address_is_reported_at_once_if_the_network_tells() {
    for (icmp, limit, loss) in [(true, MILLI, Loss::HungUp), (false, 32 * SECOND, Loss::Silent)] {
        let mut world = World::new(1, 2, roomy(), Faults { icmp, ..Faults::default() });
        world.nodes[1].dead = true;
        world.dial(0, 1, 0);
        assert_eq!(loss_within(&mut world, limit), loss);
    }
}

#[test]
fn each_refusal_reaches_the_dialler_and_the_log() {
    let mut world = World::new(1, 4, roomy(), Faults::default());
    world.nodes[2] = world.boot(2, Some("another job"));
    world.nodes[3] = world.boot(3, None);
    let life = world.nodes[1].identity.life;
    for (node, address, loss, refusal) in [
        (1, altered(life, |it| it.token = [7; 16]), Loss::Refused, Refusal::WrongSecret),
        (1, altered(life, |it| it.id = 7), Loss::HungUp, Refusal::OtherLife),
        (2, socket_of(2).into(), Loss::Refused, Refusal::WrongSecret),
        (3, socket_of(3).into(), Loss::Refused, Refusal::NeedsKey),
    ] {
        world.nodes[0].connect(address, 0);
        assert_eq!(loss_within(&mut world, MILLI), loss);
        assert_eq!(world.nodes[node].discards().last(), Some(&Discard::Refused(refusal)));
        assert!(world.nodes[node].links.is_empty());
    }
}

#[test]
fn an_address_with_no_way_to_it_has_no_route() {
    let mut world = World::new(1, 2, roomy(), Faults::default());
    let life = world.nodes[1].identity.life;
    for udp in [0, 1] {
        world.nodes[0].connect(altered(life, |it| it.udp = udp), 0);
        assert_eq!(loss_within(&mut world, MILLI), Loss::NoRoute);
    }
}

#[test]
fn a_full_or_unwilling_side_says_so_and_has_room_again_later() {
    let mut world = World::new(1, 3, roomy(), Faults::default());
    world.nodes[1].refuses = true;
    world.dial(0, 1, 0);
    assert_eq!(loss_within(&mut world, MILLI), Loss::TooManyPeers);
    world.nodes[1].refuses = false;
    (0..9).for_each(|_| _ = world.dial(2, 1, 0));
    assert_eq!(world.nodes[2].links[8].lost, Some(Loss::TooManyPeers));
    world.run_for(MILLI);
    world.dial(0, 1, 0);
    assert_eq!(loss_within(&mut world, MILLI), Loss::TooManyPeers);
    world.nodes[2].close(0);
    world.dial(0, 1, 5);
    world.run_until(MILLI, |world| world.received(1) == 5);
}

#[test]
fn more_callers_at_once_than_there_is_room_for_all_get_in() {
    let mut config = roomy();
    (config.links, config.strangers) = (40, 2);
    let mut world = World::new(1, 41, config, Faults::default());
    (1..=40).for_each(|node| _ = world.dial(node, 0, 1));
    world.run_until(10 * SECOND, |world| world.received(0) == 40);
    assert!(world.nodes[0].discards().contains(&Discard::Unfinished));
}

#[test]
fn a_caller_that_stalls_in_the_handshake_is_dropped_and_gets_in_later_unnoticed() {
    let mut world = World::pair(5);
    world.nodes[0].paused = true;
    world.run_for(100 * SECOND);
    assert_eq!(world.nodes[1].discards(), [Discard::Unfinished]);
    world.nodes[0].paused = false;
    world.run_until(SECOND, |world| world.received(1) == 5);
}

/// The address of `life` after a change.
fn altered(mut life: Life, change: impl FnOnce(&mut Life)) -> selvedge_core::Address {
    change(&mut life);
    life.into()
}
