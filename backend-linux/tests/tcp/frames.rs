//! Frames on an open link, and the ways that a link ends.

use std::time::Duration;

use selvedge_core::Loss;
use selvedge_core::transport::{Carry, Connect, LinkId};
use selvedge_linux::net::Settings;
use selvedge_linux::{Backend, os};

use crate::node::*;

/// Sends numbered frames until the link refuses one, and returns them.
fn fill(node: &mut Node) -> Vec<(u64, Vec<u8>)> {
    let frames = (0..100_000).map(|word| (word, pattern(word, 9000)));
    let sent: Vec<_> = frames.take_while(|(word, body)| node.send(LINK, *word, body)).collect();
    assert!(node.log(LINK).is_blocked);
    sent
}

#[test]
fn frames_and_segments_of_every_size_arrive_in_order() {
    for start in [Node::new, Node::trusting] {
        let (mut a, mut b) = join(start(), start());
        let sizes = [0, 1, 8, 100, 4096, 16_383, 16_384, 32_768, 65_508, 65_509, 300_000, 3 << 20];
        let wanted: Vec<_> =
            (0..240).map(|word| (word, pattern(word, sizes[word as usize * 7 % 12]))).collect();
        let (mut next, mut at) = (0, 0);
        run([&mut a, &mut b], |[a, b]| {
            while let Some((word, body)) = wanted.get(next) {
                if body.len() <= 32_768 && (next % 5 < 3 || body.is_empty()) {
                    if !a.send(LINK, *word, body) {
                        break;
                    }
                } else {
                    let taken = a.send_segment(LINK, *word, &body[at..]);
                    at += taken;
                    match taken {
                        0 => break,
                        _ if at < body.len() => continue,
                        _ => at = 0,
                    }
                }
                next += 1;
            }
            b.log(LINK).frames.last() == wanted.last()
        });
        assert!(b.log(LINK).frames == wanted);
    }
}

#[test]
fn ipv6_carries_frames() {
    let mut settings = Settings::default();
    settings.interfaces = "::1".parse().unwrap();
    let (mut a, mut b) =
        join(Node::new(), Setup { settings: Some(settings), ..Setup::default() }.start());
    assert!(b.socket().is_ipv6() && a.send(LINK, 1, b"six"));
    run([&mut a, &mut b], |[_, b]| b.log(LINK).frames == [(1, b"six".to_vec())]);
}

#[test]
fn the_first_frame_leaves_at_once_and_those_behind_it_at_the_flush() {
    let (mut a, mut b) = pair();
    (0..3).for_each(|word| assert!(a.send(LINK, word, b"x")));
    run([&mut b], |[b]| !b.log(LINK).frames.is_empty());
    idle([&mut b], Duration::from_millis(20));
    assert_eq!(b.log(LINK).frames.len(), 1);
    assert!(!a.tcp.prepare_sleep(), "held frames are work");
    a.tcp.flush();
    run([&mut b], |[b]| b.log(LINK).frames.len() == 3);
}

#[test]
fn answers_and_the_start_of_a_second_burst_wait_for_the_flush() {
    let (mut a, mut b) = pair();
    a.take_frames();
    for words in [0..1, 1..9, 9..17] {
        let at_once = words.start as usize + usize::from(words.start == 1);
        words.clone().for_each(|word| assert!(a.send(LINK, word, b"x")));
        run([&mut b], |[b]| b.log(LINK).frames.len() >= at_once);
        idle([&mut b], Duration::from_millis(20));
        assert_eq!(b.log(LINK).frames.len(), at_once);
        a.tcp.flush();
        run([&mut b], |[b]| b.log(LINK).frames.len() == words.end as usize);
    }
}

#[test]
fn an_idle_transport_goes_cold_and_its_descriptor_wakes_only_for_a_frame() {
    let (mut a, mut b) = pair();
    for word in 0..50 {
        assert!(a.send(LINK, word, b"warm"));
        a.tcp.flush();
        // With the clock stopped, so that the link cannot cool.
        run([], |_| {
            b.tcp.service(0, true);
            b.take_frames();
            b.tcp.flush();
            b.log(LINK).frames.len() > word as usize
        });
    }
    assert!(b.tcp.is_hot() && b.tcp.prepare_sleep());
    assert!(!b.is_readable(Duration::from_millis(50)));
    assert!(a.send(LINK, 50, b"wake") && b.is_readable(Duration::from_secs(60)));
    run([&mut a, &mut b], |[a, b]| {
        b.log(LINK).frames.len() == 51 && !a.tcp.is_hot() && !b.tcp.is_hot()
    });
    run([&mut a, &mut b], |nodes| {
        nodes.iter_mut().all(|it| it.tcp.service(os::now(), false).is_none())
    });
}

