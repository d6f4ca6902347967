//! Taking loans back from a peer that may be stopped in the middle of a copy.
//!
//! A loan stands while the lender's `Epoch` is the one that it was made in. The borrower raises
//! `Borrowing` and then checks the epoch; the lender changes the epoch and then waits out
//! `Borrowing`. It need not wait for a thread that it sees halted, because no copy survives a halt:
//!
//! | Copy | Why it ends |
//! | --- | --- |
//! | Cross-memory attach | The kernel reads its range from the lender's file, and the lender has emptied that |
//! | To or from a mapping | It is a restartable sequence, which checks the epoch again |
//!
//! Where neither can be had, the borrower only reads, and checks the epoch before it lets each
//! piece out of a buffer of its own. The lender has nothing to wait for then.

use std::io;
use std::sync::atomic::{Ordering, compiler_fence, fence};

use selvedge_core::Span;
use selvedge_core::transport::{Direction, Loan, Touch};

use super::copy::Copier;
use super::half::{Inbound, Outbound, Word};
use super::restart;
use crate::os::{halt, process};

/// How long a lender leaves between two looks at its borrower, in nanoseconds.
pub(super) const LOOK_EVERY: u64 = 1_000_000;

const WATCHED: u64 = 1 << 39;
const EPOCH_SHIFT: u32 = 40;
const EPOCHS: u32 = 1 << 24;

/// What the key of a loan says.
#[derive(Clone, Copy)]
pub(super) struct Terms {
    /// The shared allocation that the loan is an offset in. Without one, it is an address.
    pub(super) allocation: Option<u64>,
    /// The lender can see the borrower halt, and so waits out `Borrowing`.
    pub(super) is_watched: bool,
    epoch: u32,
}

impl Terms {
    #[inline(always)]
    pub(super) fn of(Loan { key, .. }: Loan) -> Self {
        let allocation = Some(key & (WATCHED - 1)).filter(|&id| id != 0);
        Self { allocation, is_watched: key & WATCHED != 0, epoch: (key >> EPOCH_SHIFT) as u32 }
    }
}

/// The value of `Word::Borrowing` for a loan of this epoch.
#[inline(always)]
fn mark(epoch: u32) -> u32 {
    EPOCHS | epoch
}

/// This side's loans to one peer.
#[derive(Default)]
pub(super) struct Lender {
    epoch: u32,
    /// The peer's process, if its threads can be watched. Unknown until the first loan.
    watched: Option<Option<i32>>,
    revocation: Option<Revocation>,
    /// If there are leases in this epoch: whether the peer uses them with no fence.
    leases: Option<bool>,
}

/// A wait for a borrower that may be inside a copy of an earlier epoch.
#[derive(Clone, Copy, Default)]
struct Revocation {
    next_look: u64,
    was_halted: bool,
}

impl Lender {
    /// Whether the peer can be watched. `peer` gives its process, and is asked once.
    pub(super) fn watches(&mut self, peer: impl FnOnce() -> Option<i32>) -> bool {
        self.watched.get_or_insert_with(|| peer().filter(|&pid| halt::can_watch(pid))).is_some()
    }

    /// A loan of the bytes at `address`: in `allocation`, or else in this process.
    pub(super) fn lend(&self, allocation: Option<u64>, address: u64) -> Loan {
        let watched = self.watched.flatten().map_or(0, |_| WATCHED);
        let key = u64::from(self.epoch) << EPOCH_SHIFT | watched | allocation.unwrap_or(0);
        Loan { address, key }
    }

    pub(super) fn note_lease(&mut self, has_barriers: bool) {
        self.leases = Some(has_barriers);
    }

    pub(super) fn has_leases(&self) -> bool {
        self.leases.is_some()
    }

    pub(super) fn stands_by(&self, loan: Loan) -> bool {
        Terms::of(loan).epoch == self.epoch
    }

