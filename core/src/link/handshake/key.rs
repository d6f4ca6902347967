//! The job key, and what else is made from a secret.

use core::fmt;
use core::hash::Hasher;

use siphasher::sip128::{Hasher128, SipHasher24};

use super::noise::{derive, ratchet};
use crate::address::read_hex;

/// The secret that a job's processes and cards share. It admits peers to a well-known name or
/// port, and is needed beside the token of an exact address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct JobKey(pub(super) [u8; 32]);

impl JobKey {
    /// How the text of a generated key begins. Its 32 bytes follow in hex.
    pub const PREFIX: &str = "svk1:";
    /// About 30 ms on a server, and some seconds on a card.
    const ROUNDS: u32 = 200_000;

    /// A key from its text. A generated one is taken as it is. Anything else is a passphrase, and
    /// is stretched by PBKDF2-HMAC-SHA-256, which is slow on purpose.
    pub fn new(text: &[u8]) -> Self {
        core::str::from_utf8(text).ok().and_then(Self::generated).unwrap_or_else(|| {
            let salt = b"selvedge job key";
            Self(pbkdf2::pbkdf2_hmac_array::<sha2::Sha256, 32>(text, salt, Self::ROUNDS))
        })
    }

    /// The key that `selvedge keygen` has written, if `text` is one.
    pub fn generated(text: &str) -> Option<Self> {
        let (prefix, hex) = text.split_at_checked(Self::PREFIX.len())?;
        let mut key = [0; 32];
        read_hex(hex, &mut key).filter(|()| prefix.eq_ignore_ascii_case(Self::PREFIX))?;
        Some(Self(key))
    }

    /// A key of these bytes, which must be random.
    pub const fn from_random(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }

    pub(crate) const fn bytes(&self) -> [u8; 32] {
        self.0
    }

    /// The text that [`new`](Self::new) takes without stretching it. It is the secret itself.
    pub fn reveal(&self) -> impl fmt::Display {
        struct Text([u8; 32]);
        impl fmt::Display for Text {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(JobKey::PREFIX)?;
                self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
            }
        }
        Text(self.0)
    }
}

impl fmt::Debug for JobKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JobKey(..)")
    }
}

/// What one handshake has agreed on, for [`Keys`](crate::link::seal::Keys).
#[derive(Clone, Copy, Default)]
pub struct Secrets {
    pub(crate) send: [u8; 32],
    pub(crate) receive: [u8; 32],
    /// The same on both sides, and known to nobody else.
    pub name: [u8; 16],
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secrets(..)")
    }
}

/// Random bytes from a seed. What it holds tells nothing of what it has given.
pub(crate) struct Random([u8; 32]);

impl Random {
    pub(crate) fn new(seed: [u8; 16]) -> Self {
        Self(derive(&seed, &[b"random"]))
    }

    pub(crate) fn seed(&mut self) -> [u8; 16] {
        self.bytes().as_chunks().0[0]
    }

    pub(crate) fn bytes(&mut self) -> [u8; 32] {
        ratchet(&mut self.0)
    }

    pub(crate) fn word(&mut self) -> u32 {
        u32::from_le_bytes(self.bytes().as_chunks().0[0])
    }
}

/// SipHash-2-4 with a 128-bit result, over `parts` laid end to end.
pub fn keyed_hash(key: &[u8; 16], parts: &[&[u8]]) -> [u8; 16] {
    let mut hasher = SipHasher24::new_with_key(key);
    parts.iter().for_each(|part| hasher.write(part));
    hasher.finish128().as_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The figure is from Python's `hashlib.pbkdf2_hmac`.
    #[test]
    fn a_passphrase_is_stretched_and_a_generated_key_is_not() {
        let text = "svk1:43d905935de11a06c26c12dad061cbd4c8fa1aaf793b21c2bdd2649825bfb7e1";
        let key = JobKey::new(b"secret");
        assert_eq!(key.reveal().to_string(), text);
        assert_eq!(JobKey::new(text.to_uppercase().as_bytes()), key);
        assert_eq!(JobKey::generated(&text[..68]), None);
    }
}
