//! What the queue needs from a device, in the form that verbs drivers already speak.

use core::fmt;

// Linux's numbers, which firmware uses too.
const EAGAIN: i32 = 11;
const ENOMEM: i32 = 12;
const EBUSY: i32 = 16;

/// A device's shared receive queue. libibverbs has one, and card firmware writes its own.
///
/// # Safety
/// The device may write to a request's pieces only after [`post`](Self::post) accepted it, and
/// only until its [`Finished`] is made or [`close`](Self::close) succeeds.
pub unsafe trait Driver {
    /// What the device granted, which may differ from what was asked for.
    fn granted(&self) -> Capacity;

    /// Hands requests to the device in order. On failure, says how many it accepted first.
    ///
    /// # Safety
    /// `chain` is linked in order, and its pieces stay writable for as long as the trait states.
    unsafe fn post(&mut self, chain: &mut [Request]) -> Result<(), (usize, Fault)>;

    /// Asks for one event when fewer than `level` receives are left.
    fn arm_low_water(&mut self, level: u32) -> Result<(), Fault>;

    /// Whether that event has come since the last call.
    fn take_low_water(&mut self) -> bool;

    /// Destroys the queue, or fails with `EBUSY` while queue pairs use it. Nothing is called
    /// after a success.
    fn close(&mut self) -> Result<(), Fault>;
}

/// The size of a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacity {
    /// Receives that can be posted at once.
    pub depth: usize,
    /// Buffers in one receive.
    pub list_limit: usize,
}

/// One receive as the device gets it. It has the layout of `struct ibv_recv_wr`.
#[derive(Debug)]
#[repr(C)]
pub struct Request {
    pub(crate) wr_id: u64,
    pub(crate) next: *mut Request,
    pub(crate) sg_list: *const Piece,
    pub(crate) num_sge: i32,
}

impl Request {
    /// What to give [`Finished::new`] when this receive ends.
    pub fn id(&self) -> u64 {
        self.wr_id
    }

    /// Where the message goes.
    pub fn pieces(&self) -> &[Piece] {
        // SAFETY: requests are only lent to a driver, for a call that their pieces outlive.
        unsafe { core::slice::from_raw_parts(self.sg_list, self.num_sge as usize) }
    }
}

/// One buffer as the device gets it. It has the layout of `struct ibv_sge`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Piece {
    /// The first byte's address.
    pub addr: u64,
    /// The length in bytes.
    pub length: u32,
    /// The local key of its registration.
    pub lkey: u32,
}

/// Proof that the device has finished with a receive.
#[derive(Debug)]
#[must_use = "the receive's buffers come back only in exchange for this"]
pub struct Finished(pub(super) u64);

impl Finished {
    /// Vouches that the [`Request`] with this id has ended.
    ///
    /// # Safety
    /// The device must have reported it, and each report may be used once.
    pub unsafe fn new(id: u64) -> Self {
        Self(id)
    }
}

/// A failed call, exactly as the driver reported it: by the error number, by its negation, or by -1
/// with or without `errno`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    /// What the call returned.
    pub result: i32,
    /// `errno` after the call, which was zero before it.
    pub errno: i32,
}

impl Fault {
    /// The fault of a queue that is still in use.
    pub const BUSY: Self = Self { result: EBUSY, errno: 0 };

    /// The error number, whether the driver returned it, negated it or left it in `errno`.
    /// mlx4 and mthca give none when a queue is full, so none means `ENOMEM`.
    pub(crate) fn number(self) -> i32 {
        match self {
            Self { result: -1, errno: 0 } => ENOMEM,
            Self { result: -1, errno } => errno,
            Self { result, .. } => result.saturating_abs(),
        }
    }
}

/// Why a call on the queue was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The queue is full for now.
    TryAgain,
    /// The receive has more buffers than the list limit.
    ListTooLong,
    /// The receive is longer than the 32 bits in which a device counts its bytes.
    TooManyBytes,
    /// A flag is not one of [`Flags`](super::Flags).
    UnknownFlags,
    /// The low-water level is zero, or above the depth.
    BadLevel,
    /// Queue pairs still use the queue.
    Busy,
    /// The driver failed with this error number.
    Driver(i32),
}

impl Error {
    pub(super) fn of_post(fault: Fault) -> Self {
        match fault.number() {
            ENOMEM | EAGAIN => Self::TryAgain,
            number => Self::Driver(number),
        }
    }

    pub(super) fn of_close(fault: Fault) -> Self {
        match fault.number() {
            EBUSY => Self::Busy,
            number => Self::Driver(number),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::TryAgain => "the receive queue is full: read completions and try again",
            Self::ListTooLong => "the receive has more buffers than the queue's list limit",
            Self::TooManyBytes => "a receive must be shorter than 4 GiB",
            Self::UnknownFlags => "a shared receive queue takes no flag but `MORE`",
            Self::BadLevel => "the low-water level must be from 1 to the queue's depth",
            Self::Busy => "queue pairs still use the receive queue: drop them first",
            Self::Driver(number) => return write!(f, "the driver failed with errno {number}"),
        })
    }
}

impl core::error::Error for Error {}
