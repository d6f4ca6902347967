//! One greeting of a handshake is altered on its way, by a stranger or by a holder of the secret.

use selvedge_core::link::handshake::{
    Channel, GREETING_BYTES, Handshake, Identity, JobKey, Next, PARAMETER_BYTES, keyed_hash,
};

use super::take;
use crate::net::{life_at, socket_of};

const NONCES: [[u8; 16]; 2] = [[7; 16], [9; 16]];

/// Nothing panics, and without the secret no altered greeting is accepted.
pub fn handshake(mut input: &[u8]) {
    let [style, target] = take(&mut input);
    let [private, well_known, resealed] = [1, 2, 4].map(|bit| style & bit != 0);
    let channel = Channel { private, trusted: false };
    let [dialler, listener] = [0, 1].map(|place| Identity {
        life: life_at(place, 1 + place as u64),
        well_known: Some(socket_of(place).into()),
        job_key: Some(JobKey::new(b"key")),
    });
    let address = if well_known { socket_of(1).into() } else { listener.life.into() };
    let mut sides = [
        Handshake::dial(&dialler, channel, NONCES[0], &address).unwrap(),
        Handshake::listen(&listener, channel, NONCES[1]),
    ];
    for step in 0..4 {
        let (from, to) = (step % 2, 1 - step % 2);
        let Some(honest) = sides[from].reply(&[0; PARAMETER_BYTES]) else { return };
        let mut greeting = honest;
        if step == usize::from(target % 4) {
            greeting.iter_mut().zip(input).for_each(|(byte, change)| *byte ^= change);
        }
        let forged = greeting != honest;
        if forged && resealed && !well_known {
            let (text, seal) = greeting.split_at_mut(GREETING_BYTES - 16);
            let answered = if step == 0 { [0; 16] } else { NONCES[to] };
            seal.copy_from_slice(&keyed_hash(&listener.life.token, &[text, &answered]));
            _ = sides[to].receive(&greeting);
            return;
        }
        match sides[to].receive(&greeting) {
            Ok(Next::Decide(admitted) | Next::Open(admitted)) if !forged => {
                assert_eq!(admitted.life, [dialler, listener][from].life);
            }
            outcome => assert_eq!(outcome.is_err(), forged, "{outcome:?}"),
        }
        if forged {
            return;
        }
    }
}
