//! Windows, recall and fairness, counted in messages and in credit.
//!
//! A round trip is a sender's running until it can do no more, and then the receiver's. So a pipe's
//! room stands for what its path holds.

use bumpalo::Bump;
use selvedge_core::transport::{Carry, Connect, Header, LinkId, Outgoing};
use selvedge_core::{
    Action, Address, EndpointId, Limits, PeerId, Range, Registration, Rights, Span, Work,
};
use selvedge_sim::net::Manner;
use selvedge_sim::rig::{Node, Rig, settle};

use crate::mapping::Mapping;

const HOST: Limits = Limits::HOST;
const SHARES: [u32; 3] = [HOST.share_unexpected, HOST.share_bytes / 256, HOST.share_accesses];

/// A receiver, and the network that its senders join.
struct Hub<'a> {
    rig: Rig<'a>,
    node: Node<'a>,
    endpoint: EndpointId,
    address: Address,
    room: &'a [Span],
    places: usize,
}

/// Keeps `depth` sends posted.
struct Sender<'a> {
    node: Node<'a>,
    endpoint: EndpointId,
    hub: PeerId,
    buffer: &'a [Span],
    depth: u32,
    pending: u32,
}

/// Tells a story of a receiver with these limits, on pipes that hold `room` frames.
fn with_hub<T>(limits: &Limits, manner: Manner, story: impl FnOnce(&mut Hub<'_>) -> T) -> T {
    let (arena, mut storage) = (Bump::new(), Mapping::new());
    let mut rig = Rig::new(&arena, manner);
    let mut node = rig.node_in(storage.bytes(), limits);
    let ((endpoint, address), room) = (rig.open(&mut node, 0, &[]), rig.buffer(4096));
    story(&mut Hub { rig, node, endpoint, address, room, places: 0 })
}

/// A path that holds this many messages.
fn path(room: usize) -> Manner {
    let mut manner = Manner { room, ..Manner::PLAIN };
    manner.traits.frame_limit = 4096;
    manner
}

impl<'a> Hub<'a> {
    fn join(&mut self, len: usize, depth: u32) -> Sender<'a> {
        let mut limits = Limits::TINY.for_early_links();
        (limits.sends, self.places) = (depth, self.places + 1);
        let mut node = self.rig.node(&limits);
        let (endpoint, hub) =
            (self.rig.open(&mut node, self.places, &[]).0, node.peer(self.address));
        Sender { node, endpoint, hub, buffer: self.rig.buffer(len), depth, pending: 0 }
    }

    /// Keeps `count` receives posted.
    fn expect(&mut self, count: u32) {
        for _ in self.node.domain.usage().receives..count {
            self.node.receive(self.endpoint, PeerId::ANY, self.room);
        }
    }

    /// Receives all that has come, and returns how many messages that was.
    fn take_all(&mut self) -> usize {
        let mut count = 0;
        loop {
            self.expect(64);
            let (worked, outcomes) = (self.node.poll(), self.node.outcomes());
            assert!(outcomes.iter().all(Result::is_ok));
            count += outcomes.len();
            if !worked && outcomes.is_empty() {
                return count;
            }
        }
    }

    /// Streams for some round trips, while `others` only make progress. Returns the mean number of
    /// messages in the last four.
    fn stream(
        &mut self,
        sender: &mut Sender<'a>,
        trips: usize,
        others: &mut [Sender<'a>],
    ) -> usize {
        let counts = Vec::from_iter((0..trips).map(|_| {
            sender.send(u32::MAX);
            others.iter_mut().for_each(|other| _ = other.send(0));
            self.take_all()
        }));
        counts[trips - 4..].iter().sum::<usize>() / 4
    }

    /// A new peer that has sent `count` messages, and has heard the last of its grants.
    fn burst(&mut self, len: usize, mut count: u32) -> Sender<'a> {
        let mut sender = self.join(len, 64);
        for _ in 0..100_000 {
            count -= sender.send(count);
            if self.take_all() == 0 && count == 0 && sender.pending == 0 {
                return sender;
            }
        }
        panic!("a burst never ends");
    }
}

impl Sender<'_> {
    /// Runs until it can do no more, posting at most `most` sends. Returns how many it posted.
    fn send(&mut self, most: u32) -> u32 {
        let mut posted = 0;
        loop {
            while self.pending < self.depth && posted < most {
                self.node.send(self.endpoint, self.hub, self.buffer);
                (self.pending, posted) = (self.pending + 1, posted + 1);
            }
            settle([&mut self.node]);
            let outcomes = self.node.outcomes();
            assert!(outcomes.iter().all(Result::is_ok), "{outcomes:?}");
            self.pending -= outcomes.len() as u32;
            if outcomes.is_empty() {
                return posted;
            }
        }
    }

    fn credit(&self) -> [u32; 3] {
        self.node.domain.link_credit().next().unwrap().2
    }
}

