//! Barriers and allreduces that the card runs.

use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::time::{ClockId, clock_gettime};
use selvedge::offload::{Error, Group, Stop, Ticket};
use selvedge::{AtomicOp, Completion, Endpoint};

use super::host::{Host, Remote, hear};
use crate::bench::{Bench, Link};

const COUNT: u32 = 100;
const ROUNDS: u64 = 20;
/// How long the last member keeps the others waiting.
const LATE: Duration = Duration::from_millis(400);

fn values(rank: u64, round: u64) -> Vec<u64> {
    (0..u64::from(COUNT)).map(|nth| (nth + round) << (16 * rank)).collect()
}

/// Sleeps on the descriptor until a completion comes. It prints a line as it first lies down, and
/// then how often it slept, the milliseconds that it waited, and those that it used the processor.
fn sleep_for_completion(endpoint: &mut Endpoint) -> Completion {
    let (start, used, mut sleeps) = (Instant::now(), processor_time(), 0);
    loop {
        if let Some(done) = endpoint.poll() {
            let (waited, used) = (start.elapsed(), processor_time() - used);
            if sleeps == 0 {
                println!("arrived");
            }
            println!("{sleeps} {} {}", waited.as_millis(), used.as_millis());
            return done;
        }
        if endpoint.try_wait() {
            if sleeps == 0 {
                println!("arrived");
            }
            poll(&mut [PollFd::new(endpoint, PollFlags::IN)], None).expect("no signal comes");
            sleeps += 1;
        }
    }
}

fn processor_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().expect("it is not negative")
}

/// A process that says its address, hears its rank and the ticket, and says what it got.
pub fn member(bench: &Bench, link: Link) -> Result<()> {
    let Host { mut endpoint, card } = Host::new(bench, link)?;
    println!("{}", endpoint.address());
    let bytes: Vec<u8> = hear()?.split(' ').map(str::parse).collect::<Result<_, _>>()?;
    let (rank, ticket) = (bytes[0].into(), Ticket::try_from(&bytes[1..])?);
    let group = Group::<u64>::join(card, &ticket)?;

    group.start_barrier(&mut endpoint)?;
    group.finish(&sleep_for_completion(&mut endpoint))?;
    for round in 0..ROUNDS {
        // The test holds one member back from the first round.
        if round == 0 {
            hear()?;
        }
        group.start_allreduce(&mut endpoint, &values(rank, round))?;
        println!("{:?}", group.finish(&sleep_for_completion(&mut endpoint))?);
    }
    Ok(group.barrier(&mut endpoint)?)
}

/// Tells each member `line` of its rank, so that it arrives, and checks that the others sleep until
/// `last` has.
fn meet(
    members: &mut [Remote],
    links: &[Link],
    last: usize,
    line: impl Fn(usize) -> String,
) -> Result<()> {
    let early = (0..members.len()).filter(|&rank| rank != last);
    for rank in early.clone().chain([last]) {
        if rank == last {
            std::thread::sleep(LATE);
        }
        members[rank].say(&line(rank))?;
        assert_eq!(members[rank].hear()?, "arrived");
    }
    for rank in early {
        let line = members[rank].hear()?;
        let heard: Vec<u128> = line.split(' ').map(str::parse).collect::<Result<_, _>>()?;
        let (sleeps, waited, used) = (heard[0], heard[1], heard[2]);
        assert!(waited >= LATE.as_millis(), "{rank} left before the last had arrived: {line}");
        // One that polled would have gone round thousands of times. Keep-alives cause a few.
        let slept = (1..50 + waited / 20).contains(&sleeps) && used < waited / 10;
        assert!(slept || links[rank] == Link::Window, "{rank} stayed awake: {line}");
    }
    members[last].hear().map(drop)
}

/// The members use Ethernet, but for the last, which uses `link`, as the group's creator does.
pub fn four_sleeping_hosts_meet_and_reduce(bench: &Bench, link: Link) -> Result<()> {
    let links = [Link::Ethernet, Link::Ethernet, Link::Ethernet, link];
    let mut members = Vec::new();
    let mut addresses = Vec::new();
    for link in links {
        let mut member = Remote::start(bench, "member", link)?;
        addresses.push(member.hear()?.parse()?);
        members.push(member);
    }
    let Host { mut endpoint, card } = Host::new(bench, link)?;
    let group = Group::<u64>::create(&mut endpoint, card, &addresses, AtomicOp::Sum, COUNT)?;
    let ticket = group.ticket().map(|byte| byte.to_string()).join(" ");
    // The creator only has to stay alive.
    let _creator = selvedge::Shared::with_progress_thread(endpoint)?;

    // Each of the four waits in at least one of these.
    meet(&mut members, &links, 3, |rank| format!("{rank} {ticket}"))?;
    meet(&mut members, &links, 0, |_| "reduce".into())?;
    for round in 0..ROUNDS {
        let sums: Vec<u64> = values(0, round).iter().map(|it| it * 0x0001_0001_0001_0001).collect();
        for member in &mut members {
            // In later rounds nobody is late, so nobody need sleep.
            if round > 0 {
                assert_eq!(member.hear()?, "arrived");
                member.hear()?;
            }
            assert_eq!(member.hear()?, format!("{sums:?}"));
        }
    }
    bench.await_log("is freed", 1)
}

