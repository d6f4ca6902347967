//! Long-lived memory that transports can recognise by address, and so prepare once: shared
//! memory lets a peer map it, and a device registers it.
//!
//! What a transport attaches to an allocation is dropped with it, so it can never go stale.

use std::any::Any;
use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError, RwLock, Weak};

use selvedge_core::Span;

use crate::os::{self, Descriptor, Mapping};

/// Every allocation, by its first address.
type Registry = BTreeMap<usize, Weak<Allocation>>;

static REGISTRY: RwLock<Registry> = RwLock::new(BTreeMap::new());
/// How many there are, so that programs with none never take the lock.
static COUNT: AtomicUsize = AtomicUsize::new(0);

type Attachment = Arc<dyn Any + Send + Sync>;

fn read_registry<T>(action: impl FnOnce(&Registry) -> T) -> T {
    let _no_fork = os::fork::prevent();
    action(&REGISTRY.read().unwrap_or_else(PoisonError::into_inner))
}

fn change_registry<T>(action: impl FnOnce(&mut Registry) -> T) -> T {
    let _no_fork = os::fork::prevent();
    action(&mut REGISTRY.write().unwrap_or_else(PoisonError::into_inner))
}

/// Zeroed, page-aligned memory.
#[derive(Debug)]
pub struct Allocation {
    // Dropped before the memory that they refer to.
    attachments: Mutex<Vec<(u64, Attachment)>>,
    file: Option<Descriptor>,
    mapping: Mapping,
    id: u64,
}

impl Allocation {
    /// Allocates `len` bytes. Peers on this host can map them if they are `shareable`, which
    /// costs one descriptor, unless `ulimit -f` forbids so large a file.
    pub fn new(len: usize, shareable: bool) -> io::Result<Arc<Self>> {
        let file = match shareable.then(|| os::sealed_file(len)) {
            Some(Err(error)) if error.kind() == io::ErrorKind::FileTooLarge => {
                log::info!(
                    "peers will copy {len} bytes of shareable memory like any other: {error}"
                );
                None
            }
            file => file.transpose()?,
        };
        let mapping = match &file {
            Some(file) => Mapping::shared(file, len, len)?,
            None => Mapping::private(len)?,
        };
        if let Some(file) = &file {
            // SAFETY: children lack a shared mapping, and `file` is dropped before this one.
            unsafe { file.map_in_children(mapping.span()) };
        }
        let this =
            Arc::new(Self { attachments: Mutex::default(), mapping, file, id: Self::unique_id() });
        change_registry(|all| all.insert(this.start(), Arc::downgrade(&this)));
        COUNT.fetch_add(1, Ordering::Relaxed);
        Ok(this)
    }

    /// A number that is not zero and that this function never returns again.
    pub fn unique_id() -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        NEXT.fetch_add(1, Ordering::Relaxed)
    }

    /// The allocation that holds all of `span`, and the span's offset in it.
    pub fn containing(span: Span) -> Option<(Arc<Self>, usize)> {
        if COUNT.load(Ordering::Relaxed) == 0 {
            return None;
        }
        let address = span.as_ptr().addr();
        // The lock is released before the upgraded reference can be dropped.
        let found = read_registry(|all| all.range(..=address).next_back()?.1.upgrade())?;
        let offset = address - found.start();
        (offset.checked_add(span.len())? <= found.size()).then_some((found, offset))
    }

    /// What `owner`, a [`unique_id`](Self::unique_id), has attached; made now if there is nothing.
    pub fn attachment<T: Any + Send + Sync>(
        &self,
        owner: u64,
        make: impl FnOnce() -> Option<T>,
    ) -> Option<Arc<T>> {
        let mut attachments = self.attachments.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, found)) = attachments.iter().find(|(id, _)| *id == owner) {
            return found.clone().downcast().ok();
        }
        let made = Arc::new(make()?);
        attachments.push((owner, made.clone()));
        Some(made)
    }

    /// Drops what `owners` have attached to any allocation, when their transport closes.
    pub fn detach(owners: &[u64]) {
        let all: Vec<_> = read_registry(|all| all.values().filter_map(Weak::upgrade).collect());
        for allocation in all {
            let attachments = allocation.attachments.lock();
            attachments
                .unwrap_or_else(PoisonError::into_inner)
                .retain(|(id, _)| !owners.contains(id));
        }
    }

    /// Whether its owner lets peers keep access to all of it.
    pub fn is_shareable(&self) -> bool {
        self.file().is_some()
    }

    /// Its bytes.
    ///
    /// # Safety
    /// The span must not outlive the allocation.
    #[inline]
    pub unsafe fn span(&self) -> Span {
        // SAFETY: the mapping is never resized, and the caller keeps it alive.
        unsafe { self.mapping.span() }
    }

    /// Its length in bytes.
    pub fn size(&self) -> usize {
        // SAFETY: the span is dropped at once.
        unsafe { self.span() }.len()
    }

    fn start(&self) -> usize {
        // SAFETY: as above.
        unsafe { self.span() }.as_ptr().addr()
    }

    /// Its id and its file, if peers can map it.
    pub(crate) fn file(&self) -> Option<(u64, &Descriptor)> {
        self.file.as_ref().filter(|file| !file.is_inherited()).map(|file| (self.id, file))
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        change_registry(|all| all.remove(&self.start()));
        COUNT.fetch_sub(1, Ordering::Relaxed);
        match &self.file {
            Some(file) if file.is_inherited() => self.mapping.adopt(),
            // Peers that still map it must not keep its pages alive.
            Some(_) => self.mapping.discard(0),
            None => {}
        }
    }
}