    /// Ends every loan. The buffers are back once it [`is_quiet`](Self::is_quiet).
    pub(super) fn revoke_all(&mut self, out: &Outbound) {
        self.epoch = (self.epoch + 1) % EPOCHS;
        out.word(Word::Epoch).store(self.epoch, Ordering::Relaxed);
        // Pairs with the fence of a peer that is about to copy: one of the two sees the other.
        fence(Ordering::SeqCst);
        out.range()[1].store(0, Ordering::SeqCst);
        if self.leases.take() == Some(true) {
            process::force_barrier();
        }
        self.revocation = self.watched.flatten().map(|_| Revocation::default());
    }

    /// Whether the peer is certain not to touch a revoked loan again.
    pub(super) fn is_quiet(&self, out: &Outbound) -> bool {
        self.revocation.is_none()
            || [0, mark(self.epoch)].contains(&out.word(Word::Borrowing).load(Ordering::Acquire))
    }

    /// Looks whether the thread that keeps it from being quiet has halted.
    pub(super) fn look(&mut self, out: &Outbound, now: u64) -> io::Result<()> {
        let is_due = |it: &Revocation| it.next_look <= now && !self.is_quiet(out);
        let (Some(revocation), Some(Some(pid))) = (self.revocation.filter(is_due), self.watched)
        else {
            return Ok(());
        };
        let was_halted = halt::is_halted(pid, out.word(Word::Borrower).load(Ordering::Relaxed))?;
        // A thread shows as stopped a moment before it leaves the CPU, and only that restarts it.
        self.revocation = (!(was_halted && revocation.was_halted))
            .then_some(Revocation { next_look: now + LOOK_EVERY, was_halted });
        Ok(())
    }
}

/// One of the peer's loans, with the file that says whether it stands.
pub(super) struct Borrower<'a> {
    pub(super) lender: &'a Inbound,
    pub(super) terms: Terms,
}