pub fn the_program_of_the_manual_runs(bench: &Bench, link: Link) -> Result<()> {
    mod program {
        include!("manual.rs");

        pub fn run([mut first, mut second]: [super::Host; 2]) -> Result<[Vec<f64>; 2], Error> {
            let members = [first.endpoint.address(), second.endpoint.address()];
            let group = create(&mut first.endpoint, first.card, &members)?;
            let ticket = group.ticket();
            let other =
                std::thread::spawn(move || add_up(&mut second.endpoint, second.card, &ticket));
            group.barrier(&mut first.endpoint)?;
            let own = group.allreduce(&mut first.endpoint, &[2.0; 100])?;
            Ok([own, other.join().expect("it does not panic")?])
        }
    }
    assert!(include_str!("../../../../docs/offload.md").contains(include_str!("manual.rs")));
    assert_eq!(program::run([Host::new(bench, link)?, Host::new(bench, link)?])?, [[3.0; 100]; 2]);
    Ok(())
}

pub fn a_member_that_leaves_fails_the_others(bench: &Bench, link: Link) -> Result<()> {
    let (mut host, mut leaver) = (Host::new(bench, link)?, Host::new(bench, link)?);
    let members = [host.endpoint.address(), leaver.endpoint.address()];
    let group = Group::<f64>::create(&mut host.endpoint, host.card, &members, AtomicOp::Min, 1)?;
    assert!(Group::<u64>::join(leaver.card, &group.ticket()).is_err());
    let other = Group::<f64>::join(leaver.card, &group.ticket())?;

    let first = group.start_allreduce(&mut host.endpoint, &[2.5])?;
    assert_eq!(other.allreduce(&mut leaver.endpoint, &[4.0])?, [2.5]);
    assert_eq!(group.finish(&host.endpoint.wait_for(first)?)?, [2.5]);

    let second = group.start_barrier(&mut host.endpoint)?;
    drop(leaver);
    let stopped = group.finish(&host.endpoint.wait_for(second)?);
    assert_eq!(stopped, Err(Error::Stopped(Stop::MemberLost(1))));
    assert!(group.barrier(&mut host.endpoint).is_err());
    group.close(&mut host.endpoint)?;
    host.check_card()
}

pub fn closing_fails_the_others_and_a_stranger_is_turned_away(
    bench: &Bench,
    link: Link,
) -> Result<()> {
    let [mut host, mut leaver, mut stranger] =
        [Host::new(bench, link)?, Host::new(bench, link)?, Host::new(bench, link)?];
    let members = [host.endpoint.address(), leaver.endpoint.address()];
    let group = Group::<f64>::create(&mut host.endpoint, host.card, &members, AtomicOp::Min, 1)?;
    let turned =
        Group::<f64>::join(stranger.card, &group.ticket())?.barrier(&mut stranger.endpoint);
    assert_eq!(turned, Err(Error::Stopped(Stop::NoGroup)));

    let other = Group::<f64>::join(leaver.card, &group.ticket())?;
    let last = other.start_barrier(&mut leaver.endpoint)?;
    other.close(&mut leaver.endpoint)?;
    group.barrier(&mut host.endpoint)?;
    leaver.endpoint.wait_for(last)?.result()?;
    for _ in 0..2 {
        assert_eq!(group.barrier(&mut host.endpoint), Err(Error::Stopped(Stop::MemberLost(1))));
    }
    group.close(&mut host.endpoint)?;
    for member in [&mut host, &mut leaver] {
        member.check_card()?;
        assert_eq!(member.endpoint.usage().unexpected, 0, "a notice is left over");
    }
    Ok(())
}

