//! Both sides over plain memory, in virtual time.

use super::*;
use crate::address::Life;
use crate::link::handshake::Identity;
use crate::link::ring::RawWindow;
use crate::transport::Transport;

const LINK: LinkId = LinkId(3);
const LIVENESS: u64 = 5 * BEAT;

struct Pair {
    window: RawWindow,
    card: Lanes<RawWindow, Card>,
    host: Lanes<RawWindow, Host>,
}

fn name() -> Address {
    Address::named("card").unwrap()
}

fn identity(id: u8) -> Identity {
    Identity { life: Life::new(id.into(), [id; 16]), well_known: Some(name()), job_key: None }
}

fn boot(window: RawWindow, id: u8) -> Lanes<RawWindow, Card> {
    let mut card = Lanes::card(window, LIVENESS, [id; 16]);
    card.open_port(PortId(1), &identity(id)).unwrap();
    card.tick(0);
    card
}

fn send(side: &mut impl Transport, number: u64) -> bool {
    let frame =
        Outgoing { header: Header([number; 3]), prefix: &[7; 1280], spans: &[], may_hold: false };
    side.send(LINK, &frame)
}

fn receive(side: &mut impl Transport) -> Option<u64> {
    let Frame { link, header, .. } = side.next_frame()?;
    side.release(link);
    Some(header.0[0])
}

fn loss(side: &mut impl Transport) -> Option<Loss> {
    match side.next_event()? {
        Event::Lost(LINK, loss) => Some(loss),
        other => panic!("{other:?}"),
    }
}

impl Pair {
    fn new() -> Self {
        let words = vec![0xdead_beef_u32; MIN_WINDOW_BYTES / 4].leak();
        // SAFETY: the words are leaked, and nothing else refers to them.
        let bytes = unsafe { Span::new(words.as_mut_ptr().cast(), MIN_WINDOW_BYTES) };
        let window = RawWindow::new(bytes);
        Self {
            window,
            card: boot(window, 1),
            host: Lanes::host(window, LIVENESS, LIVENESS, [9; 16]),
        }
    }

    fn open() -> Self {
        let mut pair = Self::new();
        pair.call(name());
        pair.answer();
        pair
    }

    fn call(&mut self, address: Address) {
        self.host.call(0, LINK, &identity(9), &address).unwrap();
    }

    fn answer(&mut self) {
        let host = Address::from(identity(9).life);
        let event = self.card.next_event();
        assert!(
            matches!(event, Some(Event::Incoming { port: PortId(1), address, .. }) if address == host)
        );
        self.card.accept(Some(LINK));
        assert!(matches!(self.host.next_event(), Some(Event::Opened { link: LINK, .. })));
    }
}

#[test]
fn a_full_lane_becomes_writable_and_keeps_its_order() {
    let Pair { mut card, mut host, .. } = Pair::open();
    let (mut sent, mut due) = (0, 0);
    for round in 0..100 {
        while send(&mut host, sent) {
            sent += 1;
        }
        for number in due..sent {
            assert_eq!(receive(&mut card), Some(number));
        }
        due = sent;
        assert_eq!(receive(&mut card), None);
        // A frame that finds the new room first must not use up the news of it.
        if round % 2 == 1 {
            assert!(send(&mut host, sent));
            assert_eq!(receive(&mut card), Some(sent));
            (sent, due) = (sent + 1, sent + 1);
        }
        assert!(matches!(host.next_event(), Some(Event::Writable(LINK))));
    }
}

#[test]
fn frames_outlive_a_hang_up_and_the_next_call() {
    let mut pair = Pair::open();
    assert!(send(&mut pair.host, 5));
    pair.host.close(LINK);
    assert_eq!(loss(&mut pair.host), Some(Loss::Removed));
    pair.call(name());
    assert_eq!(loss(&mut pair.card), None);
    assert_eq!(receive(&mut pair.card), Some(5));
    assert_eq!(loss(&mut pair.card), Some(Loss::HungUp));
    pair.answer();
    assert_eq!(receive(&mut pair.card), None);
}

#[test]
fn a_reset_ends_the_link_and_only_the_name_leads_to_the_new_life() {
    let mut pair = Pair::open();
    let old = identity(1).life.into();
    assert!(pair.host.lists(&old));
    pair.card = boot(pair.window, 2);
    assert_eq!(loss(&mut pair.host), Some(Loss::HungUp));
    assert!(pair.host.lists(&name()) && !pair.host.lists(&old));
    pair.call(old);
    assert_eq!([loss(&mut pair.card), loss(&mut pair.host)], [None, Some(Loss::HungUp)]);
    // This call is made just before another reset.
    pair.call(name());
    pair.card = boot(pair.window, 3);
    assert_eq!(loss(&mut pair.host), None);
    pair.answer();
}

#[test]
fn a_wrong_token_is_refused_and_an_unheld_name_is_tried_until_the_timeout() {
    let mut pair = Pair::new();
    pair.call(Life::new(1, [0; 16]).into());
    assert_eq!([loss(&mut pair.card), loss(&mut pair.host)], [None, Some(Loss::Refused)]);
    pair.card.close_port(PortId(1));
    pair.call(name());
    let ended = (1..20).find_map(|beat| {
        assert_eq!(loss(&mut pair.card), None);
        pair.host.tick(beat * BEAT);
        Some((beat, loss(&mut pair.host)?))
    });
    assert_eq!(ended, Some((6, Loss::Absent)));
}

#[test]
fn only_a_side_that_stops_is_lost() {
    let Pair { mut card, mut host, .. } = Pair::open();
    for beat in 1..20 {
        card.tick(beat * BEAT);
        host.tick(beat * BEAT);
    }
    card.tick(1000 * BEAT);
    assert_eq!([loss(&mut card), loss(&mut host)], [None, None]);
    (20..28).for_each(|beat| _ = host.tick(beat * BEAT));
    (1001..1008).for_each(|beat| _ = card.tick(beat * BEAT));
    assert_eq!([loss(&mut host), loss(&mut card)], [Some(Loss::Silent); 2]);
}

#[test]
fn any_scribbling_is_survived() {
    for seed in 0..300 {
        let (mut pair, mut random) = (Pair::open(), fastrand::Rng::with_seed(seed));
        for number in 0..50 {
            // Small words pass for this lap's stamps.
            let word = if random.bool() { random.u32(..) } else { random.u32(..1 << 17) };
            pair.window.store(random.usize(..MIN_WINDOW_BYTES / 64) * 64, word);
            let _ = (send(&mut pair.host, number), send(&mut pair.card, number));
            let _ = (receive(&mut pair.host), receive(&mut pair.card), pair.host.next_event());
            if let Some(Event::Incoming { .. }) = pair.card.next_event() {
                pair.card.accept(None);
            }
        }
        pair.host.close(LINK);
        pair.card.close(LINK);
        while pair.host.next_event().or_else(|| pair.card.next_event()).is_some() {}
        pair.card.tick(BEAT);
        assert!(pair.host.lists(&name()));
        pair.call(name());
        pair.answer();
    }
}
