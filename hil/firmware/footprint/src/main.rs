//! The whole engine on a Cortex-M4, sized for 4 peers and 32 operations.
//!
//! The image holds every call of the API. It runs each kind of operation once against itself,
//! and then prints how deep the stack went.
#![no_std]
#![no_main]

mod loopback;

use core::hint::black_box;
use core::mem::MaybeUninit;

use loopback::Loopback;
use selvedge_core::address::Life;
use selvedge_core::transport::MIN_FRAME_BODY;
use selvedge_core::{
    Action, Atomic, AtomicOp, Binding, Change, CompletionQueueId, Datatype, Domain, Error, Flags,
    Limits, Range, Registration, Rights, Span, Trigger, Work,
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

    keep_the_whole_api();
    let domain = start(DOMAIN, STORAGE);
    let transport = Loopback::new(ROOM);
    assert!(exercise(&mut Card { domain, transport }, WORDS).is_ok());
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
    let Ok(domain) = Domain::new(storage, &Limits::TINY, black_box([7; 16])) else {
        panic!("too little storage")
    };
    place.write(domain)
}

/// Takes the address of each call, so that the linker cannot drop it.
fn keep_the_whole_api() {
    macro_rules! keep {
        ($($call:ident)*) => { $(black_box(Domain::$call as *const ());)* };
    }
    black_box(Domain::discard as fn(_, &mut Loopback, _) -> _);
    black_box(Domain::remove_peer as fn(_, &mut Loopback, _) -> _);
    keep! {
        add_peer bind cancel cancel_context cancel_triggers close_address_table
        close_completion_queue close_counter close_receive_queue count_region counts enable
        find_region has_completions has_losses is_flushed is_gone next_completion next_loss
        next_retired open_address_table open_completion_queue open_counter open_endpoint
        open_receive_queue peek peek_completion peer_address peer_context peer_link register
        remove_region set_peer_context take_completion tick usage
    }
}

struct Card {
    domain: &'static mut Domain<'static>,
    transport: Loopback,
}

impl Card {
    #[inline(never)]
    fn post(&mut self, work: &Work<'_>) -> Result<(), Error> {
        self.domain.post(&mut self.transport, *black_box(work)).map(drop)
    }

    /// Makes progress until `count` operations have succeeded.
    #[inline(never)]
    fn finish(&mut self, queue: CompletionQueueId, mut count: u32) -> Result<(), Error> {
        for _ in 0..1000 {
            self.domain.progress(&mut self.transport, black_box(8));
            while let Some(completion) = self.domain.next_completion(queue) {
                completion.status?;
                count -= 1;
            }
            if count == 0 {
                return Ok(());
            }
        }
        Err(Error::TimedOut)
    }
}

fn exercise(card: &mut Card, words: &'static mut [u64; LONG / 4]) -> Result<(), Error> {
    const THREES: u64 = u64::from_le_bytes([3; 8]);
    words[..LONG / 8].fill(THREES);
    // SAFETY: the words are static, and their only reference is given up here.
    let both = unsafe { Span::new(words.as_mut_ptr().cast(), 2 * LONG) };
    let (from, to) = (both.take(LONG), both.skip(LONG));
    let word = |at: usize| {
        let mut bytes = [0; 8];
        to.skip(at).read(&mut bytes);
        u64::from_le_bytes(bytes)
    };

    let domain = &mut *card.domain;
    let (endpoint, table) = (domain.open_endpoint()?, domain.open_address_table()?);
    let (queue, counter) = (domain.open_completion_queue()?, domain.open_counter()?);
    domain.bind(endpoint, Binding::Peers(table))?;
    domain.bind(endpoint, Binding::SendCompletions(queue))?;
    domain.bind(endpoint, Binding::ReceiveCompletions(queue))?;
    domain.enable(endpoint)?;
    let peer = domain.add_peer(table, &Life::new(1, [2; 16]).into())?;
    let (_, key) = domain.register(&[to], &Registration::new(Rights::all()))?;

    // Short and unexpected, then long and started by a trigger.
    for len in [8, LONG] {
        let (from, to) = ([from.take(len)], [to.take(len)]);
        let mut send = Work::new(Action::Send, endpoint, peer, &from);
        (send.flags, send.trigger) = (Flags::TAGGED, Some(Trigger::at(counter, len as u64)));
        card.post(&send)?;
        let change = black_box(Change::Set(len as u64));
        card.domain.change_counter(&mut card.transport, counter, change)?;
        card.finish(queue, u32::from(len < LONG))?;
        let mut receive = Work::new(Action::Receive, endpoint, peer, &to);
        receive.flags = Flags::TAGGED;
        card.post(&receive)?;
        card.finish(queue, 1 + u32::from(len == LONG))?;
        assert!(word(len - 8) == THREES);
    }

    let range = |address, len| [Range { key, address, len }];
    let sum = Atomic { op: AtomicOp::Sum, datatype: Datatype::U64, fetch: true };
    let (operand, fetched) = (from.take(64), to.skip(512).take(64));
    card.post(&Work::new(Action::Write(&range(0, LONG as u64)), endpoint, peer, &[from]))?;
    card.post(&Work::new(Action::Atomic(sum, &range(0, 64)), endpoint, peer, &[operand, fetched]))?;
    card.post(&Work::new(Action::Read(&range(0, 8)), endpoint, peer, &[to.skip(1024).take(8)]))?;
    card.finish(queue, 3)?;
    assert!(word(512) == THREES && word(1024) == 2 * THREES);

    card.domain.close_endpoint(&mut card.transport, endpoint, black_box(true))?;
    card.finish(queue, 0)?;
    assert!(card.domain.is_gone(endpoint));
    Ok(())
}

/// How far down the start-up code's paint has been overwritten.
fn stack_used() -> usize {
    unsafe extern "C" {
        static _stack_start: u32;
        static _stack_end: u32;
    }
    let (mut at, top) = (&raw const _stack_end, &raw const _stack_start);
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
