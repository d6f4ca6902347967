//! What a link's socket carries beside greetings. Each kind has a length of its own.

use std::io;

use selvedge_core::Loss;

use super::dial::is_passing;
use super::half::Word;
use super::link::Link;
use super::{Shm, at};
use crate::os::{Descriptor, LocalSocket};

/// The reasons for a refusal, by their code.
const REFUSALS: [Loss; 8] = [
    Loss::PeerFailed,
    Loss::Refused,
    Loss::Version,
    Loss::TooManyPeers,
    Loss::HungUp,
    Loss::Nonsense,
    Loss::PeerNoDescriptors,
    Loss::PeerNoMemory,
];
/// Signals read from one socket at a time, so that a flood of them delays nobody else.
const MOST_SIGNALS: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Signal {
    /// Look at the ring.
    Wake,
    Refused(Loss),
    /// Unmap the memory that was shared under this id.
    Unshare(u64),
    /// The file that comes with this may be mapped: its id and its length.
    Share(u64, u64),
}

impl Signal {
    pub(super) fn parse(bytes: &[u8]) -> Option<Self> {
        match (bytes, bytes.as_chunks::<8>()) {
            ([_], _) => Some(Self::Wake),
            ([_, code], _) => REFUSALS.get(usize::from(*code)).copied().map(Self::Refused),
            (_, (&[id], [])) => Some(Self::Unshare(u64::from_le_bytes(id))),
            (_, (&[id, len], [])) => {
                Some(Self::Share(u64::from_le_bytes(id), u64::from_le_bytes(len)))
            }
            _ => None,
        }
    }

    pub(super) fn send(self, socket: &LocalSocket, file: Option<&Descriptor>) -> io::Result<()> {
        let (words, len) = match self {
            Self::Wake => ([0, 0], 1),
            Self::Refused(loss) => (
                [(REFUSALS.iter().position(|&known| known == loss).unwrap_or(0) as u64) << 8, 0],
                2,
            ),
            Self::Unshare(id) => ([id, 0], 8),
            Self::Share(id, len) => ([id, len], 16),
        };
        socket.send(&words.map(u64::to_le_bytes).as_flattened()[..len], file)
    }
}

impl Link {
    /// Makes the peer's descriptor readable. A full socket is readable already, a closed one is
    /// noticed elsewhere, and a welcome that has yet to be sent will do the same.
    #[cold]
    pub(super) fn wake_peer(&self) {
        if let Some(socket) = self.socket.as_ref().filter(|_| self.welcome.is_none()) {
            let _ = Signal::Wake.send(socket, None);
        }
    }

    /// Handles the signals on one socket, and returns false once it has ended.
    fn drain(&mut self, spare: bool) -> bool {
        let Some(socket) = (if spare { &self.spare } else { &self.socket }) else { return true };
        for _ in 0..MOST_SIGNALS {
            let mut bytes = [0; 24];
            let (len, file) = match socket.receive(&mut bytes, false) {
                Err(error) if is_passing(&error) => break,
                // Shared memory that cannot be mapped travels as segments instead.
                Err(error) if error.raw_os_error() == Some(libc::EMFILE) => continue,
                received => received.unwrap_or_default(),
            };
            match (Signal::parse(&bytes[..len]), file) {
                (Some(Signal::Wake), _) => {}
                (Some(Signal::Share(id, len)), Some(file)) => self.sharing.map(id, len, &file),
                (Some(Signal::Unshare(id)), _) => self.sharing.unmap(id),
                _ => return false,
            }
        }
        true
    }
}

impl Shm {
    /// Reads whatever has come on a link's sockets.
    pub(super) fn read_signals(&mut self, id: u32) {
        let Some(Some(link)) = self.links.get_mut(id as usize) else { return };
        // A wake-up that a sleeper relies on may be among them.
        self.armed = false;
        if self.dials.get(id).is_some() {
            return self.read_answer(id);
        }
        let spare_ended = !link.drain(true);
        if let Some(spare) = link.spare.take_if(|_| spare_ended) {
            self.poller.remove(&spare);
        }
        // The peer may have closed its attempt rather than joined it to this side's.
        if !link.drain(false) || (spare_ended && link.peer_word(Word::Closed) != 0) {
            self.hang_up(id, Loss::HungUp);
        }
        self.hand_over(id);
        self.warm(id);
    }

    fn read_answer(&mut self, id: u32) {
        let link = at(&mut self.links, id);
        let mut first = [0; 24];
        let peeked = link.socket.as_ref().and_then(|socket| socket.glance(&mut first).ok());
        match peeked.and_then(|len| Signal::parse(&first[..len])) {
            // A peer that has joined crossed attempts sends no welcome: its greeting is waiting.
            Some(Signal::Wake | Signal::Share(..) | Signal::Unshare(_)) => {
                link.drain(false);
                if let Some(port) = self.dials.get(id).map(|dial| dial.port) {
                    self.accept_all(port.0);
                }
            }
            _ => self.read_welcome(id),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_signal_of_one_or_two_bytes() {
        for [first, code] in (0..=u16::MAX).map(u16::to_le_bytes) {
            assert_eq!(Signal::parse(&[first]), Some(Signal::Wake));
            let refusal = (code < 8).then(|| Signal::Refused(REFUSALS[usize::from(code)]));
            assert_eq!(Signal::parse(&[first, code]), refusal);
        }
    }

    #[test]
    fn noise_of_any_other_length_is_a_signal_only_as_one_or_two_words() {
        let mut state = 1u64;
        let mut random = || {
            state = state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
            state ^ state >> 32
        };
        for _ in 0..1000 {
            let words: [u64; 32] = std::array::from_fn(|_| random());
            let bytes = words.map(u64::to_le_bytes);
            for len in (3..=256).chain([0]) {
                let signal = match len {
                    8 => Some(Signal::Unshare(words[0])),
                    16 => Some(Signal::Share(words[0], words[1])),
                    _ => None,
                };
                assert_eq!(Signal::parse(&bytes.as_flattened()[..len]), signal);
            }
        }
    }
}
