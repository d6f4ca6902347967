//! Lists of the greatest length, and strides.

use selvedge::{Effect, ErrorKind, Kind, Limit, MAX_PIECES, Misuse, Range, Stride};

use super::*;

fn every_other_byte(key: Key, count: usize) -> Vec<Range> {
    (0..count as u64).rev().map(|nth| Range { key, address: 2 * nth, len: 1 }).collect()
}

#[test]
fn a_million_pieces_go_each_way_with_one_completion_on_each_side() {
    for (transport, allocate) in ways() {
        let ((mut client, peer, mut server), bytes) = (pair(transport), noise(MAX_PIECES));
        let (target, back) =
            (allocate(2 * MAX_PIECES).unwrap(), Memory::new(2 * MAX_PIECES).unwrap());
        let ranges = every_other_byte(expose(&mut server, target.clone()), MAX_PIECES);
        run(&mut client, Request::write(peer, &ranges, bytes.clone()).data(9)).result().unwrap();
        let told = next(&mut server);
        assert_eq!((told.kind, told.data, told.len), (Kind::RemoteWrite, 9, MAX_PIECES));
        let expected: Vec<u8> = bytes.iter().rev().flat_map(|&byte| [byte, 0]).collect();
        assert!(contents(&target) == expected, "{transport}");

        let room = |it: &Range| back.slice(it.address as usize..=it.address as usize);
        let rooms: Vec<Buffer> = ranges.iter().map(room).collect();
        run(&mut client, Request::read(peer, &ranges, rooms)).result().unwrap();
        assert!(contents(&back) == expected, "{transport}");
        assert!(client.poll().is_none() && server.poll().is_none());
    }
}

#[test]
fn one_piece_more_is_refused_by_name_and_its_buffer_comes_back() {
    let (mut client, peer, _server) = pair("shm");
    let ranges = every_other_byte(Key(1), MAX_PIECES + 1);
    let rejected = client.post(Request::read(peer, &ranges, vec![0; ranges.len()])).unwrap_err();
    assert_eq!(rejected.error, ErrorKind::Exceeds(Limit::ListPieces));
    assert_eq!(rejected.buffer.unwrap().len(), ranges.len());
}

#[test]
fn the_first_bad_piece_is_named_and_no_byte_moves() {
    for (transport, allocate) in ways() {
        let ((mut client, peer, mut server), target) = (pair(transport), allocate(40_000).unwrap());
        let key = expose(&mut server, target.clone());
        for (count, bad) in [(3, 1), (20_000, 0), (20_000, 12_345), (20_000, 19_999)] {
            let mut ranges = every_other_byte(key, count);
            (ranges[bad].address, ranges[count - 1].address) = (40_000, 50_000);
            let done = run(&mut client, Request::write(peer, &ranges, vec![1; count]).data(1));
            let outcome = (done.status, done.bad_piece(), done.effect);
            assert_eq!(outcome, (Err(ErrorKind::AccessDenied), Some(bad), Effect::None));
            assert!(done.result().unwrap_err().to_string().contains(&format!("range {bad} ")));
            client.read(peer, key, 0, &mut [0; 8]).unwrap();
        }
        assert!(contents(&target) == [0; 40_000] && server.poll().is_none());
    }
}

#[test]
fn neighbouring_pieces_make_one_copy() {
    let ((mut client, peer, mut server), bytes) = (pair("shm"), noise(1 << 20));
    // Both start on a page, since some offsets between them rule a direct copy out.
    let [source, room] = [(); 2].map(|()| Memory::new(1 << 20).unwrap());
    source.write(0, &bytes);
    let key = expose(&mut server, source);
    let ranges: Vec<_> =
        (0..1 << 14).map(|nth| Range { key, address: 64 * nth, len: 64 }).collect();
    run(&mut client, Request::read(peer, &ranges, room.clone())).result().unwrap();
    assert!(contents(&room) == bytes);
    // Pieces of 64 bytes would have gone through the ring.
    let back = server.add_peer(&client.address()).unwrap();
    assert!(copied(&client, peer) + copied(&server, back) >= 1 << 20);
}

fn copied(endpoint: &Endpoint, peer: PeerId) -> u64 {
    endpoint.statistics(peer).unwrap().direct_bytes
}

#[test]
fn strides_move_a_block_of_one_matrix_into_another() {
    let (there, here) = (Stride { block: 24, step: 100 }, Stride { block: 12, step: 16 });
    let picked = |bytes: &[u8], Stride { block, step }| -> Vec<u8> {
        bytes.chunks(step).flat_map(|row| row[..block].to_vec()).collect()
    };
    for (transport, allocate) in ways() {
        let ((mut client, peer, mut server), bytes) = (pair(transport), noise(2000 * 16));
        let target = allocate(1000 * 100).unwrap();
        let range = [Range { key: expose(&mut server, target.clone()), address: 0, len: 99_924 }];
        let write = Request::write(peer, &range, bytes.clone());
        run(&mut client, write.local_stride(here).remote_stride(there)).result().unwrap();
        let found = contents(&target);
        assert!(picked(&found, there) == picked(&bytes, here));
        assert!(found.chunks(100).all(|row| row[24..] == [0; 76]));
        let read = Request::read(peer, &range, vec![0; 24_000]).remote_stride(there);
        assert!(run(&mut client, read).bytes().unwrap() == picked(&bytes, here));

        client.post(Request::send(peer, bytes.clone()).local_stride(here)).unwrap();
        let receive = Request::receive(PeerId::ANY, vec![0; 100_000]).local_stride(there);
        let done = run(&mut server, receive);
        assert_eq!((done.len, done.bytes()), (24_000, None));
        assert!(done.buffer.unwrap().into_vec().unwrap() == found);
    }
}

#[test]
fn a_stride_that_fits_nothing_is_refused() {
    let (mut client, peer, _server) = pair("shm");
    for (block, step) in [(0, 0), (0, 8), (9, 8), (65, 65)] {
        let send = Request::send(peer, vec![0; 64]).local_stride(Stride { block, step });
        assert_eq!(client.post(send).unwrap_err().error, ErrorKind::Invalid(Misuse::Stride));
    }
}

#[test]
fn a_message_from_a_list_of_buffers_is_copied_directly() {
    let ((mut client, peer, mut server), bytes) = (pair("shm"), noise(20 << 18));
    let back = server.add_peer(&client.address()).unwrap();
    let parts: Vec<Buffer> = bytes.chunks(1 << 18).map(|part| part.to_vec().into()).collect();
    client.post(Request::send(peer, parts)).unwrap();
    assert!(
        run(&mut server, Request::receive(back, vec![0; bytes.len()])).bytes().unwrap() == bytes
    );
    next(&mut client).result().unwrap();
    assert!(copied(&server, back) + copied(&client, peer) >= bytes.len() as u64);
}
