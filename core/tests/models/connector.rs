//! Two sides dial each other over a plain model of each medium, and end with the same one link.

use fastrand::Rng;
use selvedge_core::address::Life;
use selvedge_core::link::connector::{Connector, Crossing, Medium, Setback, Stage};
use selvedge_core::{Address, Loss};

/// An attempt: the side that made it, and a number that no other has.
type Attempt = (usize, u32);

/// A challenge has a number, which the proof must repeat.
#[derive(Clone, Copy, Debug)]
enum Message {
    Hello,
    Challenge(u32),
    Proof(u32),
    /// With the listener's own attempt, if it dropped one.
    Welcome(Option<Attempt>),
    End(Setback),
}

struct Side {
    life: Life,
    connector: Option<Connector>,
    /// The attempt under way, and its last greeting.
    attempt: Option<(Attempt, Message)>,
    /// Callers, and the last answer to each.
    callers: Vec<(Attempt, Message)>,
    /// A caller that has proved the secret, and has not been decided on.
    proved: Option<Attempt>,
    links: Vec<Attempt>,
}

struct World {
    medium: Medium,
    sides: [Side; 2],
    flying: Vec<(Attempt, Message)>,
    numbers: u32,
    crossings: Vec<Crossing>,
}

impl World {
    fn new(medium: Medium) -> Self {
        let sides = [1, 2].map(|id| Side {
            life: Life::new(id, [id as u8; 16]),
            connector: None,
            attempt: None,
            callers: Vec::new(),
            proved: None,
            links: Vec::new(),
        });
        Self { medium, sides, flying: Vec::new(), numbers: 0, crossings: Vec::new() }
    }

    /// One side's next step: it dials unless it has a link, begins, greets, or repeats itself.
    fn act(&mut self, at: usize) {
        let address = self.sides[1 - at].life.into();
        let side = &mut self.sides[at];
        let Some(connector) = &mut side.connector else {
            let dial = || Connector::new(self.medium, &address, u64::MAX, u64::MAX);
            side.connector = side.links.is_empty().then(dial);
            return;
        };
        match connector.stage() {
            Stage::Paused => _ = connector.begin(0),
            Stage::Connecting => {
                self.numbers += 1;
                side.attempt = Some(((at, self.numbers), Message::Hello));
                self.flying.extend(side.attempt);
                connector.greeted();
                if self.medium == Medium::Local {
                    connector.proved();
                }
            }
            _ if self.medium == Medium::Datagram => self.flying.extend(side.attempt),
            _ => {}
        }
    }

    fn deliver(&mut self, attempt: Attempt, message: Message) {
        match message {
            Message::Hello | Message::Proof(_) => self.reach_listener(attempt, message),
            _ => self.reach_dialler(attempt, message),
        }
    }

    fn reach_listener(&mut self, attempt: Attempt, message: Message) {
        let side = &mut self.sides[1 - attempt.0];
        let answered = side.callers.iter().find(|it| it.0 == attempt).map(|it| it.1);
        let answer = match (message, answered) {
            (Message::Hello, None) if self.medium == Medium::Local => {
                return side.proved = Some(attempt);
            }
            (Message::Hello, None) => {
                self.numbers += 1;
                side.callers.push((attempt, Message::Challenge(self.numbers)));
                Message::Challenge(self.numbers)
            }
            (Message::Proof(number), Some(Message::Challenge(asked))) if number == asked => {
                return side.proved = Some(attempt);
            }
            (Message::Hello, Some(answer)) | (_, Some(answer @ Message::Welcome(_))) => answer,
            _ => Message::End(Setback::Busy),
        };
        self.flying.push((attempt, answer));
    }

