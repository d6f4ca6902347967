//! How links come to be, or fail to.

use std::time::{Duration, Instant};

use selvedge_core::address::Life;
use selvedge_core::transport::{Connect, LinkId};
use selvedge_core::{Address, Loss};
use selvedge_linux::net::{Role, Step, probe};
use selvedge_linux::{Backend, os};

use crate::node::*;

fn server(port: u16, key: Option<&'static str>) -> Node {
    Setup { well_known: Some(private_socket(port).into()), key, ..Setup::default() }.start()
}

#[test]
fn crossed_dials_end_as_one_link_however_their_steps_interleave() {
    for schedule in 0..1024u32 {
        let mut nodes = [Node::new(), Node::new()];
        let addresses = nodes.each_ref().map(Node::address);
        nodes[0].connect(addresses[1]);
        for step in 0..10 {
            let side = (schedule >> step & 1) as usize;
            let node = &mut nodes[side];
            if node.links.is_empty() && step >= schedule % 3 {
                node.connect(addresses[0]);
            } else {
                node.tcp.service(os::now(), true);
                if (schedule + step) % 5 != 0 {
                    node.take_events();
                }
            }
        }
        run(nodes.each_mut(), |[a, b]| a.is_open(LINK) && b.is_open(LINK));
        nodes.iter_mut().for_each(|node| assert!(node.send(LINK, 7, b"both ways")));
        run(nodes.each_mut(), |nodes| nodes.iter().all(|node| node.log(LINK).frames.len() == 1));
        assert!(nodes.iter().all(|node| node.links.len() == 1), "schedule {schedule:b}");
    }
}

#[test]
fn an_endpoint_can_dial_itself() {
    let mut a = Node::new();
    a.connect(a.address());
    run([&mut a], |[a]| a.is_open(LINK) && a.is_open(LinkId(1)));
    assert!(a.send(LINK, 1, b"me"));
    run([&mut a], |[a]| a.log(LinkId(1)).frames.len() == 1);
}

#[test]
fn a_dead_or_replaced_life_is_lost_at_once() {
    let mut a = with_timeouts(|t| t.peer = Duration::from_secs(600)).start();
    let dead = server(21010, None).address();
    assert_eq!(loss_of_dial(&mut a, &mut Node::new(), dead), Loss::HungUp);
    assert_eq!(loss_of_dial(&mut a, &mut server(21010, None), dead), Loss::HungUp);
}

#[test]
fn a_dial_that_is_refused_joins_the_attempt_that_the_peer_has_made() {
    let (mut a, mut b) = (Node::new(), Node::new());
    let closed = private_socket(21011);
    b.connect(a.address());
    b.poll();
    a.connect(altered(b.identity.life, |it| (it.ip, it.tcp) = (closed.ip(), closed.port())));
    run([&mut a, &mut b], |[a, b]| a.is_open(LINK) && b.is_open(LINK));
    assert_eq!(a.links.len(), 1);
}

#[test]
fn a_well_known_port_is_tried_until_its_server_starts_or_the_time_is_up() {
    let mut a = Setup { key: Some("late"), ..Setup::default() }.start();
    a.connect(private_socket(21012).into());
    idle([&mut a], Duration::from_millis(100));
    let mut b = server(21012, Some("late"));
    run([&mut a, &mut b], |[a, _]| a.is_open(LINK));
    assert_eq!(a.log(LINK).peer, Some(b.address()));

    let (began, limit) = (Instant::now(), Duration::from_millis(200));
    let mut hasty = with_timeouts(|t| t.connect = limit).start();
    assert_eq!(loss_of_dial(&mut hasty, &mut b, private_socket(21013).into()), Loss::Absent);
    assert!(began.elapsed() >= limit);
}

