//! What bindings use: futures that their callers wait for, with no driver.

use std::pin::pin;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use selvedge::{
    AsyncEndpoint, Buffer, Collective, Element, Endpoint, ErrorKind, GroupId, Memory, Misuse,
    PeerId, ReduceOp, Request,
};

use crate::echo::{TRANSPORTS, config};

const AMPLE: Duration = Duration::from_secs(60);
const SUM: (Collective, Element) = (Collective::Allreduce(ReduceOp::Sum), Element::U64);

fn pair(transport: &str) -> [AsyncEndpoint; 2] {
    let open = |()| AsyncEndpoint::on_callers(Endpoint::with_config(&config(transport))?);
    [(); 2].map(|nothing| open(nothing).unwrap())
}

fn wait<F: Future>(endpoint: &AsyncEndpoint, future: F) -> F::Output {
    endpoint.block_on(pin!(future), Some(AMPLE)).expect("it ends")
}

fn group(members: &[AsyncEndpoint; 2]) -> [GroupId; 2] {
    let addresses = members.each_ref().map(AsyncEndpoint::address);
    members.each_ref().map(|it| it.with(|it| it.open_group(1, &addresses)).unwrap())
}

#[test]
fn threads_that_sleep_on_one_endpoint_each_get_their_own_message() {
    for transport in TRANSPORTS {
        let [near, far] = &pair(transport);
        let to_near = far.add_peer(&near.address()).unwrap();
        thread::scope(|scope| {
            for tag in 0..4 {
                scope.spawn(move || {
                    for round in 0..20 {
                        let message = wait(near, near.receive(PeerId::ANY, tag, vec![0; 2]));
                        assert_eq!(message.unwrap().bytes(), Some(&[tag as u8, round][..]));
                    }
                });
            }
            for (round, tag) in (0..20).flat_map(|round| (0..4).map(move |tag| (round, tag))) {
                thread::sleep(Duration::from_micros(150 * tag));
                wait(far, far.send(to_near, tag, vec![tag as u8, round])).unwrap();
            }
        });
    }
}

#[test]
fn a_withdrawn_receive_leaves_its_buffer_alone_and_hands_its_message_on() {
    for transport in TRANSPORTS {
        let [near, far] = &pair(transport);
        let (long, room) = (vec![7; 4 << 20], Memory::new(4 << 20).unwrap());
        let first = near.post(Request::receive(PeerId::ANY, room.clone()).tag(1).abortable());
        let to_near = far.add_peer(&near.address()).unwrap();
        let _long = far.post(Request::send(to_near, long.clone()).tag(1)).unwrap();
        // The first has matched once the message behind it is here.
        let _short = far.post(Request::send(to_near, vec![0]).tag(2)).unwrap();
        wait(near, near.receive(PeerId::ANY, 2, vec![0])).unwrap();

        near.withdraw(first.unwrap(), AMPLE);
        room.write(0, &vec![0; room.len()]);
        let again = wait(near, near.receive(PeerId::ANY, 1, vec![0; long.len()])).unwrap();
        assert!(again.bytes() == Some(&long[..]), "{transport}");
        assert_eq!(room.read_u64(room.len() - 8), 0, "{transport}");
    }
}

#[test]
fn a_collective_whose_future_is_dropped_goes_on_and_then_frees_its_buffers() {
    for transport in TRANSPORTS {
        let members @ [near, far] = &pair(transport);
        let (groups, sums) = (group(members), [(); 2].map(|()| Memory::new(8).unwrap()));
        let input: Arc<[u8]> = 40u64.to_le_bytes().into();
        sums[1].write_u64(0, 2);
        let given = Some(input.clone().into());
        drop(near.post_collective(groups[0], SUM, given, sums[0].clone().into()).unwrap());
        assert_eq!(Arc::strong_count(&input), 2);

        let barrier = (Collective::Barrier, Element::U8);
        let nothing = || Buffer::from(Vec::<u8>::new());
        let last = near.post_collective(groups[0], barrier, None, nothing()).unwrap();
        wait(far, far.post_collective(groups[1], SUM, None, sums[1].clone().into()).unwrap())
            .unwrap();
        wait(far, far.post_collective(groups[1], barrier, None, nothing()).unwrap()).unwrap();
        wait(near, last).unwrap();
        assert_eq!((sums.map(|it| it.read_u64(0)), Arc::strong_count(&input)), ([42, 42], 1));
    }
}

#[test]
fn a_collective_refuses_a_list_and_an_output_that_is_read_only() {
    let members @ [near, _] = &pair("shm");
    let [group, _] = group(members);
    let (list, fixed) = (vec![Buffer::from(vec![0u8; 8])].into(), Buffer::from_owner([0; 8]));
    for (output, misuse) in [(list, Misuse::Arrays), (fixed, Misuse::ReadOnly)] {
        let refusal = near.post_collective(group, SUM, None, output).err().unwrap();
        assert_eq!(refusal.kind(), ErrorKind::Invalid(misuse));
    }
}
