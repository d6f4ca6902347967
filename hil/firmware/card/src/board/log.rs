//! `defmt` over the board's serial port.

use spin::mutex::{SpinMutex, SpinMutexGuard};

use super::{Board, Chosen};

/// Held from the start of a record to its end, so that the harts' records do not mix.
static TURN: SpinMutex<()> = SpinMutex::new(());
static ENCODER: SpinMutex<defmt::Encoder> = SpinMutex::new(defmt::Encoder::new());

defmt::timestamp!("{=u64:us}", Chosen::now() / 1000);

fn send(bytes: &[u8]) {
    bytes.iter().copied().for_each(super::emit);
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
