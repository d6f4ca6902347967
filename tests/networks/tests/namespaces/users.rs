//! Root and another user on one host.

use std::io::{Read, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::net::UnixListener;
use std::time::Duration;

use selvedge::{Endpoint, ErrorKind, Level, Loss, PeerId, Request};
use selvedge_networks::{PATIENCE, config, next};

use crate::rig::Host;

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

/// Does `work` as another user. Its sockets stay that user's.
fn as_nobody<T>(work: impl FnOnce() -> T) -> T {
    act_as(65534);
    let result = work();
    act_as(0);
    result
}

/// Sends from root to another user's server, or the other way round. Returns how that ended, and
/// whether the server got it.
fn visit(
    settings: &[(&str, &str)],
    well_known: &str,
    is_root_the_server: bool,
) -> (Result<(), ErrorKind>, bool) {
    let config = config(&[settings, &[("progress_thread", "off"), ("linger", "0")]].concat());
    let side =
        |is_root: bool, work: &mut dyn FnMut()| if is_root { work() } else { as_nobody(work) };
    Host::new().run(|| {
        let (address, mut server, mut client) = (well_known.parse().unwrap(), None, None);
        side(is_root_the_server, &mut || server = Endpoint::listen(&config, &address).ok());
        side(!is_root_the_server, &mut || client = Endpoint::with_config(&config).ok());
        let (mut server, mut client, mut done) = (server.unwrap(), client.unwrap(), None);
        let peer = client.add_peer(&address).unwrap();
        let send = || Request::send(peer, vec![1]).level(Level::Delivered);
        side(!is_root_the_server, &mut || _ = client.post(send()).unwrap());
        for _ in 0..PATIENCE.as_millis() {
            side(is_root_the_server, &mut || _ = server.wait(Some(Duration::from_millis(1))));
            side(!is_root_the_server, &mut || done = client.poll());
            if let Some(done) = done.take() {
                return (done.status, server.usage().unexpected > 0);
            }
        }
        panic!("the send never ended");
    })
}

#[test]
fn without_a_key_each_side_insists_on_its_own_user_and_with_one_admits_any() {
    let ways = [
        ("tcp", "127.0.0.1:7000"),
        ("tcp", "[::1]:7000"),
        ("udp", "127.0.0.1:7000"),
        ("shm,tcp", "127.0.0.1:7000"),
        ("shm", "name:users"),
    ];
    for ((transports, address), is_root) in
        ways.into_iter().flat_map(|way| [(way, true), (way, false)])
    {
        let refused = (Err(ErrorKind::Unreachable(Loss::Refused)), false);
        assert_eq!(visit(&[("transports", transports)], address, is_root), refused, "{transports}");
        let with_key = [("transports", transports), ("key", "users")];
        assert_eq!(visit(&with_key, address, is_root), (Ok(()), true), "{transports}");
    }
}

#[test]
fn another_user_who_takes_a_dead_endpoints_socket_gets_no_ring() {
    Host::new().run(|| {
        let config = config(&[("transports", "shm"), ("progress_thread", "off"), ("linger", "0")]);
        let dead = Endpoint::with_config(&config).unwrap().address();
        let name = format!("\0selvedge.{:016x}", dead.life().unwrap().id);
        let mut address = libc::sockaddr_un { sun_family: libc::AF_UNIX as _, sun_path: [0; 108] };
        address.sun_path.iter_mut().zip(name.bytes()).for_each(|(to, byte)| *to = byte as _);
        // SAFETY: the address is valid for the length given.
        let listener = as_nobody(|| unsafe {
            let fd = libc::socket(libc::AF_UNIX, libc::SOCK_SEQPACKET, 0);
            assert_eq!(libc::bind(fd, (&raw const address).cast(), 2 + name.len() as u32), 0);
            assert_eq!(libc::listen(fd, 1), 0);
            UnixListener::from_raw_fd(fd)
        });
        let mut sender = Endpoint::with_config(&config).unwrap();
        let peer = sender.add_peer(&dead).unwrap();
        sender.post(Request::send(peer, b"secret".to_vec())).unwrap();
        assert!(sender.wait(Some(Duration::from_millis(100))).is_none(), "the send completed");
        let (mut bytes, mut caller) = ([0u8; 256], listener.accept().unwrap().0);
        let mut part = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
        // SAFETY: zeroes are a valid message, and `part` outlives the call.
        let (len, flags) = unsafe {
            let mut message: libc::msghdr = std::mem::zeroed();
            (message.msg_iov, message.msg_iovlen) = (&mut part, 1);
            (libc::recvmsg(caller.as_raw_fd(), &mut message, 0), message.msg_flags)
        };
        assert_eq!((len, flags & libc::MSG_CTRUNC), (152, 0), "a file came with the greeting");
        // Its own greeting, passed off as the answer.
        bytes[6] += 1;
        caller.write_all(&bytes[..152]).unwrap();
        assert_eq!(next(&mut sender).status, Err(ErrorKind::Unreachable(Loss::Refused)));
        assert_eq!(caller.read(&mut bytes).unwrap(), 0);
    });
}
