//! Resets, deaths, loss and nonsense.

use std::fs::File;
use std::sync::atomic::Ordering;

use anyhow::Result;
use selvedge::offload::{Error, Group, Refusal};
use selvedge::{AtomicOp, ErrorKind, Loss, Range, Request, Shared};
use selvedge_core::link::window::MAX_LANES;

use super::host::{CONNECTIONS, Host, Remote, SCHEDULES, pattern};
use super::relay::{Relay, socket_to};
use crate::bench::{Bench, Link};

const LEN: usize = 200_000;

fn kind<T>(result: Result<T, Error>) -> Option<ErrorKind> {
    match result {
        Err(Error::Fabric(error)) => Some(error.kind()),
        _ => None,
    }
}

pub fn a_reset_fails_pending_work_and_the_host_connects_again(
    bench: &Bench,
    link: Link,
) -> Result<()> {
    let mut host = Host::new(bench, link)?;
    let (key, card) = (host.region(LEN as u32)?, host.card);
    let range = [Range { key, address: 0, len: LEN as u64 }];
    host.endpoint.post(Request::receive(card, vec![0; 8]).tag(1))?;
    // Far more than can move while the reset is on its way.
    let memory = selvedge::Memory::new(LEN)?;
    for _ in 0..1000 {
        host.endpoint.post(Request::write(card, &range, memory.clone()))?;
        host.endpoint.post(Request::read(card, &range, memory.clone()))?;
    }
    let mut next = || host.endpoint.wait(None).expect("there is no timeout").status;
    assert_eq!([next(), next(), next()], [Ok(()); 3]);

    bench.reset()?;
    let rest: Vec<_> = (3..2001).map(|_| next()).skip_while(Result::is_ok).collect();
    assert!(rest.len() > 50, "the transfers had nearly ended");
    assert!(rest.iter().all(|&it| it == Err(ErrorKind::PeerLost(Loss::HungUp))), "{rest:?}");
    assert_eq!(host.endpoint.next_loss().map(|lost| lost.peer), Some(card));

    let stale = host.endpoint.write(card, key, 0, &[1]).map_err(|error| error.kind());
    assert_eq!(stale, Err(ErrorKind::UnknownKey));
    host.check_card()
}

/// A process that takes all the room on the card, says so, and waits to be killed.
pub fn hoarder(bench: &Bench, link: Link) -> Result<()> {
    let mut host = Host::new(bench, link)?;
    (0..SCHEDULES).try_for_each(|_| host.region(8).map(drop))?;
    println!("full");
    host.endpoint.wait(None);
    Ok(())
}

pub fn a_dead_host_frees_what_it_held(bench: &Bench, link: Link) -> Result<()> {
    let mut hoarder = Remote::start(bench, "hoarder", link)?;
    assert_eq!(hoarder.hear()?, "full");
    assert_eq!(Host::new(bench, link)?.region(8), Err(Error::Refused(Refusal::NoRoom)));
    drop(hoarder);
    bench.await_log("is freed", SCHEDULES)?;
    let mut host = Host::new(bench, link)?;
    Ok((0..SCHEDULES).try_for_each(|_| host.region(8).map(drop))?)
}

/// More of them than the card has peers, connections, regions or counters.
pub fn hosts_come_and_go_for_ever(bench: &Bench, link: Link) -> Result<()> {
    (0..120).try_for_each(|_| Host::new(bench, link)?.check_card())
}

pub fn stray_messages_hold_nothing_on_the_card(bench: &Bench, link: Link) -> Result<()> {
    for _ in 0..CONNECTIONS + 2 {
        let mut host = Host::new(bench, link)?;
        host.endpoint.send(host.card, 1, b"tagged")?;
        host.endpoint.call(Request::send(host.card, vec![0; 1000]))?.result()?;
        host.check_card()?;
    }
    // Nor do they use up the credit that a living host needs for its requests.
    let mut host = Host::new(bench, link)?;
    (0..1000).try_for_each(|_| host.endpoint.send(host.card, 1, &[]))?;
    host.check_card()?;
    bench.await_log("dropped messages", CONNECTIONS)
}

