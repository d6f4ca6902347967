//! Barriers and allreduces that the card runs.

use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::time::{ClockId, clock_gettime};
use selvedge::offload::{Error, Group, Stop, Ticket};
use selvedge::{AtomicOp, Completion, Endpoint};

use super::host::{Host, Remote};
use crate::bench::{Bench, Link};

/// More than one atomic's worth.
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
    let hear = || std::io::stdin().lines().next().expect("the test has gone");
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
