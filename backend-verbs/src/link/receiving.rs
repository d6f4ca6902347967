//! Completions on their way in, and the buffers that go back to the shared receive queue.

use selvedge_core::transport::{Frame, HEADER_BYTES, Header};
use selvedge_core::{Loss, Span};

use super::connection::Stage;
use super::inbox::Arrival;
use super::verbs::Verbs;
use super::window::Window;
use crate::ibv::abi::*;
use crate::ibv::{Buffer, Completion, Status, Work};
use crate::srq::Receive;

impl Verbs {
    /// Handles completions until one is a frame that the engine can have.
    #[inline]
    pub(super) fn poll_frame(&mut self) -> Option<Frame<'static>> {
        while self.announcements == 0 {
            let Some(Arrival { connection: number, len, receive }) = &self.arrival else {
                let completion = self.completions.poll()?;
                self.on_completion(completion);
                continue;
            };
            let connection = &self.connections[*number];
            match (connection.link, connection.stage) {
                (Some(link), _) if connection.announced => {
                    let (bytes, mut header) =
                        (receive.buffers.span().take(*len), [0; HEADER_BYTES]);
                    let body = bytes.skip(bytes.read(&mut header));
                    return Some(Frame::new(link, Header::from_bytes(&header), body, 0));
                }
                (_, Stage::Greeting | Stage::Probing(_)) => self.announce(*number),
                _ => self.release_frame(),
            }
        }
        None
    }

    #[inline]
    pub(super) fn release_frame(&mut self) {
        if let Some(arrival) = self.arrival.take() {
            self.recycle(arrival.receive);
            self.connections[arrival.connection].window.handled_frame();
            self.return_room(arrival.connection);
        }
    }

    #[inline]
    fn on_completion(&mut self, Completion { work, queue_pair, outcome, immediate }: Completion) {
        if let Work::Send(id) = work
            && self.on_access_ended((id >> 32) as u32, queue_pair, outcome.is_ok())
        {
            return;
        }
        if let Err(status) = outcome {
            self.fail_pair(queue_pair, Some(status));
        }
        match work {
            Work::Send(id) => {
                let number = (id >> 32) as u32;
                if self.connections.has_pair(number, queue_pair) {
                    self.on_sent(number, id as u32);
                }
            }
            Work::Receive(finished) => {
                let Some(receive) = self.inbox.complete(finished) else { return };
                let sender = immediate
                    .map(Window::parse)
                    .filter(|&(number, _)| self.connections.has_pair(number, queue_pair));
                let (Some((connection, room)), Ok(len)) = (sender, outcome) else {
                    self.recycle(receive);
                    return self.fail_pair(queue_pair, None);
                };
                let immediate = immediate.unwrap_or_default();
                let Some(len) =
                    self.unseal(connection, immediate, receive.buffers.span().take(len))
                else {
                    self.recycle(receive);
                    return self.on_altered(connection);
                };
                if (1..HEADER_BYTES).contains(&len) {
                    self.recycle(receive);
                    return self.fail_pair(queue_pair, None);
                }
                if room > 0 {
                    self.connections[connection].window.returned(room);
                    self.unblock(connection);
                }
                match len {
                    0 => self.recycle(receive),
                    _ => self.arrival = Some(Arrival { connection, len, receive }),
                }
            }
        }
    }

    /// Decrypts a send in place, and returns the length of its frame. A queue pair keeps its order,
    /// so a send that is repeated or left out fails too.
    #[inline]
    fn unseal(&mut self, number: u32, immediate: u32, send: Span) -> Option<usize> {
        let Some(keys) = self.connections[number].keys.as_mut() else {
            return Some(send.len());
        };
        // SAFETY: the buffer is out of the receive queue, so nothing else reaches it.
        let bytes = unsafe { std::slice::from_raw_parts_mut(send.as_ptr(), send.len()) };
        let (frame, tag) = bytes.split_last_chunk_mut()?;
        keys.open(keys.next_in(), &immediate.to_le_bytes(), frame, tag).map(|_| frame.len())
    }

    #[cold]
    fn on_altered(&mut self, number: u32) {
        if !matches!(self.connections[number].stage, Stage::Stopping(_) | Stage::Draining(_)) {
            self.report_failure(number, &"a frame was altered on its way");
            self.stop(number, Loss::Nonsense);
        }
    }

    #[inline]
    fn recycle(&mut self, receive: Receive<Buffer>) {
        if let Err(error) = self.inbox.put_back(receive) {
            self.device.set_broken(&format!("its receive queue cannot be refilled: {error}"));
            self.break_down();
        }
    }

    /// Stops the connection whose work failed with `status`, or that sent something unreadable.
    #[cold]
    fn fail_pair(&mut self, pair: u32, status: Option<Status>) {
        let mut numbers = self.connections.numbers();
        let Some(number) = numbers.find(|&number| self.connections.has_pair(number, pair)) else {
            return;
        };
        let connection = &self.connections[number];
        let loss = match (connection.stage, status.map(|status| status.0)) {
            (Stage::Stopping(_) | Stage::Draining(_), _) => return,
            (Stage::Probing(_), Some(IBV_WC_RETRY_EXC_ERR)) => return self.fail_probe(number),
            (_, Some(IBV_WC_RETRY_EXC_ERR)) => Loss::Silent,
            (
                _,
                None | Some(IBV_WC_LOC_LEN_ERR | IBV_WC_REM_ACCESS_ERR | IBV_WC_REM_INV_REQ_ERR),
            ) => Loss::Nonsense,
            _ => Loss::Failed,
        };
        match status {
            Some(status) => self.report_failure(number, &status),
            None => log::warn!("{:?} sent something that is not a frame", connection.address),
        }
        self.stop(number, loss);
    }
}
