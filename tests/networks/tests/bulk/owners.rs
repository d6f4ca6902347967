//! Memory that the program made itself, and memory that it borrows.

use bytes::BytesMut;
use memmap2::MmapMut;
use selvedge::Range;

use super::*;

#[test]
fn a_mapped_file_is_a_region_and_bytes_mut_a_destination() {
    for transport in ["shm", "tcp"] {
        let ((mut client, peer, mut server), bytes) = (pair(transport), noise(1 << 20));
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len(1 << 20).unwrap();
        // SAFETY: nothing else has the file.
        let mapping = Buffer::from_mut_owner(unsafe { MmapMut::map_mut(file.as_file()) }.unwrap());
        let (region, key) = server.register(mapping, Registration::new(Rights::all())).unwrap();
        client.write(peer, key, 0, &bytes).unwrap();

        let room = Buffer::from_mut_owner(BytesMut::zeroed(1 << 20));
        let whole = [Range { key, address: 0, len: 1 << 20 }];
        let room = run(&mut client, Request::read(peer, &whole, room)).buffer.unwrap();
        let room = room.into_owner::<MmapMut>().unwrap_err();
        assert!(room.into_owner::<BytesMut>().unwrap() == bytes);
        server.remove_region(region).unwrap().into_owner::<MmapMut>().unwrap().flush().unwrap();
        assert!(std::fs::read(file.path()).unwrap() == bytes);
    }
}

#[test]
fn an_owner_that_holds_its_bytes_inline_may_move() {
    let (mut client, peer, mut server) = pair("shm");
    server.post(Request::receive(PeerId::ANY, Buffer::from_mut_owner([0u8; 8])).tag(0)).unwrap();
    client.send(peer, 0, b"selvedge").unwrap();
    assert_eq!(&next(&mut server).buffer.unwrap().into_owner::<[u8; 8]>().unwrap(), b"selvedge");
}

#[test]
fn memory_is_a_slice_only_while_nothing_else_can_write_it() {
    for (nth, (transport, allocate)) in ways().into_iter().enumerate() {
        let (mut client, peer, mut server) = pair(transport);
        let mut memory = allocate(4096).unwrap();
        memory.as_mut_slice().unwrap().fill(7);
        let (region, key) =
            server.register(memory.clone(), Registration::new(Rights::all())).unwrap();
        assert!(memory.as_slice().is_none());
        (0..4).for_each(|_| client.write(peer, key, 0, &[9]).unwrap());
        drop(server.remove_region(region).unwrap());
        let was_mapped = nth == 0;
        assert_eq!(
            memory.as_slice().map(|bytes| &bytes[..2]),
            (!was_mapped).then_some(&[9, 7][..])
        );
    }
}
