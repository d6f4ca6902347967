//! The steps that the members of one host take together, on their board.

use core::cell::Cell;
use core::future::poll_fn;
use core::ops::Range;
use core::task::Poll;

use super::board::Board;
use super::mail::{Failure, MISMATCH, Mail, Notice, Patience};
use super::reduction::{Combine, Reduction};
use super::roster::Roster;
use crate::memory::Span;

/// Loads of a stamp before the wait goes back to its caller: about as long as a line travels.
const SPINS: u32 = 400;
/// Up to this many bytes from all members together, each combines them all by itself.
const FLAT: usize = 8 << 10;

pub(super) type Outcome = Result<(), Failure>;

/// Cuts `len` bytes into ranges of at most `most`. No bytes make one empty range.
#[inline(always)]
pub(super) fn chunks(len: usize, most: usize) -> impl Iterator<Item = Range<usize>> {
    let next = move |last: &Range<usize>| {
        (last.end < len).then(|| last.end..last.end + most.min(len - last.end))
    };
    core::iter::successors(Some(0..most.min(len)), next)
}

#[inline(always)]
pub(super) fn part(span: Span, range: &Range<usize>) -> Span {
    span.skip(range.start).take(range.len())
}

/// Where a member puts its part of an array: the bytes from `start` on, as many as `room` holds.
#[derive(Clone, Copy)]
pub(super) struct Share {
    pub(super) start: usize,
    pub(super) room: Span,
}

impl Share {
    /// How many bytes at the start of `range` are not in the share, and the room for those that are.
    #[inline(always)]
    fn of(self, range: &Range<usize>) -> (usize, Span) {
        let skipped = self.start.saturating_sub(range.start);
        let room = self.room.skip(range.start.saturating_sub(self.start));
        (skipped, room.take(range.len().saturating_sub(skipped)))
    }

    /// Takes what it has room for, of `bytes` that lie `at` that place in the array.
    pub(super) fn take(self, at: usize, bytes: Span) {
        let (skipped, room) = self.of(&(at..at + bytes.len()));
        room.copy_from(bytes.skip(skipped));
    }
}

pub(super) struct Local<'a> {
    pub(super) mail: &'a Mail,
    pub(super) roster: Roster<'a>,
    pub(super) board: Board,
    /// Private room for partial results. It holds a slot.
    pub(super) spare: Span,
    pub(super) combine: Combine,
    pub(super) round: Cell<u32>,
}

