//! Sealing what a link carries: AES-128-GCM, with a count of records for the nonce.
//!
//! Each direction has its own chain of keys, and takes the next after a fixed count, so rekeying
//! needs no message. A key that is left behind cannot be made from those that follow it.

use aes_gcm::{AeadInPlace, Aes128Gcm, KeyInit};

use super::handshake::{Secrets, ratchet};

/// The length of what authenticates a record.
pub const TAG_BYTES: usize = 16;
/// Records under one key. At 64 KiB each, that is within the bound that TLS 1.3 sets for AES-GCM.
const EPOCH: u64 = 1 << 22;

/// What authenticates a record.
pub type Tag = [u8; TAG_BYTES];

/// AES-128-GCM, by whatever does it fastest here.
pub trait Cipher {
    /// False only for [`NoCipher`].
    const SEALS: bool = true;

    /// Prepares a key.
    fn new(key: &[u8; 16]) -> Self;

    /// Encrypts `body` in place. The tag covers `head` too.
    fn seal(&self, nonce: &[u8; 12], head: &[u8], body: &mut [u8]) -> Tag;

    /// Decrypts `body` in place, if the tag is right. If not, `body` may hold anything.
    fn open(&self, nonce: &[u8; 12], head: &[u8], body: &mut [u8], tag: &Tag) -> bool;
}

/// The cipher in portable Rust. It expands its key for each record, to keep a link small.
pub struct Portable([u8; 16]);

impl Cipher for Portable {
    fn new(key: &[u8; 16]) -> Self {
        Self(*key)
    }

    fn seal(&self, nonce: &[u8; 12], head: &[u8], body: &mut [u8]) -> Tag {
        let cipher = Aes128Gcm::new(&self.0.into());
        cipher.encrypt_in_place_detached(nonce.into(), head, body).expect("it is short").into()
    }

    fn open(&self, nonce: &[u8; 12], head: &[u8], body: &mut [u8], tag: &Tag) -> bool {
        let cipher = Aes128Gcm::new(&self.0.into());
        cipher.decrypt_in_place_detached(nonce.into(), head, body, tag.into()).is_ok()
    }
}

/// No cipher, to save flash and RAM. A link opens only where both sides trust the network.
pub enum NoCipher {}

impl Cipher for NoCipher {
    const SEALS: bool = false;

    fn new(_: &[u8; 16]) -> Self {
        unreachable!("a link that needs keys is refused")
    }

    fn seal(&self, _: &[u8; 12], _: &[u8], _: &mut [u8]) -> Tag {
        match *self {}
    }

    fn open(&self, _: &[u8; 12], _: &[u8], _: &mut [u8], _: &Tag) -> bool {
        match *self {}
    }
}

/// The key of one epoch.
struct Key<C> {
    cipher: C,
    salt: [u8; 12],
}

impl<C: Cipher> Key<C> {
    #[cold]
    fn next(chain: &mut [u8; 32]) -> Self {
        let bytes = ratchet(chain);
        let (halves, _) = bytes.as_chunks();
        Self { cipher: C::new(&halves[0]), salt: core::array::from_fn(|at| halves[1][at]) }
    }

    #[inline]
    fn nonce(&self, count: u64) -> [u8; 12] {
        let mut nonce = self.salt;
        nonce[4..].iter_mut().zip(count.to_be_bytes()).for_each(|(to, byte)| *to ^= byte);
        nonce
    }
}

/// Where an authentic record stands among those that were opened before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Age {
    /// It was sealed after all of them.
    Newest,
    /// It is late, or a copy.
    Older,
}

/// Both directions of one link. A record carries the low 32 bits of its count, or implies them.
pub struct Keys<C> {
    sent: u64,
    sealing: Key<C>,
    send_chain: [u8; 32],
    /// One more than the highest count that has been opened.
    heard: u64,
    /// The keys of this epoch and the next. So a forgery never makes this side derive one.
    epoch: u64,
    opening: [Key<C>; 2],
    receive_chain: [u8; 32],
}

