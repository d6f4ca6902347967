//! Opening, binding and closing endpoints, address tables and queues.

use super::Domain;
use crate::completion::{CompletionQueue, Kind};
use crate::endpoint::{Binding, Endpoint, EndpointState};
use crate::error::{Error, Limit, Loss, Misuse, Object};
use crate::handle::{AddressTableId, CompletionQueueId, EndpointId, ReceiveQueueId};
use crate::matching::ReceiveQueue;
use crate::op::{Marks, NO_OBJECT, Stage};
use crate::region::Rights;
use crate::storage::{Freestack, Handle, NONE};
use crate::transport::{PortId, Transport};
use crate::work::Flags;

fn open<T>(pool: &mut Freestack<'_, T>, object: T) -> Result<Handle, Error> {
    let index = pool.insert(object).ok_or(Error::Exceeds(Limit::Objects))?;
    Ok(pool.handle(index))
}

/// The index that `handle` names, unless it is stale.
#[inline]
pub(super) fn check<T>(
    pool: &Freestack<'_, T>,
    handle: Handle,
    object: Object,
) -> Result<u32, Error> {
    pool.get(handle).map(|_| handle.index()).ok_or(Error::StaleHandle(object))
}

fn bind_once(field: &mut u16, index: u32, object: Object) -> Result<(), Error> {
    if *field != NO_OBJECT {
        return Err(Error::AlreadyBound(object));
    }
    *field = index as u16;
    Ok(())
}

impl EndpointId {
    /// The endpoint's name among transports.
    pub const fn port(self) -> PortId {
        PortId(self.index())
    }
}

