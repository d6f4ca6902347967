//! Two endpoints on shared memory that start to send at about the same time.

use std::time::Duration;

use selvedge::{Endpoint, PeerId, Request};
use selvedge_networks::config;

const STEPS: u32 = 8;

/// A side adds its peer and sends at some of its turns, and makes progress at the others.
#[test]
fn no_first_message_is_lost_however_the_steps_interleave() {
    let config = config(&[("transports", "shm"), ("spin", "0"), ("linger", "0")]);
    for (turns, idle) in (0..1 << STEPS).flat_map(|turns| (0..2).map(move |idle| (turns, idle))) {
        let mut sides = [(); 2].map(|()| Endpoint::with_config(&config).unwrap());
        let addresses = sides.each_ref().map(|side| side.address());
        let (mut taken, mut sent) = ([0; 2], [0u8; 2]);
        for side in (0..STEPS).map(|step| turns >> step & 1) {
            taken[side] += 1;
            if (taken[side] + side * idle) % 2 == 0 {
                // Unlike a poll, this is sure to look at the sockets.
                sides[side].try_wait();
                continue;
            }
            let peer = sides[side].add_peer(&addresses[1 - side]).unwrap();
            sides[side].post(Request::send(peer, vec![sent[side]]).silent()).unwrap();
            sent[side] += 1;
        }
        for (side, nth) in (0..2).flat_map(|side| (0..sent[1 - side]).map(move |nth| (side, nth))) {
            sides[side].post(Request::receive(PeerId::ANY, vec![0xff])).unwrap();
            let done = (0..60_000).find_map(|_| {
                sides[1 - side].try_wait();
                sides[side].wait(Some(Duration::from_millis(1)))
            });
            let byte = done.and_then(|done| done.buffer?.into_vec().ok());
            assert_eq!(byte, Some(vec![nth]), "turns {turns:b}, idle {idle}, side {side}");
        }
    }
}
