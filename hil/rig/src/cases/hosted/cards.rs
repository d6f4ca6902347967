//! Hosts that are joined only by their cards.

use anyhow::Result;
use selvedge::hosted::Endpoint as Hosted;
use selvedge::{Address, Collective, ErrorKind, Limit, Misuse, ReduceOp, Request};

use super::sealed;
use crate::bench::{Bench, Link};
use crate::cases::host::{Remote, hear, pattern};

/// Several segments, and not a whole number of them.
const COUNT: usize = 9001;

/// Sums of these depend on their order.
fn values(rank: usize) -> Vec<f32> {
    (0..COUNT).map(|nth| [1e8, 1.0, -1e8][(nth + rank) % 3] + nth as f32 / 7.0).collect()
}

/// A process with no network of its own. It hears its card, says its address, and hears them all.
pub fn lonely(bench: &Bench, _: Link) -> Result<()> {
    let config = sealed(&bench.of_card(hear()?.parse()?));
    crate::board::isolate()?;
    let mut hosted = Hosted::with_config(&config)?;
    println!("{}", hosted.address());
    let all: Vec<Address> = hear()?.split(' ').map(str::parse).collect::<Result<_, _>>()?;
    let (size, rank) =
        (all.len(), all.iter().position(|it| *it == hosted.address()).expect("a member"));
    let (next, last) = (hosted.add_peer(&all[(rank + 1) % size])?, (rank + size - 1) % size);
    for len in [0, 8, 1400, 5000, 70_001] {
        let from = hosted.add_peer(&all[last])?;
        let receive = hosted.post(Request::receive(from, vec![0; len]).tag(1))?;
        hosted.send(next, 1, &pattern((rank + len) as u64, len))?;
        assert!(
            hosted.wait_for(receive)?.checked()?.bytes()
                == Some(&pattern((last + len) as u64, len))
        );
    }

    let (group, mut sums) = (hosted.open_group(1, &all)?, values(rank));
    hosted.collective(group, Collective::Allreduce(ReduceOp::Sum), &mut sums)?;
    let in_order = (1..size)
        .fold(values(0), |sums, it| sums.iter().zip(values(it)).map(|(a, b)| a + b).collect());
    assert!(sums == in_order);
    let mut ranks = vec![rank as u16; size];
    hosted.collective(group, Collective::Allgather, &mut ranks)?;
    assert!(ranks.into_iter().eq(0..size as u16));
    println!("done");

    hear()?;
    let ticket =
        hosted.post_collective(group, Collective::Barrier, vec![0_u8; 0]).map_err(|it| it.0)?;
    let (status, _) = hosted.wait_collective(&ticket, None).expect("there is no timeout");
    println!(
        "{:?} {:?}",
        status.map_err(|it| it.kind()),
        hosted.group_failure(group).map(|it| it.member)
    );
    Ok(hosted.close_group(group)?)
}

/// Hosts on these cards do their work, and then the last one dies.
fn meet(bench: &Bench, link: Link, cards: &[usize]) -> Result<()> {
    let (mut hosts, mut addresses) = (Vec::new(), Vec::new());
    for card in cards {
        let mut host = Remote::start(bench, "lonely", link)?;
        host.say(&card.to_string())?;
        addresses.push(host.hear()?);
        hosts.push(host);
    }
    hosts.iter_mut().try_for_each(|host| host.say(&addresses.join(" ")))?;
    hosts.iter_mut().try_for_each(|host| host.hear().map(|line| assert_eq!(line, "done")))?;
    hosts.pop();
    hosts.iter_mut().try_for_each(|host| host.say("again"))?;
    for host in &mut hosts {
        // One that it had no link with finds nobody at its port.
        let (line, culprit) = (host.hear()?, format!("Some({})", cards.len() - 1));
        let causes = ["Err(PeerLost(HungUp))", "Err(Unreachable(Silent))"];
        assert!(causes.iter().any(|cause| line == format!("{cause} {culprit}")), "{line}");
    }
    Ok(())
}

pub fn two_hosts_exchange_messages_and_reduce_through_their_cards(
    bench: &Bench,
    link: Link,
) -> Result<()> {
    meet(bench, link, &[0, 1])
}

pub fn three_hosts_on_two_cards_get_the_same_sums(bench: &Bench, link: Link) -> Result<()> {
    meet(bench, link, &[0, 1, 0])
}

pub fn groups_are_refused_cancelled_and_used_again(bench: &Bench, _: Link) -> Result<()> {
    let (mut first, mut second) =
        (Hosted::with_config(&sealed(bench))?, Hosted::with_config(&sealed(bench))?);
    let (all, sum) = ([first.address(), second.address()], Collective::Allreduce(ReduceOp::Sum));
    let twice = first.open_group(1, &[all[0], all[1], all[1]]).map_err(|it| it.kind());
    assert_eq!(twice, Err(ErrorKind::Invalid(Misuse::Rank)));
    // More than the card has at once, and every other one fails.
    for id in 0..8 {
        let groups = [first.open_group(id, &all)?, second.open_group(id, &all)?];
        let ticket = first.post_collective(groups[0], sum, vec![1_u64; 600]).map_err(|it| it.0)?;
        if id % 2 == 1 {
            first.close_group(groups[0])?;
        }
        let mut array = vec![2_u64; 600];
        let status = second.collective(groups[1], sum, &mut array).map_err(|it| it.kind());
        let (own, sums) = first.wait_collective(&ticket, None).expect("there is no timeout");
        if id % 2 == 1 {
            // A member that already had all that it needed fails the next.
            let status = status.and_then(|()| {
                second.collective(groups[1], sum, &mut array).map_err(|it| it.kind())
            });
            assert_eq!([own.map_err(|it| it.kind()), status], [Err(ErrorKind::Cancelled); 2]);
        } else {
            assert!(own.is_ok() && status.is_ok() && sums == [3; 600] && array == sums);
            first.close_group(groups[0])?;
        }
        second.close_group(groups[1])?;
    }
    let refusal = (100..110).find_map(|id| first.open_group(id, &all).err()).map(|it| it.kind());
    assert_eq!(refusal, Some(ErrorKind::Exceeds(Limit::Groups)));
    Ok(())
}
