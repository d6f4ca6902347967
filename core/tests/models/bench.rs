//! One domain with two endpoints, joined by a transport that is as awkward as its contract allows:
//! it refuses frames, cuts segments short, delivers them in pieces, and fails direct copies.

use std::collections::VecDeque;
use std::mem::MaybeUninit;

use fastrand::Rng;
use selvedge_core::address::Life;
use selvedge_core::transport::*;
use selvedge_core::*;

struct Packet {
    link: LinkId,
    header: Header,
    body: Vec<u8>,
    is_segment: bool,
}

pub struct Awkward {
    random: Rng,
    traits: LinkTraits,
    packets: VecDeque<Packet>,
    /// How much of the first packet has been offered.
    offered: usize,
    events: VecDeque<Event>,
    loans: Vec<Span>,
}

fn address(port: u32) -> Address {
    Life::new(u64::from(port) + 1, [port as u8; 16]).into()
}

pub fn span(bytes: &mut [u8]) -> Span {
    // SAFETY: each test keeps its bytes, and leaves them alone, until their operations have ended.
    unsafe { Span::new(bytes.as_mut_ptr(), bytes.len()) }
}

/// Cuts `bytes` into at most `most` spans, some of them empty.
pub fn scatter(bytes: &mut [u8], most: usize, random: &mut Rng) -> Vec<Span> {
    let mut rest = span(bytes);
    let cuts = if random.bool() { 0 } else { random.usize(..most) };
    let mut spans = Vec::new();
    for _ in 0..cuts {
        let len = random.usize(..=rest.len()) >> random.u32(..4);
        spans.push(rest.take(len));
        rest = rest.skip(len);
    }
    spans.push(rest);
    spans
}

pub fn noise(len: usize, random: &mut Rng) -> Vec<u8> {
    let mut bytes = vec![0; len];
    random.fill(&mut bytes);
    bytes
}

impl Awkward {
    fn take(&mut self, link: LinkId, header: Header, body: Vec<u8>, is_segment: bool) -> bool {
        let refused = self.random.u8(..5) == 0;
        match refused {
            true => self.events.push_back(Event::Writable(link)),
            false => self.packets.push_back(Packet {
                link: LinkId(link.0 ^ 1),
                header,
                body,
                is_segment,
            }),
        }
        !refused
    }
}

// SAFETY: as for `Reach`.
unsafe impl Connect for Awkward {
    fn connect(&mut self, _: LinkId, _: PortId, _: &Address) -> Result<Option<LinkTraits>, Loss> {
        let traits = self.traits;
        self.events.push_back(Event::Incoming { port: PortId(1), address: address(0), traits });
        Ok(None)
    }

    fn accept(&mut self, link: Option<LinkId>) {
        assert_eq!(link, Some(LinkId(1)));
        let traits = self.traits;
        self.events.push_front(Event::Opened { link: LinkId(0), address: address(1), traits });
    }

    fn close(&mut self, _: LinkId) {
        panic!("the engine dropped an honest link");
    }

    fn next_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }
}

// SAFETY: frames are copied before `send` returns, and only a loan's span is kept.
unsafe impl Carry for Awkward {
    fn send(&mut self, link: LinkId, frame: &Outgoing<'_>) -> bool {
        assert!(frame.body_len() <= self.traits.frame_limit);
        let mut body = vec![0; frame.body_len()];
        frame.write_body(span(&mut body), Span::copy_from);
        self.take(link, frame.header, body, false)
    }

    fn send_segment(&mut self, link: LinkId, header: Header, from: Span) -> usize {
        let mut body =
            vec![0; from.len().min(1 + (self.random.usize(..6000) >> self.random.u32(..6)))];
        let len = from.read(&mut body);
        if self.take(link, header, body, true) { len } else { 0 }
    }

    fn next_frame(&mut self) -> Option<Frame<'_>> {
        if let Some(Event::Opened { .. }) = self.events.front() {
            return None;
        }
        let Packet { link, header, body, is_segment } = self.packets.front_mut()?;
        let left = span(body).skip(self.offered);
        let len = if *is_segment && self.random.bool() {
            self.random.usize(1..=left.len())
        } else {
            left.len()
        };
        self.offered += len;
        Some(Frame::new(*link, *header, left.take(len), left.len() - len))
    }

    fn read_rest(&mut self, _: LinkId, to: Span) -> usize {
        let to = if self.random.bool() { to } else { to.take(self.random.usize(..=to.len())) };
        let len = to.write(&self.packets[0].body[self.offered..]);
        self.offered += len;
        len
    }

    fn release(&mut self, _: LinkId) {
        if self.offered == self.packets[0].body.len() {
            self.packets.pop_front();
            self.offered = 0;
        }
    }
}

