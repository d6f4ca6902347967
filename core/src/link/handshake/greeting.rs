//! The layout of a greeting: a heading in the clear, and then a message that is sealed.

use super::Refusal;
use crate::address::ADDRESS_BYTES;

/// The length of every greeting, in every wire version, so that any two can refuse each other.
pub const GREETING_BYTES: usize = 152;
/// The length of the transport's own parameters in a greeting.
pub const PARAMETER_BYTES: usize = 48;
/// The first bytes of every greeting.
pub const MAGIC: [u8; 4] = *b"SLVG";
/// The lowest and highest wire versions that this build speaks.
pub const VERSIONS: (u8, u8) = (2, 2);

pub(super) const HEADING_BYTES: usize = 24;
/// What a hello or a challenge holds: its heading again, the parameters, and the sender's host.
pub(super) const OPENING_BYTES: usize = HEADING_BYTES + PARAMETER_BYTES + 8;
/// Where a later greeting's sealed part begins, after its heading and a nonce.
pub(super) const SEALED_AT: usize = HEADING_BYTES + 8;
/// What that holds: the sender's exact address, and the parameters.
pub(super) const CLOSING_BYTES: usize = ADDRESS_BYTES + PARAMETER_BYTES;

const TRUSTED: u8 = 0x80;

/// One message of the handshake.
pub type Greeting = [u8; GREETING_BYTES];
/// Bytes that the handshake carries for the transport, such as a queue-pair number.
pub type Parameters = [u8; PARAMETER_BYTES];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    Hello = 1,
    Challenge,
    Proof,
    Welcome,
    Yield,
    /// A hello and a proof in one, where the kernel vouches for the caller.
    Call,
}

/// What was dialled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Aim {
    Exact,
    /// An exact address, for a link that is open already.
    Rail,
    Name,
    Port,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Heading {
    pub(super) step: Step,
    pub(super) aim: Aim,
    /// The sender would let traffic go in the clear.
    pub(super) is_trusted: bool,
    /// The incarnation that was dialled, or zero if the dialler does not know it.
    pub(super) target: u64,
    pub(super) sender: u64,
}

impl Heading {
    pub(super) fn emit(self) -> [u8; HEADING_BYTES] {
        let [a, b, c, d] = MAGIC;
        let terms = self.aim as u8 | if self.is_trusted { TRUSTED } else { 0 };
        let first = [a, b, c, d, VERSIONS.0, VERSIONS.1, self.step as u8, terms];
        field([first, self.target.to_le_bytes(), self.sender.to_le_bytes()].as_flattened(), 0)
    }

    /// Also gives the highest wire version that both sides speak.
    pub(super) fn parse(greeting: &Greeting) -> Result<(Self, u8), Refusal> {
        use Step::*;
        let [a, b, c, d, lowest, highest, step, terms, ..] = *greeting;
        let version = highest.min(VERSIONS.1);
        if [a, b, c, d] != MAGIC {
            return Err(Refusal::NotSelvedge);
        } else if version < lowest.max(VERSIONS.0) {
            return Err(Refusal::Version);
        }
        let steps = [Hello, Challenge, Proof, Welcome, Yield, Call];
        let aims = [Aim::Exact, Aim::Rail, Aim::Name, Aim::Port];
        let step = steps.get(usize::from(step).wrapping_sub(1));
        let (&step, &aim) =
            step.zip(aims.get(usize::from(terms & !TRUSTED))).ok_or(Refusal::NotSelvedge)?;
        let [target, sender] = [8, 16].map(|at| u64::from_le_bytes(field(greeting, at)));
        Ok((Self { step, aim, is_trusted: terms & TRUSTED != 0, target, sender }, version))
    }
}

/// The incarnation id that a greeting claims to come from, before its seal is checked.
pub(crate) fn sender_of(greeting: &Greeting) -> Option<u64> {
    Heading::parse(greeting).ok().map(|(heading, _)| heading.sender)
}

/// Whether a greeting claims to be a hello or a challenge, after which nobody is admitted yet.
pub fn is_opening(greeting: &Greeting) -> bool {
    Heading::parse(greeting).is_ok_and(|(it, _)| matches!(it.step, Step::Hello | Step::Challenge))
}

pub(super) fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    core::array::from_fn(|i| bytes[at + i])
}
