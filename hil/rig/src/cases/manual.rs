use selvedge::offload::{Error, Group, Ticket};
use selvedge::{Address, AtomicOp, Endpoint, PeerId};

/// One endpoint creates the group, and passes `group.ticket()` to the members.
fn create(endpoint: &mut Endpoint, card: PeerId, members: &[Address]) -> Result<Group<f64>, Error> {
    Group::create(endpoint, card, members, AtomicOp::Sum, 100)
}

/// Each of the others joins.
fn add_up(endpoint: &mut Endpoint, card: PeerId, ticket: &Ticket) -> Result<Vec<f64>, Error> {
    let group = Group::join(card, ticket)?;
    group.barrier(endpoint)?;
    group.allreduce(endpoint, &[1.0; 100])
}
