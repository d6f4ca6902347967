//! The ZynqMP DMA controller. One channel serves each way, and a third the Ethernet driver.

use core::arch::asm;
use core::task::Poll;

use selvedge_core::Span;
use selvedge_core::hosted::{Cache, Dma, DmaFailed, DmaLimits, Interrupts, Piece, Way};
use static_cell::ConstStaticCell;

use crate::board::register::Register;
use crate::board::virtio::Serial;

const BASE: usize = 0xffa8_0000;
// Registers, by word.
const STATUS: usize = 0x40;
const ENABLE_INTERRUPTS: usize = 0x42;
const MODE: usize = 0x44;
const SOURCE_LIST: usize = 0x56;
const DESTINATION_LIST: usize = 0x58;
const START: usize = 0x80;

const DONE: u32 = 1 << 10;
/// The bus errors, on data and on descriptors.
const ERRORS: u32 = 0xf << 6;
const SCATTER_GATHER: u32 = 1 << 6;
const STOP: u32 = 2 << 3;
const PIECES: usize = 16;
const LINE: usize = 64;

#[derive(Clone, Copy)]
#[repr(C)]
struct Descriptor {
    address: u64,
    len: u32,
    control: u32,
}

/// A channel's sources and destinations.
#[repr(C, align(64))]
struct Lists([[Descriptor; PIECES]; 2]);

pub struct Channel {
    base: usize,
    lists: &'static mut Lists,
}

impl Channel {
    pub(super) fn all() -> [Self; 3] {
        const NONE: Descriptor = Descriptor { address: 0, len: 0, control: 0 };
        static LISTS: ConstStaticCell<[Lists; 3]> =
            ConstStaticCell::new([const { Lists([[NONE; PIECES]; 2]) }; 3]);
        let mut bases = (BASE..).step_by(0x1_0000);
        LISTS.take().each_mut().map(|lists| Self { base: bases.next().unwrap_or(BASE), lists })
    }

    fn register(&self, nth: usize) -> Register<u32> {
        Register::at(self.base, nth)
    }

    fn start(&mut self, list: &[Piece]) {
        for (nth, &Piece { to, from }) in list.iter().enumerate() {
            let control = if nth + 1 == list.len() { STOP } else { 0 };
            for (side, bytes) in self.lists.0.iter_mut().zip([from, to]) {
                side[nth] = Descriptor {
                    address: super::bus_address(bytes),
                    len: bytes.len() as u32,
                    control,
                };
            }
        }
        clean(self.lists.0.as_ptr().expose_provenance(), size_of::<Lists>());
        for (register, side) in [SOURCE_LIST, DESTINATION_LIST].into_iter().zip(&self.lists.0) {
            self.register(register).write(side.as_ptr() as u32);
        }
        self.register(MODE).write(SCATTER_GATHER);
        self.register(ENABLE_INTERRUPTS).write(DONE | ERRORS);
        self.register(START).write(1);
    }

    fn poll(&mut self) -> Poll<Result<(), DmaFailed>> {
        let status = self.register(STATUS).read();
        if status & (DONE | ERRORS) == 0 {
            return Poll::Pending;
        }
        self.register(STATUS).write(status);
        barrier();
        Poll::Ready(if status & ERRORS == 0 { Ok(()) } else { Err(DmaFailed) })
    }

    /// Copies within the card, and waits for that. False after an error.
    pub fn copy(&mut self, to: &mut [u8], from: &[u8]) -> bool {
        assert_eq!(to.len(), from.len());
        // SAFETY: both are borrowed until the engine has stopped, and it only reads `from`.
        let [to, from] = [to.as_mut_ptr(), from.as_ptr().cast_mut()]
            .map(|it| unsafe { Span::new(it, from.len()) });
        [to, from].into_iter().for_each(|it| clean(it.as_ptr().expose_provenance(), it.len()));
        self.start(&[Piece { to, from }]);
        let ended = core::iter::repeat_with(|| self.poll()).find(Poll::is_ready);
        invalidate(to.as_ptr().addr(), to.len());
        ended == Some(Poll::Ready(Ok(())))
    }
}

fn barrier() {
    // SAFETY: it only orders accesses.
    unsafe { asm!("dsb sy") };
}

fn lines(start: usize, len: usize) -> impl Iterator<Item = usize> {
    (start / LINE * LINE..start + len).step_by(LINE)
}

fn clean(start: usize, len: usize) {
    // SAFETY: writing a line back changes no value.
    lines(start, len).for_each(|line| unsafe { asm!("dc cvac, {}", in(reg) line) });
    barrier();
}

fn invalidate(start: usize, len: usize) {
    // SAFETY: this form writes a changed line back first, so it changes no value either.
    lines(start, len).for_each(|line| unsafe { asm!("dc civac, {}", in(reg) line) });
    barrier();
}

/// What a card that hosts endpoints needs of this board, beside its network.
pub struct Hooks {
    pub(super) channels: [Channel; 2],
    pub(super) serial: Serial,
}

impl Dma for Hooks {
    fn limits(&self) -> DmaLimits {
        DmaLimits { align: 1, pieces: PIECES, shortest: 128 }
    }

    fn start(&mut self, way: Way, list: &[Piece]) {
        self.channels[way as usize].start(list);
    }

    fn poll(&mut self, way: Way) -> Poll<Result<(), DmaFailed>> {
        self.channels[way as usize].poll()
    }
}

impl Cache for Hooks {
    fn clean(&mut self, bytes: Span) {
        clean(bytes.as_ptr().expose_provenance(), bytes.len());
    }

    fn invalidate(&mut self, bytes: Span) {
        invalidate(bytes.as_ptr().addr(), bytes.len());
    }
}

impl Interrupts for Hooks {
    fn interrupt(&mut self, host: usize) {
        self.serial.interrupt(host);
    }

    fn next_departure(&mut self) -> Option<usize> {
        self.serial.next_departure()
    }
}
