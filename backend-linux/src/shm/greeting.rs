//! Passing a greeting. One that admits its sender brings the file of that side's half.
//!
//! The file travels as a descriptor. The kernel caps those that one user has in flight at the
//! sender's `ulimit -n`, and dials that wait at busy peers use that up for all of the user's
//! processes. Then the greeting names the file instead, and the receiver opens it under `/proc`.
//! Such a file does not outlive its sender, who keeps it, and writes no frame, until it is mapped.

use std::ffi::CString;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering;

use selvedge_core::Loss;
use selvedge_core::link::handshake::{GREETING_BYTES, Greeting, PARAMETER_BYTES, Parameters};

use super::half::{Inbound, Outbound, Word};
use super::room::Room;
use crate::os::{self, Descriptor, LocalSocket, Resource, process};

/// The length of a greeting that is followed by its file's descriptor number and inode.
pub(super) const NAMING_BYTES: usize = GREETING_BYTES + 16;
/// How long a welcome waits for a shortage to pass before it is tried again, in nanoseconds.
pub(super) const RETRY: u64 = 20_000_000;

pub(super) const TOO_MANY_IN_FLIGHT: &str = "the peer is not at fault, but this user's processes have sent \
    more descriptors than `ulimit -n` to others that have yet to take them: raise `ulimit -n`";

/// What each side tells the other in its greeting.
#[derive(Clone, Copy)]
pub(super) struct Capabilities {
    /// The address of a word that the peer may try to read, or zero, and what it holds.
    pub(super) beacon_at: u64,
    pub(super) beacon: u64,
    /// Whether it can force barriers on others, and have them forced on it.
    pub(super) barriers: bool,
}

impl Capabilities {
    pub(super) fn parse(parameters: &Parameters) -> Self {
        let word = |nth: usize| u64::from_le_bytes(parameters.as_chunks().0[nth]);
        Self { beacon_at: word(0), beacon: word(1), barriers: word(2) != 0 }
    }

    pub(super) fn emit(self) -> Parameters {
        let mut parameters = [0; PARAMETER_BYTES];
        let words = [self.beacon_at, self.beacon, self.barriers.into()].map(u64::to_le_bytes);
        parameters[..24].copy_from_slice(words.as_flattened());
        parameters
    }
}

/// How a file went.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sent {
    Passed,
    Named,
}

/// What was found on a socket.
pub(super) enum Heard {
    Greeting(Greeting, Box<Inbound>),
    /// A hello or a challenge, which brings no file.
    Opening(Greeting),
    /// Any other message, and its length, which is zero at the end.
    Other([u8; NAMING_BYTES], usize),
}

pub(super) fn send(
    socket: &LocalSocket,
    greeting: &Greeting,
    out: &Outbound,
    file: &Descriptor,
) -> io::Result<Sent> {
    out.word(Word::Named).store(0, Ordering::Release);
    let error = loop {
        match socket.send(greeting, Some(file)) {
            Err(error) if error.raw_os_error() != Some(libc::ETOOMANYREFS) => return Err(error),
            Err(_) if Resource::Descriptors.raise() => {}
            Err(error) => break error,
            Ok(()) => return Ok(Sent::Passed),
        }
    };
    let peer = socket.credentials()?;
    if !peer.same_user || peer.pid == 0 || !process::is_dumpable() {
        return Err(error);
    }
    let name = [file.as_raw_fd() as u64, file.status()?.st_ino].map(u64::to_le_bytes);
    out.word(Word::Named).store(1, Ordering::Release);
    socket.send(&[greeting, name.as_flattened()].concat(), None).map(|()| Sent::Named)
}

/// Takes the next message. After an error it is still there.
pub(super) fn hear(socket: &LocalSocket, room: &mut Room) -> io::Result<Heard> {
    let mut bytes = [0; NAMING_BYTES];
    let (len, file) = room.descriptors.spend(|| match socket.receive(&mut bytes, true)? {
        (NAMING_BYTES, None) => Ok((GREETING_BYTES, open_named(socket, &bytes[GREETING_BYTES..])?)),
        received => Ok(received),
    })?;
    let heard = match (file.filter(|_| len == GREETING_BYTES), bytes.first_chunk()) {
        (Some(file), Some(&greeting)) => Heard::Greeting(greeting, Box::new(room.map(&file)?)),
        (None, Some(&greeting)) if len == GREETING_BYTES => Heard::Opening(greeting),
        _ => Heard::Other(bytes, len),
    };
    socket.skip();
    Ok(heard)
}

fn open_named(socket: &LocalSocket, name: &[u8]) -> io::Result<Option<Descriptor>> {
    let [number, inode] = [0, 1].map(|nth| u64::from_le_bytes(name.as_chunks().0[nth]));
    // Another user must not have files opened with this process's rights.
    let Some(pid) = socket.credentials()?.copy_target() else { return Ok(None) };
    let file = Descriptor::open_file(&CString::new(format!("/proc/{pid}/fd/{number}"))?)?;
    match file.status()?.st_ino == inode {
        true => Ok(Some(file)),
        // The sender has given up, and used the number again.
        false => Err(io::Error::from_raw_os_error(libc::ENOENT)),
    }
}

/// Whether a failure to send a greeting means only "not now".
pub(super) fn is_passing(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error(),
        Some(libc::EAGAIN | libc::ETOOMANYREFS | libc::ENOBUFS | libc::EINTR)
    )
}

/// What it means for a link that its peer's greeting could not be taken.
pub(super) fn loss_of_greeting(error: &io::Error) -> Loss {
    match error.raw_os_error() {
        None | Some(libc::EINVAL) => Loss::Nonsense,
        _ => os::loss_of(error),
    }
}
