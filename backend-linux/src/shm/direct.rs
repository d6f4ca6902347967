//! Copying a payload once, straight between two processes' buffers.
//!
//! A loan is an address in the lender, for cross-memory attach, or an offset in memory that the
//! lender has shared. A receiver pulls chunks from the front while the sender, if it is at hand,
//! pushes chunks from the back; they claim each by compare-and-swap. `loans` guards every copy.

use std::sync::atomic::Ordering;

use selvedge_core::Span;
use selvedge_core::transport::{CopyJob, CopyStart, Direction, Invitation, Loan};

use super::copy::Copier;
use super::half::{CAN, Word};
use super::job::{Job, Progress};
use super::link::{Link, State};
use super::loans::{Borrower, Terms};
use super::{Settings, Shm, at, restart};
use crate::os::{self, halt, process};

/// In `Word::Helped`, between the ticket and the count: a chunk was claimed and not written.
const HELP_FAILED: u32 = 1 << 15;

/// Shorter copies are not worth sharing.
const SHORTEST_SHARED: usize = 16 << 10;
/// A helper that is stopped holds up no more than this.
const LONGEST_CHUNK: usize = 512 << 10;

/// The length and the number of the chunks that both sides cut a shared copy into.
fn chunks_of(len: usize) -> (usize, u32) {
    let chunk = len.div_ceil(2).next_multiple_of(4096).clamp(4096, LONGEST_CHUNK);
    (chunk, len.div_ceil(chunk).min(255) as u32)
}

/// `Word::Unclaimed`: the ticket, the first free chunk, and one past the last.
fn unclaimed(ticket: u16, front: u32, back: u32) -> u32 {
    u32::from(ticket) << 16 | front << 8 | back
}

impl Link {
    /// Whether this side can see the peer's threads stop.
    pub(super) fn is_watched(&mut self) -> bool {
        let socket = self.socket.as_ref();
        socket.is_some_and(|it| self.lender.watches(|| it.credentials().ok()?.copy_target()))
    }

    /// Lends `span` as a part of an allocation that the peer maps, if it lies in one.
    pub(super) fn share(&mut self, span: Span) -> Option<Loan> {
        (self.is_same_user && self.announced && self.welcome.is_none()).then_some(())?;
        let (allocation, offset) = self.sharing.share(self.socket.as_ref()?, span)?;
        Some(self.lender.lend(Some(allocation), offset))
    }

    /// Lends only in ways that can be taken back.
    fn lend(&mut self, span: Span, peer_will: Direction, cross_memory: bool) -> Option<Loan> {
        let is_watched = self.is_watched();
        let may_map =
            peer_will == Direction::Pull || (is_watched && self.peer_word(Word::Restarts) == CAN);
        if may_map && let Some(loan) = self.share(span) {
            return Some(loan);
        }
        let attaches = self.inbound.is_none() || self.peer_word(Word::Attaches) != 0;
        (cross_memory && is_watched && attaches)
            .then(|| self.lender.lend(None, span.as_ptr().expose_provenance() as u64))
    }