#[test]
fn a_peer_that_reads_nothing_for_longer_than_the_timeout_is_not_lost() {
    let brief = || with_timeouts(|timeouts| timeouts.peer = Duration::from_secs(1)).start();
    let (mut a, mut b) = join(brief(), brief());
    let sent = fill(&mut a);
    idle([&mut a], Duration::from_secs(5));
    run([&mut a, &mut b], |[a, b]| {
        b.log(LINK).frames.len() == sent.len() && !a.log(LINK).is_blocked
    });
    assert!(a.is_open(LINK) && b.log(LINK).frames == sent);
}

#[test]
fn closing_delivers_what_was_taken_although_input_is_unread() {
    let (mut a, mut b) =
        join(with_timeouts(|t| t.linger = Duration::from_secs(60)).start(), Node::new());
    let sent = fill(&mut a);
    fill(&mut b);
    a.tcp.close(LINK);
    run([&mut a, &mut b], |[a, b]| a.log(LINK).lost.is_some() && b.log(LINK).lost.is_some());
    assert_eq!([a.log(LINK).lost, b.log(LINK).lost], [Some(Loss::Removed), Some(Loss::HungUp)]);
    assert!(b.log(LINK).frames == sent && a.log(LINK).frames.is_empty());
}

#[test]
fn closing_does_not_wait_for_a_busy_peer_which_loses_nothing_by_writing_first() {
    let (mut a, mut b) =
        join(with_timeouts(|t| t.linger = Duration::from_secs(600)).start(), Node::new());
    assert!(a.send(LINK, 1, b"last") && a.send(LINK, 2, b"words"));
    a.tcp.close(LINK);
    run([&mut a], |[a]| a.log(LINK).lost.is_some());
    let refused = (0..10_000).any(|_| {
        b.tcp.flush();
        !b.send(LINK, 0, b"too late")
    });
    run([&mut b], |[b]| b.log(LINK).lost == Some(Loss::HungUp));
    assert!(refused && b.log(LINK).frames == [(1, b"last".to_vec()), (2, b"words".to_vec())]);
}

#[test]
fn closing_gives_up_on_a_full_window_after_the_linger_time() {
    let (mut a, _b) =
        join(with_timeouts(|t| t.linger = Duration::from_millis(50)).start(), Node::new());
    fill(&mut a);
    a.tcp.close(LINK);
    run([&mut a], |[a]| a.log(LINK).lost == Some(Loss::Removed));
}

#[test]
fn a_new_link_does_not_overtake_the_one_that_it_replaces() {
    let (mut a, mut b) =
        join(with_timeouts(|t| t.linger = Duration::from_secs(60)).start(), Node::new());
    let sent = fill(&mut a);
    a.tcp.close(LINK);
    let second = a.connect(b.address());
    idle([&mut a], Duration::from_millis(20));
    // The peer serves its listener eagerly and reads its old link slowly.
    run([&mut a], |[a]| {
        for _ in 0..8 {
            b.tcp.service(os::now(), true);
            b.take_events();
            a.poll();
        }
        assert!(b.links.len() == 1 || b.log(LINK).lost.is_some());
        b.take_frames();
        a.is_open(second)
    });
    assert!(b.log(LINK).frames == sent);
}

#[test]
fn a_link_that_the_peer_has_given_up_is_read_to_its_end_before_the_next_is_admitted() {
    let (mut a, mut b) = pair();
    assert!(a.send(LINK, 1, b"old"));
    a.tcp.close(LINK);
    let second = a.connect(b.address());
    run([&mut a], |[a]| a.log(LINK).lost.is_some());
    for _ in 0..50 {
        b.tcp.service(os::now(), true);
        b.take_events();
        idle([&mut a], Duration::from_millis(1));
    }
    assert_eq!(b.links.len(), 1);
    run([&mut a, &mut b], |[a, b]| a.is_open(second) && b.is_open(LinkId(1)));
    assert!(b.log(LINK).lost.is_some() && b.log(LINK).frames.len() == 1);
}

#[test]
fn every_peer_of_a_crowd_is_heard() {
    let mut hub = Node::new();
    let mut peers: Vec<_> = (0..100).map(|_| Node::new()).collect();
    let links: Vec<_> = peers.iter().map(|peer| hub.connect(peer.address())).collect();
    run([&mut hub], |[hub]| {
        peers.iter_mut().for_each(Node::poll);
        links.iter().all(|&link| hub.is_open(link))
    });
    for round in 0..20 {
        (0..)
            .zip(&mut peers)
            .for_each(|(n, peer)| assert!(peer.send(LINK, round, &pattern(n, 99))));
        peers.iter_mut().for_each(Node::poll);
        run([&mut hub], |[hub]| hub.links.values().all(|log| log.frames.len() > round as usize));
    }
    for (&n, log) in &hub.links {
        assert!(log.frames.iter().all(|(_, body)| *body == pattern(n.into(), 99)));
    }
}
