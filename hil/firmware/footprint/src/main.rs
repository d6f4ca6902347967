//! The whole engine on a Cortex-M4, sized for 4 peers and 32 operations.
//!
//! The image holds every call of release 0.1.0. It runs each kind of operation once against
//! itself, and then prints how deep the stack went.
#![no_std]
#![no_main]

mod loopback;

use core::hint::black_box;
use core::mem::MaybeUninit;

use loopback::Loopback;
use selvedge_core::address::Life;
use selvedge_core::transport::MIN_FRAME_BODY;
use selvedge_core::{
    Action, Atomic, AtomicOp, Binding, Change, Completion, CompletionQueueId, Datatype, Domain,
    EndpointId, Error, Limits, PeerId, Range, Registration, Rights, Span, Trigger, Work,
};
use semihosting::io::Write;

const STORAGE_BYTES: usize = Limits::TINY.storage_bytes();
const _: () = assert!(Limits::TINY.peers == 4 && Limits::TINY.sends + Limits::TINY.receives == 32);
/// Longer than a frame, so that it moves in segments.
const LONG: usize = 1536;

#[cortex_m_rt::entry]
fn main() -> ! {
    static mut STORAGE: [MaybeUninit<u8>; STORAGE_BYTES] = [MaybeUninit::uninit(); STORAGE_BYTES];
    static mut DOMAIN: MaybeUninit<Domain<'static>> = MaybeUninit::uninit();
    static mut ROOM: [u8; MIN_FRAME_BODY] = [0; MIN_FRAME_BODY];
    static mut WORDS: [u64; LONG / 4] = [0; LONG / 4];

    black_box(CALLS);
    Card::open(start(DOMAIN, STORAGE), Loopback::new(ROOM)).exercise(WORDS);
    // Formatting would take more flash than the loopback does.
    let used = stack_used();
    let digits = [10_000, 1000, 100, 10, 1].map(|power| b'0' + (used / power % 10) as u8);
    assert!(semihosting::io::stdout().and_then(|mut out| out.write_all(&digits)).is_ok());
    semihosting::process::exit(0)
}

/// Out of line, so that the stack does not go on holding a copy of the domain.
#[inline(never)]
fn start(
    place: &'static mut MaybeUninit<Domain<'static>>,
    storage: &'static mut [MaybeUninit<u8>],
) -> &'static mut Domain<'static> {
    place.write(must(Domain::new(storage, &Limits::TINY, black_box([7; 16]))))
}

macro_rules! addresses {
    ($($call:ident)*; $($generic:ident: $type:ty),*) => {
        &[$(Domain::$call as *const (),)* $(Domain::$generic as $type as *const (),)*]
    };
}

/// With their addresses taken, the linker can neither drop these nor fit them to one use.
const CALLS: &[*const ()] = addresses! {
    add_peer bind cancel cancel_context cancel_triggers close_address_table close_completion_queue
    close_counter close_receive_queue count_region counter_outcome counts enable find_region
    has_completions has_losses has_work is_flushed is_gone limits link_credit next_completion
    next_deadline next_loss next_retired open_address_table open_completion_queue open_counter
    open_endpoint open_receive_queue peek peek_claimed peek_completion peer_address peer_context
    peer_link peer_source pending pending_op register remove_region report_peek set_peer_context
    take_completion tick usage;
    change_counter: fn(_, &mut Loopback, _, _) -> _,
    close_endpoint: fn(_, &mut Loopback, _, _) -> _,
    discard: fn(_, &mut Loopback, _) -> _,
    drain_completions: fn(_, _, fn(&Completion)) -> _,
    remove_peer: fn(_, &mut Loopback, _) -> _,
    statistics: fn(_, &Loopback, _, _) -> _,
    take_successes: fn(_, _, _, fn(usize, &Completion)) -> _
};

/// An endpoint whose one peer is itself.
struct Card {
    domain: &'static mut Domain<'static>,
    transport: Loopback,
    endpoint: EndpointId,
    peer: PeerId,
    queue: CompletionQueueId,
}

/// Shorter than `unwrap`, which would bring in the formatting of errors.
fn must<T>(result: Result<T, Error>) -> T {
    result.unwrap_or_else(|_| panic!())
}

