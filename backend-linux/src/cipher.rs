//! AES-GCM for hosts, by `ring`, which picks the processor's widest instructions for it.

use ring::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use selvedge_core::link::seal::{Cipher, Tag};

/// An expanded key.
pub struct Aes(LessSafeKey);

impl Cipher for Aes {
    fn new(key: &[u8; 16]) -> Self {
        Self(LessSafeKey::new(UnboundKey::new(&AES_128_GCM, key).expect("it has the length")))
    }

    #[inline]
    fn seal(&self, nonce: &[u8; 12], head: &[u8], body: &mut [u8]) -> Tag {
        let nonce = Nonce::assume_unique_for_key(*nonce);
        let tag = self.0.seal_in_place_separate_tag(nonce, Aad::from(head), body);
        tag.expect("a record is short").as_ref().try_into().expect("a tag has the length")
    }

    #[inline]
    fn open(&self, nonce: &[u8; 12], head: &[u8], body: &mut [u8], tag: &Tag) -> bool {
        let nonce = Nonce::assume_unique_for_key(*nonce);
        self.0.open_in_place_separate_tag(nonce, Aad::from(head), (*tag).into(), body, 0..).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use selvedge_core::link::seal::Portable;

    use super::*;

    #[test]
    fn hosts_and_cards_seal_alike() {
        let (host, card, nonce) = (Aes::new(&[1; 16]), Portable::new(&[1; 16]), [2; 12]);
        for len in [0, 1, 16, 1000, 65_000] {
            let (mut ours, mut theirs) = (vec![3; len], vec![3; len]);
            let tag = host.seal(&nonce, b"head", &mut ours);
            assert_eq!((card.seal(&nonce, b"head", &mut theirs), &theirs), (tag, &ours));
            assert!(!host.open(&nonce, b"HEAD", &mut theirs, &tag));
            assert!(host.open(&nonce, b"head", &mut ours, &tag) && ours == vec![3; len]);
        }
    }
}
