//! The table of comparisons. A new row is one entry here.

use super::results::{Goal, Metric, Role};
use super::stacks::*;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// What a contender is asked to do: `TEST --size SIZE FLAGS`.
#[derive(Clone, Copy)]
pub(super) struct Work {
    pub test: &'static str,
    pub size: usize,
    pub flags: &'static str,
}

const fn work(test: &'static str, size: usize) -> Work {
    Work { test, size, flags: "" }
}

impl Work {
    const fn with(self, flags: &'static str) -> Self {
        Self { flags, ..self }
    }

    fn metric(self) -> Metric {
        let streams =
            ["rate", "write", "duplex", "unexpected", "incast", "pages"].contains(&self.test);
        match (streams, self.size < KIB) {
            (false, _) => Metric::Latency,
            (true, true) => Metric::Messages,
            (true, false) => Metric::Bytes,
        }
    }
}

pub(super) struct Entry {
    pub role: Role,
    pub stack: Stack,
    pub work: Work,
    /// Multiplies the figure, to turn half a round trip into a whole one.
    pub scale: f64,
}

/// One comparison: Selvedge, the rivals that it is judged against, and others shown beside them.
pub struct Row {
    /// `GROUP/TEST/SIZE`, then any flags.
    pub name: String,
    pub(super) metric: Metric,
    pub(super) goal: Goal,
    pub(super) entries: Vec<Entry>,
    is_headline: bool,
}

impl Row {
    fn new(group: &str, subject: Stack, work: Work) -> Self {
        let flags = work.flags.split_whitespace().filter_map(|word| word.strip_prefix("--"));
        let flags: String = flags.flat_map(|flag| ["/", flag]).collect();
        let name = format!("{group}/{}/{}{flags}", work.test, short_size(work.size));
        let row = Self {
            name,
            metric: work.metric(),
            goal: Goal::default(),
            entries: Vec::new(),
            is_headline: false,
        };
        row.add(Role::Subject, subject, work, 1.0)
    }

    /// Whether `filter` is some run of whole parts of the name, or the set that the row is in.
    pub fn matches(&self, filter: &str) -> bool {
        (self.is_headline && filter == "headline")
            || format!("/{}/", self.name).contains(&format!("/{}/", filter.trim_matches('/')))
    }

    fn add(mut self, role: Role, stack: Stack, work: Work, scale: f64) -> Self {
        self.entries.push(Entry { role, stack, work, scale });
        self
    }

    fn same_work(self, role: Role, stacks: &[Stack]) -> Self {
        let work = self.entries[0].work;
        stacks.iter().fold(self, |row, &stack| row.add(role, stack, work, 1.0))
    }

    fn rivals(self, stacks: &[Stack]) -> Self {
        self.same_work(Role::Rival, stacks)
    }

    fn beside(self, stacks: &[Stack]) -> Self {
        self.same_work(Role::Beside, stacks)
    }

    /// Judges Selvedge against itself, doing other work.
    fn against_own(self, label: &'static str, work: Work, scale: f64) -> Self {
        let stack = Stack { label, ..self.entries[0].stack };
        self.add(Role::Rival, stack, work, scale)
    }

    /// Adds rivals whose settings change only how they carry long messages, if the row has those.
    fn rivals_if_long(self, stacks: &[Stack]) -> Self {
        let is_long = self.entries[0].work.size > 4 * KIB;
        self.rivals(if is_long { stacks } else { &[] })
    }

    /// Judges Selvedge against every peer on shared memory.
    fn local_rivals(self) -> Self {
        self.rivals(&LOCAL).rivals_if_long(&[FI_SHM_NO_CMA, UCX_NO_CMA])
    }

    /// Gives the ratio as a slow-down.
    fn cost(self) -> Self {
        Self { goal: Goal { cost: true }, ..self }
    }

    fn headline(self) -> Self {
        Self { is_headline: true, ..self }
    }

    fn in_bytes(self) -> Self {
        Self { metric: Metric::Bytes, ..self }
    }
}

/// `4096` as `4K`.
pub(super) fn short_size(size: usize) -> String {
    match size {
        _ if size >= MIB && size.is_multiple_of(MIB) => format!("{}M", size / MIB),
        _ if size >= KIB && size.is_multiple_of(KIB) => format!("{}K", size / KIB),
        _ => size.to_string(),
    }
}

const PING: Work = work("latency", 8);
const FI_LOCAL: [Stack; 2] = [FI_SHM, FI_SM2];
const LOCAL: [Stack; 3] = [FI_SHM, FI_SM2, UCX_SHM];

