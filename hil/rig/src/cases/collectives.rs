//! Barriers and allreduces that the card runs.

use std::os::fd::{AsFd, AsRawFd};
use std::time::{Duration, Instant};

use anyhow::Result;
use selvedge::offload::{Error, Group, Stop, Ticket};
use selvedge::{AtomicOp, Completion, Endpoint};

use super::host::{Host, Remote};
use crate::bench::{Bench, Link};

/// More than one atomic's worth.
const COUNT: u32 = 100;
const ROUNDS: u64 = 20;

fn values(rank: u64, round: u64) -> Vec<u64> {
    (0..u64::from(COUNT)).map(|nth| (nth + round) << (16 * rank)).collect()
}

/// Sleeps on the descriptor until a completion comes. Returns it, and how often it woke.
fn sleep_for_completion(endpoint: &mut Endpoint) -> (Completion, u32) {
    for wakes in 0.. {
        if let Some(done) = endpoint.poll() {
            return (done, wakes);
        }
        if endpoint.try_wait() {
            let fd = endpoint.as_fd().as_raw_fd();
            // SAFETY: one valid entry is passed.
            unsafe {
                libc::poll(&mut libc::pollfd { fd, events: libc::POLLIN, revents: 0 }, 1, -1)
            };
        }
    }
    unreachable!("the test's time limit comes first")
}

/// A process that says its address, hears its rank and the ticket, and says what it got.
pub fn member(bench: &Bench, link: Link) -> Result<()> {
    let Host { mut endpoint, card } = Host::new(bench, link)?;
    println!("{}", endpoint.address());
    let line = std::io::stdin().lines().next().expect("the test has gone")?;
    let bytes: Vec<u8> = line.split(' ').map(str::parse).collect::<Result<_, _>>()?;
    let (rank, ticket) = (bytes[0].into(), Ticket::try_from(&bytes[1..])?);
    let group = Group::<u64>::join(card, &ticket)?;

    group.start_barrier(&mut endpoint)?;
    println!("arrived");
    let (start, (done, wakes)) = (Instant::now(), sleep_for_completion(&mut endpoint));
    group.finish(&done)?;
    println!("{wakes} {}", start.elapsed().as_millis());
    for round in 0..ROUNDS {
        group.start_allreduce(&mut endpoint, &values(rank, round))?;
        println!("{:?}", group.finish(&sleep_for_completion(&mut endpoint).0)?);
    }
    Ok(group.barrier(&mut endpoint)?)
}

/// The members use Ethernet, but for the last, which uses `link`, as the group's creator does.
pub fn four_sleeping_hosts_meet_and_reduce(bench: &Bench, link: Link) -> Result<()> {
    const LATE: Duration = Duration::from_millis(400);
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

    for (rank, member) in members.iter_mut().enumerate() {
        if rank == 3 {
            std::thread::sleep(LATE);
        }
        member.say(&format!("{rank} {ticket}"))?;
        assert_eq!(member.hear()?, "arrived");
    }
    for (rank, member) in members.iter_mut().enumerate() {
        let heard: Vec<u128> =
            member.hear()?.split(' ').map(str::parse).collect::<Result<_, _>>()?;
        let (wakes, waited) = (heard[0], heard[1]);
        // One that polled would have gone round thousands of times. Keep-alives cause a few.
        assert!(rank == 3 || (2..50 + waited / 20).contains(&wakes), "{wakes} in {waited} ms");
        assert!(rank > 0 || waited >= LATE.as_millis() / 4, "it left before the last had arrived");
    }
    for round in 0..ROUNDS {
        let sums: Vec<u64> = values(0, round).iter().map(|it| it * 0x0001_0001_0001_0001).collect();
        for member in &mut members {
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
