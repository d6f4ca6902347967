//! Statistics and the dump, on every transport that needs no device.

use std::time::{Duration, Instant};

use selvedge::{
    Awaited, Config, Endpoint, Memory, PeerId, Range, Registration, Request, Rights, Tally, Trigger,
};

const LONG: usize = 1 << 20;

struct Pair {
    near: Endpoint,
    far: Endpoint,
    /// What `near` calls `far`.
    peer: PeerId,
}

fn pairs() -> impl Iterator<Item = Pair> {
    ["shm", "tcp", "udp"].into_iter().map(|transport| {
        let mut config = Config::default();
        let settings = [("transports", transport), ("iface", "lo"), ("linger", "0")];
        for (name, value) in
            settings.into_iter().chain([("unexpected", "0"), ("progress_thread", "off")])
        {
            config.set(name, value).unwrap();
        }
        let [mut near, far] = [(); 2].map(|()| Endpoint::with_config(&config).unwrap());
        Pair { peer: near.add_peer(&far.address()).unwrap(), near, far }
    })
}

impl Pair {
    #[track_caller]
    fn run_until(&mut self, mut done: impl FnMut(&mut Self) -> bool) {
        let deadline = Instant::now() + Duration::from_secs(60);
        while !done(self) {
            assert!(Instant::now() < deadline, "{}{}", self.near.dump(), self.far.dump());
            self.near.progress();
            self.far.progress();
            std::thread::yield_now();
        }
    }

    #[track_caller]
    fn call(&mut self, request: Request<'_>) {
        let op = self.near.post(request).unwrap();
        self.run_until(|pair| {
            let done = pair.near.take_completion(op).unwrap();
            done.inspect(|done| done.result().unwrap()).is_some()
        });
    }
}

fn awaited(endpoint: &Endpoint, context: u64) -> Option<Awaited> {
    endpoint.pending().find(|one| one.context == context).map(|one| one.waits_for)
}

#[test]
fn both_sides_count_each_protocol_and_its_bytes() {
    for mut pair in pairs() {
        let how = Registration::new(Rights::READ | Rights::WRITE);
        let (_, key) = pair.far.register(Memory::new(64).unwrap(), how).unwrap();
        // Enough of each to take the general path at first and the fast paths later.
        for len in [8, 100, LONG].repeat(20) {
            pair.far.post(Request::receive(PeerId::ANY, vec![0; LONG]).silent()).unwrap();
            pair.call(Request::send(pair.peer, vec![1; len]));
            pair.call(Request::write(
                pair.peer,
                &[Range { key, address: 0, len: 16 }],
                vec![2; 16],
            ));
            pair.call(Request::read(pair.peer, &[Range { key, address: 8, len: 4 }], vec![0; 4]));
        }
        let sent = pair.near.statistics(pair.peer).unwrap();
        let got = pair.far.statistics(PeerId::ANY).unwrap();
        let tally = |count, each| Tally { count, bytes: count * each };
        assert_eq!(sent.outgoing.eager, tally(40, 54));
        assert_eq!(sent.outgoing.rendezvous, tally(20, LONG as u64));
        assert_eq!((sent.outgoing.writes, sent.outgoing.reads), (tally(60, 16), tally(60, 4)));
        assert_eq!((got.incoming, got.outgoing), (sent.outgoing, sent.incoming));
        assert_eq!((sent.incoming.total().count, sent.connections, got.unexpected), (0, 1, 0));

        // The endpoint's figures outlive the connection.
        pair.near.remove_peer(pair.peer).unwrap();
        pair.run_until(|pair| pair.far.statistics(PeerId::ANY).unwrap().connections == 0);
        assert_eq!(pair.near.statistics(PeerId::ANY).unwrap().outgoing, sent.outgoing);
        assert_eq!(pair.far.statistics(PeerId::ANY).unwrap().incoming, sent.outgoing);
        assert!(pair.near.statistics(pair.peer).is_err());
    }
}

#[test]
fn each_peer_has_figures_of_its_own() {
    for mut pair in pairs() {
        let itself = pair.near.address();
        let itself = pair.near.add_peer(&itself).unwrap();
        pair.call(Request::send(pair.peer, vec![0; 3]));
        pair.call(Request::send(itself, vec![0; 5]));
        let bytes = |peer| pair.near.statistics(peer).unwrap().outgoing.total().bytes;
        assert_eq!([pair.peer, itself, PeerId::ANY].map(bytes), [3, 5, 8]);
    }
}

