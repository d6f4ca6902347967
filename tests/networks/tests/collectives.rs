//! Groups through the safe API, on real transports, with members that sleep, compute and die.

use std::sync::Barrier;
use std::time::Duration;

use selvedge::Collective::*;
use selvedge::ReduceOp::{Max, Sum};
use selvedge::{Address, Endpoint, ErrorKind, GroupId, Misuse, Object, PeerId, Request, bf16};
use selvedge_networks::helper::{Helper, hear, say, with_helpers};
use selvedge_networks::{PATIENCE, config};

fn open(settings: &[(&str, &str)]) -> Endpoint {
    Endpoint::with_config(&config(settings).with("iface", "lo").unwrap()).unwrap()
}

/// Runs `part` on a thread for each member. One whose transports lack `shm` is a host by itself.
fn job(
    transports: &[&str],
    more: &[(&str, &str)],
    part: impl Fn(&mut Endpoint, GroupId, usize) + Sync,
) {
    let mut endpoints =
        Vec::from_iter(transports.iter().map(|it| open(&[&[("transports", *it)], more].concat())));
    let members = Vec::from_iter(endpoints.iter().map(Endpoint::address));
    std::thread::scope(|scope| {
        for (rank, endpoint) in endpoints.drain(..).enumerate() {
            let (members, part, mut endpoint) = (&members, &part, endpoint);
            scope.spawn(move || {
                let group = endpoint.open_group(1, members).unwrap();
                part(&mut endpoint, group, rank);
            });
        }
    });
}

fn mixed(size: usize) -> Vec<&'static str> {
    Vec::from_iter((0..size).map(|rank| if rank % 3 == 1 { "tcp" } else { "shm,tcp" }))
}

fn check_all(endpoint: &mut Endpoint, group: GroupId, [rank, size]: [usize; 2], block: usize) {
    let value = |from: usize, at: usize| (from * 1000 + at % 997) as u64;
    let sum = |at| (0..size).map(|from| value(from, at)).sum::<u64>();
    let array = |of: &dyn Fn(usize) -> u64| Vec::from_iter((0..size * block).map(of));
    let (own, root) = (array(&|at| value(rank, at)), size / 2);
    let mut in_place = |what| {
        let mut data = own.clone();
        endpoint.collective(group, what, &mut data).map(|()| data).unwrap()
    };
    assert!(in_place(Broadcast(root as u32)) == array(&|at| value(root, at)));
    assert!(in_place(Allreduce(Sum)) == array(&sum));
    assert!(
        in_place(Reduce(Max, root as u32))
            == array(&|at| value(if rank == root { size - 1 } else { rank }, at))
    );
    assert!(in_place(Allgather) == array(&|at| value(at / block, at)));
    assert!(in_place(AllToAll) == array(&|at| value(at / block, rank * block + at % block)));
    let mut part = vec![0; block];
    endpoint.collective_into(group, ReduceScatter(Sum), &own, &mut part).unwrap();
    assert!(part == array(&sum)[rank * block..][..block]);
}

#[test]
fn every_collective_is_right_on_1_to_17_members() {
    for size in 1..=17 {
        let layout = if size % 2 == 0 || size == 5 { mixed(size) } else { vec!["shm"; size] };
        job(&layout, &[], |endpoint, group, rank| {
            [0, 1, 301]
                .into_iter()
                .for_each(|block| check_all(endpoint, group, [rank, size], block));
            let mut ones = [bf16::ONE; 70];
            endpoint.collective(group, Allreduce(Sum), &mut ones).unwrap();
            assert_eq!(ones, [bf16::from_f32(size as f32); 70]);
        });
    }
}

#[test]
fn arrays_of_several_segments_are_right() {
    for layout in [vec!["shm"; 2], vec!["shm"; 3], mixed(4), vec!["udp"; 3]] {
        job(&layout, &[], |it, group, rank| check_all(it, group, [rank, layout.len()], 100_003));
    }
}

