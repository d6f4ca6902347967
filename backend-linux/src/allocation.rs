//! Long-lived memory that transports can recognise by address, and so prepare once: shared
//! memory lets a peer map it, and a device registers it.
//!
//! What a transport attaches to an allocation is dropped with it, so it can never go stale.

use std::any::Any;
use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError, RwLock, Weak};

use selvedge_core::Span;

use crate::os::{self, Descriptor, Mapping};

/// Every allocation, by its first address.
type Registry = BTreeMap<usize, Entry>;

/// Only whoever has a span of an allocation gets a reference to it, so its owner can tell from the
/// count that nobody else uses it.
struct Entry {
    len: usize,
    allocation: Weak<Allocation>,
    attachments: Weak<Attachments>,
}

static REGISTRY: RwLock<Registry> = RwLock::new(BTreeMap::new());
/// How many there are, so that programs with none never take the lock.
static COUNT: AtomicUsize = AtomicUsize::new(0);

type Attachments = Mutex<Vec<(u64, Arc<dyn Any + Send + Sync>)>>;

fn read_registry<T>(action: impl FnOnce(&Registry) -> T) -> T {
    let _no_fork = os::fork::prevent();
    action(&REGISTRY.read().unwrap_or_else(PoisonError::into_inner))
}

fn change_registry<T>(action: impl FnOnce(&mut Registry) -> T) -> T {
    let _no_fork = os::fork::prevent();
    action(&mut REGISTRY.write().unwrap_or_else(PoisonError::into_inner))
}

/// What keeps an allocation's bytes.
#[derive(Debug)]
enum Bytes {
    Own(Mapping),
    Lent(#[expect(dead_code, reason = "it is only dropped")] Box<dyn Any + Send + Sync>),
}

/// Zeroed, page-aligned memory.
#[derive(Debug)]
pub struct Allocation {
    // Dropped before the memory that they refer to.
    attachments: Arc<Attachments>,
    file: Option<Descriptor>,
    bytes: Bytes,
    span: Span,
    id: u64,
    /// A peer has been given its file.
    is_exposed: AtomicBool,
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
        // SAFETY: the span is kept beside its mapping, which is never resized.
        Ok(Self::enter(unsafe { mapping.span() }, Bytes::Own(mapping), file))
    }

    /// Zeroed bytes of somebody else's, which are there for as long as `owner` is.
    ///
    /// # Safety
    /// Nothing but this allocation's users may touch them until `owner` is dropped.
    pub unsafe fn lent(span: Span, owner: impl Any + Send + Sync) -> Arc<Self> {
        Self::enter(span, Bytes::Lent(Box::new(owner)), None)
    }

    fn enter(span: Span, bytes: Bytes, file: Option<Descriptor>) -> Arc<Self> {
        let (attachments, id, is_exposed) = (Arc::default(), Self::unique_id(), false.into());
        let (this, len) =
            (Arc::new(Self { attachments, bytes, span, file, id, is_exposed }), span.len());
        let (allocation, attachments) = (Arc::downgrade(&this), Arc::downgrade(&this.attachments));
        change_registry(|all| all.insert(this.start(), Entry { len, allocation, attachments }));
        COUNT.fetch_add(1, Ordering::Relaxed);
        this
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
        read_registry(|all| {
            let (start, entry) = all.range(..=address).next_back()?;
            let offset = address - start;
            (offset.checked_add(span.len())? <= entry.len).then_some(())?;
            Some((entry.allocation.upgrade()?, offset))
        })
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

    /// Drops what `owner` has attached to any allocation, when its transport closes.
    pub fn detach(owner: u64) {
        let all: Vec<_> =
            read_registry(|all| all.values().filter_map(|it| it.attachments.upgrade()).collect());
        for attachments in all {
            attachments.lock().unwrap_or_else(PoisonError::into_inner).retain(|it| it.0 != owner);
        }
    }

    /// Whether a peer on this host could map it.
    pub(crate) fn is_shareable(&self) -> bool {
        self.file().is_some()
    }

    /// Whether another process may write it: a peer that has had its file, or a fork's parent.
    pub fn is_exposed(&self) -> bool {
        self.is_exposed.load(Ordering::Acquire)
            || self.file.as_ref().is_some_and(Descriptor::is_inherited)
    }

    /// Notes that its file is about to go to a peer.
    pub(crate) fn expose(&self) {
        self.is_exposed.store(true, Ordering::Release);
    }

    /// Its bytes.
    ///
    /// # Safety
    /// The span must not outlive the allocation.
    #[inline]
    pub unsafe fn span(&self) -> Span {
        self.span
    }

    /// Its length in bytes.
    pub fn size(&self) -> usize {
        self.span.len()
    }

    fn start(&self) -> usize {
        self.span.as_ptr().addr()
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
        match (&self.file, &mut self.bytes) {
            (Some(file), Bytes::Own(mapping)) if file.is_inherited() => mapping.adopt(),
            // Peers that still map it must not keep its pages alive.
            (Some(_), Bytes::Own(mapping)) => mapping.discard(0),
            _ => {}
        }
    }
}