#[test]
fn a_flood_that_nobody_receives_waits_for_credit() {
    const SENDS: u32 = 2000;
    for mut pair in pairs() {
        for _ in 0..SENDS {
            pair.near.post(Request::send(pair.peer, vec![0; 8]).tag(1)).unwrap();
        }
        let depths = |endpoint: &Endpoint| endpoint.statistics(PeerId::ANY).unwrap().depths;
        pair.run_until(|pair| {
            let (near, far) = (depths(&pair.near), depths(&pair.far));
            far.unexpected > 0
                && near.queued + far.unexpected == SENDS
                && near.unread == far.unexpected
                && pair.near.pending().any(|one| one.waits_for == Awaited::Credit)
        });
        let stalls = pair.near.statistics(pair.peer).unwrap().credit_stalls;
        assert!((1..=depths(&pair.far).unexpected + 1).contains(&(stalls as u32)), "{stalls}");
        let more = format!("(and {} more like it)", depths(&pair.near).queued - 2);
        assert!(pair.near.dump().contains(&more), "{}", pair.near.dump());

        for _ in 0..SENDS {
            pair.far.post(Request::receive(PeerId::ANY, vec![0; 8]).tag(1)).unwrap();
        }
        pair.run_until(|pair| depths(&pair.far).unread == SENDS);
        assert!(pair.near.dump().contains("nothing is pending"));
    }
}

#[test]
fn the_dump_says_what_each_operation_waits_for() {
    for mut pair in pairs() {
        let counter = pair.near.open_counter().unwrap();
        let nobody = pair.near.add_peer(&"name:nobody-holds-this".parse().unwrap()).unwrap();
        for request in [
            Request::send(pair.peer, vec![0; LONG]).tag(7).context(1),
            Request::receive(PeerId::ANY, vec![0; 32]).tag(0x20).ignore(0xf).context(2),
            Request::send(pair.peer, vec![0; 4]).after(Trigger::at(counter, 3)).context(3),
            Request::send(nobody, vec![0; 4]).context(4),
        ] {
            pair.near.post(request).unwrap();
        }
        pair.far.post(Request::receive(PeerId::ANY, vec![0; LONG]).tag(8)).unwrap();
        pair.run_until(|pair| pair.far.pending().count() == 2);

        let transport = pair.near.route(pair.peer).unwrap().transport;
        let counted = Awaited::Counter { counter, threshold: 3, count: 0 };
        let found = [1, 2, 3].map(|context| awaited(&pair.near, context).unwrap());
        assert_eq!(found, [Awaited::PeerReceive, Awaited::Message, counted]);
        // Only shared memory can dial a name.
        assert_eq!(awaited(&pair.near, 4), (transport == "shm").then_some(Awaited::Connection));

        let dumps = pair.near.dump() + &pair.far.dump();
        let (near, far) = (pair.near.address(), pair.far.address());
        for line in [
            format!(
                "  send of {LONG} bytes to peer 0 ({far:?}, by {transport}), tag 0x7, context 0x1: \
                 waits for the peer to receive it"
            ),
            "  receive of 32 bytes from any peer, tag 0x20 ignoring 0xf, context 0x2: waits for a \
             matching message"
                .into(),
            format!(
                "  unexpected message of {LONG} bytes from peer 0 ({near:?}, by {transport}), tag \
                 0x7: waits for a matching receive to be posted here"
            ),
        ] {
            assert!(dumps.lines().any(|found| found == line), "no `{line}` in:\n{dumps}");
        }
        assert!(!dumps.contains("sv1:"), "a full address admits whoever reads it");
    }
}

#[test]
fn datagrams_that_a_busy_peer_does_not_acknowledge_count_as_retransmissions() {
    let mut pair = pairs().last().unwrap();
    pair.call(Request::send(pair.peer, vec![0; 8]));
    let before = pair.near.statistics(pair.peer).unwrap().retransmissions;
    pair.near.post(Request::send(pair.peer, vec![0; 8])).unwrap();
    let more = |near: &mut Endpoint| {
        (near.statistics(PeerId::ANY).unwrap().retransmissions > before).then_some(())
    };
    assert!(pair.near.wait_until(Some(Duration::from_secs(20)), more).is_some());
}

#[test]
fn the_programs_that_users_copy_obey_the_environment() {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    for page in ["first-service", "messages", "one-sided", "diagnostics", "async", "../README"] {
        let text = std::fs::read_to_string(root.join(format!("docs/{page}.md"))).unwrap();
        let mut code = text.split("```").skip(1).step_by(2);
        assert!(!code.any(|block| block.contains("Config::default()")), "{page}");
    }
}
