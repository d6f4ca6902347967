//! Each of the engine's limits, at the host's default: it is reached, and one more is refused by name.

use bumpalo::Bump;
use selvedge_core::{
    ATOMIC_BYTES, Action, Address, Atomic, AtomicOp, Datatype, Domain, EndpointId, Error, Flags,
    Key, Limits, MAX_BUFFERS, MAX_PIECES, PeerId, Range, Registration, Rights, Span, Trigger, Work,
};
use selvedge_sim::buffers::{Buffers, storage};
use selvedge_sim::net::{Manner, Network, life_at, name_of};
use selvedge_sim::rig::{Node, Rig, settle};

use crate::mapping::Mapping;

const HOST: Limits = Limits::HOST;

/// Tells a story with a host's node, its endpoint, and a peer that never answers.
fn with_host(story: impl for<'a> FnOnce(&mut Rig<'a>, &mut Node<'a>, EndpointId, PeerId)) {
    let (arena, mut storage) = (Bump::new(), Mapping::new());
    let mut rig = Rig::new(&arena, Manner::PLAIN);
    let mut node = rig.node_in(storage.bytes(), &HOST);
    let endpoint = rig.open(&mut node, 0, &[]).0;
    let peer = node.peer(name_of(1));
    story(&mut rig, &mut node, endpoint, peer);
}

/// The pools that empty as work completes. Waiting does not help at any other limit.
const PASSING: [&str; 7] =
    ["pieces", "sends", "receives", "triggers", "deadlines", "lists", "injects"];

#[track_caller]
fn refused<T>(name: &str, outcome: Result<T, Error>) {
    let error = outcome.err().unwrap_or_else(|| panic!("`{name}` can be passed"));
    assert!(error.to_string().contains(&format!("`{name}`")), "{error}");
    match PASSING.contains(&name) {
        true => assert!(matches!(error, Error::TryAgain(_)), "{error}"),
        false => assert!(matches!(error, Error::Exceeds(_)), "{error}"),
    }
}

/// `one` succeeds `room` times, and is then refused.
#[track_caller]
fn fill<T>(name: &str, room: u32, mut one: impl FnMut(u32) -> Result<T, Error>) {
    let failure = (0..room).find_map(|nth| Some((nth, one(nth).err()?)));
    assert_eq!(failure, None, "`{name}` cannot be reached");
    refused(name, one(room));
}

#[test]
fn sends_receives_and_deadlines() {
    with_host(|_, node, endpoint, peer| {
        let mut receive = Work::new(Action::Receive, endpoint, PeerId::ANY, &[]);
        let mut send = Work::new(Action::Send, endpoint, peer, &[]);
        (receive.deadline, send.deadline) = (Some(1), Some(1));
        assert_eq!(HOST.receives, HOST.deadlines);
        fill("receives", HOST.receives, |_| node.post(receive));
        refused("deadlines", node.post(send));
        send.deadline = None;
        fill("sends", HOST.sends, |_| node.post(send));
    });
}

#[test]
fn triggers_lists_and_injects() {
    with_host(|_, node, endpoint, peer| {
        let plain = Work::new(Action::Send, endpoint, peer, &[]);
        let (mut triggered, mut list, mut inject) = (plain, plain, plain);
        triggered.trigger = Some(Trigger::at(node.domain.open_counter().unwrap(), 1));
        fill("triggers", HOST.triggers, |_| node.post(triggered));
        list.buffers = &[Span::EMPTY; 2];
        fill("lists", HOST.lists, |_| node.post(list));
        // A peer with a backlog gets half, and each other peer at least its first.
        inject.flags = Flags::INJECT;
        fill("injects", HOST.injects / 2, |_| node.post(inject));
        fill("injects", HOST.injects / 2, |nth| {
            inject.peer = node.peer(name_of(2 + nth as usize));
            node.post(inject)
        });
    });
}

#[test]
fn objects_counters_regions_and_peers() {
    with_host(|_, Node { domain, table, .. }, _, _| {
        fill("objects", HOST.objects - 1, |_| domain.open_endpoint());
        fill("objects", HOST.objects - 1, |_| domain.open_address_table());
        fill("objects", HOST.objects - 1, |_| domain.open_receive_queue());
        fill("objects", 2 * HOST.objects - 1, |_| domain.open_completion_queue());
        fill("counters", HOST.counters, |_| domain.open_counter());
        fill("regions", HOST.regions, |_| domain.register(&[], &Registration::new(Rights::READ)));
        let address = |nth: u32| life_at(1, u64::from(nth) + 1).into();
        fill("peers", HOST.peers - 1, |nth| domain.add_peer(*table, &address(nth)));
    });
}

#[test]
fn connections() {
    with_host(|_, node, endpoint, _| {
        fill("connections", HOST.connections, |nth| {
            let peer = node.peer(name_of(1 + nth as usize));
            node.send(endpoint, peer, &[]);
            node.outcomes().pop().unwrap_or(Ok(()))
        });
    });
}

