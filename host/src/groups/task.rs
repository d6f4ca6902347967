//! The life of one group, as a future: its members find out who shares a host, and then it runs
//! one call after another.

use std::cell::Cell;
use std::collections::HashMap;
use std::future::poll_fn;
use std::task::Poll;

use selvedge_core::collective::{Board, Call, Collective, Element, Failure, Group, Mail, Roster};
use selvedge_core::{PeerId, Span};
use selvedge_linux::os::Mapping;
use selvedge_linux::shm::Commons;

use super::vectors;

/// Private room for two segments.
pub(super) const SCRATCH: usize = 2 << 20;
/// A segment holds a byte for each member, and for each pair on a board.
pub(super) const MOST_MEMBERS: usize = SCRATCH / 2;
const MOST_ON_A_BOARD: usize = 256;
/// What a member shows in one round. Two rounds of two members stay in the second-level cache.
const SLOT: usize = 64 << 10;

/// What a task shares with whoever polls it.
pub(super) struct Desk {
    pub(super) mail: Mail,
    pub(super) rank: u32,
    pub(super) peers: Box<[PeerId]>,
    pub(super) is_forming: Cell<bool>,
    pub(super) call: Cell<Option<Call>>,
    pub(super) outcome: Cell<Option<Result<(), Failure>>>,
}

/// Runs for ever. Members with the same `neighbourhood` try to share a board.
pub(super) async fn run(desk: &Desk, neighbourhood: Option<u64>, scratch: Mapping) {
    // SAFETY: this future owns the mapping, and is dropped only when the engine has let go of it.
    let scratch = unsafe { scratch.span() };
    let mut room = vec![0; Roster::room(desk.peers.len())];
    let group = |roster, board| Group::new(&desk.mail, roster, board, scratch, vectors::combine());
    let mut first_room = room.clone();
    let strangers = Roster::new(desk.rank, &desk.peers, |rank| rank, &mut first_room);
    let formed = form(&mut group(strangers, Board::NONE), desk, neighbourhood).await;
    desk.is_forming.set(false);
    let mut group = formed.as_ref().map(|(leaders, commons)| {
        let board = commons.as_ref().map_or(Board::NONE, |commons| {
            // SAFETY: `formed` outlives the group.
            Board::new(unsafe { commons.mapping.span() }, neighbours(leaders, desk.rank), SLOT)
        });
        group(Roster::new(desk.rank, &desk.peers, |rank| leaders[rank as usize], &mut room), board)
    });
    loop {
        let call = poll_fn(|_| desk.call.take().map_or(Poll::Pending, Poll::Ready)).await;
        let outcome = match &mut group {
            Ok(group) => group.run(&call).await,
            Err(failure) => Err(**failure),
        };
        desk.outcome.set(Some(outcome));
    }
}

/// How many members have the same leader as `rank`.
fn neighbours(leaders: &[u32], rank: u32) -> usize {
    leaders.iter().filter(|&&leader| leader == leaders[rank as usize]).count()
}

/// Each member's leader, and this member's board. If one member cannot map a board, as under a
/// limit, all who would have shared it use messages.
async fn form(
    group: &mut Group<'_>,
    desk: &Desk,
    neighbourhood: Option<u64>,
) -> Result<(Vec<u32>, Option<Commons>), Failure> {
    let mut boards = HashMap::new();
    let places = allgather(group, desk, [neighbourhood.unwrap_or(0)]).await?;
    let mut leaders = Vec::from_iter(places.into_iter().zip(0..).map(|([place], rank)| {
        let (leader, count) = boards.entry(place).or_insert((rank, 0));
        if place == 0 || *count == MOST_ON_A_BOARD {
            (*leader, *count) = (rank, 0);
        }
        *count += 1;
        *leader
    }));
    if leaders.iter().zip(0..).all(|(&leader, rank)| leader == rank) {
        return Ok((leaders, None));
    }
    let (leader, locals) = (leaders[desk.rank as usize], neighbours(&leaders, desk.rank));
    let len = Board::bytes(locals, SLOT);
    let tell = |error: &_| log::info!("a group uses messages within this host: {error}");
    let made = (leader == desk.rank && locals > 1).then(|| Commons::create(len).inspect_err(tell));
    let (mut commons, name) = made.and_then(Result::ok).unzip();
    let names = allgather(group, desk, name.unwrap_or_default()).await?;
    if leader != desk.rank {
        commons = Commons::join(names[leader as usize], len).inspect_err(tell).ok();
    }
    let has_joined = allgather(group, desk, [commons.is_some().into()]).await?;
    let mut is_whole = vec![true; leaders.len()];
    leaders.iter().zip(has_joined).for_each(|(&leader, [it])| is_whole[leader as usize] &= it != 0);
    commons = commons.filter(|_| is_whole[leader as usize]);
    commons.iter_mut().for_each(Commons::close);
    for (leader, rank) in leaders.iter_mut().zip(0..) {
        *leader = if is_whole[*leader as usize] { *leader } else { rank };
    }
    // A peer's word could have put this member among others whose board it lacks, or the reverse.
    match commons.as_ref().map_or(1, |_| locals) == neighbours(&leaders, desk.rank) {
        true => Ok((leaders, commons)),
        false => Err(Failure::mismatch(leader)),
    }
}

async fn allgather<const N: usize>(
    group: &mut Group<'_>,
    desk: &Desk,
    words: [u64; N],
) -> Result<Vec<[u64; N]>, Failure> {
    let mut all = vec![words; desk.peers.len()];
    // SAFETY: the vector is not touched until the call has ended.
    let span = unsafe { Span::new(all.as_mut_ptr().cast(), size_of_val(&all[..])) };
    let place = [desk.rank, all.len() as u32];
    let call = Call::new(Collective::Allgather, Element::U64, None, span, place);
    group.run(&call.expect("it has a block for each member")).await.map(|()| all)
}