#[test]
fn a_window_grows_to_fill_its_path_and_little_further() {
    for (len, room, depth) in [(8, 8000, 64), (64, 8000, 1), (4096, 1000, 64), (4096, 1000, 1)] {
        with_hub(&HOST, path(room), |hub| {
            let mut sender = hub.join(len, depth);
            let rate = hub.stream(&mut sender, 30, &mut []);
            assert!(rate >= room * 9 / 10, "{len} bytes: {rate} of {room} in a round trip");
            let (.., unspent) = hub.node.domain.link_credit().next().unwrap();
            let needed = [room, room * len.div_ceil(256)];
            assert!((0..2).all(|at| unspent[at] as usize <= 5 * needed[at] / 2), "{unspent:?}");
        });
    }
}

#[test]
fn a_short_path_and_a_link_on_this_host_keep_the_usual_window() {
    let mut local = path(8000);
    local.traits.early = true;
    for manner in [path(100), local] {
        with_hub(&HOST, manner, |hub| {
            let mut sender = hub.join(8, 64);
            hub.stream(&mut sender, 100, &mut []);
            let (.., unspent) = hub.node.domain.link_credit().next().unwrap();
            assert!((257..=512).contains(&unspent[0]), "{unspent:?}");
        });
    }
}

#[test]
fn accesses_fill_a_path_too() {
    with_hub(&HOST, path(2000), |hub| {
        let key = hub.node.domain.register(hub.room, &Registration::new(Rights::WRITE)).unwrap().1;
        let (mut writer, range) = (hub.join(8, 3000), [Range { key, address: 0, len: 8 }]);
        let mut round_trip = |_| {
            let work = Work::new(Action::Write(&range), writer.endpoint, writer.hub, writer.buffer);
            while writer.node.post(work).is_ok() {}
            settle([&mut writer.node]);
            settle([&mut hub.node]);
            writer.node.outcomes().len()
        };
        let counts = Vec::from_iter((0..40).map(&mut round_trip));
        assert!(counts[36..].iter().sum::<usize>() >= 4 * 1400, "{counts:?}");
    });
}

