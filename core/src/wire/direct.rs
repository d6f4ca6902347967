//! The frames that pass only between sides whose transport reaches memory. Firmware has none.

use super::{Prefix, ProtocolError, header, word};
use crate::key::{Key, Range, Rights};
use crate::lease::Lease;
use crate::memory::Span;
use crate::transport::{Header, Loan};

const LEASE: u8 = 16;
const LEND: u8 = 17;
const RETURN: u8 = 18;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direct {
    /// The region that the peer has just accessed can be reached so.
    Lease(Lease),
    /// In place of segments: the next `len` bytes for the receive `id` lie in this loan.
    Lend { id: u32, len: u32, loan: Loan },
    /// The send `id` has that loan back. If it was not copied, segments must bring its bytes.
    Return { id: u32, was_copied: bool },
}

impl Direct {
    pub(crate) fn is_one(header: &Header) -> bool {
        matches!(header.0[0] as u8, LEASE | LEND | RETURN)
    }

    pub(crate) fn emit(&self, prefix: &mut Prefix) -> Header {
        match *self {
            Self::Lease(Lease { range, rights: [plain, atomic], loan }) => {
                prefix.put(&[range.len, loan.address, loan.key]);
                let code = u16::from_le_bytes([plain.bits(), atomic.bits()]);
                header(LEASE, 0, code, 0, range.key.0, range.address)
            }
            Self::Lend { id, len, loan } => {
                prefix.put(&[len.into()]);
                header(LEND, 0, 0, id, loan.address, loan.key)
            }
            Self::Return { id, was_copied } => header(RETURN, 0, was_copied.into(), id, 0, 0),
        }
    }

    pub(crate) fn parse(
        &Header([first, a, b]): &Header,
        body: &mut Span,
    ) -> Result<Self, ProtocolError> {
        let (code, id) = ((first >> 16) as u16, (first >> 32) as u32);
        Ok(match first as u8 {
            LEASE => Self::Lease(Lease {
                range: Range { key: Key(a), address: b, len: word(body)? },
                rights: code.to_le_bytes().map(Rights::from_bits_truncate),
                loan: Loan { address: word(body)?, key: word(body)? },
            }),
            LEND => {
                let len = word(body)?.try_into().or(Err(ProtocolError::WrongLength))?;
                Self::Lend { id, len, loan: Loan { address: a, key: b } }
            }
            _ => Self::Return { id, was_copied: code != 0 },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    use crate::memory::with_span;

    #[test]
    fn every_frame_comes_back_and_a_cut_one_is_refused() {
        let (loan, range) =
            (Loan { address: 1, key: !2 }, Range { key: Key(3), address: 4, len: 5 });
        for frame in [
            Direct::Lease(Lease { range, rights: [Rights::WRITE, Rights::READ], loan }),
            Direct::Lend { id: 6, len: u32::MAX, loan },
            Direct::Return { id: 7, was_copied: true },
            Direct::Return { id: 8, was_copied: false },
        ] {
            let mut prefix = Prefix::new();
            let header = frame.emit(&mut prefix);
            let parse = |bytes| with_span(bytes, |mut body| Direct::parse(&header, &mut body));
            assert_eq!((Direct::is_one(&header), parse(prefix.bytes())), (true, Ok(frame)));
            assert!((0..prefix.bytes().len()).all(|len| parse(&prefix.bytes()[..len]).is_err()));
        }
    }
}
