//! Long accesses with short timeouts, which a stopped peer is often in the middle of.
//!
//! One that times out has its buffer filled with a guard at once. The guard must still be whole when
//! the peer has answered a later access or has died, and must never show in anybody's region.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use selvedge::{
    Completion, Effect, Endpoint, ErrorKind, Key, Kind, Memory, PeerId, Range, Registration,
    Request, Rights,
};

use crate::SLOTS;

const BYTES: usize = 1 << 20;
const KEY: Key = Key(2);
const PAYLOAD: u8 = 0x11;
const GUARD: u8 = 0xee;
/// Set in a probe's context, beside its peer's life.
const MARK: u64 = 1 << 63;

pub struct Probes {
    /// The timeouts that came after their access had left.
    pub timeouts: u64,
    region: Memory,
    free: Vec<Memory>,
    /// By the peer's life: the buffer, and whether it holds the guard.
    busy: BTreeMap<u64, (Memory, bool)>,
}

fn fill(memory: &Memory, byte: u8) {
    (0..BYTES).step_by(4096).for_each(|at| memory.write(at, &[byte; 4096]));
}

fn holds_only(memory: &Memory, byte: u8) -> bool {
    let mut page = [0; 4096];
    (0..BYTES).step_by(4096).all(|at| {
        memory.read(at, &mut page);
        page == [byte; 4096]
    })
}

impl Probes {
    pub fn new(endpoint: &mut Endpoint, memory: impl Fn(usize) -> Result<Memory>) -> Result<Self> {
        let filled = |_| memory(BYTES).inspect(|memory| fill(memory, PAYLOAD));
        let (region, free) = (filled(0)?, (1..SLOTS).map(filled).collect::<Result<_>>()?);
        let mut how = Registration::new(Rights::all());
        how.key = Some(KEY);
        endpoint.register(region.clone(), how)?;
        Ok(Self { timeouts: 0, region, free, busy: BTreeMap::new() })
    }

    /// Starts a probe of a peer that has none, and says whether it did.
    pub fn start(&mut self, endpoint: &mut Endpoint, life: u64, peer: PeerId) -> Result<bool> {
        if self.busy.contains_key(&life) {
            return Ok(false);
        }
        let Some(memory) = self.free.pop() else { return Ok(false) };
        let len = fastrand::usize(1..=BYTES) >> fastrand::u32(..3);
        let (range, buffer) =
            ([Range { key: KEY, address: 0, len: len as u64 }], memory.slice(..len));
        let request = match fastrand::bool() {
            true => Request::read(peer, &range, buffer),
            false => Request::write(peer, &range, buffer),
        };
        let timeout = Duration::from_micros(fastrand::u64(..40_000) >> fastrand::u32(..8));
        endpoint.post(request.timeout(timeout).context(MARK | life))?;
        self.busy.insert(life, (memory, false));
        Ok(true)
    }

    /// The life that a completion probed, if it is a probe's.
    pub fn life_of(done: &Completion) -> Option<u64> {
        (done.context & MARK != 0).then_some(done.context & !MARK)
    }

    /// Takes a probe's completion, and says whether the probe is over.
    pub fn judge(&mut self, endpoint: &mut Endpoint, done: &Completion) -> Result<bool> {
        let life = done.context & !MARK;
        let (memory, is_guarded) = self.busy.remove(&life).context("a probe ended twice")?;
        if done.status == Err(ErrorKind::TimedOut) {
            fill(&memory, GUARD);
            self.timeouts += u64::from(done.effect != Effect::None);
            let range = [Range { key: KEY, address: 0, len: 8 }];
            endpoint.post(Request::read(done.peer, &range, vec![0; 8]).context(done.context))?;
            self.busy.insert(life, (memory, true));
            return Ok(false);
        }
        if is_guarded {
            ensure!(holds_only(&memory, GUARD), "{life} wrote to a buffer after its timeout");
            fill(&memory, PAYLOAD);
        } else if done.kind == Kind::Read {
            ensure!(holds_only(&memory, PAYLOAD), "a returned buffer has reached {life}");
        }
        self.free.push(memory);
        Ok(true)
    }

    pub fn check_region(&self) -> Result<()> {
        ensure!(holds_only(&self.region, PAYLOAD), "a peer's returned buffer has reached here");
        Ok(())
    }
}