// SAFETY: frames are copied before `send` returns, and only a loan's span is kept.
unsafe impl Reach for Awkward {
    fn lend(&mut self, _: LinkId, span: Span, _: Direction) -> Option<Loan> {
        self.loans.push(span);
        self.random.bool().then_some(Loan { address: 0, key: self.loans.len() as u64 - 1 })
    }

    fn reclaim(&mut self, _: LinkId, loan: Loan) {
        self.loans[loan.key as usize] = Span::EMPTY;
    }

    fn start_copy(&mut self, link: LinkId, job: &CopyJob) -> CopyStart {
        let remote = self.loans[job.remote.key as usize].skip(job.remote.address as usize);
        assert!(job.local.len() <= remote.len().min(self.traits.copy_limit));
        let (refused, ok) = (self.random.u8(..16) == 0, self.random.u8(..16) != 0);
        if refused {
            return CopyStart::Refused;
        }
        let local = if ok { job.local } else { job.local.take(job.local.len() / 2) };
        match job.direction {
            Direction::Pull => local.copy_from(remote),
            Direction::Push => remote.copy_from(local),
        };
        self.events.push_back(Event::Copied { link, ok });
        CopyStart::Started(None)
    }
}

pub struct Bench<'s> {
    pub domain: Domain<'s>,
    pub transport: Awkward,
    pub random: Rng,
    /// The first initiates, and the second receives.
    pub endpoints: [EndpointId; 2],
    pub peer: PeerId,
    pub queue: CompletionQueueId,
}

/// Runs `test` on a new bench for each seed.
pub fn for_seeds(seeds: u64, test: impl Fn(&mut Bench<'_>)) {
    struct Named(u64);
    impl Drop for Named {
        fn drop(&mut self) {
            if std::thread::panicking() {
                eprintln!("the seed was {}", self.0);
            }
        }
    }
    let mut limits = Limits::TINY;
    (limits.objects, limits.sends, limits.receives, limits.triggers) = (2, 2048, 64, 2048);
    (limits.lists, limits.regions, limits.unexpected, limits.unexpected_bytes) =
        (128, 16, 64, 1 << 15);
    let mut storage = vec![MaybeUninit::uninit(); limits.storage_bytes()];
    for seed in 0..seeds {
        let _named = Named(seed);
        test(&mut Bench::new(Domain::new(&mut storage, &limits, [seed as u8; 16]).unwrap(), seed));
    }
}

impl<'s> Bench<'s> {
    fn new(mut domain: Domain<'s>, seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut traits =
            LinkTraits::new(MIN_FRAME_BODY + random.usize(..1000), random.usize(..12_000));
        traits.copy_limit = random.usize(500..20_000);
        let (packets, events, loans) = Default::default();
        let transport =
            Awkward { random: random.fork(), traits, packets, offered: 0, events, loans };
        let (table, queue) =
            (domain.open_address_table().unwrap(), domain.open_completion_queue().unwrap());
        let endpoints = [(); 2].map(|()| {
            let endpoint = domain.open_endpoint().unwrap();
            domain.bind(endpoint, Binding::Peers(table)).unwrap();
            domain.bind(endpoint, Binding::SendCompletions(queue)).unwrap();
            domain.bind(endpoint, Binding::ReceiveCompletions(queue)).unwrap();
            domain.enable(endpoint).unwrap();
            endpoint
        });
        let peer = domain.add_peer(table, &address(1)).unwrap();
        Self { domain, transport, random, endpoints, peer, queue }
    }

    /// Work of the first endpoint with the second.
    pub fn work<'a>(&self, action: Action<'a>, buffers: &'a [Span]) -> Work<'a> {
        Work::new(action, self.endpoints[0], self.peer, buffers)
    }

    pub fn post(&mut self, work: Work<'_>) -> Result<OpId, Error> {
        self.domain.post(&mut self.transport, work)
    }

    /// Makes progress once, on a small budget, and says whether more remains.
    pub fn step(&mut self) -> bool {
        let progress = self.domain.progress(&mut self.transport, self.random.u32(1..8));
        progress.worked || progress.more
    }

    /// Makes progress until nothing is left to do.
    pub fn settle(&mut self) {
        assert!((0..1_000_000).any(|_| !self.step()), "the engine never comes to rest");
    }

    #[track_caller]
    pub fn finish(&mut self, op: OpId) -> Completion {
        self.settle();
        self.domain.take_completion(op).unwrap().expect("the operation should have ended")
    }
}
