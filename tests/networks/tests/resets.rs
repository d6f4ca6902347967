//! Connections that are reset and shut under checked traffic. It is a program of its own, since it
//! finds them among all of its descriptors.

use std::mem::ManuallyDrop;
use std::net::{Shutdown, TcpStream};
use std::os::fd::FromRawFd;
use std::time::Instant;

use selvedge::{Endpoint, Kind, Request};
use selvedge_networks::{PATIENCE, config, message};

const CUTS: u32 = 1000;
/// A peer that has closed in order, and whose every handshake is then cut for a second, is dead.
const MOST_IN_A_ROW: u32 = 5;
const DEPTH: u64 = 16;

/// Breaks one of this process's connections, if it has any. A reset drops what either side's
/// kernel holds.
fn cut(dice: &mut fastrand::Rng) -> bool {
    // SAFETY: the descriptor is not closed here, and no other thread closes any.
    let stream = |fd| ManuallyDrop::new(unsafe { TcpStream::from_raw_fd(fd) });
    let connected = Vec::from_iter((3..128).filter(|&fd| stream(fd).peer_addr().is_ok()));
    let Some(fd) = dice.choice(connected) else { return false };
    let nowhere = libc::sockaddr { sa_family: libc::AF_UNSPEC as _, sa_data: [0; 14] };
    match dice.u8(..4) {
        0 => stream(fd).shutdown(Shutdown::Write).is_ok(),
        // SAFETY: the address is valid for its length.
        _ => unsafe { libc::connect(fd, &nowhere, size_of_val(&nowhere) as _) == 0 },
    }
}

#[test]
fn a_thousand_cuts_and_resets_lose_repeat_and_reorder_nothing() {
    for trusted in ["none", "lo"] {
        let settings = [
            ("transports", "tcp"),
            ("iface", "lo"),
            ("progress_thread", "off"),
            ("trusted", trusted),
        ];
        let mut ends = [(); 2].map(|()| Endpoint::with_config(&config(&settings)).unwrap());
        let addresses = ends.each_ref().map(Endpoint::address);
        let peers = [0, 1].map(|side| ends[side].add_peer(&addresses[1 - side]).unwrap());
        let (mut dice, began, mut cuts) = (fastrand::Rng::with_seed(1), Instant::now(), 0);
        let (mut sent, mut received, mut last_cut) = ([0; 2], [0; 2], 0);
        let receive = |peer| Request::receive(peer, vec![0; 100_000]).ignore(u64::MAX);
        for (end, peer) in ends.iter_mut().zip(peers) {
            end.post(receive(peer)).unwrap();
        }
        while cuts < CUTS || sent != [received[1], received[0]] {
            assert!(began.elapsed() < PATIENCE, "stuck after {cuts} cuts: {sent:?} {received:?}");
            let side = dice.usize(..2);
            let (end, number) = (&mut ends[side], sent[side]);
            if cuts < CUTS && number < received[1 - side] + DEPTH {
                end.post(Request::send(peers[side], message(number)).tag(number)).unwrap();
                sent[side] += 1;
            }
            if let Some(done) = end.poll().map(|it| it.checked().unwrap())
                && done.kind == Kind::Receive
            {
                assert_eq!(done.tag, received[side], "a message was lost, repeated or overtaken");
                assert!(done.bytes() == Some(&message(done.tag)), "message {} changed", done.tag);
                received[side] += 1;
                last_cut = CUTS.min(cuts + MOST_IN_A_ROW);
                end.post(receive(peers[side])).unwrap();
            }
            // At any step of a transfer, or of the handshake that mends the last cut.
            let is_open = received.iter().all(|&count| count > 0);
            cuts += u32::from(is_open && cuts < last_cut && dice.u8(..60) == 0 && cut(&mut dice));
        }
        assert!(received.iter().all(|&count| count > CUTS.into()), "only {received:?} messages");
        assert!(ends.iter_mut().all(|end| end.next_loss().is_none()));
    }
}
