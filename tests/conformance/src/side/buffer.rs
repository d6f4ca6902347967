//! Buffers and regions in an agent's memory. Each buffer starts with a pattern of its own, so a
//! case can tell whose bytes are where, and which were never touched.

use selvedge_agent::{Area, Awaited, CHUNK_BYTES, Chunk, Command, Pattern};
use selvedge_core::{Key, Range, RegionId, Registration, Rights};

use super::Side;

#[derive(Clone, Copy)]
pub(crate) struct Buffer<'a> {
    side: &'a Side,
    pub(crate) area: Area,
    pub(crate) pattern: Pattern,
}

/// A registered region, as its peers would name it.
#[derive(Clone, Copy)]
pub(crate) struct Region<'a> {
    side: &'a Side,
    pub(crate) id: RegionId,
    pub(crate) key: Key,
    len: u64,
}

impl Side {
    /// New memory, aligned to 16 bytes, that holds a new pattern.
    #[track_caller]
    pub(crate) fn buffer(&self, len: u64) -> Buffer<'_> {
        self.unfilled(len).fill()
    }

    /// New memory that nothing has been written to, though it has a pattern to be filled with.
    #[track_caller]
    pub(crate) fn unfilled(&self, len: u64) -> Buffer<'_> {
        let at = self.agent.used.get();
        self.agent.used.set((at + len).next_multiple_of(16));
        assert!(at + len <= self.about().memory, "the case needs more memory than the agent has");
        let pattern = Pattern { seed: fastrand::u64(..), from: 0 };
        Buffer { side: self, area: Area { at, len }, pattern }
    }

    /// New memory that holds these words.
    pub(crate) fn words(&self, words: &[u64]) -> Buffer<'_> {
        self.bytes(&words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>())
    }

    pub(crate) fn bytes(&self, bytes: &[u8]) -> Buffer<'_> {
        let buffer = self.unfilled(bytes.len() as u64);
        buffer.store(bytes);
        buffer
    }

    /// Starts handing the memory out again. Nothing may be using it.
    pub(crate) fn recycle(&self) {
        self.agent.used.set(0);
    }

    /// Registers buffers laid end to end.
    #[track_caller]
    pub(crate) fn register(&self, buffers: &[Buffer<'_>], how: Registration) -> Region<'_> {
        buffers.iter().for_each(|buffer| self.tell(Command::ListBuffer(buffer.area)));
        let (id, key) = self.get(Command::Register(how));
        Region { side: self, id, key, len: buffers.iter().map(|buffer| buffer.len()).sum() }
    }
}

impl<'a> Buffer<'a> {
    pub(crate) fn len(self) -> u64 {
        self.area.len
    }

    /// Its virtual address in the agent.
    pub(crate) fn address(self) -> u64 {
        self.side.about().base + self.area.at
    }

    pub(crate) fn slice(self, from: u64, len: u64) -> Self {
        assert!(from + len <= self.len());
        let area = Area { at: self.area.at + from, len };
        Self { area, pattern: self.pattern.skip(from), ..self }
    }

    pub(crate) fn take(self, len: u64) -> Self {
        self.slice(0, len)
    }

    pub(crate) fn skip(self, len: u64) -> Self {
        self.slice(len, self.len() - len)
    }

    /// Consecutive pieces, cut at these offsets.
    pub(crate) fn cut(self, at: &[u64]) -> Vec<Self> {
        let edges = [&[0], at, &[self.len()]].concat();
        edges.windows(2).map(|edge| self.slice(edge[0], edge[1] - edge[0])).collect()
    }

    /// Writes its pattern.
    pub(crate) fn fill(self) -> Self {
        self.side.tell(Command::Fill(self.area, self.pattern));
        self
    }

    /// The same memory, overwritten with a new pattern.
    pub(crate) fn refill(self) -> Self {
        Self { pattern: Pattern { seed: fastrand::u64(..), from: 0 }, ..self }.fill()
    }

    pub(crate) fn store(self, bytes: &[u8]) {
        for (nth, piece) in bytes.chunks(CHUNK_BYTES).enumerate() {
            self.slice((nth * CHUNK_BYTES) as u64, piece.len() as u64).tile(piece);
        }
    }

    /// Fills it with copies of `tile`.
    pub(crate) fn tile(self, tile: &[u8]) {
        let chunk = std::array::from_fn(|at| tile[at % tile.len()]);
        self.side.tell(Command::Store(self.area, chunk));
    }

    pub(crate) fn load(self) -> Vec<u8> {
        let (command, len) = (Command::Load(self.area), self.len() as usize);
        let mut bytes = self.side.get::<Chunk>(command).to_vec();
        while bytes.len() < len {
            bytes.extend(self.side.agent.reply::<Chunk>(command).expect("it should go on"));
        }
        bytes.truncate(len);
        bytes
    }

    pub(crate) fn load_words(self) -> Vec<u64> {
        self.load().as_chunks().0.iter().copied().map(u64::from_le_bytes).collect()
    }

    pub(crate) fn digest(self) -> u64 {
        self.side.get(Command::Digest(self.area))
    }

    /// Where it first differs from `pattern`.
    pub(crate) fn difference(self, pattern: Pattern) -> Option<u64> {
        self.side.get(Command::Check(self.area, pattern))
    }

    /// It starts with the bytes of `source`, and the rest of it is untouched.
    #[track_caller]
    pub(crate) fn assert_holds(self, source: Buffer<'_>) {
        let len = source.len();
        assert_eq!(self.take(len).difference(source.pattern), None, "a wrong byte among {len}");
        if len < self.len() {
            self.skip(len).assert_untouched();
        }
    }

    #[track_caller]
    pub(crate) fn assert_untouched(self) {
        assert_eq!(self.difference(self.pattern), None, "a stray byte among {}", self.len());
    }

    /// Registers it for reading and writing.
    #[track_caller]
    pub(crate) fn expose(self) -> Region<'a> {
        self.side.register(&[self], Registration::new(Rights::all()))
    }
}

impl Region<'_> {
    pub(crate) fn at(self, address: u64, len: u64) -> Range {
        Range { key: self.key, address, len }
    }

    pub(crate) fn whole(self) -> Range {
        self.at(0, self.len)
    }

    #[track_caller]
    pub(crate) fn remove(self) {
        self.side.wait(Awaited::Removal(self.id))
    }
}
