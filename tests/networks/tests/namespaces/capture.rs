//! What a packet capture shows.

use std::fs::File;
use std::io::Read;
use std::os::fd::FromRawFd;

use selvedge::{Key, Protection, Range, Registration, Request, Rights};
use selvedge_networks::next;

use crate::rig::{both, pair, two_hosts};

crate::on_each_transport!(capture_holds_no_payload_tag_or_key_unless_the_network_is_trusted);

const PAYLOAD: &[u8] = b"what only the two of them may read";
const TAG: u64 = 0x5ec2_e77a_6123_4567;

/// Every packet of this thread's namespace, from now on.
fn tap() -> File {
    let all = (libc::ETH_P_ALL as u16).to_be().into();
    // SAFETY: the call returns a new descriptor.
    unsafe {
        let fd = libc::socket(libc::AF_PACKET, libc::SOCK_RAW | libc::SOCK_NONBLOCK, all);
        assert!(fd >= 0, "cannot capture: {}", std::io::Error::last_os_error());
        File::from_raw_fd(fd)
    }
}

fn capture_holds_no_payload_tag_or_key_unless_the_network_is_trusted(transport: &str) {
    for (trusted, protection) in
        [("none", Protection::Encrypted), ("10.0.1.0/24", Protection::Trusted)]
    {
        let hosts = two_hosts();
        let mut tap = hosts[0].run(tap);
        let mut nodes = pair(&hosts, &[("transports", transport), ("trusted", trusted)]);
        let region = Registration::new(Rights::all());
        let key: Key = nodes[1].endpoint.register(vec![0; 64], region).unwrap().1;
        both(nodes.each_mut(), |side, endpoint, peer| {
            if side == 0 {
                let range = [Range { key, address: 0, len: PAYLOAD.len() as u64 }];
                endpoint.post(Request::write(peer, &range, PAYLOAD.to_vec())).unwrap();
                next(endpoint).result().unwrap();
                endpoint.send(peer, TAG, PAYLOAD).unwrap();
            } else {
                endpoint.receive(peer, TAG, &mut [0; 64]).unwrap();
            }
            assert_eq!(endpoint.route(peer).unwrap().protection, protection);
        });
        let (mut capture, mut packet) = (Vec::<u8>::new(), [0; 2048]);
        while let Ok(len) = tap.read(&mut packet) {
            capture.extend(&packet[..len]);
        }
        let shows = |secret: &[u8]| capture.windows(secret.len()).any(|it| it == secret);
        let shown = [PAYLOAD, &TAG.to_le_bytes(), &key.0.to_le_bytes()].map(shows);
        assert_eq!(shown, [protection == Protection::Trusted; 3]);
        assert!(!nodes.iter().any(|node| shows(&node.endpoint.address().life().unwrap().token)));
    }
}
