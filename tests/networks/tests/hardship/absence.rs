//! Work moves while the program makes no calls, and the thread that moves it keeps out of the way.

use std::os::fd::{AsFd, AsRawFd};
use std::time::{Duration, Instant};

use selvedge::{
    Change, Endpoint, Key, Level, Memory, PeerId, Range, Registration, Request, Rights, Trigger,
};
use selvedge_networks::{PATIENCE, config, message, next};

use crate::apart::{Helper, alone, assert_told_once, hear, limit, say, with_helpers};

const TRANSPORTS: [&str; 3] = ["shm", "tcp", "udp"];
const LONG: usize = 16 << 20;
const MESSAGES: u64 = 300;

fn open(transport: &str) -> Endpoint {
    Endpoint::with_config(&config(&[("transports", transport), ("iface", "lo")])).unwrap()
}

/// Waits without a call to the library.
#[track_caller]
fn eventually(mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < PATIENCE / 3, "it never happened");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// One field of the progress thread's status, for each such thread.
fn of_threads(field: &str) -> Vec<String> {
    let tasks = std::fs::read_dir("/proc/self/task").unwrap();
    let all =
        tasks.filter_map(|task| std::fs::read_to_string(task.ok()?.path().join("status")).ok());
    let ours = all.filter(|status| status.starts_with("Name:\tselvedge-move"));
    ours.filter_map(|it| Some(it.lines().find_map(|line| line.strip_prefix(field))?.trim().into()))
        .collect()
}

/// Waits for a stretch in which the progress thread does not wake.
fn come_to_rest() {
    eventually(|| {
        let before = of_threads("voluntary_ctxt_switches:");
        std::thread::sleep(Duration::from_millis(300));
        before.len() == 1 && before == of_threads("voluntary_ctxt_switches:")
    });
}

fn is_readable(endpoint: &Endpoint) -> bool {
    let fd = endpoint.as_fd().as_raw_fd();
    let mut watch = libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
    // SAFETY: the entry outlives the call.
    unsafe { libc::poll(&mut watch, 1, 0) == 1 }
}

#[test]
fn first_messages_and_a_long_one_cross_while_both_programs_stay_out() {
    let long = || (0..LONG).map(|at| (at % 251) as u8 + 1).collect::<Vec<_>>();
    let story = || {
        for transport in TRANSPORTS {
            let (mut endpoint, mut helper) = (open(transport), Helper::start(transport));
            let (memory, mut found) = (Memory::new(LONG).unwrap(), vec![0; LONG]);
            endpoint.post(Request::receive(PeerId::ANY, memory.clone()).tag(MESSAGES)).unwrap();
            helper.say(endpoint.address());
            let expected = long();
            eventually(|| {
                memory.read(0, &mut found);
                found == expected
            });
            assert_eq!(next(&mut endpoint).len, LONG);
            let mut bytes = vec![0; 100_000];
            for number in 0..MESSAGES {
                let len = endpoint.receive(PeerId::ANY, number, &mut bytes).unwrap().len;
                assert_eq!(bytes[..len], message(number));
            }
            helper.say("done");
            helper.finish();
        }
    };
    with_helpers(story, |transport| {
        let mut endpoint = open(transport);
        let peer = endpoint.add_peer(&hear().parse().unwrap()).unwrap();
        for number in 0..MESSAGES {
            endpoint.post(Request::send(peer, message(number)).tag(number)).unwrap();
        }
        endpoint.post(Request::send(peer, long()).tag(MESSAGES)).unwrap();
        hear();
    });
}

