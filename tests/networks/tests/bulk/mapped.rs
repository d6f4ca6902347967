//! Removal of a mapped region, from a peer that is stopped in the middle of its accesses.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use selvedge::{ErrorKind, Range};
use selvedge_networks::helper::{Helper, hear, say, with_helpers};

use super::*;

const LEN: usize = 1 << 20;

/// Writes and adds until it is refused, for each key that it hears.
fn scribble(_: &str) {
    let mut endpoint = Endpoint::with_config(&config(&[("transports", "shm")])).unwrap();
    let peer = endpoint.add_peer(&hear().parse().unwrap()).unwrap();
    let ones = Memory::new(LEN).unwrap();
    ones.write(0, &vec![1; LEN]);
    while let Ok(key) = hear().parse().map(Key) {
        let whole = [Range { key, address: 0, len: LEN as u64 }];
        let refusal = (0..u32::MAX).find_map(|step| {
            if step == 8 {
                say("under way");
            }
            match step < 8 || key.0 % 2 == 0 {
                true => {
                    run(&mut endpoint, Request::write(peer, &whole, ones.clone())).result().err()
                }
                false => endpoint.fetch_add(peer, key, 0, 1).err(),
            }
        });
        assert_eq!(refusal.unwrap().kind(), ErrorKind::UnknownKey);
        say("refused");
    }
}

#[test]
fn no_byte_lands_after_removal_and_a_neighbours_stores_all_stay() {
    let story = || {
        let mut owner = Endpoint::with_config(&config(&[("transports", "shm")])).unwrap();
        let (memory, mut helper) = (Memory::shareable(LEN + 16).unwrap(), Helper::start("peer"));
        helper.say(owner.address());
        let (stop, shared) = (Arc::new(AtomicBool::new(false)), memory.clone());
        let stopped = stop.clone();
        // This word shares a page with the region.
        let neighbour = std::thread::spawn(move || {
            for count in (0..u64::MAX).take_while(|_| !stopped.load(Ordering::Relaxed)) {
                assert_eq!(shared.read_u64(0), count, "a store was lost");
                shared.write_u64(0, count + 1);
                std::thread::yield_now();
            }
        });
        for key in 1..=20 {
            let mut how = Registration::new(Rights::all());
            how.key = Some(Key(key));
            let (region, _) = owner.register(memory.slice(16..), how).unwrap();
            helper.say(key);
            assert_eq!(helper.hear(), "under way");
            std::thread::sleep(Duration::from_micros(100 * key));
            helper.stop();
            owner.remove_region(region).unwrap();
            memory.write(16, &vec![0; LEN]);
            helper.go_on();
            assert_eq!(helper.hear(), "refused");
            assert!(contents(&memory)[16..] == vec![0; LEN], "bytes landed after removal");
        }
        stop.store(true, Ordering::Relaxed);
        neighbour.join().unwrap();
        helper.say("done");
        helper.finish();
    };
    with_helpers(story, scribble);
}
