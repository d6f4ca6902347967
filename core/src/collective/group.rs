//! Each collective, made of local steps and leaders' steps.
//!
//! Between hosts an array goes a *segment* at a time: in to the leader's scratch memory, among the
//! leaders, and out again.

use core::cell::Cell;

use super::board::Board;
use super::call::{Call, Collective};
use super::leaders::Leaders;
use super::local::{Local, Outcome, Share, chunks, part};
use super::mail::{Failure, Mail, Notice};
use super::reduction::{Combine, Element, ReduceOp, Reduction};
use super::roster::Roster;
use crate::memory::Span;

/// One member's side of a group.
pub struct Group<'a> {
    local: Local<'a>,
    leaders: Leaders<'a>,
    /// Room for one segment. The local steps' spare room holds another.
    stage: Span,
    failure: Option<Failure>,
}

/// Cuts `bytes`, which lie `at` that place in a row of pieces of `len`, at the pieces' ends. `each`
/// gets a piece's number, the place in it, and the bytes.
fn by_piece(len: usize, mut at: usize, mut bytes: Span, each: impl Fn(usize, usize, Span)) {
    while !bytes.is_empty() {
        let piece = bytes.take(len - at % len);
        each(at / len, at % len, piece);
        (at, bytes) = (at + piece.len(), bytes.skip(piece.len()));
    }
}

/// Copies, unless the call is in place.
fn keep(to: Span, from: Span) {
    if to.as_ptr() != from.as_ptr() {
        to.copy_from(from);
    }
}

impl<'a> Group<'a> {
    /// The least scratch memory that such a group needs. More makes long arrays faster.
    pub fn least_scratch(roster: &Roster<'_>, board: &Board) -> usize {
        2 * roster.size().max(roster.most_locals.pow(2)).max(board.slot()).next_multiple_of(8)
    }

    /// All members must have equally long `scratch`, which stays in use until the mail
    /// [is quiet](Mail::is_quiet). Panics if it is too short, or the board is for other members.
    pub fn new(
        mail: &'a Mail,
        roster: Roster<'a>,
        board: Board,
        scratch: Span,
        combine: Combine,
    ) -> Self {
        assert!(scratch.len() >= Self::least_scratch(&roster, &board), "too little scratch");
        assert!(roster.locals == board.members().max(1), "the board does not fit the roster");
        let segment = (scratch.len() / 2) & !7;
        let (stage, spare) = (scratch.take(segment), scratch.skip(segment).take(segment));
        let local = Local { mail, roster, board, spare, combine, round: Cell::new(0) };
        Self { local, leaders: Leaders::new(mail, roster), stage, failure: None }
    }

    /// Takes part in one collective. Its memory is in use until the future ends or is dropped.
    pub async fn run(&mut self, call: &Call) -> Result<(), Failure> {
        let Call { what, element, input, output, signature } = *call;
        let Local { mail, roster, .. } = &self.local;
        self.failure.map_or(Ok(()), Err)?;
        mail.signature.set(signature);
        let is_one_host = roster.hosts() == 1;
        let outcome = match what {
            _ if mail.failure().is_some() => mail.failure().map_or(Ok(()), Err),
            _ if roster.size() == 1 => {
                keep(output, input);
                Ok(())
            }
            Collective::Barrier => self.barrier().await,
            Collective::Broadcast(root) => self.broadcast(root, input, output).await,
            Collective::Allgather => self.allgather(input, output).await,
            Collective::AllToAll if is_one_host => self.deal(input, output).await,
            Collective::AllToAll => self.all_to_all(input, output).await,
            Collective::ReduceScatter(op) if is_one_host => {
                self.deal_and_fold(Reduction { op, element }, input, output).await
            }
            Collective::Reduce(op, _) | Collective::Allreduce(op) if is_one_host => {
                let share = Share { start: 0, room: output };
                self.local.reduce(Reduction { op, element }, input, share).await
            }
            Collective::Reduce(op, _) | Collective::Allreduce(op) => {
                self.reduce(Reduction { op, element }, input, 0, output).await
            }
            Collective::ReduceScatter(op) => {
                let start = roster.rank as usize * output.len();
                self.reduce(Reduction { op, element }, input, start, output).await
            }
        };
        if let Err(failure) = outcome {
            self.fail(failure, what == Collective::AllToAll).await;
        }
        self.local.mail.end_call();
        outcome
    }

    async fn fail(&mut self, failure: Failure, concerns_all_hosts: bool) {
        let notice = Notice(self.local.mail.number.get(), failure);
        self.failure = Some(failure);
        self.local.mail.hear(notice);
        self.local.tell(notice).await;
        self.leaders.tell(notice, concerns_all_hosts).await;
        self.local.mail.shut();
    }

    /// Ends on a leader once every member has come.
    async fn arrive(&self) -> Outcome {
        self.local.share(0, |_, _| (), |_, _, _| ()).await?;
        let any = Reduction { op: ReduceOp::Sum, element: Element::U8 };
        self.leaders.allreduce((any, self.local.combine), Span::EMPTY, Span::EMPTY).await
    }

