//! Selvedge on a card with a PCIe window and Ethernet.
//!
//! Where there are two, one hart keeps the links going, and the other runs an [`Application`]. They share the [`Card`]
//! behind a spin lock, and each sleeps until the other, a device or a timer wakes it.
#![no_std]

pub mod board;
mod card;
mod ethernet;
#[cfg(feature = "hosting")]
pub mod hosting;
mod settings;

use board::{Board, Hart};
pub use card::{Card, Links};
pub use ethernet::Ethernet;
use spin::mutex::{SpinMutex, SpinMutexGuard};

/// How long a hart sleeps before it tries a held lock again. Emulated harts are threads, and one
/// that spun could keep the holder off the host's processor.
const LOCK_NAP: u64 = 50_000;

/// What a card is for.
pub trait Application<B: Board>: Sized {
    /// Opens what it needs. This is called once.
    fn start(card: &mut Card<B>) -> Self;

    /// Does a bounded amount of work, and returns when it must next be called. It is also called
    /// whenever the links have made progress.
    fn poll(&mut self, card: &mut Card<B>) -> Option<u64>;
}

/// The card, once the first hart has made it.
pub type Shared<B> = SpinMutex<Option<Card<B>>>;

/// A hart's whole life. The board holds the application's hart back until it is first woken.
pub fn run<B: Board, A: Application<B>>(hart: Hart, shared: &Shared<B>) -> ! {
    match hart {
        _ if B::HARTS == 1 => {
            let mut card = Card::new(B::start());
            let mut application = A::start(&mut card);
            defmt::info!("ready");
            loop {
                let due = application.poll(&mut card).unwrap_or(u64::MAX);
                let (until, has_worked) = card.poll();
                B::sleep(hart, if has_worked { 0 } else { until.min(due) });
            }
        }
        Hart::Links => {
            *shared.lock() = Some(Card::new(B::start()));
            B::wake(Hart::Application);
            serve(hart, shared, Card::poll)
        }
        Hart::Application => {
            let mut application = A::start(lock(hart, shared).as_mut().expect("the card is made"));
            defmt::info!("ready");
            // Whatever it did may have started timers, which are the other hart's to run.
            serve(hart, shared, |card| (application.poll(card).unwrap_or(u64::MAX), true))
        }
    }
}

/// Repeats `turn`, which says how long to sleep and whether to wake the other hart.
fn serve<B: Board>(
    hart: Hart,
    shared: &Shared<B>,
    mut turn: impl FnMut(&mut Card<B>) -> (u64, bool),
) -> ! {
    loop {
        let (until, wake) = turn(lock(hart, shared).as_mut().expect("the card is made"));
        if wake {
            B::wake(hart.other());
        }
        B::sleep(hart, until);
    }
}

fn lock<B: Board>(hart: Hart, shared: &Shared<B>) -> SpinMutexGuard<'_, Option<Card<B>>> {
    loop {
        if let Some(guard) = shared.try_lock() {
            return guard;
        }
        B::sleep(hart, B::now() + LOCK_NAP);
    }
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    defmt::error!("{}", defmt::Display2Format(info));
    loop {
        board::Chosen::sleep(Hart::Application, u64::MAX);
    }
}