    fn reach_dialler(&mut self, attempt: Attempt, message: Message) {
        let side = &mut self.sides[attempt.0];
        let current = side.attempt.as_mut().filter(|it| it.0 == attempt);
        let (Some(connector), Some(current)) = (&mut side.connector, current) else { return };
        match message {
            Message::Challenge(number) if connector.stage() == Stage::Greeted => {
                current.1 = Message::Proof(number);
                self.flying.push(*current);
                connector.proved();
            }
            Message::Welcome(dropped) => {
                side.open(attempt);
                if let Some(dropped) = dropped.filter(|_| self.medium == Medium::Datagram) {
                    side.forget(dropped);
                }
            }
            Message::End(setback) => {
                connector.fail(setback, 0).expect("its patience has no end");
                side.attempt = None;
            }
            _ => {}
        }
    }

    fn decide(&mut self, at: usize) {
        let (peer, side) = (self.sides[1 - at].life, &mut self.sides[at]);
        let Some(caller) = side.proved else { return };
        let own = side.attempt.map(|it| it.0);
        let crossing = side.connector.and_then(|it| it.cross(&side.life, &peer, true));
        self.crossings.extend(crossing);
        let answer = match crossing {
            Some(Crossing::Hold) => return,
            Some(Crossing::Merge { keep_own }) => {
                side.forget(caller);
                return side.open(if keep_own { own.unwrap() } else { caller });
            }
            Some(Crossing::Yield) => Message::End(Setback::Yielded),
            Some(Crossing::Adopt) | None => Message::Welcome(own),
        };
        side.forget(caller);
        if let Message::Welcome(_) = answer {
            side.open(caller);
            side.callers.push((caller, answer));
        }
        self.flying.push((caller, answer));
    }

    /// What can go wrong with a message on its way.
    fn harm(&mut self, nth: usize, random: &mut Rng) {
        let (attempt, message) = self.flying[nth];
        let listener = &mut self.sides[1 - attempt.0];
        let setback = match (self.medium, message) {
            (Medium::Datagram, _) => {
                return match random.u8(..3) {
                    0 => _ = self.flying.swap_remove(nth),
                    1 => self.flying.push((attempt, message)),
                    _ if listener.links.contains(&attempt) => {}
                    _ => listener.forget(attempt),
                };
            }
            // A socket loses these only with the link itself.
            (Medium::Local, _) | (_, Message::Welcome(_)) => return,
            _ if random.bool() => Setback::Busy,
            _ => Setback::Dropped(Loss::HungUp),
        };
        listener.forget(attempt);
        self.flying[nth].1 = Message::End(setback);
    }

    fn is_settled(&self) -> bool {
        self.flying.is_empty()
            && self.sides.iter().all(|side| !side.links.is_empty() && side.proved.is_none())
    }
}

impl Side {
    fn open(&mut self, link: Attempt) {
        (self.connector, self.attempt) = (None, None);
        self.links.push(link);
    }

    fn forget(&mut self, caller: Attempt) {
        self.callers.retain(|it| it.0 != caller);
        self.proved.take_if(|it| *it == caller);
    }
}

/// Runs every seed, and checks that the seeds have met just the `expected` crossings.
fn one_link_results(medium: Medium, expected: &[Crossing]) {
    let mut met = Vec::new();
    for seed in 0..20_000 {
        let (mut world, random) = (World::new(medium), &mut Rng::with_seed(seed));
        let harms = random.u8(..50);
        for step in 0..2000 {
            let nth = random.choice(0..world.flying.len());
            match (random.u8(..5), nth) {
                _ if world.is_settled() => break,
                (0, _) => world.act(random.usize(..2)),
                (1, _) => world.decide(random.usize(..2)),
                (_, Some(nth)) if step < 200 && random.u8(..100) < harms => world.harm(nth, random),
                (_, Some(nth)) => {
                    let (attempt, message) = world.flying.swap_remove(nth);
                    world.deliver(attempt, message);
                }
                (_, None) => {}
            }
        }
        let [a, b] = world.sides.each_ref().map(|side| &side.links);
        assert!(world.is_settled() && a.len() == 1 && a == b, "seed {seed}: {a:?} and {b:?}");
        met.append(&mut world.crossings);
    }
    assert!(expected.iter().all(|it| met.contains(it)), "a crossing was never met");
    assert!(met.iter().all(|it| expected.contains(it)), "the medium cannot carry out a crossing");
}

