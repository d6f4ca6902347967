//! What a peer can find of memory that was lent to it only in part.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use selvedge::{Endpoint, ErrorKind, Key, Memory, PeerId, Registration, Request, Rights};
use selvedge_networks::helper::{Helper, hear, say, with_helpers};
use selvedge_networks::{config, next};

const QUARTER: usize = 256 << 10;
const SENT: usize = 64 << 10;
/// The unlent bytes are all this. No run of them is ever made on the side that searches.
const SECRET: u8 = 0xa7;

fn open() -> Endpoint {
    let mut config = config(&[("transports", "shm"), ("key", "lending")]);
    config.limits = selvedge::Limits::TINY;
    Endpoint::with_config(&config).unwrap()
}

/// Looks at both ends of every page.
fn has_secret(file: &File, start: u64, end: u64) -> bool {
    let mut page = [0; 4096];
    (start..end).step_by(page.len()).any(|at| {
        let is_secret = |bytes: &[u8]| bytes.iter().all(|&byte| byte == SECRET);
        file.read_exact_at(&mut page, at).is_ok()
            && (is_secret(&page[..64]) || is_secret(&page[4032..]))
    })
}

/// The mappings and descriptors of this process that hold unlent bytes.
fn search() -> Vec<String> {
    let (maps, memory) =
        (fs::read_to_string("/proc/self/maps"), File::open("/proc/self/mem").unwrap());
    let mut found = Vec::new();
    // Address space that is only reserved has no rights.
    for line in maps.unwrap().lines().filter(|line| !line.contains(" ---p ")) {
        let mut bounds = line.split(['-', ' ']).map(|it| u64::from_str_radix(it, 16).unwrap());
        if has_secret(&memory, bounds.next().unwrap(), bounds.next().unwrap()) {
            found.push(line.into());
        }
    }
    for entry in fs::read_dir("/proc/self/fd").unwrap().flatten() {
        let number = entry.file_name().to_str().unwrap().parse().unwrap();
        // SAFETY: nothing closes it meanwhile. A copy needs no right to open the file.
        let copy = unsafe { std::os::fd::BorrowedFd::borrow_raw(number) }.try_clone_to_owned();
        if copy.map(File::from).is_ok_and(|it| has_secret(&it, 0, it.metadata().unwrap().len())) {
            found.push(format!("descriptor {number}"));
        }
    }
    found
}

fn borrow(_: &str) {
    let mut endpoint = open();
    say(endpoint.address());
    let key = Key(hear().parse().unwrap());
    for _ in 0..4 {
        endpoint.post(Request::receive(PeerId::ANY, vec![0; SENT])).unwrap();
        let (done, mut quarter) = (next(&mut endpoint), vec![0; QUARTER]);
        assert!(done.bytes().unwrap() == [1; SENT]);
        endpoint.read(done.peer, key, 0, &mut quarter).unwrap();
        assert!(quarter == vec![2; QUARTER]);
        let refusal = endpoint.write(done.peer, key, 0, &[0]).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::AccessDenied);
    }
    say(search().join("; "));
}

/// Sends one piece and registers another. Returns where `user` finds the rest.
fn lend_to(user: u32) -> String {
    let (mut endpoint, mut memory) = (open(), Memory::shareable(4 * QUARTER).unwrap());
    let bytes = memory.as_mut_slice().unwrap();
    bytes.fill(SECRET);
    // Neither piece starts or ends at the edge of a page.
    let (sent, quarter) = (1000..1000 + SENT, QUARTER + 1000..2 * QUARTER + 1000);
    bytes[sent.clone()].fill(1);
    bytes[quarter.clone()].fill(2);
    let (_, key) =
        endpoint.register(memory.slice(quarter), Registration::new(Rights::READ)).unwrap();
    let mut helper = Helper::start_as(user, "borrower");
    let peer = endpoint.add_peer(&helper.address()).unwrap();
    helper.say(key.0);
    for _ in 0..4 {
        endpoint.post(Request::send(peer, memory.slice(sent.clone()))).unwrap();
        next(&mut endpoint).result().unwrap();
    }
    let found = helper.hear();
    helper.finish();
    found
}

#[test]
fn another_user_finds_no_unlent_byte_in_any_mapping_or_descriptor() {
    let story = || {
        assert_eq!(lend_to(65534), "");
        // The same user could read this process anyway. That shows that the search works.
        assert!(lend_to(0).contains("memfd"));
    };
    with_helpers(story, borrow);
}