impl<C: Cipher> Keys<C> {
    /// The first keys of a connection.
    pub fn new(secrets: &Secrets) -> Self {
        let Secrets { send: mut send_chain, receive: mut receive_chain, .. } = *secrets;
        let sealing = Key::next(&mut send_chain);
        let opening = [(); 2].map(|()| Key::next(&mut receive_chain));
        Self { sent: 0, sealing, send_chain, heard: 0, epoch: 0, opening, receive_chain }
    }

    /// The count of the next record to be sealed.
    #[inline]
    pub fn next_out(&self) -> u32 {
        self.sent as u32
    }

    /// The count of the next record to be opened, where none is lost or reordered.
    #[inline]
    pub fn next_in(&self) -> u32 {
        self.heard as u32
    }

    /// Seals a record in place.
    #[inline]
    pub fn seal(&mut self, head: &[u8], body: &mut [u8]) -> Tag {
        let tag = self.sealing.cipher.seal(&self.sealing.nonce(self.sent), head, body);
        self.sent += 1;
        if self.sent.is_multiple_of(EPOCH) {
            self.sealing = Key::next(&mut self.send_chain);
        }
        tag
    }

    /// Opens a record in place, unless it is forged or over two million records late.
    #[inline]
    pub fn open(&mut self, count: u32, head: &[u8], body: &mut [u8], tag: &Tag) -> Option<Age> {
        let ahead = count.wrapping_sub(self.heard as u32) as i32;
        let count = self.heard.checked_add_signed(ahead.into())?;
        let key = self.opening.get((count / EPOCH).checked_sub(self.epoch)? as usize)?;
        if !key.cipher.open(&key.nonce(count), head, body, tag) {
            return None;
        }
        self.heard = self.heard.max(count + 1);
        if self.heard > (self.epoch + 1) * EPOCH + EPOCH / 2 {
            self.opening[0] = Key::next(&mut self.receive_chain);
            self.opening.swap(0, 1);
            self.epoch += 1;
        }
        Some(if ahead >= 0 { Age::Newest } else { Age::Older })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Record = (u32, [u8; 4], Tag);

    fn pair() -> [Keys<Portable>; 2] {
        [(1, 2), (2, 1)].map(|(send, receive)| {
            Keys::new(&Secrets { send: [send; 32], receive: [receive; 32], name: [0; 16] })
        })
    }

    fn seal(keys: &mut Keys<Portable>) -> Record {
        let (count, mut body) = (keys.next_out(), *b"text");
        let tag = keys.seal(b"head", &mut body);
        (count, body, tag)
    }

    fn open(keys: &mut Keys<Portable>, (count, mut body, tag): Record) -> Option<Age> {
        keys.open(count, b"head", &mut body, &tag).inspect(|_| assert_eq!(&body, b"text"))
    }

    #[test]
    fn a_record_opens_only_as_it_was_sealed_and_a_copy_is_known() {
        let [mut a, mut b] = pair();
        let (count, body, tag) = seal(&mut a);
        assert_ne!(&body, b"text");
        for forged in [(count + 1, body, tag), (count, [0; 4], tag), (count, body, [0; 16])] {
            assert_eq!(open(&mut b, forged), None);
        }
        assert_eq!(b.open(count, b"HEAD", &mut { body }, &tag), None);
        assert_eq!(open(&mut a, (count, body, tag)), None, "it came back to its sender");
        assert_eq!(open(&mut b, (count, body, tag)), Some(Age::Newest));
        assert_eq!(open(&mut b, (count, body, tag)), Some(Age::Older));
    }

    #[test]
    fn keys_change_with_each_epoch_and_old_ones_are_forgotten() {
        let [mut a, mut b] = pair();
        // Past the point where the counts on the wire wrap.
        for epoch in 1..1030 {
            a.sent = epoch * EPOCH - 1;
            let (chain, last, first) = (a.send_chain, seal(&mut a), seal(&mut a));
            assert_ne!(chain, a.send_chain);
            assert_eq!(open(&mut b, first), Some(Age::Newest));
            assert_eq!(open(&mut b, last), Some(Age::Older));
            a.sent += EPOCH / 2;
            assert_eq!(open(&mut b, seal(&mut a)), Some(Age::Newest));
            assert_eq!(open(&mut b, last), None);
        }
    }
}