#[test]
fn a_target_that_stays_out_accepts_serves_and_fires_triggers() {
    let story = || {
        for transport in TRANSPORTS {
            let (mut endpoint, mut helper) = (open(transport), Helper::start(transport));
            helper.say(endpoint.address());
            let peer = endpoint.add_peer(&helper.address()).unwrap();
            let key = Key(helper.hear().parse().unwrap());
            for count in 0..50 {
                assert_eq!(endpoint.fetch_add(peer, key, 0, 1).unwrap(), count);
                // Some find the thread awake, and some asleep.
                std::thread::sleep(Duration::from_micros(count * 20));
            }
            let (bytes, mut found) = (message(7), message(7));
            endpoint.write(peer, key, 8, &bytes).unwrap();
            found.fill(0);
            endpoint.read(peer, key, 8, &mut found).unwrap();
            assert_eq!(found, bytes);
            assert_eq!(endpoint.receive(peer, 9, &mut found).unwrap().len, 5);
            helper.say("done");
            helper.finish();
        }
    };
    with_helpers(story, |transport| {
        let mut endpoint = open(transport);
        let peer = endpoint.add_peer(&hear().parse().unwrap()).unwrap();
        let how = Registration::new(Rights::READ | Rights::WRITE);
        let (region, key) = endpoint.register(Memory::new(1 << 20).unwrap(), how).unwrap();
        let counter = endpoint.open_counter().unwrap();
        endpoint.count_region(region, counter).unwrap();
        let send = Request::send(peer, b"fired".to_vec()).tag(9);
        endpoint.post(send.after(Trigger::at(counter, 51))).unwrap();
        say(endpoint.address());
        say(key.0);
        hear();
    });
}

#[test]
fn a_target_whose_calls_make_no_progress_is_served_all_the_same() {
    for transport in TRANSPORTS {
        let (mut target, mut asker) = (open(transport), open(transport));
        let how = Registration::new(Rights::WRITE);
        let (memory, peer) = (Memory::new(8).unwrap(), asker.add_peer(&target.address()).unwrap());
        let key = target.register(memory.clone(), how).unwrap().1;
        let word = [Range { key, address: 0, len: 8 }];
        for round in 1..=50u64 {
            asker.post(Request::write(peer, &word, round.to_le_bytes().to_vec())).unwrap();
            let began = Instant::now();
            while memory.read_u64(0) != round {
                assert!(began.elapsed() < Duration::from_secs(5), "{transport}: it was not served");
                let receive = target.post(Request::receive(PeerId::ANY, vec![0])).unwrap();
                target.cancel(receive).unwrap();
                target.take_completion(receive).unwrap();
                std::thread::sleep(Duration::from_micros(20));
            }
        }
    }
}

#[test]
fn what_the_thread_has_done_keeps_a_promised_descriptor_readable_and_refuses_a_sleep() {
    alone(|| {
        for transport in TRANSPORTS {
            let (mut sleeper, mut sender) = (open(transport), open(transport));
            let peer = sender.add_peer(&sleeper.address()).unwrap();
            let counter = sleeper.open_counter().unwrap();
            let mut deliver = || {
                let send = Request::send(peer, vec![1]).level(Level::Matched);
                sender.call(send).unwrap().result().unwrap();
            };
            for _ in 0..4 {
                let receive = Request::receive(PeerId::ANY, vec![0]).raise(counter).silent();
                sleeper.post(receive).unwrap();
            }
            eventually(|| sleeper.try_wait());
            // The second comes while the alarm rings for the first.
            deliver();
            come_to_rest();
            deliver();
            come_to_rest();
            assert!(is_readable(&sleeper));
            assert_eq!(sleeper.read_counter(counter).unwrap().successes, 2);

            sleeper.change_counter(counter, Change::Set(0)).unwrap();
            deliver();
            assert!(!sleeper.try_wait(), "it would sleep through a change of its counter");
            deliver();
            assert!(sleeper.progress().worked);
            eventually(|| sleeper.try_wait() && !is_readable(&sleeper));
        }
    });
}

#[test]
fn one_thread_takes_no_signal_rests_when_idle_and_ends_with_the_last_endpoint() {
    alone(|| {
        let mut ends = TRANSPORTS.map(|transport| [open(transport), open(transport)]);
        for [first, second] in &mut ends {
            let peer = first.add_peer(&second.address()).unwrap();
            first.call(Request::send(peer, message(5)).level(Level::Delivered)).unwrap();
        }
        come_to_rest();
        let blocked = u64::from_str_radix(&of_threads("SigBlk:")[0], 16).unwrap();
        for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGALRM, libc::SIGCHLD, libc::SIGUSR1] {
            assert_ne!(blocked & 1 << (signal - 1), 0);
        }
        let waiter =
            std::thread::spawn(move || ends[0][0].wait(Some(Duration::from_secs(2))).is_none());
        come_to_rest();
        assert!(waiter.join().unwrap());
        eventually(|| of_threads("Pid:").is_empty());
    });
}

