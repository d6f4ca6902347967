//! The registrations of buffers that may be used again, kept until their pages go.

use std::io;
use std::sync::Arc;

use selvedge_core::Span;
use selvedge_linux::os::{Bell, Resource, Watch, Watcher};

use crate::ibv::{Access, Device, Registration, fork};

const MOST_ENTRIES: usize = 256;
const MOST_BYTES: u64 = 4 << 30;

struct Entry {
    span: Span,
    registration: Arc<Registration>,
    watch: Watch,
}

pub(super) struct Cache {
    /// The one that was used last is last.
    entries: Vec<Entry>,
    /// Started on first use, if it may be.
    watcher: Option<Option<Arc<Watcher>>>,
    /// Rings when an entry's pages have gone.
    pub bell: Arc<Bell>,
    /// Most of `ulimit -l` is left for queues, regions and the program.
    budget: usize,
    #[cfg(feature = "rig")]
    pub hits: usize,
}

impl Cache {
    pub fn new(is_enabled: bool) -> io::Result<Self> {
        let budget = Resource::LockedMemory.limit().map_or(MOST_BYTES, |limit| limit / 4);
        // An entry outlives `free`, and a child must not lack the pages that `malloc` uses again.
        let is_enabled = is_enabled && fork::children_keep_registered_pages();
        Ok(Self {
            entries: Vec::new(),
            watcher: (!is_enabled).then_some(None),
            bell: Arc::new(Bell::new()?),
            budget: budget.min(MOST_BYTES).try_into().unwrap_or(usize::MAX),
            #[cfg(feature = "rig")]
            hits: 0,
        })
    }

    /// A registration that covers `span`, unless the pages cannot be watched.
    pub fn get(&mut self, device: &Device, span: Span) -> Option<Arc<Registration>> {
        let covers = |entry: &Entry| {
            let offset = span.as_ptr().addr().wrapping_sub(entry.span.as_ptr().addr());
            entry.span.skip(offset).len() >= span.len()
        };
        let known = self.entries.iter().rposition(covers).map(|nth| self.entries.remove(nth));
        let known = known.filter(|entry| entry.watch.stands());
        #[cfg(feature = "rig")]
        (self.hits += usize::from(known.is_some()));
        let entry = known.or_else(|| self.make(device, span))?;
        self.entries.push(entry);
        self.entries.last().map(|entry| entry.registration.clone())
    }

    fn make(&mut self, device: &Device, span: Span) -> Option<Entry> {
        let room = self.budget.checked_sub(span.len())?;
        let watch =
            self.watcher.get_or_insert_with(Watcher::get).as_ref()?.watch(span, &self.bell)?;
        let mut pinned: usize = self.entries.iter().map(|entry| entry.span.len()).sum();
        while pinned > room || self.entries.len() == MOST_ENTRIES {
            pinned -= self.entries.remove(0).span.len();
        }
        // Pinned only for reading, a page could be replaced by the first write to it, with no event.
        let registration = Arc::new(Registration::new(device, span, Access::LocalWrite).ok()?);
        watch.is_private().then_some(Entry { span, registration, watch })
    }

    /// Drops the entries whose pages have gone.
    pub fn sweep(&mut self) {
        self.bell.clear();
        self.entries.retain(|entry| !entry.watch.has_fallen());
    }

    /// Drops every entry, and says whether there was one.
    pub fn clear(&mut self) -> bool {
        !std::mem::take(&mut self.entries).is_empty()
    }

    #[cfg(feature = "rig")]
    pub fn len(&self) -> usize {
        self.entries.len()
    }
}
