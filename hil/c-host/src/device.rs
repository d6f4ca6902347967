//! The card of `hil/firmware/c/hosting.c`: one shared file, with words in it for signals.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use memmap2::MmapRaw;
use selvedge::hosted::{Device, QUEUE_BYTES};
use selvedge_core::Span;

const QUEUE_AT: usize = 4096;
const MEMORY_AT: usize = 32768;

/// The words at the start of the file.
pub enum Signal {
    Interrupts,
    HasDeparted,
    IsDmaBroken,
    HasFinished,
}

#[derive(Clone, Copy)]
pub struct Shared(Span);

impl Shared {
    pub fn map(path: &str) -> io::Result<Self> {
        let map = MmapRaw::map_raw(&File::options().read(true).write(true).open(path)?)?;
        if map.len() <= MEMORY_AT {
            return Err(io::Error::other(format!("{path} is too short")));
        }
        let map = Box::leak(Box::new(map));
        // SAFETY: it is never unmapped, and holds no Rust value.
        Ok(Self(unsafe { Span::new(map.as_mut_ptr(), map.len()) }))
    }

    pub fn signal(&self, signal: Signal) -> &AtomicU32 {
        // SAFETY: the mapping starts on a page, and is longer than the signals.
        unsafe { AtomicU32::from_ptr(self.0.as_ptr().cast::<u32>().add(signal as usize)) }
    }

    /// A thread turns the card's count of interrupts into a descriptor's input.
    pub fn device(self) -> io::Result<Card> {
        let (line, mut far_end) = UnixStream::pair()?;
        line.set_nonblocking(true)?;
        let count = move || self.signal(Signal::Interrupts).load(Ordering::SeqCst);
        let mut seen = count();
        std::thread::spawn(move || {
            loop {
                std::thread::sleep(Duration::from_millis(1));
                let now = count();
                if std::mem::replace(&mut seen, now) != now && far_end.write(&[0]).is_err() {
                    return;
                }
            }
        });
        Ok(Card { shared: self, line })
    }
}

pub struct Card {
    shared: Shared,
    line: UnixStream,
}

impl AsFd for Card {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.line.as_fd()
    }
}

// SAFETY: both spans start on a page of a mapping that lasts.
unsafe impl Device for Card {
    fn queue(&self) -> Span {
        self.shared.0.skip(QUEUE_AT).take(QUEUE_BYTES)
    }

    fn memory(&self) -> Span {
        self.shared.0.skip(MEMORY_AT)
    }

    /// This card never sleeps.
    fn ring(&self) {}

    fn acknowledge(&self) -> bool {
        while (&self.line).read(&mut [0; 64]).is_ok_and(|len| len > 0) {}
        true
    }

    fn shut_out(&self) {
        panic!("the card did not let go by itself");
    }
}
