//! Descriptors to sleep on, inside the program's own `epoll` sets. Linux nests at most five.

use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::time::{Duration, Instant};

use selvedge::{Config, Endpoint, PeerId, Request, Shared};

const TRANSPORTS: [&str; 4] = ["shm", "tcp", "udp", "shm,tcp,udp"];
const PATIENCE: Duration = Duration::from_secs(60);

/// The program's sets, each inside the next.
struct Nest(Vec<OwnedFd>);

fn add(set: &OwnedFd, member: impl AsFd) {
    let mut event = libc::epoll_event { events: libc::EPOLLIN as u32, u64: 0 };
    let (set, member) = (set.as_raw_fd(), member.as_fd().as_raw_fd());
    // SAFETY: the event outlives the call.
    let status = unsafe { libc::epoll_ctl(set, libc::EPOLL_CTL_ADD, member, &mut event) };
    assert_eq!(status, 0, "{}", std::io::Error::last_os_error());
}

fn is_readable(descriptor: impl AsFd, within: Duration) -> bool {
    let fd = descriptor.as_fd().as_raw_fd();
    let mut entry = libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
    // SAFETY: the entry outlives the call.
    unsafe { libc::poll(&mut entry, 1, within.as_millis() as i32) == 1 }
}

impl Nest {
    fn new(levels: usize, members: impl IntoIterator<Item = impl AsFd>) -> Self {
        // SAFETY: the call returns a new descriptor.
        let create = |_| unsafe { OwnedFd::from_raw_fd(libc::epoll_create1(libc::EPOLL_CLOEXEC)) };
        let sets: Vec<_> = (0..levels).map(create).collect();
        members.into_iter().for_each(|member| add(&sets[0], member));
        sets.windows(2).for_each(|pair| add(&pair[1], &pair[0]));
        Self(sets)
    }

    fn is_readable(&self, within: Duration) -> bool {
        is_readable(self.0.last().unwrap(), within)
    }
}

fn open(transports: &str) -> Endpoint {
    let config = Config::default().with("transports", transports).unwrap();
    Endpoint::with_config(&config.with("iface", "lo").unwrap()).unwrap()
}

#[track_caller]
fn eventually(mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE);
    }
}

#[test]
fn an_endpoint_four_sets_deep_is_woken_by_a_new_peer_and_its_message() {
    for transports in TRANSPORTS {
        let (mut near, mut far) = (open(transports), open(transports));
        let nest = Nest::new(4, [&near]);
        near.post(Request::receive(PeerId::ANY, vec![0; 8]).tag(0)).unwrap();
        eventually(|| near.try_wait() && !nest.is_readable(Duration::from_millis(20)));
        let peer = far.add_peer(&near.address()).unwrap();
        far.inject(peer, 0, b"hello").unwrap();
        // It makes progress only when the outermost set says so.
        eventually(|| {
            far.progress();
            let mut done = None;
            if nest.is_readable(Duration::from_millis(1)) {
                while done.is_none() && !near.try_wait() {
                    done = near.poll();
                }
            }
            done.is_some_and(|done| done.bytes().unwrap().starts_with(b"hello"))
        });
    }
}

#[test]
fn each_of_hundreds_of_watchers_three_sets_deep_is_woken_by_a_peer() {
    for transports in TRANSPORTS {
        let (near, mut far) = (Shared::new(open(transports)), open(transports));
        let watchers: Vec<_> = (0..300).map(|_| near.watcher().unwrap()).collect();
        let nest = Nest::new(3, &watchers);
        let peer = far.add_peer(&near.lock().address()).unwrap();
        // The first round finds a listener, and the others a link.
        for _ in 0..3 {
            near.lock().post(Request::receive(PeerId::ANY, vec![0; 8]).tag(0)).unwrap();
            eventually(|| {
                far.progress();
                watchers.iter().all(|watcher| near.try_wait(watcher, |_| false))
                    && !nest.is_readable(Duration::from_millis(20))
            });
            far.inject(peer, 0, b"hello").unwrap();
            eventually(|| {
                far.progress();
                nest.is_readable(Duration::from_millis(1))
            });
            assert!(watchers.iter().all(|watcher| is_readable(watcher, PATIENCE)));
            eventually(|| {
                far.progress();
                near.lock().poll().is_some()
            });
        }
    }
}
