//! `ulimit -n`, which bounds both the descriptors of a process and those that a user has in flight.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::time::Duration;

use selvedge::{Address, Endpoint, PeerId, Request};
use selvedge_networks::{PATIENCE, exchange, message, next};

use crate::apart::*;

fn use_up_descriptors() -> Vec<File> {
    limit(libc::RLIMIT_NOFILE, 128, 128);
    std::iter::from_fn(|| File::open("/dev/null").ok()).collect()
}

fn is_refused_for_lack_of_descriptors(transport: &str) {
    let story = || {
        let mut helper = Helper::start("full");
        let (address, mut endpoint) = (helper.address(), open(transport));
        greet(&mut endpoint, &address);
        let done = endpoint.wait(Some(PATIENCE / 3)).expect("the send hangs");
        let error = done.result().unwrap_err().to_string();
        assert!(error.contains("it is out of file descriptors"), "{error}");
        helper.say("free them");
        helper.hear();
        greet(&mut endpoint, &address);
        next(&mut endpoint).result().unwrap();
    };
    let told = with_helpers(story, |_| {
        let mut endpoint = open(transport);
        let hoard = use_up_descriptors();
        say(endpoint.address());
        let listener = std::thread::spawn(hear);
        while !listener.is_finished() {
            endpoint.wait(Some(Duration::from_millis(10)));
        }
        drop(hoard);
        say("freed");
        endpoint.wait(Some(PATIENCE));
    });
    assert_told_once(&told, &["must wait", "this process is out of file descriptors"]);
    assert_told_once(&told, &[": refused ", "this process is out of", "ulimit -n"]);
}

#[test]
fn both_sides_learn_that_a_shared_memory_listener_has_no_descriptors() {
    is_refused_for_lack_of_descriptors("shm");
}

#[test]
fn both_sides_learn_that_a_tcp_listener_has_no_descriptors() {
    is_refused_for_lack_of_descriptors("tcp");
}

#[test]
fn what_was_sent_before_the_refusal_arrives_and_further_receives_fail() {
    alone(|| {
        // A progress thread might accept the link while there are still descriptors.
        let (mut sender, mut receiver) = (open_by_hand("shm"), open_by_hand("shm"));
        let (to, from) =
            (sender.add_peer(&receiver.address()), receiver.add_peer(&sender.address()));
        let (to, from) = (to.unwrap(), from.unwrap());
        sender.send(to, 0, &message(0)).unwrap();
        let _hoard = use_up_descriptors();
        let mut receive = |from| {
            receiver.post(Request::receive(from, vec![0; 8]).tag(0)).unwrap();
            receiver.wait(Some(PATIENCE / 3)).expect("the receive hangs")
        };
        assert_eq!(receive(PeerId::ANY).bytes().unwrap(), message(0));
        let error = receive(from).result().unwrap_err().to_string();
        assert!(error.contains("this process is out of file descriptors"), "{error}");
    });
}

/// However few descriptors are left, from none to enough, each side's work ends.
#[test]
fn an_all_to_all_finishes_or_fails_whatever_is_left() {
    const RANKS: usize = 5;
    let story = || {
        let job = |spare: usize| {
            let mut ranks = [(); RANKS].map(|()| Helper::start(&spare.to_string()));
            let addresses = ranks.each_mut().map(Helper::hear).join(" ");
            ranks.iter_mut().for_each(|rank| rank.say(&addresses));
            ranks
        };
        for (spare, mut ranks) in [0, 1, 3, 4, 5, 6, 12].map(|spare| (spare, job(spare))) {
            let outcomes = ranks.each_mut().map(Helper::hear);
            let is_told = |it: &String| it == "done" || (spare < 12 && it.contains("descriptors"));
            assert!(outcomes.iter().all(is_told), "{spare} to spare: {outcomes:?}");
        }
    };
    with_helpers(story, |spare| {
        let mut endpoint = open("shm");
        let mut hoard = use_up_descriptors();
        hoard.truncate(hoard.len() - spare.parse::<usize>().unwrap());
        say(endpoint.address());
        let addresses: Vec<Address> = hear().split(' ').map(|it| it.parse().unwrap()).collect();
        let mut run = || {
            let own = endpoint.address();
            for address in addresses.iter().filter(|&address| *address != own) {
                let peer = endpoint.add_peer(address)?;
                endpoint.post(Request::send(peer, message(0)).level(selvedge::Level::Delivered))?;
            }
            (1..RANKS).try_for_each(|_| next(&mut endpoint).result())
        };
        say(run().map_or_else(|error| error.to_string(), |()| "done".into()));
        while endpoint.wait(Some(PATIENCE)).is_some() {}
    });
}