#[test]
fn sizes_of_one_operation() {
    with_host(|rig, node, endpoint, peer| {
        let (spans, ranges) =
            (vec![Span::EMPTY; MAX_PIECES + 1], vec![Range::default(); MAX_PIECES + 1]);
        let mut post = |action: Action<'_>, buffers: &[Span], flags| {
            let mut work = Work::new(action, endpoint, peer, buffers);
            work.flags = flags;
            node.post(work)
        };
        let (buffers, none) = ("buffers per operation (8)", Flags::empty());
        let most = |limit: usize, past: u32| limit + past as usize;
        let list = "pieces per list (1,000,000)";
        fill(list, 1, |past| post(Action::Send, &spans[..most(MAX_PIECES, past)], none));
        fill(list, 1, |past| post(Action::Read(&ranges[..most(MAX_PIECES, past)]), &[], none));
        fill("inject_bytes", 1, |past| {
            post(Action::Send, rig.buffer(most(HOST.inject_bytes as usize, past)), Flags::INJECT)
        });
        fill("bytes per atomic (512)", 1, |past| {
            let len = most(ATOMIC_BYTES, past);
            let atomic = Atomic { op: AtomicOp::Sum, datatype: Datatype::U8, fetch: false };
            let range = [Range { key: Key(0), address: 0, len: len as u64 }];
            post(Action::Atomic(atomic, &range), rig.buffer(len), none)
        });
        let how = Registration::new(Rights::READ);
        fill(buffers, 1, |past| node.domain.register(&spans[..most(MAX_BUFFERS, past)], &how));
        fill("bytes per name (54)", 1, |past| Address::named(&"x".repeat(most(54, past))));
    });
}

#[test]
fn pieces() {
    with_host(|_, node, endpoint, peer| {
        let range = |nth: usize| Range { key: Key(0), address: nth as u64, len: 0 };
        let ranges: Vec<_> = (0..MAX_PIECES).map(range).collect();
        fill("pieces", HOST.pieces / MAX_PIECES as u32, |_| {
            node.post(Work::new(Action::Read(&ranges), endpoint, peer, &[]))
        });
    });
}

#[test]
fn buffers_of_one_atomic() {
    with_host(|rig, node, endpoint, peer| {
        // An injected read copies nothing, so all of its buffers stay listed beside the copy.
        for (op, fetch) in [(AtomicOp::Sum, false), (AtomicOp::Read, true)] {
            for flags in [Flags::empty(), Flags::INJECT] {
                fill("buffers per atomic (24)", 1, |past| {
                    let spans: Vec<_> = (0..24 + past).map(|_| rig.buffer(1)[0]).collect();
                    let range = [Range { key: Key(0), address: 0, len: spans.len() as u64 }];
                    let atomic = Atomic { op, datatype: Datatype::U8, fetch };
                    let mut work =
                        Work::new(Action::Atomic(atomic, &range), endpoint, peer, &spans);
                    work.flags = flags;
                    node.post(work)
                });
            }
        }
        fill("buffers per operation (8)", 1, |past| {
            let atomic = Atomic { op: AtomicOp::Sum, datatype: Datatype::U8, fetch: false };
            let ranges = vec![Range::default(); MAX_BUFFERS + past as usize];
            node.post(Work::new(Action::Atomic(atomic, &ranges), endpoint, peer, &[]))
        });
    });
}

#[test]
fn total_bytes() {
    with_host(|_, node, endpoint, peer| {
        // SAFETY: the bytes are never touched, since the peer never answers.
        let span = |len| unsafe { Span::new(std::ptr::dangling_mut(), len) };
        let spans = |past: u32| [span(usize::MAX), span(past as usize)];
        for action in [Action::Send, Action::Receive] {
            fill("total bytes", 1, |past| {
                node.post(Work::new(action, endpoint, peer, &spans(past)))
            });
        }
        let how = Registration::new(Rights::READ);
        fill("total bytes", 1, |past| node.domain.register(&spans(past), &how));
    });
}

#[test]
fn storage_at_any_alignment() {
    let (arena, needed) = (Bump::new(), Limits::TINY.storage_bytes());
    for skew in 0..64 {
        let bytes = &mut storage(&arena, needed + skew)[skew..];
        assert!(Domain::new(bytes, &Limits::TINY, [0; 16]).is_ok());
        refused("storage", Domain::new(&mut bytes[..needed / 2], &Limits::TINY, [0; 16]));
    }
}

