//! What the library's threads and a forked child inherit, and must not disturb.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use selvedge::{AsyncEndpoint, Memory, PeerId, Request, Shared};
use selvedge_networks::{PATIENCE, message, serve_until};

use crate::apart::*;

/// Runs `action` in a forked child, which must end well and soon.
fn in_child(action: impl FnOnce()) {
    // SAFETY: the child ends with `_exit`, and `status` is a valid place.
    unsafe {
        let (child, mut status) = (libc::fork(), 0);
        if child == 0 {
            libc::alarm(10);
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(action));
            libc::_exit(outcome.is_err().into());
        }
        assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
    }
}

fn poll_once<T>(future: impl Future<Output = T>) -> T {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(value) => value,
        Poll::Pending => panic!("nothing would ever wake it"),
    }
}

#[test]
fn no_thread_of_the_library_takes_a_signal_that_the_program_blocks_later() {
    alone(|| {
        let _shared = Shared::with_progress_thread(open("shm")).unwrap();
        let _driven = AsyncEndpoint::on_thread(open("shm")).unwrap();
        let masks = || {
            let threads = std::fs::read_dir("/proc/self/task").unwrap().flatten();
            let states = threads.flat_map(|it| std::fs::read_to_string(it.path().join("status")));
            let mask = |status: String| {
                let mask = status.lines().find_map(|line| line.strip_prefix("SigBlk:\t"));
                u64::from_str_radix(mask.unwrap(), 16).unwrap()
            };
            states.filter(|status| status.starts_with("Name:\tselvedge\n")).map(mask).collect()
        };
        // A thread names itself when it first runs.
        let named = std::iter::repeat_with(masks).find(|masks: &Vec<u64>| masks.len() == 2);
        let signals = [libc::SIGINT, libc::SIGTERM, libc::SIGUSR1, libc::SIGCHLD, libc::SIGRTMAX()];
        let wanted = signals.iter().fold(0, |mask, signal| mask | 1 << (signal - 1));
        assert!(named.unwrap().iter().all(|mask| mask & wanted == wanted));
        let own = std::fs::read_to_string("/proc/thread-self/status").unwrap();
        assert!(own.contains("SigBlk:\t0000000000000000"), "{own}");
    });
}

#[test]
fn a_child_reads_shareable_memory_and_changes_only_its_own_copy() {
    alone(|| {
        let mut memory = Some(Memory::shareable(1 << 20).unwrap());
        memory.as_ref().unwrap().write_u64(4096, 7);
        in_child(|| {
            let memory = memory.take().unwrap();
            assert_eq!(memory.read_u64(4096), 7);
            memory.write_u64(4096, 8);
            in_child(|| assert_eq!(memory.read_u64(4096), 8));
            // A peer must get the child's bytes, not the file's.
            let (mut near, mut far) = (open("shm"), open("shm"));
            let peer = greet(&mut near, &far.address());
            complete(&mut near, &mut far).result().unwrap();
            near.post(Request::send(peer, memory.slice(..)).silent()).unwrap();
            far.post(Request::receive(PeerId::ANY, vec![0; 1 << 20])).unwrap();
            assert_eq!(complete(&mut far, &mut near).bytes().unwrap()[4096], 8);
        });
        assert_eq!(memory.unwrap().read_u64(4096), 7);
    });
}

#[test]
fn a_child_uses_and_drops_endpoints_whose_threads_were_busy_and_the_parent_goes_on() {
    alone(|| {
        // Their threads never sleep, so most forks find their locks taken.
        let busy = || {
            let mut config = settings("shm,tcp");
            config.spin = PATIENCE;
            selvedge::Endpoint::with_config(&config).unwrap()
        };
        let mut peer = open("shm");
        let (address, done) = (peer.address(), AtomicBool::new(false));
        let mut shared = Some(Shared::with_progress_thread(busy()).unwrap());
        let mut driven = Some(AsyncEndpoint::on_thread(busy()).unwrap());
        let to = driven.as_ref().unwrap().add_peer(&address).unwrap();
        let mut pending = driven.as_ref().unwrap().post(Request::receive(to, vec![0; 8])).ok();
        std::thread::scope(|scope| {
            scope.spawn(|| serve_until(&mut peer, &done));
            let forks = std::panic::AssertUnwindSafe(|| {
                (0..20).for_each(|round| {
                    let (own, peer) = (shared.as_ref().unwrap(), &address);
                    let from = greet(&mut own.lock(), peer);
                    own.wait_until(Some(PATIENCE), |it| it.poll()).unwrap().result().unwrap();
                    std::thread::sleep(Duration::from_millis(3));
                    in_child(|| {
                        let (shared, driven) = (shared.take().unwrap(), driven.take().unwrap());
                        let pending = pending.take().unwrap();
                        if round % 2 == 0 {
                            shared.lock().post(Request::send(from, message(0))).unwrap_err();
                            assert!(shared.wait_until(None, |it| it.poll()).is_none());
                            poll_once(driven.send(to, 0, message(0))).unwrap_err();
                            poll_once(pending).result().unwrap_err();
                            poll_once(driven.next_completion()).result().unwrap_err();
                            assert_eq!(poll_once(driven.next_loss()).peer, PeerId::ANY);
                            poll_once(driven.flush());
                        }
                    });
                })
            });
            let outcome = std::panic::catch_unwind(forks);
            done.store(true, Ordering::Relaxed);
            outcome.unwrap();
        });
        greet(&mut peer, &driven.unwrap().address());
        selvedge_networks::next(&mut peer).result().unwrap();
    });
}
