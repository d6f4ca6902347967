//! Collectives that the cards run among themselves. Every member is a hosted endpoint.

use std::any::Any;
use std::collections::{HashMap, HashSet};
use std::marker::PhantomData;
use std::time::{Duration, Instant};

use selvedge_core::Span;
use selvedge_core::hosted::{Area, Collect, Command};

use super::Endpoint;
use super::staging::Staged;
use crate::safe::{next_ticket, span_of_array};
use crate::{
    Address, Collective, Error, ErrorKind, Failure, GroupId, Misuse, Number, Object, Result, Ticket,
};

const STALE: ErrorKind = ErrorKind::StaleHandle(Object::Group);

struct Group {
    id: u32,
    /// Its number on the card.
    number: u8,
    failure: Option<Failure>,
}

struct Posted {
    group: (GroupId, u8),
    array: Box<dyn Any + Send>,
    staged: Staged,
    status: Option<Result<()>>,
}

#[derive(Default)]
pub(super) struct Groups {
    open: HashMap<GroupId, Group>,
    /// The ids of open groups, and of failed ones, whose messages may still come.
    taken: HashSet<u32>,
    posted: HashMap<u64, Posted>,
}

impl Endpoint {
    /// Opens a group of hosted endpoints, on any cards, in which its rank is the place of its own
    /// address. It does not wait for the others. All give the same `id` and the same list.
    pub fn open_group(&mut self, id: u32, members: &[Address]) -> Result<GroupId> {
        let is_own = |member: &Address| *member == self.address || Some(*member) == self.name;
        let rank = members.iter().position(is_own).ok_or_else(|| {
            Error::new(ErrorKind::Invalid(Misuse::Rank), "this endpoint is not among the members")
        })?;
        let mut seen = HashSet::new();
        let is_repeat = |it: &Address| !seen.insert(if is_own(it) { self.address } else { *it });
        if let Some(nth) = members.iter().position(is_repeat) {
            let why = format_args!("member {nth} is listed twice");
            return Err(Error::new(ErrorKind::Invalid(Misuse::Rank), why));
        }
        if self.groups.taken.contains(&id) {
            let why = format_args!("the id {id} is that of an open or a failed group: use another");
            return Err(Error::new(ErrorKind::Busy(Object::Group), why));
        }
        let peers = members.iter().map(|member| Ok(self.add_peer(member)?.to_bits().to_le()));
        let peers: Vec<u64> = peers.collect::<Result<_>>()?;
        let (_staged, area) = self.stage(span_of_array(&peers[..]))?;
        let start = Instant::now();
        let number = loop {
            match self.ops.ask(Command::OpenGroup(id, rank as u32, area)) {
                // The card is still taking a closed group's messages back.
                Err(ErrorKind::TryAgain(_)) if start.elapsed() < self.linger => {
                    std::thread::sleep(Duration::from_millis(1));
                }
                opened => break opened?,
            }
        };
        let group = GroupId::from_bits(next_ticket());
        self.groups.taken.insert(id);
        self.groups.open.insert(group, Group { id, number, failure: None });
        Ok(group)
    }

    fn stage(&self, bytes: Span) -> Result<(Staged, Area), ErrorKind> {
        let (space, mut area) = (&self.ops.channel.space, Area { at: 0, len: 0 });
        self.ops.check()?;
        Ok((Staged::new(space, &[bytes], (usize::MAX, false), |it| area = it)?, area))
    }

    /// Takes part in a collective, in place, and waits for it.
    pub fn collective<T: Number>(
        &mut self,
        group: GroupId,
        what: Collective,
        array: &mut [T],
    ) -> Result<()> {
        let ticket =
            self.post_collective(group, what, array.to_vec()).map_err(|(error, _)| error)?;
        let (status, result) =
            self.wait_collective(&ticket, None).ok_or(crate::inherited::ERROR)?;
        array.copy_from_slice(&result);
        status
    }