#[test]
fn members_that_sleep_are_woken_with_or_without_the_progress_thread() {
    for thread in ["on", "off"] {
        job(&mixed(4), &[("spin", "0"), ("progress_thread", thread)], |endpoint, group, rank| {
            for round in 0..60 {
                std::thread::sleep(Duration::from_millis(u64::from(round % 4 == rank)));
                let ticket =
                    endpoint.post_collective(group, Allreduce(Sum), vec![round as u64]).unwrap();
                let (status, sums) =
                    endpoint.wait_collective(&ticket, Some(PATIENCE)).expect("it hangs");
                assert_eq!((status, sums[0]), (Ok(()), 4 * round as u64));
            }
        });
    }
}

#[test]
fn posted_collectives_go_on_while_a_member_makes_no_calls() {
    let all_have_ended = Barrier::new(3);
    job(&mixed(3), &[], |endpoint, group, rank| {
        let tickets = [1, 300_000]
            .map(|len| endpoint.post_collective(group, Allreduce(Sum), vec![1.5f32; len]).unwrap());
        let mut take = || {
            for (ticket, len) in tickets.iter().zip([1, 300_000]).rev() {
                let (status, sums) =
                    endpoint.wait_collective(ticket, Some(PATIENCE)).expect("it hangs");
                assert!(status.is_ok() && sums == vec![4.5; len]);
            }
        };
        (rank != 0).then(&mut take);
        all_have_ended.wait();
        (rank == 0).then(take);
    });
}

#[test]
fn no_receive_of_the_programs_takes_a_groups_message() {
    job(&["tcp"; 2], &[], |endpoint, group, rank| {
        endpoint.post(Request::receive(PeerId::ANY, vec![0; 64]).ignore(u64::MAX)).unwrap();
        endpoint.post(Request::receive(PeerId::ANY, vec![0; 64])).unwrap();
        check_all(endpoint, group, [rank, 2], 1);
        assert!(endpoint.poll().is_none());
    });
}

#[test]
fn groups_come_and_go_and_leave_nothing() {
    let mut endpoints = [(); 3].map(|()| open(&[("transports", "shm")]));
    let members = endpoints.each_ref().map(Endpoint::address);
    std::thread::scope(|scope| {
        for endpoint in &mut endpoints {
            scope.spawn(|| {
                for _ in 0..200 {
                    let group = endpoint.open_group(1, &members).unwrap();
                    endpoint.barrier(group).unwrap();
                    endpoint.close_group(group).unwrap();
                    assert_eq!(
                        endpoint.barrier(group).unwrap_err().kind(),
                        ErrorKind::StaleHandle(Object::Group)
                    );
                }
                assert!(endpoint.usage().slots < 20, "{}", endpoint.dump());
            });
        }
    });
}

#[test]
fn only_the_wait_for_a_late_member_is_pending() {
    for transport in ["shm", "tcp"] {
        let has_looked = Barrier::new(2);
        job(&[transport; 2], &[], |endpoint, group, rank| {
            endpoint.barrier(group).unwrap();
            if rank == 1 {
                has_looked.wait();
                endpoint.barrier(group).unwrap();
            } else {
                let ticket = endpoint
                    .post_collective(group, selvedge::Collective::Barrier, vec![0u8])
                    .unwrap();
                let is_named = (0..1000).any(|_| {
                    let patience = Some(Duration::from_millis(20));
                    assert!(endpoint.wait_collective(&ticket, patience).is_none());
                    Vec::from_iter(endpoint.pending().map(|it| it.waits_for))
                        == [selvedge::Awaited::Member(1)]
                });
                has_looked.wait();
                endpoint.wait_collective(&ticket, None).unwrap().0.unwrap();
                assert!(is_named && endpoint.pending().count() == 0, "{}", endpoint.dump());
            }
            has_looked.wait();
        });
    }
}

#[test]
fn a_member_that_gives_up_or_disagrees_is_named_and_the_id_is_spent() {
    let all_have_failed = Barrier::new(4);
    job(&mixed(4), &[], |endpoint, group, rank| {
        endpoint.barrier(group).unwrap();
        all_have_failed.wait();
        if rank == 2 {
            endpoint.cancel_group(group).unwrap();
            // The others learn of it with no further call here.
            all_have_failed.wait();
        }
        let error = endpoint.barrier(group).unwrap_err();
        if rank != 2 {
            all_have_failed.wait();
        }
        assert!(
            error.kind() == ErrorKind::Cancelled && error.to_string().contains("member 2"),
            "{error}"
        );
        assert_eq!(endpoint.group_failure(group).map(|it| it.member), Some(2));
        endpoint.close_group(group).unwrap();
        let alone = [endpoint.address()];
        assert_eq!(
            endpoint.open_group(1, &alone).unwrap_err().kind(),
            ErrorKind::Busy(Object::Group)
        );
        all_have_failed.wait();
    });
    job(&mixed(4), &[], |endpoint, group, rank| {
        let error =
            endpoint.collective(group, Allreduce(Sum), &mut vec![0u8; 1 + rank / 3]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid(Misuse::Mismatch));
        all_have_failed.wait();
    });
}

