//! Shared memory between root and another user.

use std::time::Duration;

use selvedge::{Endpoint, Level, PeerId, Request};
use selvedge_networks::{PATIENCE, config};

/// Far more than fits in a link's shared memory.
const LONG: usize = 32 << 20;

/// Changes this thread's user alone, which the C library's wrapper would not.
fn act_as(user: libc::uid_t) {
    let same = libc::uid_t::MAX;
    // SAFETY: no memory is passed.
    assert_eq!(unsafe { libc::syscall(libc::SYS_setresuid, same, user, same) }, 0);
}

/// A direct copy would end the receive while the sender does nothing.
#[test]
fn root_never_reaches_into_another_users_process() {
    let settings = [("transports", "shm"), ("progress_thread", "off")];
    let open = || Endpoint::with_config(&config(&settings)).unwrap();
    let (mut root, mut sender) = (open(), open());
    let peer = sender.add_peer(&root.address()).unwrap();
    act_as(65534);
    sender.post(Request::send(peer, vec![0]).tag(1).level(Level::Delivered)).unwrap();
    act_as(0);
    let drive = |first: &mut Endpoint, other: &mut Endpoint| {
        (0..PATIENCE.as_millis()).find_map(|_| {
            other.progress();
            first.wait(Some(Duration::from_millis(1)))
        })
    };
    drive(&mut sender, &mut root).unwrap().result().unwrap();
    root.post(Request::receive(PeerId::ANY, vec![0; LONG])).unwrap();
    sender.post(Request::send(peer, vec![7; LONG])).unwrap();
    sender.progress();
    assert!(root.wait(Some(Duration::from_secs(1))).is_none());
    let done = drive(&mut root, &mut sender).unwrap();
    assert!(done.buffer.unwrap().into_vec().unwrap() == vec![7; LONG]);
}