/// Every row.
pub fn all() -> Vec<Row> {
    [shm, one_sided, mapped, pages, sockets, provider, mpi, python, programs, sweep]
        .iter()
        .flat_map(|rows| rows())
        .collect()
}

fn shm() -> Vec<Row> {
    let row = |work| Row::new("shm", SHM, work);
    let race = |work| row(work).local_rivals().rivals(&[PERFTEST_SHM]).headline();
    let flat = |work| row(work).against_own("own latency", PING, 1.0).cost();
    let beside_plain = |label, work: Work, flags| {
        Row::new("shm", DEFAULTS, work.with(flags)).against_own(label, work, 1.0).headline()
    };
    vec![
        race(PING).beside(&[CACHE_LINE]),
        race(work("latency", 4 * KIB)),
        race(work("rate", 8)),
        race(work("rate", 4 * KIB)),
        race(work("rate", 64 * KIB)).beside(&[SHAREABLE]),
        race(work("rate", MIB)).beside(&[SHAREABLE]).add(
            Role::Beside,
            MEMCPY,
            work("copy", MIB),
            1.0,
        ),
        flat(work("deep", 1000)).beside(&LOCAL),
        flat(work("deep", 100_000)),
        flat(work("crowd", 256)),
        flat(PING.with("--idle-tcp")),
        beside_plain("own rate alone", work("rate", 8), "--busy-tcp").cost(),
        beside_plain("two processes", PING, "--threads"),
        beside_plain("two processes", work("rate", 8), "--threads"),
    ]
}

fn one_sided() -> Vec<Row> {
    let row = |work| Row::new("access", SHM, work);
    let round_trip = |work| row(work).against_own("own round trip", PING, 2.0).cost();
    let writes = |size| {
        row(work("write", size))
            .rivals(&[FI_SHM, FI_SHM_READ_BACK])
            .rivals_if_long(&[FI_SHM_NO_CMA])
            .beside(&[UCX_SHM, UCX_DIRECT])
    };
    let (read, trigger) = (work("read", 8), work("trigger", 8));
    vec![
        round_trip(read).beside(&[FI_SHM, UCX_SHM, UCX_MAPPED]),
        round_trip(work("atomic", 8)).beside(&[FI_SHM, UCX_SHM, UCX_DIRECT]),
        writes(8),
        writes(MIB),
        Row::new("access/own", SHM, work("write", MIB)).against_own(
            "own messages",
            work("rate", MIB),
            1.0,
        ),
        row(trigger).against_own("own latency", PING, 1.0),
        row(read.with("--regions 65536")).against_own("one region", read, 1.0).cost(),
        row(trigger.with("--waiting 65536")).against_own("one trigger", trigger, 1.0).cost(),
    ]
}

/// Regions that the initiator reaches by itself.
fn mapped() -> Vec<Row> {
    let row = |work| {
        Row::new("mapped", Stack { label: "Selvedge", ..SHAREABLE }, work).rivals(&[UCX_MAPPED])
    };
    [work("atomic", 8), work("write", 8), work("read", 8), work("write", MIB)].map(row).into()
}

const LISTS: [Work; 2] = [work("pages", 64 * KIB), work("pages", 4 * KIB).with("--pages 20000")];

/// Leaves the number of pages out of the name.
fn named(group: &str, work: Work, row: Row) -> Row {
    Row { name: format!("{group}/pages/{}", short_size(work.size)), ..row }
}

fn pages() -> Vec<Row> {
    let mapped = Stack { label: "Selvedge", ..SHAREABLE };
    let private = Stack { label: "Selvedge, private memory", ..SHM };
    let local =
        |work| named("host", work, Row::new("", mapped, work).rivals(&[NIXL]).beside(&[private]));
    let tcp = |work| {
        named(
            "tcp",
            work,
            Row::new("", TCP, work).rivals(&[NIXL_TCP, MOONCAKE]).beside(&[CLEAR_TCP]),
        )
    };
    LISTS.map(local).into_iter().chain(LISTS.map(tcp)).collect()
}

fn python() -> Vec<Row> {
    let local = |work| named("python/host", work, Row::new("", PYTHON, work).rivals(&[NIXL]));
    let tcp = |work| {
        named("python/tcp", work, Row::new("", PYTHON_TCP, work).rivals(&[NIXL_TCP, MOONCAKE]))
    };
    let torch = |work| Row::new("python/torch", PYTORCH, work).rivals(&[GLOO, GLOO_BOUND]);
    let collectives =
        [work("allreduce", 64 * KIB), work("allreduce", 32 * MIB), work("allgather", 64 * KIB)];
    LISTS.map(local).into_iter().chain(LISTS.map(tcp)).chain(collectives.map(torch)).collect()
}

