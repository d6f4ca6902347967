//! Learning that pages have been unmapped or replaced, from `userfaultfd(2)`.
//!
//! The kernel holds whoever changes a watched range until its event is read, and that may be the
//! allocator with its lock held. So the thread that reads them takes no lock, and never allocates.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize};
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};

use selvedge_core::Span;

use super::{Bell, Descriptor, Global, Origin, spawn};

/// The ranges that a process watches at most.
const SLOTS: usize = 1024;

const USER_MODE_ONLY: libc::c_int = 1;
const API: u64 = 0xaa;
/// The events for `mremap`, `madvise` and `munmap`.
const FEATURES: u64 = 1 << 2 | 1 << 3 | 1 << 6;
const REMAPPED: u8 = 0x14;
/// No page is ever protected, so this mode brings no faults.
const WRITE_PROTECT_MODE: u64 = 1 << 1;
const UFFDIO_API: u32 = 0xc018_aa3f;
const UFFDIO_REGISTER: u32 = 0xc020_aa00;
const UFFDIO_UNREGISTER: u32 = 0x8010_aa01;
const UFFDIO_WRITEPROTECT: u32 = 0xc018_aa06;
/// In an entry of `/proc/self/pagemap`: the page is a file's, or is shared.
const FILE_PAGE: u64 = 1 << 61;

/// It is free while `end` is zero.
#[derive(Default)]
struct Slot {
    start: AtomicUsize,
    end: AtomicUsize,
    has_fallen: AtomicBool,
    bell: AtomicI32,
}

impl Slot {
    fn overlaps(&self, start: usize, end: usize) -> bool {
        start < self.end.load(SeqCst) && self.start.load(SeqCst) < end
    }
}

struct Shared {
    events: Descriptor,
    stop: Bell,
    slots: Box<[Slot]>,
    /// The thread is starting, or is between reading an event and marking its slots.
    is_busy: AtomicBool,
}

impl Shared {
    fn control(&self, request: u32, mut words: [u64; 4]) -> bool {
        // SAFETY: each request reads and writes at most four words.
        unsafe { libc::ioctl(self.events.as_raw_fd(), request as _, words.as_mut_ptr()) == 0 }
    }

    fn wait_for_thread(&self) {
        while self.is_busy.load(SeqCst) {
            thread::yield_now();
        }
    }

    fn serve(&self) {
        let [events, stop] = [self.events.as_fd(), self.stop.as_fd()].map(|it| it.as_raw_fd());
        let mut watches =
            [events, stop].map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 });
        while watches[1].revents == 0 {
            let mut event = [0u64; 4];
            self.is_busy.store(false, SeqCst);
            // SAFETY: both buffers are valid for the lengths that are given.
            let len = unsafe {
                libc::poll(watches.as_mut_ptr(), 2, -1);
                self.is_busy.store(true, SeqCst);
                libc::read(events, event.as_mut_ptr().cast(), size_of_val(&event))
            };
            let ([kind, ..], [_, start, end, moved]) =
                (event[0].to_ne_bytes(), event.map(|it| it as usize));
            let end = if kind == REMAPPED { start + moved } else { end };
            for slot in self.slots.iter().filter(|it| len > 0 && it.overlaps(start, end)) {
                slot.has_fallen.store(true, SeqCst);
                // SAFETY: a watch keeps its bell open until this thread is no longer busy.
                unsafe { libc::eventfd_write(slot.bell.load(SeqCst), 1) };
            }
        }
        // SAFETY: both are open. This closes the first with no lock, so nobody waits for it again.
        unsafe { libc::dup3(stop, events, libc::O_CLOEXEC) };
    }
}

/// The process's one watcher. Its thread ends with the last reference.
pub struct Watcher {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
    origin: Origin,
}

/// Its lock also orders all changes of what is watched.
static WATCHER: Global<Option<Weak<Watcher>>> = Global::new(None);