#[test]
fn the_soft_limit_is_raised_on_need_and_the_program_keeps_numbers_for_select() {
    let story = || {
        limit(libc::RLIMIT_NOFILE, 1024, 4096);
        let mut hub = open("shm,tcp");
        let _hoard: Vec<_> = (0..700).map(|_| File::open("/dev/null").unwrap()).collect();
        let mut crowds = ["shm", "tcp"].map(Helper::start);
        crowds.iter_mut().for_each(|crowd| crowd.say(hub.address()));
        for _ in 0..400 {
            hub.post(Request::receive(PeerId::ANY, vec![0; 8]).tag(u64::MAX)).unwrap();
            hub.wait(Some(PATIENCE / 3)).expect("a peer is kept out").result().unwrap();
        }
        assert!(File::open("/dev/null").unwrap().as_raw_fd() < libc::FD_SETSIZE as i32);
    };
    with_helpers(story, |transport| {
        limit(libc::RLIMIT_NOFILE, 4096, 4096);
        let hub = hear().parse().unwrap();
        let mut peers: Vec<_> = (0..200).map(|_| open(transport)).collect();
        for peer in &mut peers {
            greet(peer, &hub);
            next(peer).result().unwrap();
        }
        hear();
    });
}

/// Sends descriptors that nobody takes.
fn park_dials(busy: &[Address]) -> Endpoint {
    let mut endpoint = open("shm");
    for address in busy {
        let peer = endpoint.add_peer(address).unwrap();
        endpoint.post(Request::send(peer, message(0)).silent()).unwrap();
    }
    endpoint
}

fn become_ordinary(is_dumpable: bool) {
    limit(libc::RLIMIT_NOFILE, 64, 64);
    become_user(std::os::unix::process::parent_id(), is_dumpable);
}

fn become_user(story: u32, is_dumpable: bool) {
    // SAFETY: these calls take no pointers.
    unsafe {
        // A user of its own, so that no other test shares its count of descriptors in flight.
        let user = 1 << 20 | story;
        assert!(libc::geteuid() != 0 || libc::setuid(user) == 0);
        libc::prctl(libc::PR_SET_DUMPABLE, libc::c_ulong::from(is_dumpable));
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong);
    }
}

/// Runs `pair` while the user has more descriptors in flight than its other processes may add to.
fn with_dials_parked(pair: impl FnOnce(), member: impl FnOnce(&str)) -> String {
    let story = || {
        become_user(std::process::id(), true);
        let mut busy: Vec<_> = (0..10).map(|_| open_by_hand("shm")).collect();
        let addresses = Vec::from_iter(busy.iter().map(|it| it.address().to_string())).join(" ");
        let mut diallers = [(); 8].map(|()| Helper::start("dialler"));
        for dialler in &mut diallers {
            dialler.say(&addresses);
            dialler.hear();
        }
        pair();
        diallers.iter_mut().for_each(|dialler| dialler.say("go on"));
        busy.iter_mut().for_each(|it| {
            (0..8).for_each(|_| _ = it.post(Request::receive(PeerId::ANY, vec![0; 8])))
        });
        let mut left = 80;
        while left > 0 {
            let done = busy.iter_mut().filter_map(|it| it.wait(Some(Duration::from_millis(1))));
            left -= done.inspect(|done| assert_eq!(done.bytes().unwrap(), message(0))).count();
        }
    };
    with_helpers(story, |role| {
        if role != "dialler" {
            return member(role);
        }
        // Room for all the dials, even beside another test's that runs as the same user.
        limit(libc::RLIMIT_NOFILE, 256, 256);
        become_user(std::os::unix::process::parent_id(), true);
        let busy: Vec<Address> = hear().split(' ').map(|it| it.parse().unwrap()).collect();
        let mut endpoint = park_dials(&busy);
        say("parked");
        hear();
        endpoint.wait(Some(PATIENCE));
    })
}

#[test]
fn a_pair_connects_while_its_users_dials_are_parked_at_busy_peers() {
    let pair = || {
        for roles in [["first", "second"], ["first", "first"]] {
            let mut pair = roles.map(Helper::start);
            let [one, other] = pair.each_mut().map(Helper::hear);
            pair[0].say(other);
            pair[1].say(one);
            pair.into_iter().for_each(Helper::finish);
        }
    };
    with_dials_parked(pair, |role| {
        become_ordinary(true);
        let mut endpoint = open("shm");
        say(endpoint.address());
        let address = hear().parse().unwrap();
        if role == "second" {
            endpoint.receive(PeerId::ANY, u64::MAX, &mut [0; 8]).unwrap();
        }
        let peer = greet(&mut endpoint, &address);
        endpoint.wait(Some(PATIENCE / 3)).expect("it cannot connect").result().unwrap();
        if role == "first" {
            endpoint.receive(peer, u64::MAX, &mut [0; 8]).unwrap();
        }
        exchange(&mut endpoint, peer, 0..8);
    });
}

#[test]
fn a_process_that_cannot_get_round_parked_dials_does_not_blame_its_peer() {
    let told = with_dials_parked(
        || Helper::start("hidden").finish(),
        |_| {
            become_ordinary(false);
            let (mut sender, mut receiver) = (open("shm"), open("shm"));
            greet(&mut sender, &receiver.address());
            for _ in 0..70 {
                receiver.progress();
                assert!(sender.wait(Some(Duration::from_millis(100))).is_none());
            }
            assert!(sender.dump().contains("the peer is not at fault"), "{}", sender.dump());
        },
    );
    assert_told_once(&told, &["work has waited", "not at fault", "ulimit -n"]);
}