impl Local<'_> {
    /// Starts a round in which each member shows `len` bytes, and returns this one's room.
    #[inline(always)]
    fn begin(&self, len: usize) -> Span {
        self.round.set(self.round.get().wrapping_add(1));
        self.shown(self.roster.place, len)
    }

    #[inline(always)]
    fn shown(&self, place: usize, len: usize) -> Span {
        self.board.bytes_of(place, self.round.get(), len)
    }

    /// The first place from `first` on that has not stamped the round with this member's signature.
    #[inline(always)]
    fn first_missing(&self, first: usize) -> Option<usize> {
        let (round, signature) = (self.round.get(), Some(self.mail.signature.get()));
        (first..self.board.members()).find(|&place| {
            place != self.roster.place && self.board.signature(place, round) != signature
        })
    }

    /// Stamps the round, and says whether it is over already, with nobody to wake.
    #[inline(always)]
    fn stamp(&self) -> Result<(), bool> {
        self.board.publish(self.roster.place, self.round.get(), self.mail.signature.get());
        let mut missing = self.first_missing(0);
        for _ in 0..SPINS {
            let Some(place) = missing else { break };
            missing = self.first_missing(place);
        }
        // Only now, since it waits until the stamp has left this core.
        let is_awaited = self.board.take_awaited(self.roster.place);
        self.mail.has_moved.set(true);
        if missing.is_none() && !is_awaited { Ok(()) } else { Err(is_awaited) }
    }

    /// Ends a round that [`stamp`](Self::stamp) has left open.
    async fn wait(&self, is_awaited: bool) -> Outcome {
        if is_awaited {
            self.wake(|awaited| awaited == self.roster.place).await;
        }
        let (mut first, mut has_slept) = (0, false);
        let outcome = poll_fn(|_| {
            while let Some(place) = self.first_missing(first) {
                first = place;
                has_slept |= self.mail.patience.get() == Patience::Sleeping;
                let failure = self.mind(place);
                // A member may stamp and leave, so the stamp has the last word.
                match self.board.signature(place, self.round.get()) {
                    None => return failure.map_or(Poll::Pending, |it| Poll::Ready(Err(it))),
                    Some(signature) if signature == self.mail.signature.get() => first += 1,
                    Some(_) => return Poll::Ready(Err(self.blame(place, MISMATCH))),
                }
            }
            self.mail.has_moved.set(true);
            Poll::Ready(Ok(()))
        })
        .await;
        if has_slept {
            self.board.stop_sleeping(self.roster.place);
        }
        outcome
    }

    fn blame(&self, place: usize, cause: crate::Error) -> Failure {
        Failure { member: self.roster.member(self.roster.host, place).0, cause }
    }

    /// Arranges to hear from a member, and returns any failure that is known.
    fn mind(&self, place: usize) -> Option<Failure> {
        let (patience, number) = (self.mail.patience.get(), self.mail.number.get());
        if patience == Patience::Sleeping {
            self.board.sleep_for(self.roster.place, place);
        }
        let peer = self.roster.member(self.roster.host, place).1;
        let loss = self.mail.watch(peer, patience >= Patience::Watching);
        let told = self.board.failures().map(Notice::parse).find(|notice| notice.ends(number));
        let told = told.map(|notice| notice.1).or(self.mail.failure());
        told.or(loss.map(|cause| self.blame(place, cause)))
    }

    async fn wake(&self, is_for: impl Fn(usize) -> bool) {
        for place in (0..self.board.members()).filter(|&place| place != self.roster.place) {
            if self.board.sleeps_for(place).is_some_and(&is_for) {
                self.mail.wake(self.roster.member(self.roster.host, place).1).await;
            }
        }
    }

    pub(super) async fn tell(&self, notice: Notice) {
        if self.roster.locals > 1 {
            self.board.post_failure(self.roster.place, notice.emit());
            self.wake(|_| true).await;
        }
    }

    /// Every member shows `len` bytes. `give` fills room with this one's from a given place on, and
    /// `take` gets each other member's, with its place on the host and theirs among its bytes.
    pub(super) async fn share(
        &self,
        len: usize,
        give: impl Fn(usize, Span),
        take: impl Fn(usize, usize, Span),
    ) -> Outcome {
        if self.roster.locals == 1 {
            return Ok(());
        }
        for chunk in chunks(len, self.board.slot()) {
            give(chunk.start, self.begin(chunk.len()));
            if let Err(is_awaited) = self.stamp() {
                self.wait(is_awaited).await?;
            }
            for place in self.others() {
                take(place, chunk.start, self.shown(place, chunk.len()));
            }
        }
        Ok(())
    }

    /// The other places, in an order that spreads the readers over them.
    #[inline(always)]
    fn others(&self) -> impl Iterator<Item = usize> + use<> {
        (self.roster.place + 1..self.roster.locals).chain(0..self.roster.place)
    }

    /// Shows the `bytes` of the member at `source` to all, itself included. The others' `bytes` only
    /// give the length.
    pub(super) async fn spread(
        &self,
        source: usize,
        bytes: Span,
        take: impl Fn(usize, Span),
    ) -> Outcome {
        let is_source = source == self.roster.place;
        let give = |at, room: Span| _ = is_source.then(|| room.copy_from(bytes.skip(at)));
        let take_shown = |place, at, shown| _ = (place == source).then(|| take(at, shown));
        self.share(bytes.len(), give, take_shown).await?;
        if is_source {
            take(0, bytes);
        }
        Ok(())
    }

    /// Lays each member's `len` bytes end to end in the leader's `room`.
    pub(super) async fn gather(
        &self,
        len: usize,
        give: impl Fn(usize, Span),
        room: Span,
    ) -> Outcome {
        if self.roster.place != 0 {
            return self.share(len, give, |_, _, _| ()).await;
        }
        give(0, room.take(len));
        self.share(
            len,
            |_, _| (),
            |place, at, bytes| _ = room.skip(place * len + at).copy_from(bytes),
        )
        .await
    }

    /// Every member has a block of up to `len` bytes for each other. `take` gets a range of the
    /// blocks that are for this one, and a function that finds it in each member's.
    pub(super) async fn deal(
        &self,
        len: usize,
        block_for: impl Fn(usize) -> Span,
        take: impl Fn(&Range<usize>, &dyn Fn(usize) -> Span),
    ) -> Outcome {
        let (own, locals) = (self.roster.place, self.roster.locals);
        // A member shows nothing to itself.
        let nth = |from: usize, to: usize| to - usize::from(to > from);
        for chunk in chunks(len, (self.board.slot() / (locals - 1)) & !7) {
            let (piece, all) = (chunk.len(), chunk.len() * (locals - 1));
            let room = self.begin(all);
            for to in self.others() {
                room.skip(nth(own, to) * piece).copy_from(part(block_for(to), &chunk));
            }
            if let Err(is_awaited) = self.stamp() {
                self.wait(is_awaited).await?;
            }
            take(&chunk, &|from| match from == own {
                true => part(block_for(own), &chunk),
                false => self.shown(from, all).skip(nth(from, own) * piece).take(piece),
            });
        }
        Ok(())
    }

    /// Combines one array of each member in order of place, which is the same wherever it is done.
    #[inline(always)]
    pub(super) fn fold(&self, reduction: Reduction, result: Span, of: impl Fn(usize) -> Span) {
        let (last, mut so_far) = (self.roster.locals - 1, of(0));
        for place in 1..=last {
            // The result may replace this member's own array, so only the last step writes it.
            let to = if place == last { result } else { self.spare.take(result.len()) };
            (self.combine)(reduction, &[to, so_far, of(place)]);
            so_far = to;
        }
    }

    /// Gives each member its `share` of the combination of all their `input`s.
    pub(super) async fn reduce(&self, reduction: Reduction, input: Span, share: Share) -> Outcome {
        let (own, locals) = (self.roster.place, self.roster.locals);
        if locals == 1 {
            share.take(0, input);
            return Ok(());
        }
        let is_flat = locals == 2 || input.len() <= FLAT / locals;
        for chunk in chunks(input.len(), self.board.slot()) {
            let given = part(input, &chunk);
            if !is_flat {
                self.reduce_in_slices(reduction, given, |at, it| share.take(chunk.start + at, it))
                    .await?;
                continue;
            }
            self.begin(given.len()).copy_from(given);
            if let Err(is_awaited) = self.stamp() {
                self.wait(is_awaited).await?;
            }
            let (skipped, room) = share.of(&chunk);
            let of = |place| if place == own { given } else { self.shown(place, given.len()) };
            self.fold(reduction, room, |place| of(place).skip(skipped));
        }
        Ok(())
    }

    /// Each member combines one slice, and shows the result.
    async fn reduce_in_slices(
        &self,
        reduction: Reduction,
        input: Span,
        take: impl Fn(usize, Span),
    ) -> Outcome {
        let len = input.len().div_ceil(self.roster.locals).next_multiple_of(8);
        let slice = |place: usize| input.skip(place * len).take(len);
        // Folding uses as much again at the start of the spare room, which holds two slices.
        let result = self.spare.skip(len).take(slice(self.roster.place).len());
        self.deal(len, slice, |chunk, of| self.fold(reduction, part(result, chunk), of)).await?;
        let give = |_, room: Span| _ = room.copy_from(result);
        let take_slice = |place, _, shown: Span| take(place * len, shown.take(slice(place).len()));
        self.share(len, give, take_slice).await?;
        take(self.roster.place * len, result);
        Ok(())
    }
}
