//! A collective as a future. Its buffers belong to the domain until it has ended.

use std::sync::Arc;

use super::AsyncEndpoint;
use super::state::{Event, Open};
use crate::{Buffer, Collective, Element, GroupId, Result, inherited};

/// A collective that has not been taken. Dropping this leaves it to go on alone.
struct Posted {
    open: Arc<Open>,
    number: Option<u64>,
}

impl AsyncEndpoint {
    /// Starts a collective now, in place if it has no `input`. Neither buffer may be a list.
    ///
    /// If the future is dropped the collective goes on, since the other members count on it.
    #[doc(hidden)]
    pub fn post_collective(
        &self,
        group: GroupId,
        what: (Collective, Element),
        input: Option<Buffer>,
        output: Buffer,
    ) -> Result<impl Future<Output = Result<()>> + Send + use<>> {
        let started = self.open.enter(|state| {
            // Starting one makes progress.
            state.changed = true;
            state.endpoint.post_on_buffers(group, what, input, output)
        });
        let number = started.map_err(|(error, _buffers)| error)?;
        Ok(Posted { open: self.open.clone(), number: Some(number) }.end(number))
    }
}

impl Posted {
    async fn end(mut self, number: u64) -> Result<()> {
        let ended = self.open.until(Event::Collective(number), |state| {
            let refusal = self.open.is_inherited().then(|| (Err(inherited::ERROR.into()), vec![]));
            refusal.or_else(|| state.endpoint.take_buffers(number))
        });
        let (status, _buffers) = ended.await;
        self.number = None;
        status
    }
}

impl Drop for Posted {
    fn drop(&mut self) {
        if let Some(number) = self.number.filter(|_| !self.open.is_inherited()) {
            self.open.enter(|state| state.forgotten.push(number));
        }
    }
}