#[test]
fn dials_within_a_host_end_as_one_link() {
    let [own, other] = [true, false].map(|keep_own| Crossing::Merge { keep_own });
    one_link_results(Medium::Local, &[Crossing::Adopt, own, other]);
}

#[test]
fn dials_over_streams_that_break_end_as_one_link() {
    one_link_results(Medium::Stream, &[Crossing::Adopt, Crossing::Yield, Crossing::Hold]);
}

#[test]
fn dials_over_lost_and_repeated_datagrams_end_as_one_link() {
    one_link_results(Medium::Datagram, &[Crossing::Adopt, Crossing::Yield]);
}

#[test]
fn only_the_dialled_incarnation_calling_an_exact_address_crosses_a_dial() {
    let (own, peer) = (Life::new(1, [1; 16]), Life::new(2, [2; 16]));
    let dial = |address: Address| Connector::new(Medium::Stream, &address, 0, 0);
    assert_eq!(dial(peer.into()).cross(&own, &peer, true), Some(Crossing::Adopt));
    assert_eq!(dial(peer.into()).cross(&own, &peer, false), None);
    assert_eq!(dial(peer.into()).cross(&own, &Life::new(3, peer.token), true), None);
    assert_eq!(dial(peer.into()).cross(&own, &Life::new(2, [9; 16]), true), None);
    assert_eq!(dial(own.into()).cross(&own, &own, true), None);
    assert_eq!(dial(Address::named("peer").unwrap()).cross(&own, &peer, true), None);
}

const SECOND: u64 = 1_000_000_000;

/// The whole seconds after which a dial ends, and its loss, if every attempt meets `setback`.
fn ending(medium: Medium, address: &Address, setback: Setback) -> Option<(u64, Loss)> {
    let (mut connector, mut now) = (Connector::new(medium, address, 3 * SECOND, 5 * SECOND), 0);
    while now < 10 * SECOND {
        connector.begin(now);
        match connector.fail(setback, now) {
            Ok(next) if next > now => now = next,
            verdict => return Some((now / SECOND, verdict.expect_err("it did not pause"))),
        }
    }
    None
}

#[test]
fn each_setback_ends_a_dial_at_once_at_its_timeout_or_never() {
    use Loss::{Absent, HungUp, NoRoute, Refused};
    use Medium::{Local, Stream};
    let (exact, name) = (Life::new(2, [2; 16]).into(), Address::named("peer").unwrap());
    for (medium, setback, of_exact, of_name) in [
        (Stream, Setback::Fatal(Refused), Some((0, Refused)), Some((0, Refused))),
        (Local, Setback::Unreachable(HungUp), Some((0, HungUp)), Some((3, Absent))),
        (Stream, Setback::Unreachable(NoRoute), Some((0, NoRoute)), Some((3, NoRoute))),
        (Stream, Setback::Obstructed(HungUp), Some((5, HungUp)), Some((3, Absent))),
        (Stream, Setback::Dropped(HungUp), Some((5, HungUp)), Some((3, HungUp))),
        (Local, Setback::Dropped(HungUp), Some((0, HungUp)), Some((3, HungUp))),
        (Local, Setback::Busy, None, None),
        (Stream, Setback::Yielded, None, None),
    ] {
        let endings = [exact, name].map(|address| ending(medium, &address, setback));
        assert_eq!(endings, [of_exact, of_name], "{medium:?}, {setback:?}");
    }
}

#[test]
fn a_busy_listener_renews_the_patience_of_a_dial() {
    let mut connector = Connector::new(Medium::Stream, &Address::named("peer").unwrap(), SECOND, 0);
    assert_eq!(connector.begin(0), SECOND);
    connector.fail(Setback::Busy, 7 * SECOND).unwrap();
    assert_eq!(connector.deadline(8 * SECOND), 9 * SECOND);
}
