//! The side that answers.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::driven::{Driven, Machine};
use super::questions::{Questions, Ticket};
use super::task::{self, Start};
use super::wire::{MAX_CALL_BYTES, Verb};
use crate::{AsyncEndpoint, Endpoint, PeerId, Result, raw};

/// Takes the questions of any number of [`Client`](super::Client)s.
///
/// Clients take turns, and each has a bounded share of the server's memory. One that dies, stops,
/// floods or does not take its replies holds up only itself, and one that breaks the protocol is
/// hung up on.
///
/// Dropping it fails the calls whose questions it has not handed out. Its endpoint closes with the
/// last [`Question`], and that blocks as it does for any [`AsyncEndpoint`].
pub struct Server {
    questions: Arc<Driven<Questions>>,
}

impl Server {
    /// Serves on `endpoint`, with threads of its own, so that its futures work under any executor.
    pub fn on_thread(endpoint: Endpoint) -> Result<Self> {
        Self::start(AsyncEndpoint::on_thread(endpoint)?, task::on_thread)
    }

    /// Serves on `endpoint`, with tasks of the current Tokio runtime, and no thread.
    ///
    /// # Panics
    /// If the runtime has no I/O driver.
    #[cfg(feature = "tokio")]
    pub fn on_tokio(endpoint: Endpoint) -> Result<Self> {
        Self::start(AsyncEndpoint::on_tokio(endpoint)?, task::on_tokio)
    }

    fn start(endpoint: AsyncEndpoint, start: Start) -> Result<Self> {
        let questions = endpoint.with(|endpoint| Questions::new(endpoint.limits()));
        Ok(Self { questions: Arc::new(Driven::new(endpoint, questions, start)?) })
    }

    /// The next question that has arrived whole, and whose timeout has not passed. Any number of
    /// tasks may wait here, and dropping the future loses no question.
    ///
    /// Nothing that a client does makes this fail. It fails only in a forked child.
    pub async fn next(&self) -> Result<Question> {
        loop {
            let looked = self.questions.wait_until(|questions, endpoint| {
                // With a backlog this task never waits, so the driver may not have run.
                let worked = endpoint.progress().worked | questions.advance(endpoint);
                let question = questions.hand_out();
                (worked || question.is_some()).then_some(question)
            });
            if let Some((ticket, bytes)) = looked.await? {
                let questions = self.questions.clone();
                let question = Question { questions, ticket, bytes, answer: None };
                if !question.time_left().is_zero() {
                    return Ok(question);
                }
            }
        }
    }

    /// Its endpoint, for its address, regions, accesses and statistics. The server takes every
    /// message and loss, and every completion that belongs to no future.
    pub fn endpoint(&self) -> &AsyncEndpoint {
        self.questions.endpoint()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.questions.enter(Questions::refuse_all);
    }
}

/// One client's question. Dropping it without a [`reply`](Self::reply) fails the call at once, with
/// [`Unanswered`](crate::ErrorKind::Unanswered).
#[must_use = "dropping a question fails its call"]
pub struct Question {
    questions: Arc<Driven<Questions>>,
    ticket: Ticket,
    bytes: Vec<u8>,
    /// What dropping it sends.
    answer: Option<(Verb, Vec<u8>)>,
}

impl Question {
    /// What the client asked.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The client, as a peer of the server's [endpoint](Server::endpoint).
    pub fn peer(&self) -> PeerId {
        self.ticket.peer
    }

    /// How long a reply is still of use. The client may give up sooner, by the time that the
    /// question took to get here.
    pub fn time_left(&self) -> Duration {
        Duration::from_nanos(self.ticket.deadline.saturating_sub(raw::now()))
    }

    /// Answers it, and never waits for the client. If the client has gone or given up, the reply
    /// goes nowhere. One longer than [`MAX_CALL_BYTES`] fails the call, by the limit's name.
    pub fn reply(mut self, bytes: impl Into<Vec<u8>>) {
        self.answer = Some(match bytes.into() {
            bytes if bytes.len() <= MAX_CALL_BYTES => (Verb::Reply, bytes),
            _ => (Verb::ReplyTooLong, Vec::new()),
        });
    }
}

impl Drop for Question {
    fn drop(&mut self) {
        let (verb, bytes) = self.answer.take().unwrap_or((Verb::Unanswered, Vec::new()));
        let _ = self.questions.enter(|questions, endpoint| {
            questions.answer(endpoint, self.ticket, verb, bytes);
            // Reading a short answer's completion sends it, though the program computes next.
            questions.advance(endpoint)
        });
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").finish_non_exhaustive()
    }
}

impl fmt::Debug for Question {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Question({} bytes)", self.bytes.len())
    }
}