#[test]
fn bad_arguments_are_refused_and_leave_the_group_whole() {
    job(&["shm"; 2], &[], |endpoint, group, _| {
        let kind = |outcome: selvedge::Result<()>| outcome.unwrap_err().kind();
        assert_eq!(
            kind(endpoint.collective(group, Allgather, &mut [0u8; 3])),
            ErrorKind::Invalid(Misuse::Arrays)
        );
        assert_eq!(
            kind(endpoint.collective(group, Broadcast(2), &mut [0u8])),
            ErrorKind::Invalid(Misuse::Rank)
        );
        let (error, array) = endpoint
            .post_collective(group, Allreduce(selvedge::ReduceOp::BitOr), vec![1.0f32])
            .unwrap_err();
        assert_eq!((error.kind(), array), (ErrorKind::Unsupported, vec![1.0]));
        assert!(
            endpoint.open_group(2, &[]).unwrap_err().to_string().contains("not among the members")
        );
        endpoint.barrier(group).unwrap();
    });
}

/// Members in processes of their own, whose role is their transports and then what else they do.
fn processes(roles: &[&str], story: impl FnOnce(Vec<Helper>)) -> String {
    let story = || {
        let mut members = Vec::from_iter(roles.iter().map(|role| Helper::start(role)));
        let addresses = Vec::from_iter(members.iter_mut().map(Helper::hear)).join(" ");
        members.iter_mut().for_each(|member| member.say(&addresses));
        story(members);
    };
    with_helpers(story, |role| {
        let (transports, part) = role.split_once(' ').unwrap();
        let mut endpoint = open(&[("transports", transports)]);
        if part == "limited" {
            let limit = libc::rlimit { rlim_cur: 64 << 10, rlim_max: 64 << 10 };
            // SAFETY: `limit` is valid for the call.
            assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_FSIZE, &limit) }, 0);
        }
        say(endpoint.address());
        let members: Vec<Address> = hear().split(' ').map(|it| it.parse().unwrap()).collect();
        let group = endpoint.open_group(1, &members).unwrap();
        let mut sum = || {
            let mut ones = [1u32; 1000];
            endpoint
                .collective(group, Allreduce(Sum), &mut ones)
                .map(|()| assert_eq!(ones, [members.len() as u32; 1000]))
        };
        sum().unwrap();
        say("formed");
        if part == "goes on" {
            say(std::iter::repeat_with(sum).find_map(Result::err).unwrap());
            hear();
        }
    })
}

#[test]
fn a_death_at_any_moment_fails_the_others_and_is_named() {
    let roles =
        ["shm,tcp goes on", "tcp goes on", "shm,tcp goes on", "shm,tcp goes on", "tcp goes on"];
    let story = |first: Vec<Helper>| {
        let mut members = first;
        for dead in 0..roles.len() {
            members.iter_mut().for_each(|member| assert_eq!(member.hear(), "formed"));
            drop(members.remove(dead));
            for told in members.iter_mut().map(Helper::hear) {
                assert!(told.contains(&format!("(member {dead}, ")), "{told}");
            }
            members = Vec::from_iter(roles.iter().map(|role| Helper::start(role)));
            let addresses = Vec::from_iter(members.iter_mut().map(Helper::hear)).join(" ");
            members.iter_mut().for_each(|member| member.say(&addresses));
        }
    };
    processes(&roles, story);
}

#[test]
fn members_that_cannot_make_a_board_use_messages_and_leave_in_silence() {
    let told = processes(&["shm limited", "shm free", "shm free"], |members| {
        members.into_iter().for_each(Helper::finish)
    });
    assert_eq!(told, "");
}
