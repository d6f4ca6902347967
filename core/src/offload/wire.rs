//! Requests and replies, for writing a host library. They are little-endian 64-bit words.
//!
//! ```text
//! load:    LOAD, notice tag, counts, members (7 words each), regions (2), steps (6)
//! group:   GROUP, tag, reduction, places and counts, cards and members (7 words each)
//! begin:   BEGIN, id
//! unload:  UNLOAD, id
//! reply:   refusal or zero, id, a key for each region
//! ```
//!
//! A request's remote data is the tag that its reply is to have.

use super::outcome::Loaded;
use super::plan::{MAX_CARDS, Plan};
pub use super::schedule::REQUEST_TAG;
use super::schedule::*;
use crate::address::{ADDRESS_BYTES, Address};
use crate::atomic::Atomic;
use crate::collective::{Element, ReduceOp, Reduction};
use crate::key::Key;

/// The longest request.
pub const REQUEST_BYTES: usize =
    24 + MAX_MEMBERS * ADDRESS_BYTES + MAX_REGIONS * 16 + MAX_STEPS * 48;
/// The length of every reply.
pub const REPLY_BYTES: usize = 16 + 8 * MAX_REGIONS;

const LOAD: u64 = u64::from_le_bytes(*b"SVO1load");
const UNLOAD: u64 = u64::from_le_bytes(*b"SVO1drop");
const GROUP: u64 = u64::from_le_bytes(*b"SVO1team");
const BEGIN: u64 = u64::from_le_bytes(*b"SVO1open");
const _: () = assert!(32 + 2 * MAX_CARDS * ADDRESS_BYTES <= REQUEST_BYTES);
const NO_COUNTER: u8 = u8::MAX;

type Bytes = heapless::Vec<u8, REQUEST_BYTES>;