impl Domain<'_> {
    /// Opens an endpoint, to be bound and then enabled.
    pub fn open_endpoint(&mut self) -> Result<EndpointId, Error> {
        open(&mut self.endpoints, Endpoint::NEW).map(EndpointId)
    }

    /// Opens an empty address table.
    pub fn open_address_table(&mut self) -> Result<AddressTableId, Error> {
        open(&mut self.tables, 0).map(AddressTableId)
    }

    /// Opens a completion queue. It needs no size, since it cannot overflow.
    pub fn open_completion_queue(&mut self) -> Result<CompletionQueueId, Error> {
        open(&mut self.queues, CompletionQueue::default()).map(CompletionQueueId)
    }

    /// Opens a receive queue for endpoints to share.
    pub fn open_receive_queue(&mut self) -> Result<ReceiveQueueId, Error> {
        open(&mut self.inboxes.0, ReceiveQueue::new(false)).map(ReceiveQueueId)
    }

    /// Limits what peers may do through an endpoint that is not enabled yet, with `plain` reads
    /// and writes and with `atomic` operations. All else fails with [`Error::AccessDenied`],
    /// whatever its region allows.
    pub fn restrict(
        &mut self,
        endpoint: EndpointId,
        plain: Rights,
        atomic: Rights,
    ) -> Result<(), Error> {
        let endpoint = self.new_endpoint(endpoint)?;
        self.endpoints[endpoint].rights = [plain, atomic];
        Ok(())
    }

    /// Binds something to an endpoint. Only a counter can be bound once it is enabled.
    pub fn bind(&mut self, id: EndpointId, binding: Binding) -> Result<(), Error> {
        let is_late = matches!(binding, Binding::Counter(..)) && self.enabled_endpoint(id).is_ok();
        let endpoint = if is_late { id.index() } else { self.new_endpoint(id)? };
        let endpoint = &mut self.endpoints[endpoint];
        match binding {
            Binding::Peers(table) => {
                let table = check(&self.tables, table.0, Object::AddressTable)?;
                bind_once(&mut endpoint.table, table, Object::AddressTable)?;
                self.tables[table] += 1;
            }
            Binding::SendCompletions(queue) | Binding::ReceiveCompletions(queue) => {
                let queue = check(&self.queues, queue.0, Object::CompletionQueue)?;
                let field = match binding {
                    Binding::SendCompletions(_) => &mut endpoint.send_queue,
                    _ => &mut endpoint.receive_queue,
                };
                bind_once(field, queue, Object::CompletionQueue)?;
                self.queues[queue].users += 1;
            }
            Binding::Receives(queue) => {
                let queue = check(&self.inboxes.0, queue.0, Object::ReceiveQueue)?;
                bind_once(&mut endpoint.inbox, 2 * queue, Object::ReceiveQueue)?;
                self.inboxes.0[queue].users += 1;
            }
            Binding::Counter(counter, events) => {
                let counter = check(&self.counters, counter.0, Object::Counter)?;
                let chosen =
                    (0..endpoint.counters.len()).filter(|bit| events.bits() >> bit & 1 == 1);
                if chosen.clone().any(|bit| endpoint.counters[bit] != NONE) {
                    return Err(Error::AlreadyBound(Object::Counter));
                }
                for bit in chosen {
                    endpoint.counters[bit] = counter;
                    self.counters[counter].users += 1;
                }
                endpoint.quick_receives &= endpoint.counter_for(Kind::Receive).is_none();
                for link in 0..self.connections.high_water() {
                    if self.connections.live(link).is_some_and(|it| it.endpoint == id) {
                        self.connections[link].follow(endpoint);
                        self.connections[link].review();
                    }
                }
            }
        }
        Ok(())
    }

    /// Lets an endpoint work. It needs an address table and both completion queues.
    pub fn enable(&mut self, endpoint: EndpointId) -> Result<(), Error> {
        let endpoint = self.new_endpoint(endpoint)?;
        let endpoint = &mut self.endpoints[endpoint];
        if endpoint.send_queue == NO_OBJECT || endpoint.receive_queue == NO_OBJECT {
            return Err(Error::Missing(Object::CompletionQueue));
        }
        if endpoint.table == NO_OBJECT {
            return Err(Error::Missing(Object::AddressTable));
        }
        if endpoint.inbox == NO_OBJECT {
            let queue = ReceiveQueue { users: 1, ..ReceiveQueue::new(true) };
            endpoint.inbox = 2 * open(&mut self.inboxes.0, queue)?.index() as u16;
        }
        endpoint.state = EndpointState::Enabled;
        endpoint.quick_receives = endpoint.counter_for(Kind::Receive).is_none();
        Ok(())
    }

    /// Closes an endpoint at once; see [`is_flushed`](Self::is_flushed). Its unfinished work ends
    /// with [`Error::Closed`] if `report` is set, and silently otherwise. Work that has lent its
    /// buffer to a peer ends only when the link has, and a matched receive when its transfer has:
    /// make progress until [`is_gone`](Self::is_gone).
    pub fn close_endpoint(
        &mut self,
        transport: &mut impl Transport,
        id: EndpointId,
        report: bool,
    ) -> Result<(), Error> {
        let endpoint = check(&self.endpoints, id.0, Object::Endpoint)?;
        if let EndpointState::Closing(_) = self.endpoints[endpoint].state {
            return Err(Error::StaleHandle(Object::Endpoint));
        }
        self.endpoints[endpoint].state = EndpointState::Closing(report);
        self.endpoints[endpoint].quick_receives = false;
        for op in 0..self.ops.high_water() {
            let Some(found) = self.ops.live(op).filter(|op| u32::from(op.endpoint) == endpoint)
            else {
                continue;
            };
            match found.stage {
                Stage::Fresh | Stage::Indexed | Stage::Claimed if found.is_unexpected() => {
                    self.drop_message(op)
                }
                Stage::Fresh | Stage::Indexed | Stage::Unclassed | Stage::Deferred | Stage::Due => {
                    self.stop(op, Error::Closed);
                }
                _ => {}
            }
        }
        for link in 0..self.connections.high_water() {
            if self.connections.live(link).is_some_and(|connection| connection.endpoint == id) {
                self.hang_up(transport, link, Error::Closed);
            }
        }
        // With a shared queue or a claim, a message may be landing by another endpoint's link.
        for op in 0..self.ops.high_water() {
            if self.ops.live(op).is_some_and(|op| {
                matches!(op.kind, Kind::Receive | Kind::Release)
                    && matches!(op.stage, Stage::Loose | Stage::Pulling | Stage::Filling)
                    && u32::from(op.endpoint) == endpoint
            }) {
                self.ops[op].marks |= Marks::PINS;
                self.endpoints[endpoint].links += 1;
            }
        }
        self.reap_endpoint(endpoint);
        Ok(())
    }

    /// Whether a closed endpoint has let go of everything.
    pub fn is_gone(&self, endpoint: EndpointId) -> bool {
        self.endpoints.get(endpoint.0).is_none()
    }

    /// Whether an endpoint has no sends or accesses under way, and owes its peers nothing.
    pub fn is_flushed(&self, endpoint: EndpointId) -> bool {
        self.connections.iter().all(|(_, connection)| {
            let busy = connection.has_queued()
                || connection.has_outstanding()
                || !connection.answers.is_empty()
                || !connection.list(Stage::Serving).is_empty();
            connection.endpoint != endpoint || !connection.is_live() || !busy
        })
    }

    /// Whether an endpoint could close without losing what the program cannot wait for: its
    /// injects, and its answers to peers.
    pub fn is_drained(&self, endpoint: EndpointId) -> bool {
        let stages = [Stage::Message, Stage::Access, Stage::Waiting, Stage::Streaming];
        let is_inject = |op: u32| self.ops[op].flags.contains(Flags::INJECT | Flags::SILENT);
        self.connections.iter().all(|(_, connection)| {
            let mut unfinished = stages.iter().flat_map(|&it| connection.list(it).iter(&self.ops));
            connection.endpoint != endpoint
                || !connection.is_live()
                || (connection.answers.is_empty()
                    && !unfinished.any(is_inject)
                    && (connection.sending == NONE || !is_inject(connection.sending)))
        })
    }

    /// Closes a table that no endpoint is bound to, and forgets its peers.
    pub fn close_address_table(&mut self, table: AddressTableId) -> Result<(), Error> {
        let table = check(&self.tables, table.0, Object::AddressTable)?;
        if self.tables[table] > 0 {
            return Err(Error::Busy(Object::AddressTable));
        }
        for peer in 0..self.peers.slots.high_water() {
            if self.peers.slots.live(peer).is_some_and(|peer| u32::from(peer.table) == table) {
                let (id, error) = (self.peers.id(peer), Error::PeerLost(Loss::Removed));
                self.fail_receives_from(None, id, Marks::empty(), error);
                self.peers.remove(peer);
            }
        }
        self.tables.release(table);
        Ok(())
    }

    /// Closes a queue that nothing reports to, and drops its unread completions.
    pub fn close_completion_queue(&mut self, queue: CompletionQueueId) -> Result<(), Error> {
        let queue = check(&self.queues, queue.0, Object::CompletionQueue)?;
        if self.queues[queue].users > 0 {
            return Err(Error::Busy(Object::CompletionQueue));
        }
        while let Some(op) = self.queues[queue].finished.pop(&self.ops) {
            self.retire(op);
        }
        self.queues.release(queue);
        Ok(())
    }

    /// Closes a receive queue that no endpoint is bound to, and drops its receives.
    pub fn close_receive_queue(&mut self, queue: ReceiveQueueId) -> Result<(), Error> {
        let queue = check(&self.inboxes.0, queue.0, Object::ReceiveQueue)?;
        if self.inboxes.0[queue].users > 0 {
            return Err(Error::Busy(Object::ReceiveQueue));
        }
        self.stop_where(Error::Closed, |op| {
            op.has(Marks::SHARED) && u32::from(op.inbox >> 1) == queue
        });
        self.inboxes.0.release(queue);
        Ok(())
    }

    fn new_endpoint(&self, endpoint: EndpointId) -> Result<u32, Error> {
        match self.endpoints.get(endpoint.0).map(|endpoint| endpoint.state) {
            Some(EndpointState::New) => Ok(endpoint.index()),
            Some(EndpointState::Enabled) => Err(Error::Invalid(Misuse::Enabled)),
            _ => Err(Error::StaleHandle(Object::Endpoint)),
        }
    }

    #[inline]
    pub(super) fn enabled_endpoint(&self, endpoint: EndpointId) -> Result<&Endpoint, Error> {
        match self.endpoints.get(endpoint.0) {
            Some(found) if found.state == EndpointState::Enabled => Ok(found),
            Some(found) if found.state == EndpointState::New => {
                Err(Error::Invalid(Misuse::NotEnabled))
            }
            _ => Err(Error::StaleHandle(Object::Endpoint)),
        }
    }

    /// Frees a closed endpoint once its last link is gone.
    pub(super) fn reap_endpoint(&mut self, index: u32) {
        let endpoint = &self.endpoints[index];
        if !matches!(endpoint.state, EndpointState::Closing(_)) || endpoint.links > 0 {
            return;
        }
        let bound = |field: u16| (field != NO_OBJECT).then_some(u32::from(field));
        for queue in [endpoint.send_queue, endpoint.receive_queue].into_iter().filter_map(bound) {
            self.queues[queue].users -= 1;
        }
        for counter in endpoint.counters.into_iter().filter(|&counter| counter != NONE) {
            self.counters[counter].users -= 1;
        }
        if let Some(table) = bound(endpoint.table) {
            self.tables[table] -= 1;
        }
        if let Some(queue) = bound(endpoint.inbox).map(|inbox| inbox / 2) {
            self.inboxes.0[queue].users -= 1;
            if self.inboxes.0[queue].private {
                self.inboxes.0.release(queue);
            }
        }
        self.endpoints.release(index);
    }
}