pub fn a_wrong_key_is_refused(bench: &Bench, link: Link) -> Result<()> {
    let mut stranger = Host::with(bench, link, &bench.card(), &[("key", "a guess")])?;
    assert_eq!(kind(stranger.region(8)), Some(ErrorKind::Unreachable(Loss::Refused)));
    bench.await_log("Refused", 1)?;
    Host::new(bench, link)?.check_card()
}

pub fn a_host_too_many_is_refused_until_another_leaves(bench: &Bench, link: Link) -> Result<()> {
    // Any answer shows that a host is connected.
    let ask = |host: &mut Host| kind(host.region(u32::MAX));
    let mut hosts = Vec::new();
    for _ in 0..if link == Link::Window { MAX_LANES } else { CONNECTIONS } {
        let mut host = Host::new(bench, link)?;
        assert_eq!(ask(&mut host), None);
        hosts.push(Shared::with_progress_thread(host.endpoint)?);
    }
    let refusal = Some(ErrorKind::Unreachable(Loss::TooManyPeers));
    assert_eq!(ask(&mut Host::new(bench, link)?), refusal);
    hosts.pop();
    Host::new(bench, link)?.check_card()
}

pub fn nonsense_in_the_window_is_logged_and_survived(bench: &Bench, link: Link) -> Result<()> {
    let mut host = Host::new(bench, link)?;
    host.region(8)?;
    host.endpoint.post(Request::receive(host.card, vec![0; 8]))?;

    let window = File::options().read(true).write(true).open(bench.window().expect("a window"))?;
    // A PCI resource can be mapped, and not written.
    // SAFETY: only this test and the rig change the file, and neither changes its length.
    let mut window = unsafe { memmap2::MmapMut::map_mut(&window) }?;
    let header = window[..12].to_vec();
    fastrand::Rng::with_seed(1).fill(&mut window);

    let ended = host.endpoint.wait(None).expect("there is no timeout").status;
    assert!(matches!(ended, Err(ErrorKind::PeerLost(_))), "{ended:?}");
    bench.await_log("refused the call in lane", 1)?;
    bench.await_log("is freed", 1)?;
    // The card mends its header within a beat.
    while std::hint::black_box(&window)[..12] != header {
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    host.check_card()
}

pub fn nonsense_on_the_wire_is_logged_and_survived(bench: &Bench, link: Link) -> Result<()> {
    let mut host = Host::new(bench, link)?;
    let (key, socket) = (host.region(8)?, socket_to(bench.ethernet().address)?);
    for nth in 0..50 {
        for len in [0, 1, 31, 32, 184, 1400, 1401, 1472, 4000] {
            socket.send(&pattern(nth, len))?;
        }
        assert_eq!(host.endpoint.fetch_add(host.card, key, 0, 1)?, nth);
    }
    bench.await_log("Garbled", 1)
}

pub fn five_percent_loss_loses_and_repeats_nothing(bench: &Bench, link: Link) -> Result<()> {
    let relay = Relay::start(bench.ethernet().address, 5)?;
    let mut host = Host::with(bench, link, &relay.address.into(), &[("iface", "lo")])?;
    let (key, word) = (host.region(LEN as u32)?, host.region(8)?);
    let Host { endpoint, card } = &mut host;
    let group = Group::create(endpoint, *card, &[endpoint.address()], AtomicOp::Sum, 2000)?;
    for round in 0..5 {
        let mut back = vec![0; LEN];
        endpoint.write(*card, key, 0, &pattern(round, LEN))?;
        endpoint.read(*card, key, 0, &mut back)?;
        assert!(back == pattern(round, LEN));
        for nth in 0..30 {
            assert_eq!(endpoint.fetch_add(*card, word, 0, 1)?, 30 * round + nth);
        }
        let values: Vec<u64> = (round..round + 2000).collect();
        assert!(group.allreduce(endpoint, &values)? == values);
    }
    let dropped = relay.dropped.each_ref().map(|count| count.load(Ordering::Relaxed));
    assert!(dropped.iter().all(|&count| count > 20), "{dropped:?}");
    Ok(())
}