    /// Starts a collective in place, which the card then runs alone. A group has one at a time.
    pub fn post_collective<T: Number>(
        &mut self,
        group: GroupId,
        what: Collective,
        mut array: Vec<T>,
    ) -> Result<Ticket<T>, (Error, Vec<T>)> {
        let bytes = span_of_array(std::ptr::slice_from_raw_parts(array.as_mut_ptr(), array.len()));
        let started =
            self.groups.open.get(&group).map(|it| it.number).ok_or(STALE).and_then(|number| {
                let (staged, output) = self.stage(bytes)?;
                let collect =
                    Collect { group: number, what, element: T::ELEMENT, input: None, output };
                self.ops.progress();
                self.read_collectives();
                if self.groups.posted.values().any(|it| it.group.0 == group && it.status.is_none())
                {
                    return Err(ErrorKind::Busy(Object::Group));
                }
                self.ops.ask::<()>(Command::Collect(collect)).map(|()| (number, staged))
            });
        match started {
            Ok((number, staged)) => {
                let (ticket, array) = (next_ticket(), Box::new(array));
                self.groups
                    .posted
                    .insert(ticket, Posted { group: (group, number), array, staged, status: None });
                Ok(Ticket(ticket, PhantomData))
            }
            Err(busy @ ErrorKind::Busy(_)) => {
                Err((Error::new(busy, "it has a collective under way: wait for that first"), array))
            }
            Err(error) => Err((error.into(), array)),
        }
    }

    /// Notes how collectives have ended.
    fn read_collectives(&mut self) {
        let (Groups { open, posted, .. }, ops) = (&mut self.groups, &mut self.ops);
        for posted in posted.values_mut().filter(|it| it.status.is_none()) {
            let (group, number) = posted.group;
            let outcome = ops.collected.iter().find(|it| it.0 == number).map(|it| it.1);
            posted.status = match outcome {
                Some(Err(failure @ Failure { member, cause, .. })) => {
                    open.entry(group).and_modify(|group| group.failure = Some(failure));
                    Some(Err(Error::new(cause, format_args!("member {member} of the group"))))
                }
                Some(Ok(())) => Some(Ok(())),
                None => ops.check().err().map(|error| Err(error.into())),
            };
            if posted.status.is_some() {
                std::mem::take(&mut posted.staged).copy_back(0..usize::MAX);
            }
        }
        ops.collected.clear();
    }

    /// Waits for a collective that was posted, and gives its array back with how it has ended. At
    /// the `timeout` it gives nothing, and the collective goes on.
    pub fn wait_collective<T: Number>(
        &mut self,
        ticket: &Ticket<T>,
        timeout: Option<Duration>,
    ) -> Option<(Result<()>, Vec<T>)> {
        let running = self.groups.posted.get(&ticket.0).filter(|it| it.status.is_none());
        if let Some((_, number)) = running.map(|it| it.group) {
            self.ops
                .until(timeout, |ops| ops.collected.iter().any(|it| it.0 == number).then_some(()));
            self.read_collectives();
            self.groups.posted[&ticket.0].status.as_ref()?;
        }
        let posted = self.groups.posted.remove(&ticket.0);
        let taken = posted.and_then(|it| Some((it.status?, *it.array.downcast().ok()?)));
        Some(taken.unwrap_or((Err(ErrorKind::StaleHandle(Object::Operation).into()), Vec::new())))
    }

    /// Why a group has failed, if one of this member's collectives has told of that.
    pub fn group_failure(&self, group: GroupId) -> Option<Failure> {
        self.groups.open.get(&group)?.failure
    }

    /// Gives a group up: its collective that is under way, or else the next, fails on every member.
    pub fn cancel_group(&mut self, group: GroupId) -> Result<()> {
        let number = self.groups.open.get(&group).ok_or(STALE)?.number;
        Ok(self.ops.ask(Command::CancelGroup(number))?)
    }

    /// Frees a group, and cancels it if it has a collective under way.
    pub fn close_group(&mut self, group: GroupId) -> Result<()> {
        let Group { id, number, failure } = self.groups.open.remove(&group).ok_or(STALE)?;
        self.read_collectives();
        let is_running =
            self.groups.posted.values().any(|it| it.group.0 == group && it.status.is_none());
        if failure.is_none() && !is_running {
            self.groups.taken.remove(&id);
        }
        self.ops.ask::<()>(Command::CloseGroup(number))?;
        if is_running {
            // So that its outcome is not taken for that of the next group with this number.
            self.ops.until(None, |ops| ops.collected.iter().any(|it| it.0 == number).then_some(()));
            self.read_collectives();
        }
        Ok(())
    }
}