impl Card {
    fn open(domain: &'static mut Domain<'static>, transport: Loopback) -> Self {
        let (endpoint, table) = (must(domain.open_endpoint()), must(domain.open_address_table()));
        let queue = must(domain.open_completion_queue());
        must(domain.bind(endpoint, Binding::Peers(table)));
        must(domain.bind(endpoint, Binding::SendCompletions(queue)));
        must(domain.bind(endpoint, Binding::ReceiveCompletions(queue)));
        must(domain.enable(endpoint));
        let peer = must(domain.add_peer(table, &Life::new(1, [2; 16]).into()));
        Self { domain, transport, endpoint, peer, queue }
    }

    #[inline(never)]
    fn post(&mut self, action: &Action<'_>, buffers: &[Span], trigger: Option<&Trigger>) {
        let mut work = Work::new(*action, self.endpoint, self.peer, buffers);
        work.trigger = trigger.copied();
        must(self.domain.post(&mut self.transport, *black_box(&work)));
    }

    /// Makes progress until nothing is left to do, and checks that `count` operations succeeded.
    #[inline(never)]
    fn finish(&mut self, mut count: i32) {
        for _ in 0..100 {
            self.domain.progress(&mut self.transport, black_box(8));
            while let Some(completion) = self.domain.next_completion(self.queue) {
                must(completion.status);
                count -= 1;
            }
        }
        assert!(count == 0);
    }

    fn exercise(&mut self, words: &'static mut [u64; LONG / 4]) {
        words[..LONG / 8].fill(u64::from_le_bytes([3; 8]));
        // SAFETY: the words are static, and their only reference is given up here.
        let both = unsafe { Span::new(words.as_mut_ptr().cast(), 2 * LONG) };
        let (from, to) = (both.take(LONG), both.skip(LONG));
        let byte = |at: usize| {
            let mut byte = [0];
            to.skip(at).read(&mut byte);
            byte[0]
        };

        // Short and unexpected, then long; each is started by a trigger.
        let counter = must(self.domain.open_counter());
        for len in [8, LONG] {
            self.post(&Action::Send, &[from.take(len)], Some(&Trigger::at(counter, len as u64)));
            let change = Change::Set(len as u64);
            must(self.domain.change_counter(&mut self.transport, counter, change));
            self.finish(i32::from(len < LONG));
            self.post(&Action::Receive, &[to], None);
            self.finish(1 + i32::from(len == LONG));
            assert!(byte(len - 1) == 3);
        }

        let (_, key) = must(self.domain.register(&[to], &Registration::new(Rights::all())));
        let range = |len| [Range { key, address: 0, len }];
        let sum = Atomic { op: AtomicOp::Sum, datatype: Datatype::U64, fetch: true };
        self.post(&Action::Write(&range(LONG as u64)), &[from], None);
        self.post(&Action::Atomic(sum, &range(64)), &[from.take(64), to.skip(512).take(64)], None);
        self.post(&Action::Read(&range(64)), &[to.skip(1024).take(64)], None);
        self.finish(3);
        assert!(byte(512) == 3 && byte(1024) == 6);

        must(self.domain.close_endpoint(&mut self.transport, self.endpoint, true));
        self.finish(0);
        assert!(self.domain.is_gone(self.endpoint));
    }
}

/// How far down the start-up code's paint has been overwritten.
fn stack_used() -> usize {
    unsafe extern "C" {
        static _stack_start: u32;
        static _stack_end: u32;
    }
    // By address alone, since the reads go beyond the word that the symbol is declared as.
    let mut at = core::ptr::with_exposed_provenance::<u32>((&raw const _stack_end).addr());
    let top = &raw const _stack_start;
    // SAFETY: the linker script puts nothing but the stack between the two symbols.
    while at < top && unsafe { at.read_volatile() } == cortex_m_rt::STACK_PAINT_VALUE {
        at = at.wrapping_add(1);
    }
    top.addr() - at.addr()
}

/// As in most products, a panic has no message. Messages and their locations take flash.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    semihosting::process::exit(1)
}

/// The board has 32 interrupts. The default table has room for 240.
#[unsafe(link_section = ".vector_table.interrupts")]
#[unsafe(no_mangle)]
static __INTERRUPTS: [usize; 32] = [0; 32];
