//! `ulimit -v` and `ulimit -f`, which both bound shared memory.

use selvedge::{Buffer, Config, Endpoint, Kind, Limits, Memory, PeerId, Request};
use selvedge_networks::{PATIENCE, Traffic, config, exchange, message, next};

use crate::apart::*;

/// Maps all the address space that is left, having left the heap some room first.
fn use_up_address_space() {
    // SAFETY: these calls take no pointers, and the mappings are never used.
    unsafe {
        libc::mallopt(libc::M_MMAP_MAX, 0);
        libc::mallopt(libc::M_TRIM_THRESHOLD, i32::MAX);
        drop(std::hint::black_box(vec![1u8; 16 << 20]));
        limit(libc::RLIMIT_AS, 16 << 30, 16 << 30);
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        for len in (12..34).rev().map(|bits| 1 << bits) {
            while libc::mmap(std::ptr::null_mut(), len, 0, flags, -1, 0) != libc::MAP_FAILED {}
        }
    }
}

fn payload(nth: u64, len: usize) -> Vec<u8> {
    message(8 * nth + 7)[..len].to_vec()
}

fn receive(endpoint: &mut Endpoint, tag: u64, len: usize) -> PeerId {
    endpoint.post(Request::receive(PeerId::ANY, vec![0; len]).tag(tag)).unwrap();
    let done = next(endpoint).checked().unwrap();
    assert!(done.bytes().unwrap() == payload(tag, len), "message {tag} changed");
    done.peer
}

#[test]
fn a_process_out_of_address_space_exchanges_messages_with_old_peers_and_new() {
    let story = || {
        let mut helper = Helper::start("cramped");
        let (address, mut peers) = (helper.address(), [(); 3].map(|()| open("shm")));
        greet(&mut peers[0], &address);
        next(&mut peers[0]).result().unwrap();
        helper.hear();
        for (tag, nth) in (0..12).zip((0..3).cycle()) {
            let (from, memory) = (&mut peers[nth], Memory::shareable(90_000).unwrap());
            let (to, len) =
                (from.add_peer(&address).unwrap(), if tag < 9 { 16 << 10 } else { 90_000 });
            memory.write(0, &payload(tag, len));
            from.call(Request::send(to, memory.slice(..len)).tag(tag)).unwrap().result().unwrap();
            receive(from, tag, len);
        }
        helper.finish();
    };
    with_helpers(story, |_| {
        let mut endpoint = open("shm");
        say(endpoint.address());
        endpoint.receive(PeerId::ANY, u64::MAX, &mut [0; 8]).unwrap();
        use_up_address_space();
        say("full");
        for tag in 0..12 {
            let len = if tag < 9 { 16 << 10 } else { 90_000 };
            let peer = receive(&mut endpoint, tag, len);
            endpoint.send(peer, tag, &payload(tag, len)).unwrap();
        }
    });
}

#[test]
fn a_message_that_cannot_be_mapped_at_all_waits_and_says_so_though_its_sender_has_gone() {
    let told = alone(|| {
        let (mut sender, mut receiver) = (open("shm"), open_by_hand("shm"));
        let peer = greet(&mut sender, &receiver.address());
        complete(&mut sender, &mut receiver).result().unwrap();
        sender.post(Request::send(peer, payload(1, 1000)).tag(1)).unwrap();
        next(&mut sender).result().unwrap();
        drop(sender);
        receiver.post(Request::receive(PeerId::ANY, vec![0; 1000]).tag(1)).unwrap();
        limit(libc::RLIMIT_AS, 1 << 20, u64::MAX);
        assert!(receiver.wait(Some(std::time::Duration::from_millis(300))).is_none());
        limit(libc::RLIMIT_AS, u64::MAX, u64::MAX);
        let done = receiver.wait(Some(PATIENCE / 9)).expect("the message is lost");
        assert!(done.bytes().unwrap() == payload(1, 1000));
    });
    assert_told_once(&told, &["must wait", "ulimit -v"]);
}