#[test]
fn a_forked_child_starts_a_thread_of_its_own() {
    alone(|| {
        let mut parent = open("shm");
        let address = parent.address();
        // SAFETY: the child ends with `_exit`, and `status` is a valid place.
        unsafe {
            let (child, mut status) = (libc::fork(), 0);
            if child == 0 {
                libc::alarm(60);
                drop(parent);
                let (mut own, memory) = (open("shm"), Memory::new(8).unwrap());
                let peer = own.add_peer(&address).unwrap();
                own.post(Request::receive(peer, memory.clone()).tag(2)).unwrap();
                own.inject(peer, 1, b"question").unwrap();
                eventually(|| memory.read_u64(0) == 42);
                libc::_exit(0);
            }
            let asker = parent.receive(PeerId::ANY, 1, &mut [0; 8]).unwrap().peer;
            parent.send(asker, 2, &42u64.to_le_bytes()).unwrap();
            assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
        }
    });
}

#[test]
fn a_thread_that_cannot_start_is_reported_once_and_one_that_is_turned_off_is_not() {
    let told = alone(|| {
        let off = config(&[("transports", "shm"), ("progress_thread", "off")]);
        let _quiet = Endpoint::with_config(&off).unwrap();
        assert_eq!(of_threads("Pid:"), [""; 0]);
        // SAFETY: plain calls. Root is exempt from the limit.
        assert!(unsafe { libc::geteuid() != 0 || libc::setuid(65534) == 0 });
        limit(libc::RLIMIT_NPROC as _, 1, 1);
        let (mut first, mut second) = (open("shm"), open("shm"));
        let peer = first.add_peer(&second.address()).unwrap();
        first.send(peer, 1, b"by hand").unwrap();
        assert_eq!(second.receive(PeerId::ANY, 1, &mut [0; 8]).unwrap().len, 7);
    });
    assert_told_once(&told, &["progress thread cannot start", "ulimit -u"]);
}

#[test]
fn with_no_thread_a_send_that_has_completed_needs_nothing_more_of_its_sender() {
    const SIZE: usize = 30_000;
    let open = |transport| {
        let settings = [("transports", transport), ("iface", "lo"), ("progress_thread", "off")];
        Endpoint::with_config(&config(&settings)).unwrap()
    };
    for transport in ["shm", "tcp"] {
        let (mut sender, mut receiver) = (open(transport), open(transport));
        let peer = sender.add_peer(&receiver.address()).unwrap();
        let (memory, mut pending, mut total) = (Memory::new(SIZE).unwrap(), 0, 0);
        // The windows grow from round to round, until the link is what stops the sender.
        for _ in 0..40 {
            for _ in pending..1000 {
                receiver.post(Request::receive(PeerId::ANY, memory.clone())).unwrap();
                sender.post(Request::send(peer, vec![7; SIZE])).unwrap();
            }
            let completed =
                std::iter::from_fn(|| sender.wait(Some(Duration::from_millis(5)))).count();
            for _ in 0..completed {
                assert_eq!(receiver.wait(Some(PATIENCE / 3)).expect("it waits").len, SIZE);
            }
            receiver.wait_until(Some(Duration::from_millis(2)), |_| None::<()>);
            (pending, total) = (1000 - completed, total + completed);
        }
        assert!(total > 100, "only {total} sends completed");
    }
}

#[test]
fn with_no_thread_a_send_that_is_counted_needs_nothing_more_of_its_sender() {
    let settings = [("transports", "tcp"), ("iface", "lo"), ("progress_thread", "off")];
    let (mut sender, mut receiver) =
        (Endpoint::with_config(&config(&settings)).unwrap(), open("tcp"));
    let (peer, counter) =
        (sender.add_peer(&receiver.address()).unwrap(), sender.open_counter().unwrap());
    sender.send(peer, 0, b"connect").unwrap();
    for _ in 0..4 {
        sender.post(Request::send(peer, vec![7; 8]).tag(1).raise(counter)).unwrap();
    }
    assert_eq!(sender.counts(counter).unwrap().successes, 4);
    for _ in 0..4 {
        receiver.post(Request::receive(PeerId::ANY, vec![0; 8]).tag(1)).unwrap();
        assert!(receiver.wait(Some(PATIENCE / 3)).is_some(), "it waits");
    }
}