/// Two hosts on the first card, and one on the second. The first is their creator.
fn three_on_two_cards(bench: &Bench, link: Link, count: u32) -> Result<Vec<(Host, Group<f32>)>> {
    let mut hosts =
        [Host::new(bench, link)?, Host::new(bench, link)?, Host::new(&bench.of_card(1), link)?];
    let members = hosts.each_ref().map(|host| host.endpoint.address());
    let Host { endpoint, card } = &mut hosts[0];
    let cards =
        [(*card, &members[..2]), (endpoint.add_peer(&bench.of_card(1).card())?, &members[2..])];
    let created = Group::create_among(endpoint, &cards, AtomicOp::Sum, count)?;
    let (ticket, mut created) = (created.ticket(), Some(created));
    let join = |host: Host| {
        Ok((created.take().map_or_else(|| Group::join(host.card, &ticket), Ok)?, host))
    };
    hosts.into_iter().map(join).map(|it: Result<_>| it.map(|(group, host)| (host, group))).collect()
}

pub fn sums_on_two_cards_are_the_same_in_every_order_of_arrival(
    bench: &Bench,
    link: Link,
) -> Result<()> {
    const COUNT: usize = 3001;
    let values =
        |rank: usize| Vec::from_iter((0..COUNT).map(|nth| [1e8_f32, 1.0, -1e8][(nth + rank) % 3]));
    let expected =
        Vec::from_iter((0..COUNT).map(|nth| values(0)[nth] + values(1)[nth] + values(2)[nth]));
    let mut members = three_on_two_cards(bench, link, COUNT as u32)?;
    for order in [[0, 1, 2], [2, 1, 0], [1, 2, 0], [0, 2, 1]] {
        let mut started = Vec::new();
        for rank in order {
            let (host, group) = &mut members[rank];
            started.push((rank, group.start_allreduce(&mut host.endpoint, &values(rank))?));
            std::thread::sleep(Duration::from_millis(20));
        }
        for (rank, op) in started {
            let (host, group) = &mut members[rank];
            assert!(group.finish(&host.endpoint.wait_for(op)?)? == expected, "{order:?}");
        }
    }
    // The creator ends the group as soon as it is through the last barrier.
    let started = [2, 1].map(|rank| {
        let (host, group) = &mut members[rank];
        group.start_barrier(&mut host.endpoint)
    });
    let (mut creator, group) = members.remove(0);
    group.barrier(&mut creator.endpoint)?;
    group.close(&mut creator.endpoint)?;
    for ((host, group), op) in members.iter_mut().rev().zip(started) {
        group.finish(&host.endpoint.wait_for(op?)?)?;
        assert!(matches!(group.barrier(&mut host.endpoint), Err(Error::Stopped(Stop::Unloaded))));
    }
    [0, 1].into_iter().try_for_each(|card| bench.of_card(card).await_log("is freed", 1))
}

pub fn a_lost_member_or_card_fails_the_group_on_the_other_card(
    bench: &Bench,
    link: Link,
) -> Result<()> {
    for why in [Stop::MemberLost(2), Stop::Mismatch, Stop::CardLost(1)] {
        let mut members = three_on_two_cards(bench, link, 1)?;
        let (mut far, group) = members.remove(2);
        match why {
            Stop::MemberLost(_) => drop(far),
            Stop::Mismatch => {
                group.start_allreduce(&mut far.endpoint, &[1.0])?;
                std::mem::forget(far);
            }
            _ => bench.of_card(1).reset()?,
        }
        let started = Vec::from_iter(
            members.iter_mut().map(|(host, it)| it.start_barrier(&mut host.endpoint)),
        );
        for ((host, group), op) in members.iter_mut().zip(started) {
            assert_eq!(group.finish(&host.endpoint.wait_for(op?)?), Err(Error::Stopped(why)));
        }
    }
    Ok(())
}

pub fn a_member_that_dies_before_its_first_call_fails_the_group(
    bench: &Bench,
    link: Link,
) -> Result<()> {
    for rank in 0..2 {
        let (mut host, mut doomed) =
            (Host::new(bench, link)?, Remote::start(bench, "member", Link::Ethernet)?);
        let mut members = [host.endpoint.address(); 2];
        members[rank] = doomed.hear()?.parse()?;
        drop(doomed);
        let group = Group::<u8>::create(&mut host.endpoint, host.card, &members, AtomicOp::Max, 1)?;
        for _ in 0..2 {
            assert_eq!(
                group.barrier(&mut host.endpoint),
                Err(Error::Stopped(Stop::MemberLost(rank as u8)))
            );
        }
        group.close(&mut host.endpoint)?;
    }
    Ok(())
}