    #[inline(always)]
    pub(super) fn borrower(&self, loan: Loan) -> Option<Borrower<'_>> {
        Some(Borrower { lender: self.inbound.as_ref()?, terms: Terms::of(loan) })
    }

    fn can_reach(&self, loan: Loan) -> bool {
        self.state == State::Live
            && self.borrower(loan).is_some_and(|it| it.stands())
            && Terms::of(loan).allocation.map_or(self.pid.is_some(), |id| self.sharing.knows(id))
    }

    /// Moves the bytes at `offset` of a copy, for up to `len`.
    pub(super) fn transfer(
        &self,
        copier: Copier,
        copy: &CopyJob,
        offset: usize,
        len: usize,
    ) -> bool {
        let Some(borrower) = self.borrower(copy.remote) else { return false };
        let (local, address) =
            (copy.local.skip(offset).take(len), copy.remote.address.wrapping_add(offset as u64));
        let Some(allocation) = borrower.terms.allocation else {
            return self
                .pid
                .is_some_and(|pid| borrower.attach(pid, copy.direction, local, address));
        };
        let restarts = self.restarts(&borrower);
        self.sharing.span(allocation, address, local.len()).is_some_and(|theirs| {
            match copy.direction {
                Direction::Pull if restarts => borrower.copy(copier, local, theirs),
                Direction::Pull => borrower.read(local, theirs),
                Direction::Push => restarts && borrower.copy(copier, theirs, local),
            }
        })
    }

    /// Whether the lender could take its memory back from this thread in the middle of a copy.
    pub(super) fn restarts(&self, borrower: &Borrower<'_>) -> bool {
        borrower.terms.is_watched && self.sees_peer && restart::is_available()
    }

    /// Whether the lender's process id is still its own, if the loan depends on that.
    fn is_lender_there(&self, loan: Loan) -> bool {
        let is_mapped = Terms::of(loan).allocation.is_some();
        self.socket.as_ref().is_some_and(|socket| is_mapped || !socket.is_hung_up())
    }

    /// Takes chunks from the front until none is left, and returns how many the helper took.
    fn pull_share(&self, copier: Copier, copy: &CopyJob) -> Progress {
        let (chunk, count) = chunks_of(copy.local.len());
        let word = self.out.word(Word::Unclaimed);
        let (mut front, mut ok) = (0, true);
        // Only the back is read from the shared word, and only to be compared.
        while front < count
            && let Ok(_) = word.fetch_update(Ordering::AcqRel, Ordering::Acquire, |seen| {
                (front < seen & 0xff).then(|| unclaimed(self.ticket, front + 1, seen & 0xff))
            })
        {
            ok = ok && self.transfer(copier, copy, front as usize * chunk, chunk);
            front += 1;
        }
        Progress::Waiting { ok: ok && self.is_lender_there(copy.remote), chunks: count - front }
    }

    /// Does this side's part of its copy, and returns the outcome once there is one.
    pub(super) fn advance_copy(&mut self, copier: Copier) -> Option<bool> {
        let Job { copy, mut progress } = self.job?;
        if self.state != State::Live {
            // A copy that only this side makes can stop now; a region may be waiting for that.
            return self.job.take_if(|_| matches!(progress, Progress::Alone)).map(|_| false);
        }
        if let Progress::Invited = progress {
            progress = self.pull_share(copier, &copy);
            if let Progress::Waiting { chunks: 1.., .. } = progress {
                self.helper.helped(os::now());
            }
        }
        let whole = || self.transfer(copier, &copy, 0, usize::MAX);
        let outcome = match (progress, copy.direction) {
            (Progress::Waiting { ok, .. }, _) => {
                self.job = Some(Job { copy, progress });
                self.help_outcome().map(|helped| helped && ok)
            }
            (Progress::Stopping, _) => self.is_quiet().then_some(false),
            (_, Direction::Pull) => Some(whole() && self.is_lender_there(copy.remote)),
            (_, Direction::Push) => Some(self.is_lender_there(copy.remote) && whole()),
        };
        outcome.inspect(|_| self.job = None)
    }

    /// Whether the helper has finished well, once it has finished.
    fn help_outcome(&self) -> Option<bool> {
        let Some(Job { progress: Progress::Waiting { chunks, .. }, .. }) = self.job else {
            return Some(true);
        };
        let helped = self.out.word(Word::Helped).load(Ordering::Acquire) & 0xffff;
        (helped & !HELP_FAILED >= chunks).then_some(helped == chunks)
    }

    /// Whether its copy can go on without waiting for the peer.
    pub(super) fn can_advance_copy(&self) -> bool {
        self.job.is_some_and(|job| match job.progress {
            Progress::Alone => true,
            Progress::Stopping => self.state == State::Live && self.is_quiet(),
            _ => self.state == State::Live && self.help_outcome().is_some(),
        })
    }
}

impl Shm {
    pub(super) fn lend_span(&mut self, id: u32, span: Span, peer_will: Direction) -> Option<Loan> {
        let loan = at(&mut self.links, id).lend(span, peer_will, self.settings.cross_memory)?;
        if Terms::of(loan).allocation.is_some() {
            self.mapped.insert(id);
        }
        Some(loan)
    }

    pub(super) fn revoke_loan(&mut self, id: u32, loan: Loan) -> bool {
        let link = at(&mut self.links, id);
        if link.lender.stands_by(loan) {
            link.lender.revoke_all(&link.out);
        }
        self.is_revoked(id)
    }

    /// Ends a shared copy without its helper. Any other ends at the next event by itself.
    pub(super) fn give_up_copy(&mut self, id: u32) {
        let link = at(&mut self.links, id);
        if let Some(Job {
            progress: progress @ (Progress::Invited | Progress::Waiting { .. }),
            ..
        }) = &mut link.job
        {
            *progress = Progress::Stopping;
            link.lender.revoke_all(&link.out);
        }
        self.is_revoked(id);
        self.stir();
    }

    /// Whether a loan can be copied. Memory is shared just before its first loan, so the news
    /// may still be in the socket.
    pub(super) fn reaches_loan(&mut self, id: u32, loan: Loan) -> bool {
        if Terms::of(loan).allocation.is_some_and(|it| !at(&mut self.links, id).sharing.knows(it)) {
            self.read_signals(id);
        }
        at(&mut self.links, id).can_reach(loan)
    }

