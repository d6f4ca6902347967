//! Memory mappings, and the sealed anonymous files behind shared ones.

use std::io;
use std::os::fd::AsRawFd;
use std::ptr;

use selvedge_core::Span;

use super::{Descriptor, Origin, Resource, check};

/// A readable and writable mapping. Pages cost memory only once they are touched.
#[derive(Debug)]
pub struct Mapping {
    span: Span,
    /// For a mapping that forked children lack: the process that has it.
    owner: Option<Origin>,
}

impl Mapping {
    /// Private zeroed memory.
    pub fn private(len: usize) -> io::Result<Self> {
        Self::map(len, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE, -1)
    }

    /// Address space alone, which no limit on memory counts.
    pub(super) fn placeholder(len: usize) -> io::Result<Self> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: the kernel picks the address, and nothing ever asks for the span.
        let start = unsafe { libc::mmap(ptr::null_mut(), len, libc::PROT_NONE, flags, -1, 0) };
        Ok(Self { span: Self::span_at(start, len)?, owner: None })
    }

    /// The first `len` bytes of a file from `sealed_file`, which must be `file_len` long. The
    /// file may come from a peer: one that could shrink, and so raise `SIGBUS`, is refused.
    pub(crate) fn shared(file: &Descriptor, file_len: usize, len: usize) -> io::Result<Self> {
        let fd = file.as_raw_fd();
        // SAFETY: these calls only query the descriptor, and all zeroes is a valid `statfs`.
        let (seals, kind) = unsafe {
            let mut system = std::mem::zeroed();
            let seals = check(libc::fcntl(fd, libc::F_GET_SEALS))?;
            check(libc::fstatfs(fd, &mut system))?;
            (seals, system.f_type)
        };
        if seals & libc::F_SEAL_SHRINK == 0
            || (file.status()?.st_size as u64) < file_len as u64
            || kind != libc::TMPFS_MAGIC as _
        {
            return Err(io::Error::new(
                io::ErrorKind::InvalidData,
                "the file is short or not sealed",
            ));
        }
        Self::device(file, len)
    }

    /// The first `len` bytes of a file that is trusted not to shrink, such as a PCI resource.
    pub(crate) fn device(file: &Descriptor, len: usize) -> io::Result<Self> {
        let mut mapping = Self::map(len, libc::MAP_SHARED, file.as_raw_fd())?;
        mapping.advise(0, libc::MADV_DONTFORK);
        mapping.owner = Some(Origin::here());
        Ok(mapping)
    }

    /// `len` bytes at `offset` in such a file. A forked child shares them.
    pub(crate) fn part(file: &Descriptor, offset: usize, len: usize) -> io::Result<Self> {
        let (rights, fd) = (libc::PROT_READ | libc::PROT_WRITE, file.as_raw_fd());
        // SAFETY: the kernel picks the address, so nothing else is disturbed.
        let start =
            unsafe { libc::mmap(ptr::null_mut(), len, rights, libc::MAP_SHARED, fd, offset as _) };
        Ok(Self { span: Self::span_at(start, len)?, owner: None })
    }

    /// Puts a private copy in a shared mapping's place.
    pub(crate) fn make_private(&self) -> io::Result<()> {
        let (copy, len) = (Self::private(self.span.len())?, self.span.len());
        copy.span.copy_from(self.span);
        let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
        // SAFETY: both ranges are mappings of this length, and this one's bytes stay as they are.
        let start =
            unsafe { libc::mremap(copy.span.as_ptr().cast(), len, len, flags, self.span.as_ptr()) };
        Self::span_at(start, len).map(|_| std::mem::forget(copy))
    }

    fn map(len: usize, flags: i32, fd: i32) -> io::Result<Self> {
        let rights = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the kernel picks the address, so nothing else is disturbed.
        let start = unsafe { libc::mmap(ptr::null_mut(), len.max(1), rights, flags, fd, 0) };
        Ok(Self { span: Self::span_at(start, len)?, owner: None })
    }

    fn span_at(start: *mut libc::c_void, len: usize) -> io::Result<Span> {
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the bytes were just mapped; `Mapping::span` passes the duty on to its callers.
        Ok(unsafe { Span::new(start.cast(), len) })
    }

    /// The mapped bytes.
    ///
    /// # Safety
    /// The span must not be used after the mapping is resized or dropped.
    #[inline(always)]
    pub unsafe fn span(&self) -> Span {
        self.span
    }

    /// Maps more or less of the same file, perhaps at another address. It needs no descriptor.
    pub(crate) fn resize(&mut self, len: usize) -> io::Result<()> {
        let (start, old) = (self.span.as_ptr().cast(), self.span.len().max(1));
        // SAFETY: the range is this mapping, and spans of it may not outlive this call.
        self.span =
            Self::span_at(unsafe { libc::mremap(start, old, len, libc::MREMAP_MAYMOVE) }, len)?;
        Ok(())
    }

    /// Frees a shared mapping's pages from the page at `from` on, in every process. They read as zero.
    pub(crate) fn discard(&self, from: usize) {
        self.advise(from, libc::MADV_REMOVE);
    }

    /// Keeps a touched byte from costing a huge page.
    pub fn avoid_huge_pages(&self) {
        self.advise(0, libc::MADV_NOHUGEPAGE);
    }

    fn advise(&self, from: usize, advice: i32) {
        let span = self.span.skip(from);
        if self.is_mapped() {
            // SAFETY: the range is inside this mapping, which nothing views as a Rust value.
            unsafe { libc::madvise(span.as_ptr().cast(), span.len(), advice) };
        }
    }

    /// Says that a forked child has put a mapping of its own in this one's place.
    pub(crate) fn adopt(&mut self) {
        self.owner = None;
    }

    fn is_mapped(&self) -> bool {
        !self.owner.is_some_and(Origin::is_inherited)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.is_mapped() {
            // SAFETY: the range is this mapping, and spans of it may not outlive it.
            unsafe { libc::munmap(self.span.as_ptr().cast(), self.span.len().max(1)) };
        }
    }
}

/// A file in memory, with no name in any folder, whose size can never change.
pub(crate) fn sealed_file(len: usize) -> io::Result<Descriptor> {
    // The kernel would say the same, but with a `SIGXFSZ` that kills the process.
    if Resource::FileSize.limit().is_some_and(|limit| limit < len as u64) {
        return Err(io::Error::new(
            io::ErrorKind::FileTooLarge,
            "shared memory counts as a file, and `ulimit -f` allows none so large: raise it",
        ));
    }
    let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
    // SAFETY: the first call returns a new descriptor, and the others act only on it.
    unsafe {
        let file = Descriptor::open(|| libc::memfd_create(c"selvedge".as_ptr(), flags))?;
        check(libc::ftruncate(file.as_raw_fd(), len as libc::off_t))?;
        let seals = libc::F_SEAL_SHRINK | libc::F_SEAL_GROW | libc::F_SEAL_SEAL;
        check(libc::fcntl(file.as_raw_fd(), libc::F_ADD_SEALS, seals))?;
        Ok(file)
    }
}