#[test]
fn a_wrong_token_or_key_is_refused_and_the_right_one_admitted() {
    let mut b = server(21014, Some("right"));
    let (forged, port) = (altered(b.identity.life, |it| it.token = [0; 16]), b.socket().into());
    let client = |key| Setup { key, ..Setup::default() }.start();
    assert_eq!(loss_of_dial(&mut Node::new(), &mut b, forged), Loss::Refused);
    assert_eq!(loss_of_dial(&mut client(None), &mut b, port), Loss::Refused);
    assert_eq!(loss_of_dial(&mut client(Some("wrong")), &mut b, port), Loss::Refused);
    assert!(b.links.is_empty());
    let mut a = client(Some("right"));
    a.connect(port);
    run([&mut a, &mut b], |[a, _]| a.is_open(LINK));
}

#[test]
fn a_peer_at_its_limit_says_so() {
    let mut b = Node::new();
    b.accepts = false;
    let address = b.address();
    assert_eq!(loss_of_dial(&mut Node::new(), &mut b, address), Loss::TooManyPeers);
}

#[test]
fn either_side_may_pause_at_any_step_of_the_handshake() {
    let brief = || {
        let second = Duration::from_secs(1);
        with_timeouts(|t| (t.peer, t.connect) = (second, second)).start()
    };
    let mut pairs: Vec<_> = (0..4).map(|_| [brief(), brief()]).collect();
    for (steps, pair) in pairs.iter_mut().enumerate() {
        pair[0].connect(pair[1].address());
        (0..steps).for_each(|step| pair[1 - step % 2].poll());
    }
    // Only the side that waits for an answer runs.
    let began = Instant::now();
    while began.elapsed() < Duration::from_secs(4) {
        for (steps, pair) in pairs.iter_mut().enumerate() {
            idle([&mut pair[steps % 2]], Duration::from_millis(1));
        }
    }
    for pair in &mut pairs {
        run(pair.each_mut(), |[a, b]| a.is_open(LINK) && b.is_open(LINK));
    }
}

#[test]
fn a_peer_that_dies_in_the_handshake_is_lost() {
    for steps in 0..3 {
        let mut pair = [Node::new(), Node::new()];
        pair[0].connect(pair[1].address());
        (0..steps).for_each(|step| pair[1 - step % 2].poll());
        let [mut a, b] = pair;
        drop(b);
        run([&mut a], |[a]| a.log(LINK).lost == Some(Loss::HungUp));
    }
}

#[test]
fn closing_a_link_that_is_not_open_yet_loses_it_once() {
    let (mut a, mut b) = (Node::new(), Node::new());
    a.connect(b.address());
    a.tcp.close(LINK);
    idle([&mut a, &mut b], Duration::from_millis(20));
    assert!(a.log(LINK).lost == Some(Loss::Removed) && b.links.is_empty());
}

#[test]
fn a_probe_names_the_step_that_fails() {
    let (mut b, stopped) = (Node::new(), Node::new());
    let mut failed_step = |address: Address, millis| {
        let timeout = Duration::from_millis(millis);
        let probe = std::thread::spawn(move || probe(Role::Tcp, &address, None, timeout, drop));
        run([&mut b], |_| probe.is_finished());
        assert!(b.links.is_empty());
        (probe.join().unwrap().err().map(|failure| failure.step), b.identity.life)
    };
    let (step, life) = failed_step("name:server".parse().unwrap(), 60_000);
    assert_eq!(step, Some(Step::Address));
    let closed = private_socket(21015);
    assert_eq!(failed_step(closed.into(), 60_000).0, Some(Step::Connect(closed)));
    assert_eq!(failed_step(stopped.address(), 100).0, Some(Step::Greeting));
    assert_eq!(failed_step(altered(life, |it| it.token = [0; 16]), 60_000).0, Some(Step::Secret));
    assert_eq!(failed_step(life.into(), 60_000).0, None);
}

/// The address of `life` after a change.
fn altered(mut life: Life, change: impl FnOnce(&mut Life)) -> selvedge_core::Address {
    change(&mut life);
    life.into()
}
