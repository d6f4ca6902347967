//! The transport's contract, below the engine.

use std::io::Write;
use std::net::TcpStream;
use std::os::fd::AsFd;

use selvedge_core::transport::{
    Carry, Connect, CopyJob, CopyStart, Direction, LinkId, Loan, Reach,
};
use selvedge_core::{Loss, Span};
use selvedge_linux::{Allocation, Backend, os};

use crate::node::Node;
use crate::{is_readable, until};

/// Lengths on both sides of the inline limit, of a packet and of the frame limit.
fn body(word: u64) -> Vec<u8> {
    let len = [0, 8, 195, 196, 197, 1000, 4072, 4073, 8424][word as usize % 9];
    (0..len).map(|at| (at as u64 * 31 + word) as u8).collect()
}

pub fn span(bytes: &mut [u8]) -> Span {
    // SAFETY: each test keeps its buffers until their transfers have ended.
    unsafe { Span::new(bytes.as_mut_ptr(), bytes.len()) }
}

fn copy(node: &mut Node, link: LinkId, direction: Direction, local: &mut [u8], remote: Loan) {
    let job = CopyJob::new(direction, span(local), remote);
    assert_eq!(node.verbs.start_copy(link, &job), CopyStart::Started(None));
}

/// Sends until the link refuses for good, because its peer takes nothing. Returns how many.
fn stall(node: &mut Node, link: LinkId) -> u64 {
    let mut sent = 0;
    for _ in 0..20 {
        while node.send(link, sent, &[1; 8000]) {
            sent += 1;
        }
        node.poll();
    }
    sent
}

#[test]
fn sixteen_senders_flood_32_slots_and_nothing_is_lost() {
    const EACH: u64 = 200;
    let mut receiver = Node::new(32);
    let mut senders: Vec<_> = (0..16).map(|_| (Node::new(8), 0)).collect();
    senders.iter_mut().for_each(|(sender, _)| _ = sender.connect(&mut receiver));
    let mut heard = [0; 16];
    until(|| {
        for (sender, sent) in &mut senders {
            while *sent < EACH && sender.send(LinkId(0), *sent, &body(*sent)) {
                *sent += 1;
            }
            sender.poll();
        }
        receiver.poll();
        for (link, word, bytes) in receiver.frames.drain(..) {
            assert!(word == heard[link.0 as usize] && bytes == body(word));
            heard[link.0 as usize] += 1;
        }
        (heard == [EACH; 16]).then_some(())
    });
    assert!(senders.iter().all(|(sender, _)| sender.lost.is_empty() && sender.writable > 0));
    assert_eq!((receiver.lost.len(), receiver.verbs.usage().receives_posted), (0, 32));
}

#[test]
fn a_first_frame_leaves_at_once_and_later_ones_wait_for_the_flush() {
    let (mut sender, mut receiver) = (Node::new(8), Node::new(8));
    let (link, _) = sender.connect(&mut receiver);
    assert!((0..3).all(|word| sender.send(link, word, b"")));
    assert_eq!(receiver.until(|receiver| receiver.frames.pop_front()).1, 0);
    receiver.poll();
    assert!(receiver.frames.is_empty());
    sender.verbs.flush();
    receiver.until(|receiver| (receiver.frames.len() == 2).then_some(()));
}

#[test]
fn one_sender_leaves_half_of_the_queue_to_the_others() {
    let (mut sender, mut receiver) = (Node::new(8), Node::new(32));
    let (link, _) = sender.connect(&mut receiver);
    assert_eq!(stall(&mut sender, link), 16);
    receiver.until(|receiver| (receiver.frames.len() == 16).then_some(()));
    sender.until(|sender| sender.send(link, 0, b"room again").then_some(()));
}

#[test]
fn peers_that_take_nothing_hold_up_only_themselves() {
    let (mut sender, mut asleep, mut awake) = (Node::new(8), Node::new(128), Node::new(8));
    // Two links fill the queue, and the frames of the other three cannot leave.
    let stalled = [(); 5].map(|()| sender.connect(&mut asleep).0);
    let (link, _) = sender.connect(&mut awake);
    let mut sent = 0;
    for (at, link) in stalled.into_iter().enumerate() {
        sent += stall(&mut sender, link);
        sender.until(|sender| (at >= 2 || sender.verbs.usage().sends_buffered == 0).then_some(()));
    }
    assert_eq!(sender.verbs.usage().sends_buffered, 112 + 3, "every shared buffer is taken");
    sender.check(link, &mut awake);

    asleep.until(|asleep| (asleep.frames.len() as u64 == sent).then_some(()));
    sender.until(|sender| (sender.verbs.usage().sends_buffered == 0).then_some(()));
}