    async fn barrier(&self) -> Outcome {
        if self.local.roster.hosts() > 1 {
            self.arrive().await?;
        }
        self.local.share(0, |_, _| (), |_, _, _| ()).await
    }

    async fn broadcast(&self, root: u32, input: Span, output: Span) -> Outcome {
        let (local, roster) = (&self.local, &self.local.roster);
        let (host, place) = roster.find(root);
        if roster.hosts() == 1 {
            return local.spread(place, input, |at, bytes| keep(output.skip(at), bytes)).await;
        }
        self.arrive().await?;
        for segment in chunks(input.len(), self.stage.len()) {
            let stage = self.stage.take(segment.len());
            if host == roster.host {
                let share = Share { start: 0, room: self.for_leader(stage) };
                local.spread(place, part(input, &segment), |at, it| share.take(at, it)).await?;
            }
            self.leaders.broadcast(host, stage).await?;
            local
                .spread(0, stage, |at, it| _ = output.skip(segment.start + at).copy_from(it))
                .await?;
        }
        Ok(())
    }

    fn for_leader(&self, room: Span) -> Span {
        if self.local.roster.place == 0 { room } else { Span::EMPTY }
    }

    /// `output` takes the result from `start` on.
    async fn reduce(
        &self,
        reduction: Reduction,
        input: Span,
        start: usize,
        output: Span,
    ) -> Outcome {
        let (local, share) = (&self.local, Share { start, room: output });
        for segment in chunks(input.len(), self.stage.len()) {
            let stage = self.stage.take(segment.len());
            let inward = Share { start: 0, room: self.for_leader(stage) };
            local.reduce(reduction, part(input, &segment), inward).await?;
            self.leaders.allreduce((reduction, local.combine), stage, local.spare).await?;
            local.spread(0, stage, |at, bytes| share.take(segment.start + at, bytes)).await?;
        }
        Ok(())
    }

    async fn allgather(&self, input: Span, output: Span) -> Outcome {
        let (local, roster, block) = (&self.local, &self.local.roster, input.len());
        let put = |seat, at, bytes| {
            keep(output.skip(roster.rank_in(seat) as usize * block + at), bytes);
        };
        if roster.hosts() == 1 {
            local.share(block, |at, room| _ = room.copy_from(input.skip(at)), put).await?;
            put(roster.place, 0, input);
            return Ok(());
        }
        let first_seat = roster.seats(roster.host..roster.host).start;
        for segment in chunks(block, self.stage.len() / roster.size()) {
            let (len, stage) = (segment.len(), self.stage.take(segment.len() * roster.size()));
            let give = |at, room: Span| _ = room.copy_from(input.skip(segment.start + at));
            local.gather(len, give, stage.skip(first_seat * len)).await?;
            self.leaders.allgather(stage, len).await?;
            let put_piece = |seat, at, piece| put(seat, segment.start + at, piece);
            local.spread(0, stage, |at, bytes| by_piece(len, at, bytes, put_piece)).await?;
        }
        Ok(())
    }

    async fn deal(&self, input: Span, output: Span) -> Outcome {
        let (size, block) = (self.local.roster.size(), input.len() / self.local.roster.size());
        self.local
            .deal(
                block,
                |place| input.skip(place * block).take(block),
                |chunk, of| {
                    (0..size).for_each(|it| keep(output.skip(it * block + chunk.start), of(it)))
                },
            )
            .await
    }

    async fn deal_and_fold(&self, reduction: Reduction, input: Span, output: Span) -> Outcome {
        let block = output.len();
        self.local
            .deal(
                block,
                |place| input.skip(place * block).take(block),
                |chunk, of| self.local.fold(reduction, part(output, chunk), of),
            )
            .await
    }

    /// Hosts meet in pairs, so that what comes from one may replace what has gone to it.
    async fn all_to_all(&self, input: Span, output: Span) -> Outcome {
        let (local, roster) = (&self.local, &self.local.roster);
        let (hosts, block) = (roster.hosts(), input.len() / roster.size());
        self.arrive().await?;
        for segment in chunks(block, self.stage.len() / roster.most_locals.pow(2)) {
            for host in (0..hosts).map(|turn| (turn + hosts - roster.host) % hosts) {
                let (len, ranks) = (segment.len(), roster.ranks_on(host));
                let offset = |place: usize, at| ranks[place] as usize * block + segment.start + at;
                let give = |to, at, room: Span| _ = room.copy_from(input.skip(offset(to, at)));
                let row = ranks.len() * len;
                local.gather(row, |at, room| by_piece(len, at, room, give), self.stage).await?;
                let [given, mut taken] =
                    [self.stage, local.spare].map(|it| it.take(roster.locals * row));
                if host == roster.host {
                    taken = given;
                } else if roster.place == 0 {
                    self.leaders.exchange(host, Some(given), Some(taken)).await?;
                }
                let take = |nth, at, piece| {
                    if nth % roster.locals == roster.place {
                        output.skip(offset(nth / roster.locals, at)).copy_from(piece);
                    }
                };
                local.spread(0, taken, |at, bytes| by_piece(len, at, bytes, take)).await?;
            }
        }
        Ok(())
    }
}
