//! The wire format, and bytes that break it.

use std::mem::MaybeUninit;

use selvedge_core::link::datagram::{Arrival, Config, Datagrams, Discard, Network};
use selvedge_core::link::handshake::Refusal;
use selvedge_core::transport::PortId;
use selvedge_core::{Error, Limit, Loss};

use crate::world::{Dice, Faults, MICRO, MILLI, Packet, SECOND, World, roomy};

/// Makes the checksum right, by the bitwise definition of CRC-32.
pub fn reseal(mut packet: Packet) -> Packet {
    let step = |crc: u32, _| (crc >> 1) ^ ((crc & 1) * 0xedb8_8320);
    let end = if packet.bytes[4] & 0x40 != 0 { 32 } else { packet.bytes.len() };
    let crc =
        packet.bytes[4..end].iter().fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), step));
    packet.bytes[..4].copy_from_slice(&(!crc).to_le_bytes());
    packet
}

/// An open pair on a trusted network, and the first node's first datagram of frames, which has not been delivered.
fn intercepted() -> (World, Packet) {
    let mut world = World::pair(0);
    world.wire().is_trusted = true;
    world.run_for(MILLI);
    world.wire().cut = vec![1];
    (world.link(0).goal, world.link(0).size) = (1, Some(2));
    world.run_for(MICRO);
    world.wire().cut.clear();
    let packet = world.wire().log.pop().unwrap();
    (world, packet)
}

#[test]
fn the_wire_format_is_fixed() {
    let (_, packet) = intercepted();
    let number = u32::from_le_bytes(packet.bytes[12..16].try_into().unwrap());
    let words = [0, 0x24, 0, number, number, number.wrapping_add(1), number, number];
    let mut bytes = words.map(u32::to_le_bytes).concat();
    bytes.extend([2, 0]);
    bytes.extend([0, 2, 0].map(u64::to_le_bytes).concat());
    bytes.extend([0, 1]);
    assert_eq!(packet.bytes.clone(), reseal(Packet { bytes, ..packet }).bytes);
}

#[test]
fn garbage_is_logged_never_answered_and_delays_nobody() {
    let mut world = World::pair(500);
    let mut dice = Dice::new(1);
    for len in 0..2000 {
        let packet = Packet { from: 9, to: 1, bytes: dice.bytes(len), bounced: None };
        world.wire().inject(SECOND + dice.below(100 * MICRO), packet);
    }
    let undisturbed = World::pair(500).run_until(SECOND, |world| world.received(1) == 500);
    world.run_until(2 * undisturbed, |world| world.received(1) == 500);
    assert_eq!(world.nodes[1].discards(), [Discard::Garbled; 2000]);
    assert!(world.wire().log.iter().all(|packet| packet.to != 9));
}

#[test]
fn an_impossible_length_or_acknowledgement_ends_the_link() {
    // The frame's length, the acknowledgement and the echo.
    for at in [32, 25, 29] {
        let (mut world, mut packet) = intercepted();
        let word = u32::from_le_bytes(packet.bytes[at..at + 4].try_into().unwrap());
        packet.bytes[at..at + 3].copy_from_slice(&word.wrapping_add(1).to_le_bytes()[..3]);
        world.wire().inject(0, reseal(packet));
        world.run_for(MILLI);
        assert_eq!(world.nodes[1].discards(), [Discard::Nonsense]);
        assert_eq!((world.link(1).lost, world.link(1).received), (Some(Loss::Nonsense), 0));
        assert_eq!(world.link(0).lost, Some(Loss::HungUp));
    }
}

#[test]
fn a_dialler_with_no_common_version_is_told_so() {
    let mut world = World::new(1, 2, roomy(), Faults { loss: 100, ..Faults::default() });
    world.dial(0, 1, 0);
    let mut hello = world.wire().log.pop().unwrap();
    hello.bytes[36..38].copy_from_slice(&[200, 201]);
    world.wire().faults.loss = 0;
    world.wire().inject(0, reseal(hello));
    world.run_for(MILLI);
    assert_eq!(world.nodes[1].discards(), [Discard::Refused(Refusal::Version)]);
    assert_eq!(world.link(0).lost, Some(Loss::Version));
}