#[test]
fn closing_delivers_what_was_taken_first() {
    let (mut sender, mut receiver) = (Node::new(8), Node::new(100));
    let ([(first, _), (second, _)], (link, far)) =
        ([(); 2].map(|()| sender.connect(&mut receiver)), sender.connect(&mut receiver));
    // With the queue full, the frames are still on this side when the link is closed.
    [first, second].into_iter().for_each(|link| while sender.send(link, 0, b"") {});
    assert!((0..50).all(|word| sender.send(link, word, &body(word))));
    sender.verbs.close(link);
    receiver.until(|receiver| {
        sender.poll();
        (receiver.lost.len() + sender.lost.len() == 2).then_some(())
    });
    receiver.frames.retain(|frame| frame.0 == far);
    assert!(receiver.frames.into_iter().eq((0..50).map(|word| (far, word, body(word)))));
    assert_eq!((sender.lost[0], receiver.lost[0]), ((link, Loss::Removed), (far, Loss::HungUp)));
}

#[test]
fn a_queue_pair_that_is_torn_down_under_fire_leaks_no_buffer() {
    let (mut receiver, mut bystander) = (Node::new(4), Node::new(4));
    let links = [(); 2].map(|()| bystander.connect(&mut receiver).0);
    for round in 0..6 {
        let mut sender = Node::new(4);
        let pairs = [(); 3].map(|()| sender.connect(&mut receiver));
        pairs.iter().for_each(|&(out, _)| _ = stall(&mut sender, out));
        match round % 2 {
            0 => drop(sender),
            _ => pairs.iter().for_each(|&(_, far)| receiver.verbs.close(far)),
        }
        receiver.until(|receiver| (receiver.lost.len() == 3 * (round + 1)).then_some(()));
    }
    // Four frames land while the receiver makes no call, so the device has all four buffers.
    assert!(links.repeat(2).into_iter().all(|link| bystander.send(link, 0, &[0; 1000])));
    bystander.until(|bystander| (bystander.verbs.usage().sends_buffered == 0).then_some(()));
    assert_eq!(receiver.verbs.usage().queue_pairs, 2);
}

#[test]
fn a_loan_can_be_pulled_from_or_pushed_into() {
    let (mut lender, mut copier) = (Node::new(8), Node::new(8));
    let (out, back) = lender.connect(&mut copier);
    for direction in [Direction::Pull, Direction::Push] {
        let mut lent: Vec<u8> = (0..300_000).map(|at| (at % 251) as u8).collect();
        let (mut local, mut expected) = (vec![9; 299_000], lent.clone());
        let loan = lender.verbs.lend(out, span(&mut lent), direction).unwrap();
        copy(&mut copier, back, direction, &mut local, Loan { address: loan.address + 7, ..loan });
        copier.until(|copier| (std::mem::take(&mut copier.copied) == 1).then_some(()));
        lender.verbs.reclaim(out, loan);
        if direction == Direction::Push {
            expected[7..299_007].fill(9);
        }
        assert!(lent == expected && local == expected[7..299_007]);
    }
    assert_eq!([&lender, &copier].map(|node| node.verbs.usage().transient_registrations), [0, 0]);
    assert_eq!(lender.verbs.lend(out, span(&mut [0; 1000]), Direction::Pull), None);
}

#[test]
fn a_key_to_long_lived_memory_covers_only_its_loan() {
    let (mut lender, mut copier) = (Node::new(8), Node::new(8));
    let (out, back) = lender.connect(&mut copier);
    let [shareable, private] =
        [true, false].map(|shareable| Allocation::new(1 << 20, shareable).unwrap());
    // SAFETY: no span is used after its allocation is dropped.
    let [pool, own] = [&shareable, &private].map(|allocation| unsafe { allocation.span() });
    pool.skip(5000).write(b"pooled");

    let loan = lender.verbs.lend(out, pool.skip(5000).take(300_000), Direction::Pull).unwrap();
    let job = CopyJob::new(Direction::Pull, own.take(6), loan);
    assert_eq!(copier.verbs.start_copy(back, &job), CopyStart::Started(None));
    copier.until(|copier| (copier.copied == 1).then_some(()));
    let mut text = [0; 6];
    own.read(&mut text);
    assert_eq!(&text, b"pooled");

    let before =
        CopyJob::new(Direction::Pull, own.take(6), Loan { address: loan.address - 6, ..loan });
    assert_eq!(copier.verbs.start_copy(back, &before), CopyStart::Started(None));
    assert_eq!(copier.until(|copier| copier.lost.pop()), (back, Loss::Nonsense));
}

#[test]
fn a_copy_beyond_its_loan_fails_only_its_own_link() {
    let (mut lender, mut copier) = (Node::new(8), Node::new(8));
    let (sound, _) = lender.connect(&mut copier);
    for (direction, offset, reclaimed) in
        [(Direction::Pull, 0, true), (Direction::Pull, 299_999, false), (Direction::Push, 0, false)]
    {
        let (out, back) = lender.connect(&mut copier);
        let (mut lent, mut local) = (vec![1; 300_000], [2; 64]);
        let loan = lender.verbs.lend(out, span(&mut lent), Direction::Pull).unwrap();
        if reclaimed {
            lender.verbs.reclaim(out, loan);
        }
        copy(
            &mut copier,
            back,
            direction,
            &mut local,
            Loan { address: loan.address + offset, ..loan },
        );
        assert_eq!(copier.until(|copier| copier.lost.pop()), (back, Loss::Nonsense));
        assert_eq!(lender.until(|lender| lender.lost.pop()).0, out);
        assert!(copier.copied == 0 && local == [2; 64] && lent == [1; 300_000]);
        lender.check(sound, &mut copier);
    }
    for usage in [lender.verbs.usage(), copier.verbs.usage()] {
        assert_eq!(
            (usage.queue_pairs, usage.receives_posted, usage.transient_registrations),
            (1, 8, 0)
        );
    }
}