#[test]
fn quiet_peers_give_their_windows_to_a_busy_one() {
    with_hub(&HOST, path(1000), |hub| {
        let mut quiet = Vec::from_iter((0..12).map(|_| hub.burst(4096, 6000)));
        let chunks = |peers: &[Sender<'_>]| peers.iter().map(|it| it.credit()[1]).sum::<u32>();
        let (before, mut busy) = (chunks(&quiet), hub.join(4096, 64));
        let rate = hub.stream(&mut busy, 40, &mut quiet);
        let after = chunks(&quiet);
        assert!(rate >= 900 && before > 128 << 10 && after < 96 << 10, "{rate}, {before}, {after}");
        // One that has given its window back gets it again.
        let at = quiet.iter().position(|it| it.credit()[1] == SHARES[1]).unwrap();
        let mut woken = quiet.swap_remove(at);
        assert!(hub.stream(&mut woken, 40, &mut quiet) >= 900);
    });
}

#[test]
fn stopped_peers_leave_room_for_a_window_and_lose_nothing() {
    for (peers, burst, least) in [(24, 1024, 900), (100, 200, 10)] {
        with_hub(&HOST, path(1000), |hub| {
            let stopped = Vec::from_iter((0..peers).map(|_| hub.burst(4096, burst)));
            let mut busy = hub.join(4096, 64);
            let rate = hub.stream(&mut busy, 40, &mut []);
            assert!(rate >= least, "{rate} in a round trip beside {peers} stopped peers");
            for mut sender in stopped {
                // It spends all that it has before it reads a recall.
                let count = sender.credit()[1] / 16;
                for _ in 0..count {
                    sender.node.send(sender.endpoint, sender.hub, sender.buffer);
                    assert_eq!(sender.node.outcomes(), [Ok(())]);
                }
                sender.send(0);
                assert_eq!(hub.take_all(), count as usize);
            }
        });
    }
}

fn small_pools() -> Limits {
    let mut limits = HOST;
    (limits.unexpected, limits.unexpected_bytes) = (4096, 1 << 20);
    limits
}

/// How many of a flood's messages the receiver comes to hold, beside eight peers with windows.
fn flood_beside(answering: bool) -> u32 {
    with_hub(&small_pools(), path(1000), |hub| {
        let mut others = Vec::from_iter((0..8).map(|_| hub.burst(8, 5000)));
        let mut flooder = hub.join(8, 64);
        for _ in 0..500 {
            flooder.send(u32::MAX);
            others.iter_mut().filter(|_| answering).for_each(|other| _ = other.send(0));
            settle([&mut hub.node]);
        }
        assert!(hub.node.domain.is_flooded());
        assert!(others.iter().all(|other| !answering || other.credit()[0] <= SHARES[0]));
        // Nobody is asked twice, so a full pool is as silent as an idle one.
        let frames = hub.rig.pipes.frames();
        settle([&mut flooder.node, &mut hub.node]);
        assert!(hub.rig.pipes.frames() == frames && !hub.node.domain.has_work());
        hub.node.domain.usage().unexpected
    })
}

#[test]
fn a_flood_gets_the_whole_pool_from_quiet_peers_and_most_of_it_from_stopped_ones() {
    assert_eq!(flood_beside(true), 4096 + SHARES[0]);
    assert!((3072..4096).contains(&flood_beside(false)));
}

/// The fewest and the most messages that a slow receiver takes from any of 32 senders, once it has
/// taken those that the first had sent before the others began.
fn shares(limits: &Limits, len: usize, depth: u32, head_start: usize) -> (usize, usize) {
    with_hub(limits, path(300), |hub| {
        let mut senders = Vec::from_iter((0..32).map(|_| hub.join(len, depth)));
        for _ in 0..head_start {
            senders[0].send(u32::MAX);
            settle([&mut hub.node]);
        }
        let (mut counts, mut taken) = ([0; 32], 0);
        let (early, total) = (3 * limits.unexpected as usize, 12 * limits.unexpected as usize);
        for _ in 0..total {
            senders.iter_mut().for_each(|sender| _ = sender.send(u32::MAX));
            hub.expect(50);
            settle([&mut hub.node]);
            for completion in hub.node.completions() {
                assert_eq!(completion.status, Ok(()));
                counts[completion.peer.index() as usize] += usize::from(taken >= early);
                taken += 1;
            }
            if taken >= total {
                return (*counts.iter().min().unwrap(), *counts.iter().max().unwrap());
            }
        }
        panic!("only {taken} messages came");
    })
}

#[test]
fn a_slow_receiver_serves_32_senders_evenly() {
    for len in [8, 64, 1000] {
        for (depth, head_start) in [(1, 0), (1, 50), (16, 50), (300, 0), (300, 50)] {
            let (least, most) = shares(&small_pools(), len, depth, head_start);
            assert!(most <= least * 3 / 2, "{:?}: {least} to {most}", (len, depth, head_start));
        }
    }
}

#[test]
fn senders_that_start_late_catch_up_before_the_pool_is_full() {
    with_hub(&HOST, path(1000), |hub| {
        let mut senders = Vec::from_iter((0..32).map(|_| hub.join(64, 64)));
        for round in 1..=24 {
            senders.iter_mut().take(4 * round).for_each(|sender| _ = sender.send(u32::MAX));
            settle([&mut hub.node]);
        }
        let mut counts = [0; 32];
        for _ in 0..32 * 1500 {
            hub.node.receive(hub.endpoint, PeerId::ANY, hub.room);
            counts[hub.node.completions()[0].peer.index() as usize] += 1;
        }
        let (least, most) = (counts.iter().min().unwrap(), counts.iter().max().unwrap());
        assert!(*most <= 2 * least, "{counts:?}");
    });
}

#[test]
fn a_report_that_was_not_asked_for_or_returns_too_much_costs_the_link() {
    let report = |flags: u64, kind: u64, count: u64| 15 | flags << 8 | kind << 16 | count << 32;
    // Whether it has been recalled, the frame, and whether the link lasts.
    let cases = [
        (false, report(0, 0, 0), false),
        (false, report(1, 0, 0), false),
        (true, report(0, 0, 33), false),
        (true, report(0, 3, 0), false),
        (true, report(0, 0, 32), true),
        (true, report(0, 0, 0), true),
    ];
    for (is_recalled, first, lasts) in cases {
        with_hub(&small_pools(), path(1000), |hub| {
            let (mut liar, mut flooder) = (hub.join(8, 1), hub.join(8, 64));
            liar.node.plug.connect(LinkId(0), liar.endpoint.port(), &hub.address).unwrap();
            settle([&mut hub.node]);
            liar.node.plug.next_event().expect("the link opens");
            for _ in 0..if is_recalled { 100 } else { 3 } {
                flooder.send(u32::MAX);
                settle([&mut hub.node]);
            }
            let frame = Outgoing {
                header: Header([first, 0, 0]),
                prefix: &[],
                spans: &[],
                may_hold: false,
            };
            assert!(liar.node.plug.send(LinkId(0), &frame));
            settle([&mut hub.node]);
            assert_eq!(hub.node.domain.link_credit().count(), 1 + usize::from(lasts), "{first:x}");
        });
    }
}
