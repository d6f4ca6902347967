//! `defmt` over the 16550 serial port.

use spin::mutex::{SpinMutex, SpinMutexGuard};

use super::{Board, Register, Virt};

const UART: usize = 0x1000_0000;
const LINE_STATUS: usize = 5;
const CAN_SEND: u8 = 1 << 5;

/// Held from the start of a record to its end, so that the harts' records do not mix.
static TURN: SpinMutex<()> = SpinMutex::new(());
static ENCODER: SpinMutex<defmt::Encoder> = SpinMutex::new(defmt::Encoder::new());

defmt::timestamp!("{=u64:us}", Virt::now() / 1000);

fn send(bytes: &[u8]) {
    for &byte in bytes {
        while Register::<u8>::at(UART, LINE_STATUS).read() & CAN_SEND == 0 {}
        Register::at(UART, 0).write(byte);
    }
}

#[defmt::global_logger]
struct Serial;

// SAFETY: `TURN` admits one record at a time, and no interrupt is ever taken.
unsafe impl defmt::Logger for Serial {
    fn acquire() {
        SpinMutexGuard::leak(TURN.lock());
        ENCODER.lock().start_frame(send);
    }

    unsafe fn write(bytes: &[u8]) {
        ENCODER.lock().write(bytes, send);
    }

    unsafe fn flush() {}

    unsafe fn release() {
        ENCODER.lock().end_frame(send);
        // SAFETY: `acquire` locked it on this hart, and leaked the guard.
        unsafe { TURN.force_unlock() };
    }
}