#[test]
fn replayed_hellos_fill_only_the_room_for_strangers_and_delay_nobody() {
    let mut world = World::pair(5);
    let hello = world.wire().log[0].clone();
    for attempt in 0..1000u32 {
        let mut copy = Packet { from: 9, ..hello.clone() };
        copy.bytes[12..16].copy_from_slice(&attempt.to_le_bytes());
        world.wire().inject(0, reseal(copy));
    }
    world.run_until(200 * MICRO, |world| world.received(1) == 5);
    assert_eq!(world.nodes[1].discards(), [Discard::Unfinished; 1000 + 1 - 8]);
    world.run_for(32 * SECOND);
    assert_eq!((world.nodes[1].discards().len(), world.nodes[1].links.len()), (1000, 1));
}

#[test]
fn a_replayed_conversation_opens_nothing() {
    let mut world = World::pair(5);
    world.link(0).closes = true;
    world.run_for(SECOND);
    let said = std::mem::take(&mut world.wire().log);
    said.into_iter().for_each(|packet| world.wire().inject(0, packet));
    world.run_for(SECOND);
    assert_eq!((world.nodes[1].links.len(), world.received(1)), (1, 5));
}

#[test]
fn changed_preambles_with_a_right_checksum_cause_no_panic_and_no_hang() {
    for seed in 0..300 {
        let mut dice = Dice::new(seed);
        let mut world = World::new(seed, 2, roomy(), Faults { loss: 10, ..Faults::default() });
        world.nodes[1].replies = 300;
        world.wire().is_trusted = true;
        world.dial(0, 1, 300);
        for _ in 0..30 {
            world.run_for(dice.below(300 * MICRO));
            let wire = &mut *world.wire();
            let back = dice.below(wire.log.len().min(20) as u64) as usize;
            let mut packet = wire.log[wire.log.len() - 1 - back].clone();
            let at = 4 + dice.below(28) as usize;
            // Whoever knows the connection's number can forge frames, so leave those alone.
            packet.bytes.truncate(if packet.bytes[4] & 15 == 4 { 32 } else { 1400 });
            packet.bytes[at] ^= 1 << dice.below(8);
            if packet.bytes[4] & 15 == 5 {
                let bits = dice.below(4) as usize;
                packet.bytes.extend(dice.bytes(bits));
            }
            packet.bounced = dice.percent(2).then_some(Loss::NoRoute);
            wire.inject(0, reseal(packet));
        }
        println!("seed {seed}");
        world.run_until(70 * SECOND, |world| {
            let links = world.nodes.iter().flat_map(|node| &node.links);
            links.into_iter().all(|link| link.lost.is_some() || link.sent == link.goal)
        });
    }
}

struct Unplugged;

impl Network for Unplugged {
    fn send(&mut self, _: PortId, _: std::net::SocketAddr, _: &[&[u8]]) -> Result<usize, Loss> {
        Err(Loss::NoRoute)
    }

    fn receive(&mut self, _: &mut [u8]) -> Option<Arrival> {
        None
    }
}

#[test]
fn a_window_past_1024_is_refused_by_name() {
    let error = |window| {
        let mut config = Config::new(4);
        config.window = window;
        let storage = &mut vec![MaybeUninit::uninit(); config.storage_bytes()];
        Datagrams::new(Unplugged, config, storage, &mut [0; 1400], [0; 16]).err()
    };
    assert_eq!([error(1024), error(1025)], [None, Some(Error::Exceeds(Limit::Window))]);
    assert!(error(1025).unwrap().to_string().contains("window (1024)"));
}

#[test]
fn too_little_storage_is_refused() {
    let config = Config::new(4);
    let error = |storage, inbox| {
        let (storage, inbox) = (&mut vec![MaybeUninit::uninit(); storage], &mut vec![0; inbox]);
        Datagrams::new(Unplugged, config, storage, inbox, [0; 16]).err()
    };
    assert_eq!(error(config.storage_bytes(), 1400), None);
    assert_eq!(error(config.storage_bytes() - 1000, 1400), Some(Error::Exceeds(Limit::Storage)));
    assert_eq!(error(config.storage_bytes(), 1399), Some(Error::Exceeds(Limit::Storage)));
}