impl Borrower<'_> {
    #[inline(always)]
    pub(super) fn stands(&self) -> bool {
        self.lender.word(Word::Epoch).load(Ordering::Acquire) == self.terms.epoch
    }

    /// Runs `action`, which must check the epoch, in a way that a lender waits for.
    #[inline(always)]
    fn marked<T>(&self, is_fenced: bool, action: impl FnOnce() -> T) -> T {
        self.lender.word(Word::Borrower).store(halt::thread_id(), Ordering::Relaxed);
        self.lender.word(Word::Borrowing).store(mark(self.terms.epoch), Ordering::Release);
        if is_fenced {
            fence(Ordering::SeqCst)
        } else {
            compiler_fence(Ordering::SeqCst)
        }
        let result = action();
        self.lender.word(Word::Borrowing).store(0, Ordering::Release);
        result
    }

    /// Runs `copy` if the loan stands, likewise.
    fn announced(&self, copy: impl FnOnce() -> bool) -> bool {
        self.marked(true, || self.stands() && copy())
    }

    /// Changes a word of a lease. A lender that `has_barriers` forces one here when it revokes.
    #[inline(always)]
    pub(super) fn touch(&self, word: Span, touch: Touch, has_barriers: bool) -> Option<u64> {
        let epoch = self.lender.word(Word::Epoch);
        self.marked(
            !has_barriers,
            #[inline(always)]
            || restart::touch(word, touch, epoch, self.terms.epoch),
        )
    }

    /// Copies between `local` and the bytes at `address` in the lender, which is process `pid`.
    pub(super) fn attach(&self, pid: i32, direction: Direction, local: Span, address: u64) -> bool {
        let (Ok(address), range) = (usize::try_from(address), self.lender.range()) else {
            return false;
        };
        range[0].store(address, Ordering::Relaxed);
        range[1].store(local.len(), Ordering::Relaxed);
        self.announced(|| process::copy(pid, direction, local, range.as_ptr().cast()).is_ok())
    }

    /// Copies to or from the lender's mapped memory. The lender must be able to watch this thread.
    pub(super) fn copy(&self, copier: Copier, to: Span, from: Span) -> bool {
        let epoch = self.lender.word(Word::Epoch);
        self.announced(|| restart::copy(copier, to, from, epoch, self.terms.epoch))
    }

    /// Copies from the lender's mapped memory, with no help from the kernel.
    pub(super) fn read(&self, to: Span, from: Span) -> bool {
        let mut piece = [0; 2048];
        (0..from.len()).step_by(piece.len()).all(|at| {
            let len = from.skip(at).read(&mut piece);
            fence(Ordering::Acquire);
            self.stands() && to.skip(at).write(&piece[..len]) == len
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn span(bytes: &mut [u8]) -> Span {
        // SAFETY: each test keeps its buffers for longer than their spans.
        unsafe { Span::new(bytes.as_mut_ptr(), bytes.len()) }
    }

    /// Both ends of one file, with this process as the peer.
    fn pair() -> (Lender, Outbound, Inbound) {
        let (mut lender, (out, file)) = (Lender::default(), Outbound::create().unwrap());
        assert!(lender.watches(|| Some(std::process::id() as i32)));
        (lender, out, Inbound::map(&file).unwrap())
    }

    #[test]
    fn a_call_that_was_about_to_start_moves_nothing() {
        for direction in [Direction::Pull, Direction::Push] {
            let ((mut lender, out, inbound), pid) = (pair(), std::process::id() as i32);
            let (mut lent, mut local) = ([1; 64], [2; 64]);
            let loan = lender.lend(None, span(&mut lent).as_ptr().expose_provenance() as u64);
            let borrower = Borrower { lender: &inbound, terms: Terms::of(loan) };
            // This leaves the range as a borrower has it just before its call.
            let can_attach =
                borrower.attach(pid, Direction::Pull, span(&mut [0; 64]), loan.address);
            assert_eq!(can_attach, process::read_word(pid, loan.address).is_ok());
            let is_whole = borrower.announced(|| {
                lender.revoke_all(&out);
                let range = inbound.range().as_ptr().cast();
                process::copy(pid, direction, span(&mut local), range).is_ok()
            });
            assert!(!is_whole && !borrower.attach(pid, direction, span(&mut local), loan.address));
            assert_eq!((lent, local), ([1; 64], [2; 64]));
        }
    }

    #[test]
    fn a_lender_waits_for_a_borrower_that_runs_and_not_for_one_that_is_gone() {
        let (mut lender, out, inbound) = pair();
        let borrower = Borrower { lender: &inbound, terms: Terms::of(lender.lend(None, 0)) };
        let mut looks = (0..).map(|nth| nth * LOOK_EVERY);
        assert!(borrower.announced(|| {
            lender.revoke_all(&out);
            looks.by_ref().take(5).for_each(|now| lender.look(&out, now).unwrap());
            assert!(!lender.is_quiet(&out));
            inbound.word(Word::Borrower).store(u32::MAX, Ordering::Relaxed);
            let seen = looks.by_ref().take(2).map(|now| {
                (0..3).for_each(|_| lender.look(&out, now).unwrap());
                lender.is_quiet(&out)
            });
            seen.eq([false, true])
        }));
    }

    #[test]
    fn a_copy_of_a_later_loan_holds_nothing_up() {
        let (mut lender, out, inbound) = pair();
        lender.revoke_all(&out);
        let borrower = Borrower { lender: &inbound, terms: Terms::of(lender.lend(Some(9), 0)) };
        assert!(borrower.announced(|| lender.is_quiet(&out)));
    }

    #[test]
    fn a_reader_that_nobody_watches_lets_nothing_of_a_revoked_loan_out() {
        let (mut lender, out, inbound) = pair();
        let borrower = Borrower { lender: &inbound, terms: Terms::of(lender.lend(Some(9), 0)) };
        let (mut lent, mut local) = ([1; 5000], [0; 5000]);
        assert!(borrower.read(span(&mut local), span(&mut lent)));
        lender.revoke_all(&out);
        assert!(!borrower.read(span(&mut local), span(&mut [2; 5000])));
        assert_eq!(local, [1; 5000]);
    }
}
