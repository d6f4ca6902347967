//! The Noise protocol that greetings carry: `Noise_NNpsk0_25519_AESGCM_SHA256`.

use noise_protocol::patterns::noise_nn_psk0;
use noise_protocol::{DH, HandshakeState, Hash, U8Array};
use noise_rust_crypto::sensitive::Sensitive;
use noise_rust_crypto::{Aes256Gcm, Sha256};
use x25519_dalek::{PublicKey, StaticSecret};

pub(super) type Noise = HandshakeState<X25519, Aes256Gcm, Sha256>;
/// One direction's key after the second message.
pub(super) type Transport = noise_protocol::CipherState<Aes256Gcm>;

/// The library's own binding draws keys from an operating system. Here the caller brings them.
pub(super) enum X25519 {}

impl DH for X25519 {
    type Key = Sensitive<[u8; 32]>;
    type Pubkey = [u8; 32];
    type Output = Sensitive<[u8; 32]>;

    fn name() -> &'static str {
        "25519"
    }

    fn genkey() -> Self::Key {
        unreachable!("`begin` gives the key")
    }

    fn pubkey(key: &Self::Key) -> Self::Pubkey {
        PublicKey::from(&StaticSecret::from(**key)).to_bytes()
    }

    fn dh(key: &Self::Key, public: &Self::Pubkey) -> Result<Self::Output, ()> {
        let shared = StaticSecret::from(**key).diffie_hellman(&(*public).into());
        Ok(U8Array::from_slice(shared.as_bytes()))
    }
}

pub(super) fn begin(is_dialler: bool, prologue: &[u8], psk: &[u8; 32], random: &[u8; 32]) -> Noise {
    let ephemeral = Some(U8Array::from_slice(random));
    let mut noise = Noise::new(noise_nn_psk0(), is_dialler, prologue, None, ephemeral, None, None);
    noise.push_psk(psk);
    noise
}

/// HMAC-SHA-256 of `parts`, laid end to end.
pub(crate) fn derive(key: &[u8], parts: &[&[u8]]) -> [u8; 32] {
    *Sha256::hmac_many(key, parts)
}

/// Replaces a chaining key by HKDF, and returns a key that tells nothing of the chain's others.
pub(crate) fn ratchet(chain: &mut [u8; 32]) -> [u8; 32] {
    let (next, key) = Sha256::hkdf(chain, &[]);
    *chain = *next;
    *key
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes(hex: &str) -> Vec<u8> {
        let mut bytes = vec![0; hex.len() / 2];
        crate::address::read_hex(hex, &mut bytes).unwrap();
        bytes
    }

    /// The figures are Cacophony's, which the Noise project's wiki lists.
    #[test]
    fn the_published_test_vector_passes() {
        let psk = bytes("54686973206973206d7920417573747269616e20706572737065637469766521");
        let ephemerals = [
            "893e28b9dc6ca8d611ab664754b8ceb7bac5117349a4439a6b0569da977c464a",
            "bbdb4cdbd309f1a1f2e1456967fe288cadd6f712d65dc7b7793d5e63da6b375b",
        ];
        let mut sides = [0, 1].map(|side| {
            let (psk, random) = (psk[..].try_into().unwrap(), bytes(ephemerals[side]));
            begin(side == 0, &bytes("4a6f686e2047616c74"), psk, random[..].try_into().unwrap())
        });
        let handshake = [
            (
                "4c756477696720766f6e204d69736573",
                "ca35def5ae56cec33dc2036731ab14896bc4c75dbb07a61f879f8e3afa4c7944\
                 7c37a89fc17813788d30df2d59501d6066f5f8aecc3406bbd9829f2d24a531b1",
            ),
            (
                "4d757272617920526f746862617264",
                "95ebc60d2b1fa672c1f46a8aa265ef51bfe38e7ccb39ec5be34069f144808843\
                 2f29d79368ef9de4e1ae7a362fb05bf0ad668e026bf5714554497b3a720461",
            ),
        ];
        for (side, (payload, sealed)) in handshake.into_iter().enumerate() {
            let (mut said, mut heard) = (vec![0; sealed.len() / 2], vec![0; payload.len() / 2]);
            sides[side].write_message(&bytes(payload), &mut said).unwrap();
            sides[1 - side].read_message(&said, &mut heard).unwrap();
            assert_eq!((said, heard), (bytes(sealed), bytes(payload)));
        }
        let hash = bytes("9f3b1f9afd7767767b5b9d1069844a6154fdbdcc36dfb3e31c0fffc5c973d530");
        assert_eq!([sides[0].get_hash(), sides[1].get_hash()], [&hash[..]; 2]);
        let transport = [
            ("462e20412e20486179656b", "7c01e898a6201f36aecee532e29cd0b7f8ffa29d3366ad0dce39a6"),
            ("4361726c204d656e676572", "a9ff535aace3db6a1da1a7fb00fe2de2622bb373abad9fb42c00e0"),
        ];
        let keys = [sides[0].get_ciphers().0, sides[1].get_ciphers().1];
        for (mut key, (payload, sealed)) in keys.into_iter().zip(transport) {
            let mut said = vec![0; sealed.len() / 2];
            key.encrypt_ad(&[], &bytes(payload), &mut said);
            assert_eq!(said, bytes(sealed));
        }
    }
}