#[test]
fn a_loan_comes_back_from_a_peer_that_does_nothing() {
    let (mut lender, mut copier) = (Node::new(8), Node::new(8));
    let (out, back) = lender.connect(&mut copier);
    let mut lent = vec![1; 256 << 10];
    let loan = lender.verbs.lend(out, span(&mut lent), Direction::Push).unwrap();
    assert!(!lender.verbs.revoke(out, loan), "the peer had no time to let go");
    lender.until(|lender| lender.verbs.revoke(out, loan).then_some(()));
    assert_eq!(lender.verbs.usage().transient_registrations, 0);
    lender.check(out, &mut copier);

    let mut late = vec![2; 256 << 10];
    copy(&mut copier, back, Direction::Push, &mut late, loan);
    copier.until(|copier| copier.lost.pop());
    assert!(lent.iter().all(|&byte| byte == 1), "a revoked key still works");
}

#[test]
fn crossed_dials_give_one_link_and_an_endpoint_can_dial_itself() {
    let (mut a, mut b) = (Node::new(8), Node::new(8));
    let (ab, ba) = (a.dial(&b.address), b.dial(&a.address));
    a.until(|a| {
        b.poll();
        (a.open == [ab] && b.open == [ba]).then_some(())
    });
    a.check(ab, &mut b);
    b.check(ba, &mut a);

    let own = a.dial(&a.address.clone());
    a.until(|a| (a.open.len() == 3).then_some(()));
    assert!(a.send(own, 5, b"me"));
    assert_eq!(a.until(|a| a.frames.pop_front()), (LinkId(2), 5, b"me".into()));
}

#[test]
fn strangers_at_the_port_get_no_queue_pair_and_delay_no_peer() {
    let (mut client, mut server) = (Node::new(8), Node::new(8));
    let life = server.address.life().unwrap();
    let [_silent, mut browser] =
        [(); 2].map(|()| TcpStream::connect((life.ip, life.verbs)).unwrap());
    browser.write_all(&b"GET / HTTP/1.1\r\n".repeat(32)).unwrap();
    let (link, _) = client.connect(&mut server);
    client.check(link, &mut server);
    server.until(|_| is_readable(browser.as_fd(), 1).then_some(()));
    assert_eq!((server.open.len(), server.verbs.usage().queue_pairs), (1, 1));
}

#[test]
fn links_outgrow_the_first_completion_queue_and_send_buffers() {
    let (mut a, mut b) = (Node::new(64), Node::new(64));
    let links: Vec<_> = (0..40).map(|_| a.connect(&mut b).0).collect();
    links.iter().for_each(|&link| a.check(link, &mut b));
    drop(b);
    a.until(|a| (a.lost.len() == 40).then_some(()));
    let mut next = Node::new(8);
    let (link, _) = a.connect(&mut next);
    a.check(link, &mut next);
}

#[test]
fn a_sleeper_wakes_for_a_frame_and_for_a_death_and_not_otherwise() {
    let (mut sleeper, mut other) = (Node::new(8), Node::new(8));
    let (link, _) = other.connect(&mut sleeper);
    let fall_asleep = |node: &mut Node| {
        node.until(|node| {
            (node.verbs.prepare_sleep() && !is_readable(node.verbs.descriptor(), 50)).then_some(())
        });
        assert!(node.verbs.service(os::now() + 10_000_000_000, false).is_none());
    };
    for _ in 0..3 {
        fall_asleep(&mut sleeper);
        assert!(other.send(link, 0, b"wake"));
        other.poll();
        assert!(is_readable(sleeper.verbs.descriptor(), 60_000));
        assert!(!sleeper.verbs.prepare_sleep());
        sleeper.until(|sleeper| sleeper.frames.pop_front());
    }
    fall_asleep(&mut sleeper);
    drop(other);
    assert!(is_readable(sleeper.verbs.descriptor(), 60_000));
    assert_eq!(sleeper.until(|sleeper| sleeper.lost.pop()).1, Loss::HungUp);
}

#[test]
fn a_forked_child_that_drops_the_transport_disturbs_nothing() {
    let (mut parent, mut other) = (Node::new(8), Node::new(8));
    let (link, back) = parent.connect(&mut other);
    let mut status = -1;
    // SAFETY: the child only frees memory and exits, and the parent waits for that one child.
    unsafe {
        match libc::fork() {
            0 => {
                drop(parent);
                libc::_exit(0)
            }
            child => assert!(child > 0 && libc::waitpid(child, &mut status, 0) == child),
        }
    }
    assert_eq!(status, 0);
    parent.check(link, &mut other);
    other.check(back, &mut parent);
}