#[test]
fn a_small_file_size_limit_only_slows_a_process_down() {
    let story = || {
        for (bytes, transport) in [(1 << 20, "shm"), (0, "tcp")] {
            let (mut helper, mut endpoint) = (Helper::start(&bytes.to_string()), open("shm,tcp"));
            helper.say(endpoint.address());
            let peer = endpoint.add_peer(&helper.address()).unwrap();
            exchange(&mut endpoint, peer, 0..8);
            assert_eq!(endpoint.route(peer).unwrap().transport, transport);
            let mut traffic = Traffic::default();
            traffic.expect(&mut endpoint, peer, 15..16);
            traffic.succeed(&mut endpoint);
            helper.finish();
        }
    };
    with_helpers(story, |bytes| {
        limit(libc::RLIMIT_FSIZE, bytes.parse().unwrap(), bytes.parse().unwrap());
        let mut endpoint = open("shm,tcp");
        say(endpoint.address());
        let peer = endpoint.add_peer(&hear().parse().unwrap()).unwrap();
        exchange(&mut endpoint, peer, 0..8);
        let (memory, bytes) = (Memory::shareable(4 << 20).unwrap(), message(15));
        memory.write(0, &bytes);
        let buffer: Buffer = memory.slice(..bytes.len());
        endpoint.call(Request::send(peer, buffer).tag(15)).unwrap().result().unwrap();
    });
}

fn defaults() -> Config {
    config(&[("iface", "lo")])
}

#[test]
fn sixty_four_endpoints_open_under_8_gib_and_each_talks_to_every_other() {
    let told = alone(|| {
        limit(libc::RLIMIT_AS, 8 << 30, 8 << 30);
        let mut all: Vec<_> =
            (0..64).map(|_| Endpoint::with_config(&defaults()).unwrap()).collect();
        let addresses: Vec<_> = all.iter().map(Endpoint::address).collect();
        let mut left = 0;
        for (own, endpoint) in all.iter_mut().enumerate() {
            for (other, address) in addresses.iter().enumerate().filter(|it| it.0 != own) {
                let peer = endpoint.add_peer(address).unwrap();
                // Neighbours exchange long messages, and the rest short ones.
                let len = if own ^ other == 1 { 90_000 } else { 8 };
                endpoint
                    .post(
                        Request::send(peer, payload(own as u64, 8).repeat(len / 8)).tag(own as u64),
                    )
                    .unwrap();
                endpoint.post(Request::receive(peer, vec![0; len]).tag(other as u64)).unwrap();
                left += 2;
            }
        }
        let expected: Vec<_> = (0..64).map(|nth| payload(nth, 8)).collect();
        // The process's alarm ends a hang.
        while left > 0 {
            for done in all.iter_mut().filter_map(Endpoint::poll) {
                let done = done.checked().unwrap();
                let mut words = done.bytes().unwrap().chunks(8);
                assert!(
                    done.kind == Kind::Send || words.all(|it| it == expected[done.tag as usize])
                );
                left -= 1;
            }
        }
        let sizes = |nth: usize| (all[nth].limits().sends, all[nth].limits().connections);
        let (first, last) = (sizes(0), sizes(63));
        assert!(first.0 > last.0 && last.0 >= 4096 && last.1 >= 64, "{first:?} and {last:?}");
        let _left_to_the_program = std::hint::black_box(Vec::<u8>::with_capacity(3 << 30));
        drop(all);
        assert_eq!(Endpoint::with_config(&defaults()).unwrap().limits().sends, first.0);
    });
    assert!(!told.contains("cannot be reserved"), "{told}");
}

#[test]
fn a_pool_that_is_set_even_to_its_default_keeps_its_size_or_is_refused_with_the_limit() {
    alone(|| {
        limit(libc::RLIMIT_AS, 2 << 30, 2 << 30);
        let given = defaults().with("unexpected", &Limits::HOST.unexpected.to_string()).unwrap();
        let limits = *Endpoint::with_config(&given).unwrap().limits();
        assert_eq!(limits.unexpected, Limits::HOST.unexpected);
        assert!(limits.sends < Limits::HOST.sends);
        let refusal =
            Endpoint::with_config(&defaults().with("sends", "100M").unwrap()).unwrap_err();
        assert!(
            refusal.to_string().contains("`ulimit -v` allows this process 2097152 KiB"),
            "{refusal}"
        );
    });
}
