//! Where an endpoint's sockets are, and which endpoints can find each other's.
//!
//! A socket's name is public, so it holds the incarnation's id and never the token.

use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{fs, io};

use selvedge_core::Address;
use selvedge_core::address::{Form, SHORT_ID};
use selvedge_core::link::handshake::keyed_hash;

use crate::os::{self, LocalSocket};

/// The socket name of an address, if it has one.
pub(super) fn socket_name(folder: Option<&Path>, address: &Address) -> Option<Vec<u8>> {
    let name = match address.form() {
        Form::Exact(life) => format!("selvedge.{:016x}", life.id),
        Form::Name(name) => format!("selvedge-{name}"),
        _ => return None,
    };
    Some(match folder {
        Some(folder) => folder.join(name).into_os_string().into_vec(),
        None => format!("\0{name}").into_bytes(),
    })
}

/// Equal for processes that see the same sockets: one boot, and one folder or network namespace.
pub(super) fn host_hash(folder: Option<&Path>) -> io::Result<u64> {
    let place = match folder {
        Some(folder) => Some(fs::metadata(folder)?),
        None => fs::metadata("/proc/thread-self/ns/net").ok(),
    };
    let place =
        place.map(|place| [place.dev(), place.ino()].map(u64::to_le_bytes)).unwrap_or_default();
    let boot = match fs::read("/proc/sys/kernel/random/boot_id") {
        Err(error) if error.raw_os_error() == Some(libc::EMFILE) => return Err(error),
        boot => boot.unwrap_or_default(),
    };
    let hash = keyed_hash(b"selvedge host id", &[&boot, place.as_flattened()]);
    Ok((u128::from_le_bytes(hash) as u64 & SHORT_ID).max(1))
}

pub(super) struct Listener {
    pub(super) socket: LocalSocket,
    /// The file to remove, and the fork count of the process that may remove it.
    file: Option<(PathBuf, u32)>,
}

impl Listener {
    /// Listens under `name`, taking it over if it is a file that a crashed run left behind.
    pub(super) fn open(name: Vec<u8>) -> io::Result<Self> {
        if name[0] == 0 {
            return Ok(Self {
                socket: os::once_vacant(|| LocalSocket::listen(&name))?,
                file: None,
            });
        }
        let path = PathBuf::from(std::ffi::OsString::from_vec(name.clone()));
        let refused = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
        if fs::symlink_metadata(&path).is_ok_and(|file| file.file_type().is_socket())
            && LocalSocket::connect(&name).is_err_and(refused)
        {
            fs::remove_file(&path)?;
        }
        let listener =
            Self { socket: LocalSocket::listen(&name)?, file: Some((path.clone(), os::forks())) };
        // As with an abstract name, the handshake decides who gets in.
        fs::set_permissions(&path, fs::Permissions::from_mode(0o666))?;
        Ok(listener)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Some((path, _)) = self.file.as_ref().filter(|(_, owner)| *owner == os::forks()) {
            let _ = fs::remove_file(path);
        }
    }
}
