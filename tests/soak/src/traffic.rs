//! Messages, writes and reads with every peer, and the checks of their bytes and order.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result, ensure};
use selvedge::{
    Address, Buffer, Completion, Endpoint, ErrorKind, Flags, Key, Kind, Level, Loss, Memory,
    PeerId, Range, Registration, Request, Rights,
};

use crate::SLOTS;
use crate::probes::Probes;

const LONGEST: usize = 300 << 10;
/// Enough for any start or length.
const FIELD_BITS: u32 = LONGEST.ilog2() + 1;
const RECEIVES: usize = 8;
/// Operations under way to one peer.
const WINDOW: u32 = 6;
/// Parts of the region. A life's last writes may land late, so the next few lives have their own.
const LANES: u64 = 8 * SLOTS;
const LANE_BYTES: usize = 96 << 10;
const KEY: Key = Key(1);

#[derive(Debug)]
struct Peer {
    id: PeerId,
    doomed: bool,
    /// Operations that have not ended, counting the receive that only its death ends.
    open: u32,
    allowance: u32,
    sent: u64,
    /// The number of its next message, and of the receive that took the one before.
    next: (u64, u64),
    /// Messages that completed ahead of their turn, each with its receive's number.
    early: BTreeMap<u64, u64>,
}

pub struct Traffic {
    pub endpoint: Endpoint,
    /// Messages and reads whose bytes were right.
    pub checked: u64,
    pub probes: Probes,
    life: u64,
    /// By life.
    peers: BTreeMap<u64, Peer>,
    /// By slot: the latest life that was met.
    latest: BTreeMap<u64, u64>,
    /// Every payload is a piece of this, which is the same in all workers.
    noise: Vec<u8>,
    source: Memory,
    scratch: Vec<u8>,
    /// Each receive's memory, by its number.
    posted: BTreeMap<u64, Memory>,
    receives: u64,
    /// What a new peer is allowed.
    allowance: u32,
}

/// A life, and a payload's start in the noise and its length, as remote data or a context.
fn pack(life: u64, start: usize, len: usize) -> u64 {
    (life << FIELD_BITS | start as u64) << FIELD_BITS | len as u64
}

fn unpack(word: u64) -> (u64, usize, usize) {
    let field = |nth: u32| (word >> (nth * FIELD_BITS)) as usize % (1 << FIELD_BITS);
    (word >> (2 * FIELD_BITS), field(1), field(0))
}

fn length(longest: usize) -> usize {
    fastrand::usize(..=longest) >> fastrand::u32(..14)
}

impl Traffic {
    pub fn new(mut endpoint: Endpoint, life: u64) -> Result<Self> {
        let memory = |len: usize| {
            let memory = if life % 3 == 2 { Memory::shareable(len) } else { Memory::new(len) }?;
            // Touched now, so that using it later is not taken for growth.
            (0..len).step_by(4096).for_each(|at| memory.write(at, &[0]));
            anyhow::Ok(memory)
        };
        let mut noise = vec![0; 2 * LONGEST];
        fastrand::Rng::with_seed(1).fill(&mut noise);
        let source = memory(noise.len())?;
        source.write(0, &noise);
        let mut how = Registration::new(Rights::all());
        how.key = Some(KEY);
        endpoint.register(memory(LANES as usize * LANE_BYTES)?, how)?;
        let probes = Probes::new(&mut endpoint, memory)?;
        let (peers, posted, scratch) = (BTreeMap::new(), BTreeMap::new(), vec![1; LONGEST]);
        let mut this = Self {
            endpoint,
            checked: 0,
            probes,
            life,
            peers,
            latest: BTreeMap::new(),
            noise,
            source,
            scratch,
            posted,
            receives: 0,
            allowance: 0,
        };
        (0..RECEIVES).try_for_each(|_| this.receive(memory(LONGEST)?))?;
        Ok(this)
    }

    fn receive(&mut self, memory: Memory) -> Result<()> {
        self.receives += 1;
        let request = Request::receive(PeerId::ANY, memory.clone()).ignore(u64::MAX);
        self.endpoint.post(request.context(self.receives))?;
        self.posted.insert(self.receives, memory);
        Ok(())
    }

    pub fn meet(&mut self, life: u64, address: &Address) -> Result<()> {
        let id = self.endpoint.add_peer(address)?;
        self.endpoint.post(Request::receive(id, Vec::<u8>::new()).context(pack(life, 0, 0)))?;
        let (next, early) = Default::default();
        let peer =
            Peer { id, doomed: false, open: 1, allowance: self.allowance, sent: 0, next, early };
        self.peers.insert(life, peer);
        self.latest.insert(life % SLOTS, life);
        Ok(())
    }

    pub fn doom(&mut self, life: u64) {
        self.peers.entry(life).and_modify(|peer| peer.doomed = true);
    }

    /// Limits the operations that are still to be started with each peer.
    pub fn allow(&mut self, allowance: u32) {
        self.allowance = allowance;
        self.peers.values_mut().for_each(|peer| peer.allowance = allowance);
    }

    pub fn is_idle(&self) -> bool {
        self.peers.values().all(|peer| !peer.doomed && peer.allowance == 0 && peer.open == 1)
    }

