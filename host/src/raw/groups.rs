//! The raw domain's calls for groups.

use selvedge_core::Span;
use selvedge_core::collective::Call;
use selvedge_linux::shm::Commons;

use super::Domain;
use crate::groups::Ended;
use crate::{
    Collective, Element, EndpointId, Error, ErrorKind, Failure, GroupId, PeerId, Result,
    TransportKind,
};

impl Domain {
    /// As [`Domain::open_group`](crate::Domain::open_group).
    pub fn open_group(
        &mut self,
        endpoint: EndpointId,
        id: u32,
        rank: u32,
        members: &[PeerId],
    ) -> Result<GroupId> {
        self.owned()?;
        self.address(endpoint)?;
        let config = self.config();
        let shares = config.transports.contains(&TransportKind::Shm);
        let near = shares.then(|| Commons::neighbourhood(&config.shm).ok()).flatten();
        self.with_groups(|it, carrier| it.open(carrier, (endpoint, id), (rank, members), near))
    }

    /// Starts a collective, which works in place if it has no `input`. Returns whether it has
    /// succeeded already. If not, it ends exactly once, in [`next_collective`](Self::next_collective),
    /// and uses its spans until then.
    #[inline]
    pub fn start_collective(
        &mut self,
        group: GroupId,
        (what, element): (Collective, Element),
        (input, output): (Option<Span>, Span),
        context: u64,
    ) -> Result<bool, ErrorKind> {
        self.owned()?;
        let call = |place| Call::new(what, element, input, output, place);
        self.with_groups(|groups, carrier| groups.start(carrier, group, context, call))
    }

    /// The collective that ended first, of those that have not been taken.
    #[inline(always)]
    pub fn next_collective(&mut self) -> Option<Ended> {
        self.groups.next_ended()
    }

    /// Whether [`next_collective`](Self::next_collective) has something.
    #[inline(always)]
    pub fn has_collectives(&self) -> bool {
        self.groups.has_ended()
    }

    /// How many members a group has.
    pub fn group_size(&self, group: GroupId) -> Result<usize, ErrorKind> {
        self.groups.size(group)
    }

    /// A collective's status, as an error that names the member at fault.
    pub fn explain_collective(&self, ended: &Ended) -> Result<()> {
        ended.status.map_err(|failure| {
            let at = self.peer_address(ended.peer).map(|address| format!(", {address:?}"));
            let (member, at) = (failure.member, at.unwrap_or_default());
            Error::new(failure.cause, format_args!("member {member}{at}"))
        })
    }

    /// As [`Domain::group_failure`](crate::Domain::group_failure).
    pub fn group_failure(&self, group: GroupId) -> Option<Failure> {
        self.groups.failure(group)
    }

    /// As [`Domain::cancel_group`](crate::Domain::cancel_group).
    pub fn cancel_group(&mut self, group: GroupId) -> Result<()> {
        self.owned()?;
        self.with_groups(|groups, carrier| groups.cancel(carrier, group))
    }

    /// As [`Domain::close_group`](crate::Domain::close_group).
    pub fn close_group(&mut self, group: GroupId) -> Result<()> {
        self.owned()?;
        self.with_groups(|groups, carrier| groups.close(carrier, group))
    }
}
