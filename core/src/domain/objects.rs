//! Opening, binding and closing endpoints, address tables and queues.

use super::Domain;
use crate::connection::Connection;
use crate::endpoint::{Binding, Endpoint, Events};
use crate::error::{Error, Loss, Object};
use crate::handle::{AddressTableId, CompletionQueueId, EndpointId, ReceiveQueueId};
use crate::hint::{BULK, FIRST_STEPS, TAKES_BACK};
use crate::key::Rights;
use crate::peer::Route;
use crate::request::{NO_OBJECT, Stage};
use crate::transport::{PortId, Transport};
use crate::work::Flags;

fn bind_once(field: &mut u16, index: u16, object: Object) -> Result<(), Error> {
    if *field != NO_OBJECT {
        return Err(Error::AlreadyBound(object));
    }
    *field = index;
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
        self.endpoints.open()
    }

    /// Opens an empty address table.
    pub fn open_address_table(&mut self) -> Result<AddressTableId, Error> {
        self.peers.open_table()
    }

    /// Opens a completion queue. It needs no size, since it cannot overflow.
    pub fn open_completion_queue(&mut self) -> Result<CompletionQueueId, Error> {
        self.ops.queues.open()
    }

    /// Opens a receive queue for endpoints to share.
    pub fn open_receive_queue(&mut self) -> Result<ReceiveQueueId, Error> {
        self.matcher.open(false)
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
        self.endpoints.unused(endpoint)?.rights = [plain, atomic];
        Ok(())
    }

    /// Binds something to an endpoint. Only a counter can be bound once it is enabled. One for
    /// peers' accesses counts all of them once [`is_ending_leases`](Self::is_ending_leases) is false.
    pub fn bind(&mut self, id: EndpointId, binding: Binding) -> Result<(), Error> {
        let is_counter = matches!(binding, Binding::Counter(..));
        let endpoint =
            if is_counter { self.endpoints.unclosed(id)? } else { self.endpoints.unused(id)? };
        match binding {
            Binding::Peers(table) => {
                bind_once(&mut endpoint.table, self.peers.table(table)?, Object::AddressTable)?;
                self.peers.table_users(endpoint.table).into_iter().for_each(|users| *users += 1);
            }
            Binding::SendCompletions(queue) | Binding::ReceiveCompletions(queue) => {
                let queue = self.ops.queues.check(queue)?;
                let field = match binding {
                    Binding::SendCompletions(_) => &mut endpoint.send_queue,
                    _ => &mut endpoint.receive_queue,
                };
                bind_once(field, queue, Object::CompletionQueue)?;
                self.ops.queues.hold(queue);
            }
            Binding::Receives(queue) => {
                bind_once(
                    &mut endpoint.inbox,
                    self.matcher.inbox_of(queue)?,
                    Object::ReceiveQueue,
                )?;
                self.matcher.bind(endpoint.inbox);
            }
            Binding::Counter(counter, events) => {
                let counter = self.ops.counters.check(counter)?;
                (0..endpoint.bind_counter(counter, events)?)
                    .for_each(|_| _ = self.ops.counters.hold(counter));
                if BULK
                    && events.intersects(Events::REMOTE_READ | Events::REMOTE_WRITE)
                    && endpoint.is_enabled()
                {
                    self.regions.recall_all();
                    self.mind_leases();
                }
                // A route promises that there is nothing to count.
                for (_, connection) in
                    self.connections.iter().filter(|(_, it)| FIRST_STEPS && it.is_live())
                {
                    self.peers[connection.peer.index()].route = Route::NONE;
                }
            }
        }
        Ok(())
    }

    /// Lets an endpoint work. It needs an address table and both completion queues.
    pub fn enable(&mut self, endpoint: EndpointId) -> Result<(), Error> {
        let endpoint = self.endpoints.unused(endpoint)?;
        if endpoint.send_queue == NO_OBJECT || endpoint.receive_queue == NO_OBJECT {
            return Err(Error::Missing(Object::CompletionQueue));
        }
        if endpoint.table == NO_OBJECT {
            return Err(Error::Missing(Object::AddressTable));
        }
        if endpoint.inbox == NO_OBJECT {
            let queue = self.matcher.open(true)?;
            endpoint.inbox = self.matcher.inbox_of(queue)?;
        }
        endpoint.enable();
        Ok(())
    }

    /// Closes an endpoint at once; see [`is_flushed`](Self::is_flushed). Its unfinished work ends
    /// with [`Error::Closed`] if `report` is set, and silently otherwise. Work that has lent its
    /// buffer to a peer ends once the transport has taken that back: make progress until
    /// [`is_gone`](Self::is_gone).
    pub fn close_endpoint(
        &mut self,
        transport: &mut impl Transport,
        id: EndpointId,
        report: bool,
    ) -> Result<(), Error> {
        self.endpoints.unclosed(id)?.close();
        let number = id.index() as u16;
        for index in 0..self.ops.requests.high_water() {
            if self.ops.requests.live(index).is_some_and(|it| it.is_unfinished_on(number)) {
                let (request, detail) = self.ops.requests.open(index);
                detail.holds.closed = Some(report);
                let must_stop = match request.stage {
                    Stage::Fresh | Stage::Passed | Stage::Deferred | Stage::Due => true,
                    // With a shared queue or a claim, a message may come by another endpoint's link.
                    Stage::Landing | Stage::Pulling | Stage::Filling if TAKES_BACK => {
                        self.connections[detail.transfer.link].endpoint != id
                    }
                    _ => false,
                };
                if must_stop {
                    self.stop(index, Error::Closed);
                }
            }
        }
        for index in 0..self.matcher.messages.lines().high_water() {
            if self.matcher.messages.lines().live(index).is_some_and(|it| it.endpoint == number) {
                self.disposal().drop_message(index);
            }
        }
        for link in 0..self.connections.high_water() {
            if self.connections.live(link).is_some_and(|connection| connection.endpoint == id) {
                self.hang_up(transport, link, Error::Closed);
            }
        }
        self.reap_endpoint(id.index());
        Ok(())
    }

    /// Whether a closed endpoint has let go of everything.
    pub fn is_gone(&self, endpoint: EndpointId) -> bool {
        self.endpoints.get(endpoint.0).is_none()
    }

    /// Whether a closed endpoint has let go of its buffers. Its links may still be delivering what
    /// they have taken. It walks the pool of operations.
    pub fn is_released(&self, endpoint: EndpointId) -> bool {
        let number = endpoint.index() as u16;
        self.endpoints.get(endpoint.0).is_none_or(|it| {
            it.is_closing()
                && !self.ops.requests.iter().any(|(_, it)| it.is_unfinished_on(number))
                && !self
                    .connections
                    .iter()
                    .any(|(_, it)| it.endpoint == endpoint && it.copying.is_some())
        })
    }

    /// Whether an endpoint has no sends or accesses under way, and owes its peers nothing.
    pub fn is_flushed(&self, endpoint: EndpointId) -> bool {
        self.live_connections(endpoint).all(|connection| {
            let order = &connection.order;
            !(order.has_queued() || order.has_outstanding() || connection.has_answers())
                && order.first(Stage::Serving).is_none()
        })
    }

    /// Whether an endpoint could close without losing what the program cannot wait for: its
    /// injects, and its answers to peers.
    pub fn is_drained(&self, endpoint: EndpointId) -> bool {
        let stages =
            [Stage::Sending, Stage::Message, Stage::Access, Stage::Waiting, Stage::Streaming];
        let requests = &self.ops.requests;
        let is_inject =
            |index: u32| { requests[index].flags }.contains(Flags::INJECT | Flags::SILENT);
        self.live_connections(endpoint).all(|connection| {
            let mut unfinished =
                stages.iter().flat_map(|&it| connection.order.list(it).iter(requests));
            let reaching = BULK.then(|| connection.order.list(Stage::Reaching).iter(requests));
            !connection.has_answers()
                && !unfinished.any(is_inject)
                && !reaching.is_some_and(|mut it| it.any(is_inject))
        })
    }

    fn live_connections(&self, endpoint: EndpointId) -> impl Iterator<Item = &Connection> {
        self.connections
            .iter()
            .map(|(_, it)| it)
            .filter(move |it| it.endpoint == endpoint && it.is_live())
    }

    /// Closes a table that no endpoint is bound to, and forgets its peers.
    pub fn close_address_table(&mut self, table: AddressTableId) -> Result<(), Error> {
        let table = self.peers.table(table)?;
        if self.peers.table_users(table).is_some_and(|users| *users > 0) {
            return Err(Error::Busy(Object::AddressTable));
        }
        for peer in 0..self.peers.slots().high_water() {
            if self.peers.slots().live(peer).is_some_and(|peer| peer.table == table) {
                let id = self.peers.id(peer);
                self.receives().fail_from(None, id, false, Error::PeerLost(Loss::Removed));
                self.peers.remove(peer);
            }
        }
        self.peers.close_table(table);
        Ok(())
    }

    /// Closes a queue that nothing reports to, and drops its unread completions.
    pub fn close_completion_queue(&mut self, queue: CompletionQueueId) -> Result<(), Error> {
        let queue = self.ops.queues.check_unused(queue)?;
        self.ops.drop_completions(queue);
        self.ops.queues.close(queue);
        self.settle();
        Ok(())
    }

    /// Closes a receive queue that no endpoint is bound to, and drops its receives.
    pub fn close_receive_queue(&mut self, queue: ReceiveQueueId) -> Result<(), Error> {
        let first = self.matcher.inbox_of(queue)?;
        if self.matcher.is_bound(first) {
            return Err(Error::Busy(Object::ReceiveQueue));
        }
        for index in 0..self.ops.requests.high_water() {
            let requests = &self.ops.requests;
            if requests.live(index).is_some()
                && requests.can_stop(index)
                && requests.expected(index).shared == Some(first)
            {
                self.stop(index, Error::Closed);
            }
        }
        self.matcher.close(first);
        Ok(())
    }

    /// Frees a closed endpoint once its last link and its last request are gone.
    pub(super) fn reap_endpoint(&mut self, index: u32) {
        let Some(endpoint) =
            self.endpoints.live(index).filter(|it| it.is_closing() && it.links == 0)
        else {
            return;
        };
        // With a shared queue or a claim, a message may be landing by another endpoint's link.
        if self.ops.requests.iter().any(|(_, request)| request.is_unfinished_on(index as u16)) {
            return;
        }
        let &Endpoint { send_queue, receive_queue, table, inbox, .. } = endpoint;
        [send_queue, receive_queue].into_iter().for_each(|queue| self.ops.queues.release(queue));
        endpoint.counters().into_iter().for_each(|counter| self.ops.counters.release(counter));
        self.peers.table_users(table).into_iter().for_each(|users| *users -= 1);
        self.matcher.unbind(inbox);
        self.endpoints.release(index);
    }
}
