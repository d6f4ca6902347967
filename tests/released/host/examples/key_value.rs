//! A key-value store whose server runs no code of its own: clients use only reads and
//! compare-and-swap on its table. Three clients count into the same keys, and no count is lost.

mod job;

use job::{Job, Result};
use selvedge::{Endpoint, Key, Memory, PeerId, Registration, Rights};

const CLIENTS: u64 = 3;
const KEYS: u64 = 40;
const ROUNDS: u64 = 25;
/// Each slot is a key and then its value. A key of zero marks a free slot.
const SLOTS: u64 = 64;
const SLOT_BYTES: u64 = 16;

struct Store<'a> {
    endpoint: &'a mut Endpoint,
    server: PeerId,
    table: Key,
}

impl Store<'_> {
    fn word(&mut self, address: u64) -> Result<u64> {
        let mut bytes = [0; 8];
        self.endpoint.read(self.server, self.table, address, &mut bytes)?;
        Ok(u64::from_le_bytes(bytes))
    }

    /// The address of a key's value, claiming a slot for it if it has none.
    fn place(&mut self, key: u64) -> Result<u64> {
        for probe in 0..SLOTS {
            let slot = (key * key + probe) % SLOTS * SLOT_BYTES;
            let holder = match self.word(slot)? {
                0 => self.endpoint.compare_swap(self.server, self.table, slot, 0, key)?,
                holder => holder,
            };
            if holder == 0 || holder == key {
                return Ok(slot + 8);
            }
        }
        Err("the table is full".into())
    }

    fn get(&mut self, key: u64) -> Result<u64> {
        let place = self.place(key)?;
        self.word(place)
    }

    fn update(&mut self, key: u64, change: impl Fn(u64) -> u64) -> Result {
        let place = self.place(key)?;
        let mut old = self.word(place)?;
        // A swap fails only because another client's has succeeded.
        loop {
            match self.endpoint.compare_swap(self.server, self.table, place, old, change(old))? {
                found if found == old => return Ok(()),
                found => old = found,
            }
        }
    }
}

fn main() -> Result {
    let mut endpoint = Endpoint::open()?;
    let job = Job::start(&mut endpoint, 1 + CLIENTS as usize)?;
    let mut own_key = Key(0);
    if job.rank == 0 {
        let table = Memory::new((SLOTS * SLOT_BYTES) as usize)?;
        own_key = endpoint.register(table, Registration::new(Rights::all()))?.1;
    }
    let table = Key(job.gather(&mut endpoint, own_key.0)?[0]);
    let mut store = Store { endpoint: &mut endpoint, server: job.peers[0], table };

    // The server serves by waiting in `gather`, since any wait makes progress.
    if job.rank > 0 {
        for key in (0..ROUNDS).flat_map(|_| 1..=KEYS) {
            store.update(key, |value| value + key)?;
        }
    }
    job.gather(store.endpoint, 0)?;
    if job.rank > 0 {
        for key in 1..=KEYS {
            assert_eq!(store.get(key)?, key * ROUNDS * CLIENTS);
        }
        println!("client {}: every count is right", job.rank);
    }
    job.gather(&mut endpoint, 0)?;
    job.finish()
}