/// Sends messages of `len` until one does not complete, and returns how many did.
fn flood(len: usize) -> u32 {
    let mut accepted = 0;
    with_host(|rig, host, endpoint, _| {
        let (mut sender, from, _) = rig.start(1);
        let (to, buffer) = (sender.peer(name_of(0)), rig.buffer(len));
        for _ in 0..2 * HOST.unexpected {
            sender.send(from, to, buffer);
            if !sender.domain.has_completions(sender.queue) {
                settle([&mut sender, &mut *host]);
            }
            let Some(completion) = sender.domain.next_completion(sender.queue) else { break };
            accepted += u32::from(completion.status.is_ok());
        }
        // The next one is not refused: it waits until the receiver has made room.
        for _ in 0..=accepted {
            host.receive(endpoint, PeerId::ANY, buffer);
            host.domain.next_completion(host.queue);
        }
        settle([&mut sender, host]);
        assert_eq!(sender.outcomes(), [Ok(())]);
    });
    accepted
}

#[test]
fn unexpected_messages_and_bytes() {
    assert_eq!(flood(0), HOST.unexpected + HOST.share_unexpected);
    assert_eq!(flood(1024), (HOST.unexpected_bytes as u32 + HOST.share_bytes) / 1024);
}

/// The most messages of `len` that leave while their receiver on this host, which has kept up, does
/// not run.
fn widest_window(len: usize) -> usize {
    let (arena, mut storage) = (Bump::new(), Mapping::new());
    let mut manner = Manner { room: 10_000, ..Manner::PLAIN };
    manner.traits.early = true;
    let mut rig = Rig::new(&arena, manner);
    let mut host = rig.node_in(storage.bytes(), &HOST);
    let mut sender = rig.node(&Rig::roomy().for_early_links());
    let ((endpoint, address), (from, _)) =
        (rig.open(&mut host, 0, &[]), rig.open(&mut sender, 1, &[]));
    let (to, buffer) = (sender.peer(address), rig.buffer(len));
    let burst = |_| {
        let mut leaves = |_: &usize| {
            host.receive(endpoint, PeerId::ANY, buffer);
            sender.send(from, to, buffer);
            settle([&mut sender]);
            sender.outcomes() == [Ok(())]
        };
        let count = (0..2000).take_while(&mut leaves).count();
        settle([&mut sender, &mut host]);
        assert_eq!(sender.outcomes(), [Ok(())]);
        count
    };
    (0..20).map(burst).max().unwrap()
}

#[test]
fn the_window_of_a_peer_on_this_host() {
    assert_eq!([widest_window(0), widest_window(4096)], [512, (1 << 20) / 4096]);
}

#[test]
fn accesses_being_served() {
    const LONG: usize = 80 << 20;
    let (arena, mut storage) = (Bump::new(), [(); 2].map(|()| Mapping::new()));
    let mut rig = Rig::new(&arena, Manner { room: 64, ..Manner::PLAIN });
    let [mut target, mut initiator] = storage.each_mut().map(|it| rig.node_in(it.bytes(), &HOST));
    let (address, from) = (rig.open(&mut target, 0, &[]).1, rig.open(&mut initiator, 1, &[]).0);
    let (to, memory) = (initiator.peer(address), Buffers::new(&arena, &[LONG]).spans);
    let key = target.domain.register(memory, &Registration::new(Rights::READ)).unwrap().1;
    // The short reads queue at the target behind the long one. The last waits at the initiator.
    let most = (HOST.accesses + HOST.share_accesses) as usize;
    for len in std::iter::once(LONG).chain(std::iter::repeat_n(8, most)) {
        let range = [Range { key, address: 0, len: len as u64 }];
        initiator.post(Work::new(Action::Read(&range), from, to, &[memory[0].take(len)])).unwrap();
    }
    let mut peak = 0;
    for round in 0..LONG / 2048 / 64 {
        initiator.poll();
        target.poll();
        if round % 16 == 0 {
            peak = peak.max(target.domain.usage().slots as usize);
        }
    }
    assert_eq!(peak, most);
    settle([&mut initiator, &mut target]);
    assert!(initiator.outcomes() == vec![Ok(()); most + 1]);
}

#[test]
fn entries_of_senders_that_have_left() {
    with_host(|rig, host, endpoint, _| {
        let mut visit = |host: &mut Node<'_>| {
            let (mut sender, from, _) = rig.start(1);
            let to = sender.peer(name_of(0));
            sender.send(from, to, &[]);
            host.receive(endpoint, PeerId::ANY, &[]);
            (0..10).for_each(|_| _ = (sender.poll(), host.poll()));
            let source = host.completions()[0].peer;
            rig.pipes.kill(&mut sender.plug);
            settle([&mut *host]);
            while host.domain.next_loss().is_some() {}
            source
        };
        let first = visit(host);
        (1..1024).for_each(|_| _ = visit(host));
        assert!(host.domain.peer_address(first).is_ok());
        visit(host);
        assert_eq!(host.domain.peer_address(first), Err(Error::UnknownPeer));
    });
}
