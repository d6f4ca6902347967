//! Several domains in one process, and in its forked children.

use std::thread;
use std::time::Duration;

use selvedge::{
    Atomic, AtomicOp, Config, Datatype, Endpoint, ErrorKind, Inject, Memory, PeerId, Range,
    Registration, Request, Rights,
};

fn open(transport: &str) -> Endpoint {
    let config = Config::default().with("transports", transport).unwrap();
    Endpoint::with_config(&config.with("iface", "lo").unwrap()).unwrap()
}

#[test]
fn a_handle_of_another_domain_names_nothing() {
    let [mut one, mut other] = [(); 2].map(|()| open("shm"));
    let [(peer, counter, region, op), _] = [&mut one, &mut other].map(|endpoint| {
        let peer = endpoint.add_peer(&endpoint.address()).unwrap();
        // Connected, so that the common case is tried too.
        endpoint.send(peer, 1, b"hello").unwrap();
        let how = Registration::new(Rights::READ);
        let (region, _) = endpoint.register(vec![0; 8], how).unwrap();
        let op = endpoint.post(Request::receive(peer, vec![0; 8])).unwrap();
        (peer, endpoint.open_counter().unwrap(), region, op)
    });
    assert_eq!(other.send(peer, 1, b"astray").unwrap_err().kind(), ErrorKind::UnknownPeer);
    let refused = other.post(Request::receive(peer, vec![0; 8])).unwrap_err();
    assert_eq!(refused.error, ErrorKind::UnknownPeer);
    assert!(other.remove_peer(peer).is_err());
    assert!(other.counts(counter).is_err());
    assert!(other.remove_region(region).is_err());
    assert!(other.cancel(op).is_err());
    assert!(other.close_endpoint(one.id()).is_err());
}

#[test]
fn two_domains_lose_no_sum_on_an_element_that_the_cpu_has_no_atomic_for() {
    const SUMS: u32 = 60_000;
    // The second straddles two words, as a C `float complex` may.
    for (datatype, offset) in [(Datatype::ComplexF64, 8), (Datatype::ComplexF32, 4)] {
        let (memory, half) = (Memory::new(64).unwrap(), datatype.size() / 2);
        let bytes_of = |value: u32| match half {
            8 => f64::from(value).to_le_bytes().repeat(2),
            _ => (value as f32).to_le_bytes().repeat(2),
        };
        let add = || {
            let mut endpoint = open("shm");
            let own = endpoint.add_peer(&endpoint.address()).unwrap();
            let how = Registration::new(Rights::all());
            let (_, key) = endpoint.register(memory.clone(), how).unwrap();
            let range = [Range { key, address: offset as u64, len: 2 * half as u64 }];
            let (sum, one) = (Atomic { op: AtomicOp::Sum, datatype, fetch: false }, bytes_of(1));
            for _ in 0..SUMS {
                let done = endpoint.call(Request::atomic(own, sum, &range, Inject(&one)));
                done.unwrap().result().unwrap();
            }
        };
        thread::scope(|scope| drop([scope.spawn(add), scope.spawn(add)]));
        let mut total = vec![0; 2 * half];
        memory.read(offset, &mut total);
        assert_eq!(total, bytes_of(2 * SUMS), "{datatype:?}");
    }
}

/// Runs `body` in a forked child, and asserts that it returns true in time.
fn assert_in_child(body: impl FnOnce() -> bool) {
    // SAFETY: the child leaves by `_exit`, and the parent waits for it by its id.
    unsafe {
        let child = libc::fork();
        assert!(child >= 0);
        if child == 0 {
            libc::alarm(30);
            let passed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(body));
            libc::_exit(i32::from(!passed.unwrap_or(false)));
        }
        let mut status = 0;
        assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
    }
}

#[test]
fn a_forked_child_gets_errors_from_what_it_inherited_and_the_parent_goes_on() {
    for transport in ["shm", "tcp", "udp"] {
        let mut inherited = Some(open(transport));
        let endpoint = inherited.as_mut().unwrap();
        let own = endpoint.add_peer(&endpoint.address()).unwrap();
        endpoint.send(own, 1, b"before").unwrap();
        let pending = endpoint.post(Request::receive(own, vec![0; 8]).tag(2)).unwrap();
        assert_in_child(|| {
            let mut endpoint = inherited.take().unwrap();
            let says_why = |error: selvedge::Error| error.to_string().contains("forked child");
            let id = endpoint.id();
            endpoint.send(own, 1, b"child").is_err_and(says_why)
                && endpoint.receive(PeerId::ANY, 1, &mut [0; 8]).is_err_and(says_why)
                && endpoint.wait_for(pending).is_err_and(says_why)
                && endpoint.remove_peer(own).is_err_and(says_why)
                && !endpoint.progress().worked
                && !endpoint.try_wait()
                && endpoint.wait(None).is_none()
                && !endpoint.dump().is_empty()
                && endpoint.close_endpoint(id).is_ok()
        });
        let endpoint = inherited.as_mut().unwrap();
        endpoint.send(own, 2, b"after").unwrap();
        let done = endpoint.wait(Some(Duration::from_secs(60))).unwrap();
        assert_eq!(done.bytes(), Some(&b"after"[..]), "{transport}");
    }
}