    /// Fills each peer's window, and removes the doomed peers whose work has all ended by itself.
    pub fn top_up(&mut self) -> Result<()> {
        while self.endpoint.next_loss().is_some() {}
        self.peers.retain(|_, peer| peer.open > 0 || self.endpoint.remove_peer(peer.id).is_err());
        for (&life, peer) in &mut self.peers {
            while peer.open <= WINDOW && peer.allowance > 0 && !peer.doomed {
                if fastrand::u8(..8) == 0 && self.probes.start(&mut self.endpoint, life, peer.id)? {
                    peer.open += 1;
                }
                let start = fastrand::usize(..LONGEST);
                let is_access = fastrand::u8(..4) == 0;
                let len = length(if is_access { LANE_BYTES } else { LONGEST });
                let (context, payload) =
                    (pack(life, start, len), self.source.slice(start..start + len));
                if is_access {
                    let address = self.life % LANES * LANE_BYTES as u64;
                    let range = [Range { key: KEY, address, len: len as u64 }];
                    self.endpoint
                        .post(Request::write(peer.id, &range, payload).context(context))?;
                    self.endpoint
                        .post(Request::read(peer.id, &range, vec![0; len]).context(context))?;
                    peer.open += 2;
                } else {
                    let levels =
                        [Level::Reusable, Level::Arrived, Level::Delivered, Level::Matched];
                    let request = Request::send(peer.id, payload).tag(peer.sent);
                    let request = request.data(pack(self.life, start, len)).context(context);
                    self.endpoint.post(request.level(levels[fastrand::usize(..4)]))?;
                    (peer.open, peer.sent) = (peer.open + 1, peer.sent + 1);
                }
                peer.allowance -= 1;
            }
        }
        Ok(())
    }

    pub fn judge(&mut self, done: Completion) -> Result<()> {
        let lost = matches!(done.status, Err(ErrorKind::PeerLost(loss) | ErrorKind::Unreachable(loss)) if loss != Loss::Nonsense);
        if done.kind == Kind::Receive && done.flags.contains(Flags::TAGGED) {
            let memory = self.posted.remove(&done.context).context("a receive ended twice")?;
            if lost {
                let innocent = self.peers.values().any(|peer| peer.id == done.peer && !peer.doomed);
                ensure!(!innocent, "a live peer was lost: {done:?}");
            } else {
                self.judge_message(&done, &memory)?;
            }
            return self.receive(memory);
        }
        if let Some(life) = Probes::life_of(&done) {
            let peer = self.peers.get_mut(&life).context("a probe outlived its peer")?;
            let is_fine = matches!(done.status, Ok(()) | Err(ErrorKind::TimedOut));
            ensure!(is_fine || (lost && peer.doomed), "a probe of {life} failed: {done:?}");
            peer.open -= u32::from(self.probes.judge(&mut self.endpoint, &done)?);
            return Ok(());
        }
        let (life, start, len) = unpack(done.context);
        let peer = self.peers.get_mut(&life).context("an operation ended twice")?;
        peer.open -= 1;
        ensure!(done.status.is_ok() || (lost && peer.doomed), "work with {life} failed: {done:?}");
        ensure!(done.status.is_err() || done.len == len, "work did not move {len} bytes: {done:?}");
        if done.kind == Kind::Read && done.status.is_ok() {
            let bytes = done.buffer.as_ref().and_then(Buffer::as_slice).context("no buffer")?;
            ensure!(
                *bytes == self.noise[start..][..bytes.len()],
                "wrong bytes were read: {done:?}"
            );
            self.checked += 1;
        }
        Ok(())
    }

    fn judge_message(&mut self, done: &Completion, memory: &Memory) -> Result<()> {
        done.result()?;
        let (life, start, len) = unpack(done.data);
        ensure!(done.len == len, "a message of {len} bytes has another length: {done:?}");
        let bytes = &mut self.scratch[..len];
        memory.read(0, bytes);
        ensure!(*bytes == self.noise[start..][..len], "a message has wrong bytes: {done:?}");
        self.checked += 1;
        // Or the message would go uncounted, and the next would make it seem lost.
        let met = self.latest.get(&(life % SLOTS)).is_some_and(|&latest| life <= latest);
        ensure!(met, "the supervisor let {life} send before it was introduced");
        let Some(peer) = self.peers.get_mut(&life) else { return Ok(()) };
        ensure!(done.peer == peer.id, "a message has the wrong source: {done:?}");
        let new = done.tag >= peer.next.0 && peer.early.insert(done.tag, done.context).is_none();
        ensure!(new, "a message came twice: {done:?}");
        while let Some(receive) = peer.early.remove(&peer.next.0) {
            ensure!(
                receive > peer.next.1,
                "message {} of {life} matched out of order",
                peer.next.0
            );
            peer.next = (peer.next.0 + 1, receive);
        }
        // The message that is due has matched already, so an older receive must still be filling.
        let filling =
            |&later: &u64| self.posted.keys().next().is_some_and(|&oldest| oldest < later);
        let explained = peer.doomed || peer.early.values().next().is_none_or(filling);
        ensure!(explained, "message {} of {life} was lost", peer.next.0);
        Ok(())
    }
}

impl fmt::Debug for Traffic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {:?}", self.peers, self.endpoint.usage())
    }
}
