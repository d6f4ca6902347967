//! One greeting of a handshake is altered on its way.

use selvedge_core::link::handshake::{Channel, Handshake, Identity, JobKey, Next, PARAMETER_BYTES};

use super::take;
use crate::net::{life_at, socket_of};

/// Nothing panics, no altered greeting is accepted, and the true one still is.
pub fn handshake(mut input: &[u8]) {
    let [style, target] = take(&mut input);
    let [is_vouched, is_well_known, is_trusted] = [1, 2, 4].map(|bit| style & bit != 0);
    let channel = Channel { vouched: is_vouched.then_some(7), is_trusted, ..Channel::UNKNOWN };
    let [dialler, listener] = [0, 1].map(|place| Identity {
        life: life_at(place, 1 + place as u64),
        well_known: Some(socket_of(place).into()),
        job_key: Some(JobKey::from_random([3; 32])),
    });
    let address = if is_well_known { socket_of(1).into() } else { listener.life.into() };
    let mut sides = [
        Handshake::dial(&dialler, channel, [7; 32], &address).unwrap(),
        Handshake::listen(&listener, channel, [9; 32]),
    ];
    for step in 0..4 {
        let (from, to) = (step % 2, 1 - step % 2);
        let Some(honest) = sides[from].reply(&[0; PARAMETER_BYTES]) else { return };
        let mut forged = honest;
        if step == usize::from(target % 4) {
            forged.iter_mut().zip(input).for_each(|(byte, change)| *byte ^= change);
        }
        if forged != honest {
            let outcome = sides[to].receive(&forged, || true);
            assert!(outcome.is_err(), "{outcome:?}");
        }
        if let Next::Decide(peer) | Next::Open(peer) = sides[to].receive(&honest, || true).unwrap()
        {
            assert_eq!((peer.life, peer.is_trusted), ([dialler, listener][from].life, is_trusted));
        }
    }
}
