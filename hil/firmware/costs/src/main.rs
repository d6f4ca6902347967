//! Prints the most instructions that one call of progress takes under each of several loads, as
//! lines of `load|what ran|figure`.
#![no_std]
#![no_main]

mod hosted;
mod meter;
mod pipe;
mod station;
mod trials;
mod wire;

use core::cell::RefCell;
use core::mem::MaybeUninit;

use hosted::Hosted;
use pipe::{Inbox, PIPE_BYTES, Pipe};
use selvedge_core::address::Life;
use selvedge_core::hosted::{ANSWER_BYTES, Place, QUEUE_BYTES};
use selvedge_core::link::datagram::{self, DATAGRAM_BYTES, Datagrams};
use selvedge_core::{Atomic, Domain, Limits, Span};
use semihosting::println;
use station::{Engine, Station};
use trials::{LONG, MANY, Trials};
use wire::{Socket, WIRE_BYTES, Wire};

/// One peer may have a whole budget of anything under way.
const LIMITS: Limits = {
    let (mut limits, many) = (Limits::TINY, MANY as u32);
    (limits.sends, limits.receives) = (2 * many, 2 * many);
    (limits.triggers, limits.deadlines) = (many, many);
    (limits.share_unexpected, limits.share_accesses) = (2 * many, 2 * many);
    limits.share_bytes = 2 * many * 1024;
    limits
};

fn tune(config: &mut datagram::Config) {
    (config.send_buffers, config.window) = (MANY as u32, MANY as u16);
}

struct Heap(&'static mut [MaybeUninit<u8>]);

impl Heap {
    fn take(&mut self, len: usize) -> &'static mut [MaybeUninit<u8>] {
        let skipped = self.0.as_ptr().addr().wrapping_neg() % 64;
        &mut self.0.split_off_mut(..skipped + len).expect("the heap is too small")[skipped..]
    }

    fn span(&mut self, len: usize) -> Span {
        let bytes = self.take(len);
        bytes.fill(MaybeUninit::new(0));
        // SAFETY: the bytes are static, and their only reference is given up here.
        unsafe { Span::new(bytes.as_mut_ptr().cast(), len) }
    }

    fn engine<'a, L>(&mut self, link: L) -> Engine<'a, L> {
        let domain = Domain::new(self.take(LIMITS.storage_bytes()), &LIMITS, [1; 16]).unwrap();
        Engine { domain, link, memory: self.span(LONG) }
    }
}

fn try_out(
    name: &str,
    [a, b]: &mut [impl Station; 2],
    wire: Option<&RefCell<Wire>>,
    costliest: &mut Option<[Atomic; 2]>,
) {
    let mut trials = Trials::new(name, [a, b]);
    println!("Peak stack|{name}|{}", meter::stack_of(&mut || trials.run(wire, costliest)));
}

#[cortex_m_rt::entry]
fn main() -> ! {
    static mut HEAP: [MaybeUninit<u8>; 10 << 20] = [MaybeUninit::uninit(); 10 << 20];
    let (heap, costliest) = (&mut Heap(HEAP), &mut None);
    meter::start();

    let inboxes = [(); 2].map(|()| Inbox::new(heap.span(PIPE_BYTES)));
    let mut engines = [0, 1].map(|side| {
        let address = Life::new(1 + side as u64, [7; 16]).into();
        heap.engine(Pipe { own: &inboxes[side], other: &inboxes[1 - side], address })
    });
    try_out("engine", &mut engines, None, costliest);
    println!("The costliest atomics are {costliest:?}");

    for (name, is_trusted) in [("trusted", true), ("sealed", false)] {
        let wires = [(); 2].map(|()| Wire::new(heap.span(WIRE_BYTES)));
        let mut inboxes = [[0; DATAGRAM_BYTES + 1]; 2];
        let (mut config, [first, second]) =
            (datagram::Config::new(LIMITS.connections), &mut inboxes);
        tune(&mut config);
        let mut engines = [(0, first), (1, second)].map(|(side, inbox)| {
            let (socket, storage) =
                (Socket { wires: &wires, side, is_trusted }, heap.take(config.storage_bytes()));
            heap.engine(Datagrams::new(socket, config, storage, inbox, [side as u8; 16]).unwrap())
        });
        try_out(name, &mut engines, Some(&wires[1]), costliest);
    }

    let wires = [(); 2].map(|()| Wire::new(heap.span(WIRE_BYTES)));
    let mut config = selvedge_core::hosted::Config::new(1, LIMITS);
    tune(&mut config.datagrams);
    let mut cards = [0, 1].map(|side| {
        let place = Place { queue: heap.span(QUEUE_BYTES), memory: heap.span(ANSWER_BYTES + LONG) };
        let socket = Socket { wires: &wires, side, is_trusted: false };
        Hosted::new(socket, config, place, heap.take(config.storage_bytes()))
    });
    try_out("hosted", &mut cards, Some(&wires[1]), costliest);
    semihosting::process::exit(0)
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    println!("{info}");
    semihosting::process::exit(1)
}

/// No interrupt is ever enabled.
#[unsafe(link_section = ".vector_table.interrupts")]
#[unsafe(no_mangle)]
static __INTERRUPTS: [usize; 32] = [0; 32];
