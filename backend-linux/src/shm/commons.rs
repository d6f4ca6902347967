//! Memory that several processes of one user map, for groups to meet in.
//!
//! The others open its maker's descriptor under `/proc`, so it has no name that could be left behind.

use std::ffi::CString;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::{fs, io};

use super::{Settings, names};
use crate::os::{self, Descriptor, Mapping};

/// A mapping that others can join.
pub struct Commons {
    /// The memory.
    pub mapping: Mapping,
    /// It is needed until they have.
    file: Option<Descriptor>,
}

fn user() -> u32 {
    // SAFETY: the call takes no arguments and cannot fail.
    unsafe { libc::geteuid() }
}

impl Commons {
    /// Equal for processes that can share one: they have a host, a user and process ids in common.
    pub fn neighbourhood(settings: &Settings) -> io::Result<u64> {
        let ids = fs::metadata("/proc/self/ns/pid")?.ino();
        let host = names::host_hash(settings.folder.as_deref())?;
        Ok(host ^ (ids << 32 | u64::from(user())).wrapping_mul(0x9e37_79b9_7f4a_7c15))
    }

    /// Makes `len` zeroed bytes, and returns them with the words that others [`join`](Self::join) by.
    pub fn create(len: usize) -> io::Result<(Self, [u64; 3])> {
        let file = os::sealed_file(len)?;
        let name = [std::process::id().into(), file.as_raw_fd() as u64, file.status()?.st_ino];
        Ok((Self { mapping: Mapping::shared(&file, len, len)?, file: Some(file) }, name))
    }

    /// Maps another process's. The words are a peer's, so nothing else is opened on their account.
    pub fn join([process, number, inode]: [u64; 3], len: usize) -> io::Result<Self> {
        let path = format!("/proc/{process}/fd/{number}");
        if !fs::read_link(&path)?.starts_with("/memfd:selvedge (deleted)") {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let file = Descriptor::open_file(&CString::new(path)?)?;
        let status = file.status()?;
        if (status.st_ino, status.st_uid, status.st_size as u64) != (inode, user(), len as u64) {
            return Err(io::ErrorKind::InvalidData.into());
        }
        Ok(Self { mapping: Mapping::shared(&file, len, len)?, file: None })
    }

    /// Lets nobody else join, which frees a descriptor.
    pub fn close(&mut self) {
        self.file = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_memory_that_was_named_is_joined() {
        let (mut made, name @ [process, number, inode]) = Commons::create(4096).unwrap();
        let (joined, mut seen) = (Commons::join(name, 4096).unwrap(), [0; 4]);
        // SAFETY: both mappings outlive their spans.
        unsafe { (made.mapping.span().write(b"here"), joined.mapping.span().read(&mut seen)) };
        assert_eq!(&seen, b"here");

        let other = fs::File::open("/dev/null").unwrap();
        let other = [process, other.as_raw_fd() as u64, other.metadata().unwrap().ino()];
        for (name, len) in [(name, 8192), ([process, number, inode + 1], 4096), (other, 0)] {
            assert!(Commons::join(name, len).is_err());
        }
        made.close();
        assert!(Commons::join(name, 4096).is_err());
    }
}