    pub(super) fn begin_copy(&mut self, id: u32, copy: &CopyJob) -> CopyStart {
        if !self.reaches_loan(id, copy.remote) {
            return CopyStart::Refused;
        }
        let link = at(&mut self.links, id);
        let (here, there) = (copy.local.as_ptr().addr() as u64, copy.remote.address);
        let is_unlucky = match copy.direction {
            Direction::Pull => self.copier.is_unlucky(here, there),
            Direction::Push => self.copier.is_unlucky(there, here),
        };
        if self.copier.can_pass_caches() && link.helper.prefers_lane(copy, is_unlucky, os::now) {
            return CopyStart::Refused;
        }
        let is_attached = Terms::of(copy.remote).allocation.is_none();
        if is_attached && copy.direction == Direction::Push && is_unlucky {
            return CopyStart::Refused;
        }
        let invites = copy.may_share
            && copy.local.len() >= SHORTEST_SHARED
            && link.helper.is_worth_inviting(copy.local.len());
        let loan = invites.then(|| self.lend_span(id, copy.local, Direction::Push)).flatten();
        let link = at(&mut self.links, id);
        let invitation = loan.map(|loan| {
            link.ticket = link.ticket.wrapping_add(1);
            link.out.word(Word::Helped).store(u32::from(link.ticket) << 16, Ordering::Relaxed);
            let all = unclaimed(link.ticket, 0, chunks_of(copy.local.len()).1);
            link.out.word(Word::Unclaimed).store(all, Ordering::Release);
            Invitation { loan, ticket: link.ticket.into() }
        });
        let progress = if invitation.is_some() { Progress::Invited } else { Progress::Alone };
        link.job = Some(Job { copy: *copy, progress });
        self.copying.insert(id);
        self.stir();
        CopyStart::Started(invitation)
    }

    /// Takes chunks from the back of the peer's pull until none is left.
    pub(super) fn push_share(&mut self, id: u32, invitation: Invitation, from: Span) {
        if !self.reaches_loan(id, invitation.loan) {
            return;
        }
        let (link, copier) = (at(&mut self.links, id), self.copier);
        let Some(inbound) = &link.inbound else { return };
        let copy = CopyJob::new(Direction::Push, from, invitation.loan);
        let (chunk, count) = chunks_of(from.len());
        let is_free = |seen: u32| seen >> 16 == invitation.ticket && seen >> 8 & 0xff < seen & 0xff;
        let word = inbound.word(Word::Unclaimed);
        if !is_free(word.load(Ordering::Acquire)) || !link.is_lender_there(copy.remote) {
            return;
        }
        for helped in 1..=count {
            let claimed = word.fetch_update(Ordering::AcqRel, Ordering::Acquire, |seen| {
                is_free(seen).then(|| seen - 1)
            });
            let Ok(seen) = claimed else { break };
            let ok = link.transfer(copier, &copy, ((seen & 0xff) as usize - 1) * chunk, chunk);
            // The peer may have given this copy up, and started another.
            let before = invitation.ticket << 16 | (helped - 1);
            let after = (before + 1) | if ok { 0 } else { HELP_FAILED };
            let told = inbound.word(Word::Helped).compare_exchange(
                before,
                after,
                Ordering::Release,
                Ordering::Relaxed,
            );
            if !ok || told.is_err() {
                break;
            }
        }
        if link.out.ring.needs_signal() {
            link.wake_peer();
        }
    }
}

/// Whether processes like this one may copy from each other, or why they use segments instead.
/// Each link probes its own peer, which may differ, for example in its user namespace.
pub fn cross_memory_status(settings: &Settings) -> Result<(), String> {
    if !settings.cross_memory {
        return Err("turned off by SELVEDGE_CROSS_MEMORY".into());
    }
    let word = 1u64;
    if let Err(error) =
        process::read_word(std::process::id() as i32, (&raw const word).expose_provenance() as u64)
    {
        return Err(format!("the kernel or a seccomp filter refuses process_vm_readv: {error}"));
    }
    if !halt::can_watch(std::process::id() as i32) {
        return Err(
            "/proc does not show this process, so a stopped peer could keep a buffer: mount it"
                .into(),
        );
    }
    let read = |path: &str| std::fs::read_to_string(path).unwrap_or_default();
    const CAP_SYS_PTRACE: u64 = 1 << 19;
    let status = read("/proc/self/status");
    let capabilities = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:")?.trim(), 16).ok());
    let privileged = capabilities.is_some_and(|bits| bits & CAP_SYS_PTRACE != 0);
    match read("/proc/sys/kernel/yama/ptrace_scope").trim() {
        "" | "0" => Ok(()),
        "1" | "2" if privileged => Ok(()),
        scope => Err(format!("kernel.yama.ptrace_scope is {scope}, and 0 would allow it")),
    }
}