fn page_size() -> usize {
    // SAFETY: the call takes no pointer.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

impl Watcher {
    /// The watcher, unless the kernel refuses one.
    pub fn get() -> Option<Arc<Self>> {
        let known = WATCHER.with(|known| known.as_ref()?.upgrade());
        if let Some(known) = known.filter(|it| !it.origin.is_inherited()) {
            return Some(known);
        }
        // Two that start at once both work, on ranges that the other does not have.
        let new =
            Arc::new(Self::start().inspect_err(|why| log::info!("no userfaultfd: {why}")).ok()?);
        WATCHER.with(|known| *known = Some(Arc::downgrade(&new)));
        Some(new)
    }

    fn start() -> std::io::Result<Self> {
        let flags = libc::O_CLOEXEC | libc::O_NONBLOCK | USER_MODE_ONLY;
        // SAFETY: the call returns a new descriptor.
        let events =
            unsafe { Descriptor::open(|| libc::syscall(libc::SYS_userfaultfd, flags) as _) }?;
        let slots = std::iter::repeat_with(Slot::default).take(SLOTS).collect();
        let shared = Arc::new(Shared { events, stop: Bell::new()?, slots, is_busy: true.into() });
        if !shared.control(UFFDIO_API, [API, FEATURES, 0, 0]) {
            return Err(std::io::Error::last_os_error());
        }
        let theirs = shared.clone();
        let thread = Some(spawn("selvedge-unmap", move || theirs.serve())?);
        shared.wait_for_thread();
        Ok(Self { shared, thread, origin: Origin::here() })
    }

    /// Watches the pages of `span`. `bell` rings when any of them goes.
    pub fn watch(self: &Arc<Self>, span: Span, bell: &Arc<Bell>) -> Option<Watch> {
        let (shared, page, address) = (&self.shared, page_size(), span.as_ptr().addr());
        let (start, end) = (address / page * page, (address + span.len()).next_multiple_of(page));
        WATCHER.with(|_| {
            let nth = shared.slots.iter().position(|slot| slot.end.load(SeqCst) == 0)?;
            let (range, slot) =
                ([start as u64, (end - start) as u64, WRITE_PROTECT_MODE, 0], &shared.slots[nth]);
            shared.control(UFFDIO_REGISTER, range).then_some(())?;
            slot.has_fallen.store(false, SeqCst);
            slot.bell.store(bell.as_fd().as_raw_fd(), SeqCst);
            slot.start.store(start, SeqCst);
            slot.end.store(end, SeqCst);
            Some(Watch { watcher: self.clone(), nth, start, end, _bell: bell.clone() })
        })
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        match self.thread.take() {
            Some(thread) if !self.origin.is_inherited() => {
                self.shared.stop.ring();
                let _ = thread.join();
            }
            thread => std::mem::forget(thread),
        }
    }
}

/// Pages that are being watched.
pub struct Watch {
    watcher: Arc<Watcher>,
    nth: usize,
    start: usize,
    end: usize,
    _bell: Arc<Bell>,
}

impl Watch {
    /// Whether some of them are known to have gone.
    pub fn has_fallen(&self) -> bool {
        self.watcher.shared.slots[self.nth].has_fallen.load(SeqCst)
    }

    /// Whether all are certain to be there. Pages go before their event comes, and another thread may
    /// map new ones in between; but for that long the kernel refuses this request.
    pub fn stands(&self) -> bool {
        let shared = &self.watcher.shared;
        let is_settled =
            shared.control(UFFDIO_WRITEPROTECT, [self.start as u64, page_size() as u64, 0, 0]);
        shared.wait_for_thread();
        is_settled && !self.has_fallen()
    }

    /// Whether only this process can take them away. A file's pages can go with no event. They
    /// must be resident.
    pub fn is_private(&self) -> bool {
        let (page, map) = (page_size(), File::open("/proc/self/pagemap"));
        let mut entries = vec![0; (self.end - self.start) / page * 8];
        map.and_then(|map| map.read_exact_at(&mut entries, (self.start / page * 8) as u64)).is_ok()
            && entries.as_chunks().0.iter().all(|&it| u64::from_ne_bytes(it) & FILE_PAGE == 0)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let Self { start, end, .. } = *self;
        let shared = &self.watcher.shared;
        if !self.watcher.origin.is_inherited() {
            WATCHER.with(|_| {
                shared.slots[self.nth].end.store(0, SeqCst);
                shared.wait_for_thread();
                if !shared.slots.iter().any(|slot| slot.overlaps(start, end)) {
                    shared.control(UFFDIO_UNREGISTER, [start as u64, (end - start) as u64, 0, 0]);
                }
            });
        }
    }
}
