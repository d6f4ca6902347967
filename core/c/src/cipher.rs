//! What seals datagrams: the board's AES-GCM, the library's, or in a build without `sealing`, nothing.

#[cfg(feature = "sealing")]
pub(crate) use sealing::Chosen;
#[cfg(not(feature = "sealing"))]
pub(crate) use selvedge_core::link::seal::NoCipher as Chosen;

#[cfg(feature = "sealing")]
mod sealing {
    use core::ffi::c_void;

    use selvedge_core::link::seal::{Cipher, Portable, Tag};
    use spin::RwLock;

    /// One datagram's worth of AES-128-GCM.
    #[repr(C)]
    pub struct SelvedgeRecord {
        pub key: [u8; 16],
        pub nonce: [u8; 12],
        /// Written by `seal`, and checked by `open`.
        pub tag: [u8; 16],
        /// The bytes that the tag covers, but that stay in the clear.
        pub head: *const u8,
        pub head_len: usize,
        /// The bytes to encrypt or decrypt in place.
        pub body: *mut u8,
        pub body_len: usize,
    }

    /// A board's own AES-128-GCM. The library does whatever has a null callback.
    #[repr(C)]
    #[derive(Clone, Copy)]
    pub struct SelvedgeCipher {
        /// Passed to the callbacks.
        pub context: *mut c_void,
        /// Encrypts the body, and writes the tag.
        pub seal: Option<unsafe extern "C" fn(context: *mut c_void, record: *mut SelvedgeRecord)>,
        /// Decrypts the body, and says whether the tag was right.
        pub open: Option<
            unsafe extern "C" fn(context: *mut c_void, record: *const SelvedgeRecord) -> bool,
        >,
    }

    // SAFETY: the header says that every card uses it.
    unsafe impl Send for SelvedgeCipher {}
    // SAFETY: as above.
    unsafe impl Sync for SelvedgeCipher {}

    /// Readers do not wait for each other, since an interrupt may be driving another card.
    static BOARD: RwLock<Option<SelvedgeCipher>> = RwLock::new(None);

    /// Has every card seal and open datagrams with `cipher` from now on; or, with null, with the
    /// library's own. A library without the feature `sealing` lacks this call. It must not
    /// interrupt another call, nor be interrupted by one.
    #[unsafe(no_mangle)]
    pub unsafe extern "C" fn selvedge_set_cipher(cipher: Option<&SelvedgeCipher>) {
        *BOARD.write() = cipher.copied();
    }

    pub(crate) struct Chosen([u8; 16]);

    impl Chosen {
        fn record(
            &self,
            &nonce: &[u8; 12],
            head: &[u8],
            body: &mut [u8],
            tag: Tag,
        ) -> SelvedgeRecord {
            let (head_len, body_len) = (head.len(), body.len());
            let (key, head, body) = (self.0, head.as_ptr(), body.as_mut_ptr());
            SelvedgeRecord { key, nonce, tag, head, head_len, body, body_len }
        }
    }

    impl Cipher for Chosen {
        fn new(key: &[u8; 16]) -> Self {
            Self(*key)
        }

        fn seal(&self, nonce: &[u8; 12], head: &[u8], body: &mut [u8]) -> Tag {
            let board = *BOARD.read();
            let Some(SelvedgeCipher { context, seal: Some(seal), .. }) = board else {
                return Portable::new(&self.0).seal(nonce, head, body);
            };
            let mut record = self.record(nonce, head, body, [0; 16]);
            // SAFETY: the record is valid for the call, and the board vouched for the callback.
            unsafe { seal(context, &mut record) };
            record.tag
        }

        fn open(&self, nonce: &[u8; 12], head: &[u8], body: &mut [u8], tag: &Tag) -> bool {
            let board = *BOARD.read();
            let Some(SelvedgeCipher { context, open: Some(open), .. }) = board else {
                return Portable::new(&self.0).open(nonce, head, body, tag);
            };
            // SAFETY: as above.
            unsafe { open(context, &self.record(nonce, head, body, *tag)) }
        }
    }
}
