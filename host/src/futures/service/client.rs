//! The side that asks.

use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use super::calls::Calls;
use super::driven::Driven;
use super::task::{self, Start};
use super::wire::MAX_CALL_BYTES;
use crate::wait::nanoseconds;
use crate::{Address, AsyncEndpoint, Endpoint, Error, ErrorKind, Limit, Result, raw};

/// Calls one [`Server`](super::Server). Clones share it, between tasks on any threads.
///
/// It connects at its first call, and again at the first call after a loss. So with a well-known
/// address it may start before its server, and finds one that has restarted.
#[derive(Clone)]
pub struct Client {
    shared: Arc<Shared>,
}

struct Shared(Driven<Calls>);

/// A call that has begun, and is given up if this is dropped before its end.
struct Begun<'a> {
    calls: &'a Driven<Calls>,
    number: u64,
    has_ended: bool,
}

impl Client {
    /// Calls `server` through `endpoint`, with threads of its own, so that its futures work under
    /// any executor.
    pub fn on_thread(endpoint: Endpoint, server: &Address) -> Result<Self> {
        Self::start(AsyncEndpoint::on_thread(endpoint)?, server, task::on_thread)
    }

    /// Calls `server` through `endpoint`, with tasks of the current Tokio runtime, and no thread.
    /// Once the runtime has shut down, calls fail with [`Closed`](ErrorKind::Closed).
    ///
    /// # Panics
    /// If the runtime has no I/O driver.
    #[cfg(feature = "tokio")]
    pub fn on_tokio(endpoint: Endpoint, server: &Address) -> Result<Self> {
        Self::start(AsyncEndpoint::on_tokio(endpoint)?, server, task::on_tokio)
    }

    fn start(endpoint: AsyncEndpoint, server: &Address, start: Start) -> Result<Self> {
        let calls = endpoint.with(|endpoint| Calls::new(endpoint, server))?;
        Ok(Self { shared: Arc::new(Shared(Driven::new(endpoint, calls, start)?)) })
    }

    /// Asks a question when first polled, and gives the reply. It ends within `timeout` whatever
    /// the server does, and may be dropped at any moment.
    ///
    /// Any number of calls may be pending, and they keep no order. The server sees a question at
    /// most once, and may have acted on it although the call fails.
    ///
    /// | Error | Cause |
    /// | --- | --- |
    /// | [`Exceeds`](ErrorKind::Exceeds) | The question or the reply is longer than [`MAX_CALL_BYTES`] |
    /// | [`TimedOut`](ErrorKind::TimedOut) | No whole reply came in time |
    /// | [`Unanswered`](ErrorKind::Unanswered) | The server dropped the question |
    /// | [`PeerLost`](ErrorKind::PeerLost) | The server died or hung up |
    /// | [`Unreachable`](ErrorKind::Unreachable) | No connection could be made |
    pub async fn call(&self, question: impl Into<Vec<u8>>, timeout: Duration) -> Result<Vec<u8>> {
        let (bytes, deadline) = (question.into(), raw::now().saturating_add(nanoseconds(timeout)));
        if bytes.len() > MAX_CALL_BYTES {
            let detail = format!("the question has {} bytes", bytes.len());
            return Err(Error::new(ErrorKind::Exceeds(Limit::QuestionBytes), detail));
        }
        let calls = &self.shared.0;
        let number = calls.enter(|calls, endpoint| calls.begin(endpoint, bytes, deadline))?;
        let mut begun = Begun { calls, number, has_ended: false };
        let ended = poll_fn(|context| {
            let polled = calls.enter(|calls, _| calls.poll(number, context.waker()));
            polled.unwrap_or_else(|error| Poll::Ready(Err(error)))
        });
        let outcome = ended.await;
        begun.has_ended = true;
        outcome
    }

    /// Its endpoint, for regions, accesses and statistics. The client takes every message, and
    /// every completion that belongs to no future.
    pub fn endpoint(&self) -> &AsyncEndpoint {
        self.shared.0.endpoint()
    }
}

impl Drop for Begun<'_> {
    fn drop(&mut self) {
        if !self.has_ended {
            let _ = self.calls.enter(|calls, endpoint| calls.forget(endpoint, self.number));
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // Nobody waits for the questions that are under way, so closing must not.
        let _ = self.0.enter(Calls::hang_up);
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").finish_non_exhaustive()
    }
}
