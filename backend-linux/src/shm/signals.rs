//! What a link's socket carries beside greetings. Each kind has a length of its own.

use std::io;

use selvedge_core::Loss;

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