fn bytes_of<const N: usize>(words: [u64; N]) -> impl Iterator<Item = u8> {
    words.into_iter().flat_map(u64::to_le_bytes)
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Result<[u64; N], Refusal> {
    let (words, _) = bytes.split_off(..8 * N).ok_or(Refusal::Malformed)?.as_chunks();
    Ok(core::array::from_fn(|nth| u64::from_le_bytes(words[nth])))
}

fn take_address(bytes: &mut &[u8]) -> Result<Address, Refusal> {
    Address::from_bytes(bytes.split_off(..ADDRESS_BYTES).unwrap_or_default())
        .or(Err(Refusal::Malformed))
}

fn optional(counter: u8) -> Option<Counter> {
    (counter != NO_COUNTER).then_some(Counter(counter))
}

impl Slice {
    fn word(self) -> u64 {
        u64::from(self.offset) | u64::from(self.len) << 32
    }

    fn from_word(region: u8, word: u64) -> Self {
        Region(region).slice(word as u32, (word >> 32) as u32)
    }
}

impl Step {
    fn emit(&self) -> [u64; 6] {
        let (kind, code, first, second) = match self.task {
            Task::Send(.., tag) => (0, 0, tag, 0),
            Task::Receive(.., tag) => (1, 0, tag, 0),
            Task::Write(.., key, address) => (2, 0, key.0, address),
            Task::Read(.., key, address) => (3, 0, key.0, address),
            Task::Atomic(.., key, address, op, datatype) => {
                (4, Atomic { op, datatype, fetch: false }.code(), key.0, address)
            }
            Task::Copy(_, to) => (5, to.region.0.into(), to.word(), 0),
            Task::Fill(_, word) => (6, 0, word, 0),
            Task::Add(counter, count) => (7, counter.0.into(), count, 0),
        };
        let ([slice, _], member) = self.task.operands();
        let (slice, member) = (slice.unwrap_or(Region(0).slice(0, 0)), member.map_or(0, |it| it.0));
        let (then, [low, high]) = (self.then.map_or(NO_COUNTER, |it| it.0), code.to_le_bytes());
        let head = [kind, self.after.0, then, member, slice.region.0, low, high, 0];
        [u64::from_le_bytes(head), self.threshold, self.every, slice.word(), first, second]
    }

    fn parse([head, threshold, every, slice, first, second]: [u64; 6]) -> Option<Self> {
        let [kind, after, then, member, region, low, high, _] = head.to_le_bytes();
        let (slice, member) = (Slice::from_word(region, slice), Member(member));
        let task = match kind {
            0 => Task::Send(slice, member, first),
            1 => Task::Receive(slice, member, first),
            2 => Task::Write(slice, member, Key(first), second),
            3 => Task::Read(slice, member, Key(first), second),
            4 => {
                let atomic = Atomic::from_code(u16::from_le_bytes([low, high]))?;
                Task::Atomic(slice, member, Key(first), second, atomic.op, atomic.datatype)
            }
            5 => Task::Copy(slice, Slice::from_word(low, first)),
            6 => Task::Fill(slice, first),
            7 => Task::Add(Counter(low), first),
            _ => return None,
        };
        Some(Self { task, after: Counter(after), threshold, every, then: optional(then) })
    }
}

/// The request that loads a schedule.
pub fn load_request(schedule: &Schedule) -> impl AsRef<[u8]> + use<> {
    let Schedule { notice, counters, members, regions, steps } = schedule;
    let counts = [*counters, members.len() as u8, regions.len() as u8, steps.len() as u8];
    let mut bytes: Bytes = bytes_of([LOAD, *notice, u32::from_le_bytes(counts).into()]).collect();
    bytes.extend(members.iter().flat_map(|member| *member.as_bytes()));
    for Layout { len, fill, counter } in regions {
        let counter = counter.map_or(NO_COUNTER, |it| it.0);
        bytes.extend(bytes_of([u64::from(*len) | u64::from(counter) << 32, *fill]));
    }
    bytes.extend(steps.iter().flat_map(|step| bytes_of(step.emit())));
    bytes
}

/// The request that unloads a schedule. Only the endpoint that loaded it may send this.
pub fn unload_request(loaded: &Loaded) -> impl AsRef<[u8]> + use<> {
    bytes_of([UNLOAD, loaded.id]).collect::<heapless::Vec<u8, 16>>()
}

/// The request that gives a card its share of a group.
pub fn group_request(plan: &Plan) -> impl AsRef<[u8]> + use<> {
    let Plan { tag, reduction: Reduction { op, element }, count, place, cards, members } = plan;
    let shape = u64::from(*count) | (*op as u64) << 32 | (*element as u64) << 40;
    let counts = u32::from_le_bytes([place[0], place[1], cards.len() as u8, members.len() as u8]);
    let mut bytes: Bytes = bytes_of([GROUP, *tag, shape, counts.into()]).collect();
    bytes.extend(cards.iter().chain(members).flat_map(|address| *address.as_bytes()));
    bytes
}

/// The request that starts a group, once all its cards have their shares.
pub fn begin_request(loaded: &Loaded) -> impl AsRef<[u8]> + use<> {
    bytes_of([BEGIN, loaded.id]).collect::<heapless::Vec<u8, 16>>()
}

impl Plan {
    fn parse(bytes: &mut &[u8]) -> Result<Self, Refusal> {
        let [tag, shape, counts] = take(bytes)?;
        let [card, first, cards, members, ..] = counts.to_le_bytes().map(usize::from);
        let [.., op, element, _, _] = shape.to_le_bytes().map(usize::from);
        let (&op, &element) =
            ReduceOp::ALL.get(op).zip(Element::ALL.get(element)).ok_or(Refusal::Malformed)?;
        let mut addresses = heapless::Vec::<_, { 2 * MAX_CARDS }>::new();
        for _ in 0..cards + members {
            addresses.push(take_address(bytes)?).or(Err(Refusal::TooMany))?;
        }
        let (cards, members) = addresses.split_at(cards);
        Self::new(tag, (Reduction { op, element }, shape as u32), (card, cards), (first, members))
    }
}

impl Schedule {
    fn parse(bytes: &mut &[u8]) -> Result<Self, Refusal> {
        let [notice, counts] = take(bytes)?;
        let [counters, members, regions, steps, ..] = counts.to_le_bytes();
        let mut schedule = Self::new(notice);
        for _ in 0..counters {
            schedule.counter()?;
        }
        for _ in 0..members {
            schedule.member(&take_address(bytes)?)?;
        }
        for _ in 0..regions {
            let [head, fill] = take(bytes)?;
            schedule.region(head as u32, fill, optional((head >> 32) as u8))?;
        }
        for _ in 0..steps {
            schedule.step(Step::parse(take(bytes)?).ok_or(Refusal::Malformed)?)?;
        }
        schedule.check().map(|()| schedule)
    }
}

#[derive(Debug, PartialEq, Eq)]
#[expect(clippy::large_enum_variant, reason = "there is no heap, and one exists at a time")]
pub(super) enum Request {
    Load(Schedule),
    Group(Plan),
    Begin(u64),
    Unload(u64),
}

impl Request {
    pub(super) fn parse(mut bytes: &[u8]) -> Result<Self, Refusal> {
        let request = match take(&mut bytes)? {
            [LOAD] => Self::Load(Schedule::parse(&mut bytes)?),
            [GROUP] => Self::Group(Plan::parse(&mut bytes)?),
            [BEGIN] => Self::Begin(take::<1>(&mut bytes)?[0]),
            [UNLOAD] => Self::Unload(take::<1>(&mut bytes)?[0]),
            _ => return Err(Refusal::Malformed),
        };
        if bytes.is_empty() { Ok(request) } else { Err(Refusal::Malformed) }
    }
}

/// Reads the card's reply to any request.
pub fn parse_reply(mut reply: &[u8]) -> Result<Loaded, Refusal> {
    let [status, id] = take(&mut reply)?;
    let step = (status >> 8) as u8;
    Err(match status as u8 {
        0 => return Ok(Loaded { id, keys: take(&mut reply)?.map(Key) }),
        2 => Refusal::TooLong,
        3 => Refusal::TooLarge,
        4 => Refusal::NoRoom,
        5 => Refusal::NotLoaded,
        6 => Refusal::Unknown(step),
        7 => Refusal::OutOfBounds(step),
        8 => Refusal::Impossible(step),
        9 => Refusal::TooMany,
        10 => Refusal::BadGroup,
        _ => Refusal::Malformed,
    })
}

pub(super) fn reply(outcome: Result<Loaded, Refusal>) -> heapless::Vec<u8, REPLY_BYTES> {
    let status = match outcome {
        Ok(_) => [0, 0],
        Err(Refusal::Malformed) => [1, 0],
        Err(Refusal::TooLong) => [2, 0],
        Err(Refusal::TooLarge) => [3, 0],
        Err(Refusal::NoRoom) => [4, 0],
        Err(Refusal::NotLoaded) => [5, 0],
        Err(Refusal::Unknown(step)) => [6, step],
        Err(Refusal::OutOfBounds(step)) => [7, step],
        Err(Refusal::Impossible(step)) => [8, step],
        Err(Refusal::TooMany) => [9, 0],
        Err(Refusal::BadGroup) => [10, 0],
    };
    let Loaded { id, keys } = outcome.unwrap_or(Loaded::NONE);
    let head = bytes_of([u16::from_le_bytes(status).into(), id]);
    head.chain(bytes_of(keys.map(|key| key.0))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::atomic::{AtomicOp, Datatype};

    /// A full schedule with every kind of task.
    fn sample() -> Schedule {
        let mut schedule = Schedule::new(u64::MAX - 1);
        while schedule.member(&Address::named("member").unwrap()).is_ok() {}
        while schedule.counter().is_ok() {}
        while schedule.region(64, 1 << 40, Some(Counter(2))).is_ok() {}
        let (slice, member, key) = (Region(7).slice(8, 56), Member(15), Key(3 << 40));
        let tasks = [
            Task::Send(slice, member, 1),
            Task::Receive(slice, member, 2),
            Task::Write(slice, member, key, 3),
            Task::Read(slice, member, key, 4),
            Task::Atomic(slice, member, key, 5, AtomicOp::Max, Datatype::F64),
            Task::Copy(slice, Region(1).slice(0, 56)),
            Task::Fill(slice, 6),
            Task::Add(Counter(15), 7),
        ];
        for task in tasks.into_iter().cycle().take(MAX_STEPS) {
            schedule.step(Step::every(task, Counter(1), 1 << 33).then(Counter(3))).unwrap();
        }
        schedule
    }

    #[test]
    fn a_schedule_comes_back_and_a_cut_one_is_refused() {
        let request = load_request(&sample());
        let request = request.as_ref();
        assert_eq!(request.len(), REQUEST_BYTES);
        assert_eq!(Request::parse(request), Ok(Request::Load(sample())));
        for len in (0..REQUEST_BYTES).step_by(7) {
            assert_eq!(Request::parse(&request[..len]), Err(Refusal::Malformed));
        }
    }

    #[test]
    fn each_list_takes_its_limit_and_refuses_one_more() {
        fn fill<T>(most: usize, add: impl Fn(&mut Schedule) -> Result<T, Refusal>) {
            let mut schedule = Schedule::new(0);
            assert!((0..most).all(|_| add(&mut schedule).is_ok()));
            let full = schedule.clone();
            assert_eq!(add(&mut schedule).err(), Some(Refusal::TooLong));
            assert_eq!(schedule, full);
        }
        fill(16, |it| it.member(&Address::named("member").unwrap()));
        fill(8, |it| it.region(64, 0, None));
        fill(16, Schedule::counter);
        fill(64, |it| it.step(Step::new(Task::Add(Counter(0), 1), Counter(0), 0)));
    }

    #[test]
    fn a_request_with_one_more_of_anything_is_too_long() {
        let full = load_request(&sample());
        let full = full.as_ref();
        // Counters, members, regions and steps: how many, and the bytes of each.
        let lists = [(16, 0), (16, ADDRESS_BYTES), (8, 16), (64, 48)];
        let mut end = 24;
        for (nth, (count, each)) in lists.into_iter().enumerate() {
            end += count * each;
            let mut longer: heapless::Vec<u8, { 2 * REQUEST_BYTES }> =
                full[..end].iter().chain(&full[end - each..]).copied().collect();
            assert_eq!(usize::from(longer[16 + nth]), count);
            longer[16 + nth] += 1;
            assert_eq!(Request::parse(&longer), Err(Refusal::TooLong));
        }
        assert_eq!(parse_reply(&reply(Err(Refusal::TooLong))), Err(Refusal::TooLong));
    }

    #[test]
    fn the_step_at_fault_is_named() {
        let (slice, huge) = (Region(0).slice(0, 12), Region(0).slice(u32::MAX, 2));
        let atomic = |op, datatype| Task::Atomic(slice, Member(0), Key(0), 0, op, datatype);
        for (task, refusal) in [
            (Task::Send(slice, Member(16), 0), Refusal::Unknown(9)),
            (Task::Fill(Region(8).slice(0, 0), 0), Refusal::Unknown(9)),
            (Task::Add(Counter(16), 0), Refusal::Unknown(9)),
            (Task::Fill(Region(0).slice(1, 64), 0), Refusal::OutOfBounds(9)),
            (Task::Copy(slice, huge), Refusal::OutOfBounds(9)),
            (Task::Copy(slice, Region(1).slice(0, 13)), Refusal::Impossible(9)),
            (Task::Receive(slice, Member(0), REQUEST_TAG), Refusal::Impossible(9)),
            (atomic(AtomicOp::Sum, Datatype::U64), Refusal::Impossible(9)),
            (atomic(AtomicOp::Read, Datatype::U32), Refusal::Impossible(9)),
        ] {
            let mut schedule = sample();
            schedule.steps[9].task = task;
            assert_eq!(Request::parse(load_request(&schedule).as_ref()), Err(refusal));
            assert_eq!(parse_reply(&reply(Err(refusal))), Err(refusal));
        }
    }
}