fn sockets() -> Vec<Row> {
    let rivals = [FI_TCP, FI_RXM, UCX_TCP, PERFTEST_TCP];
    let tcp = |work| Row::new("tcp", TCP, work).rivals(&rivals).beside(&[CLEAR_TCP, BARE_TCP]);
    let udp = |work| Row::new("udp", UDP, work).rivals(&[FI_RXD]).beside(&[CLEAR_UDP]);
    vec![
        tcp(PING),
        tcp(work("rate", 8)),
        tcp(work("rate", MIB)),
        udp(PING).beside(&[BARE_UDP]),
        udp(work("rate", 8)).beside(&[BARE_UDP]),
        udp(work("rate", KIB)).beside(&[BARE_UDP]),
        udp(work("rate", MIB)),
    ]
}

fn provider() -> Vec<Row> {
    let row = |work| {
        Row::new("provider", FI_SELVEDGE, work).rivals(&FI_LOCAL).rivals_if_long(&[FI_SHM_NO_CMA])
    };
    vec![row(PING).headline(), row(work("rate", 8)).headline(), row(work("rate", MIB))]
}

fn mpi() -> Vec<Row> {
    let row = |work| {
        Row::new("openmpi", COMPONENTS, work).rivals(&OPEN_MPI).rivals_if_long(&[OPEN_MPI_NO_CMA])
    };
    let pairs = [PING, work("rate", 8), work("rate", MIB)];
    let mut rows = Vec::from(pairs.map(|work| row(work).beside(&[OPEN_MPI_ON_PROVIDER])));
    for test in ["allreduce", "alltoall", "halo"] {
        rows.extend([8, 64 * KIB].map(|size| row(work(test, size))));
    }
    rows.extend([work("allreduce", 4 * MIB), work("write", 8), work("atomic", 8)].map(row));
    let [ours, others @ ..] = MPICH;
    rows.extend(pairs.map(|work| Row::new("mpich", ours, work).rivals(&others)));
    rows
}

/// What real programs do, and a ping-pong does not.
fn programs() -> Vec<Row> {
    let row = |work| Row::new("program", SHM, work).local_rivals();
    let rate = |size, flags| work("rate", size).with(flags);
    let mut rows = Vec::from([4 * KIB, 64 * KIB].map(|size| row(rate(size, "--rotate"))));
    rows.push(row(rate(MIB, "--rotate")).add(
        Role::Beside,
        MEMCPY,
        work("copy", MIB).with("--rotate"),
        1.0,
    ));
    rows.extend([4 * KIB, MIB].map(|size| row(rate(size, "--unaligned"))));
    rows.extend([row(work("duplex", 8)).headline(), row(work("duplex", MIB))]);
    rows.extend([row(work("unexpected", 8)).headline(), row(work("unexpected", 64 * KIB))]);
    rows.extend([8, 64 * KIB].map(|size| row(work("incast", size))));
    rows.extend(
        [work("deep", 1000).with("--masked"), work("wakeup", 8), work("first", 8)].map(row),
    );
    rows
}

fn sweep() -> Vec<Row> {
    let row = |work| Row::new("sweep", SHM, work).local_rivals().headline();
    let sizes = || (0..=26).map(|power| 1 << power);
    let latency = sizes().map(|size| row(work("latency", size)));
    latency.chain(sizes().map(|size| row(work("rate", size)).in_bytes())).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn names_are_distinct_and_every_row_has_a_rival() {
        let mut names = HashSet::new();
        for row in all() {
            assert!(row.entries.iter().any(|entry| entry.role == Role::Rival), "{}", row.name);
            assert!(names.insert(row.name.clone()), "{} is there twice", row.name);
        }
    }

    #[test]
    fn long_messages_on_shared_memory_meet_libfabric_without_cma() {
        for row in all().iter().filter(|row| row.entries[0].work.size >= 8 * KIB) {
            let has = |stack: Stack| row.entries.iter().any(|it| it.stack.label == stack.label);
            assert_eq!(has(FI_SHM), has(FI_SHM_NO_CMA), "{}", row.name);
        }
    }

    #[test]
    fn filter_matches_whole_parts_of_a_name() {
        let row = Row::new("shm", SHM, work("rate", 8 * KIB).with("--rotate"));
        assert_eq!(row.name, "shm/rate/8K/rotate");
        assert!(["shm", "rate/8K", "shm/", "rotate"].iter().all(|filter| row.matches(filter)));
        assert!(!["rate/8", "sh", "shm/8K"].iter().any(|filter| row.matches(filter)));
    }
}
