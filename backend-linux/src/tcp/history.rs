//! Connections that this side has given up, and that the peer may still take for open.
//!
//! A dial names them in its parameters. The peer then reads them to their end before it admits
//! the new one, so that no frame overtakes an older one.

use std::collections::VecDeque;

use selvedge_core::Address;
use selvedge_core::link::handshake::{PARAMETER_BYTES, Parameters};
use selvedge_core::transport::PortId;

use super::link::Ends;

const REMEMBERED: usize = 4096;

/// Newest first.
#[derive(Default)]
pub(super) struct History(VecDeque<Ends>);

impl History {
    pub(super) fn record(&mut self, ends: Ends) {
        self.0.truncate(REMEMBERED - 1);
        self.0.push_front(ends);
    }

    /// The numbers of the last connections from `port` to `address`, padded with zeroes.
    pub(super) fn parameters(&self, port: PortId, address: &Address) -> Parameters {
        let mut parameters = [0; PARAMETER_BYTES];
        let past = self.0.iter().filter(|ends| ends.may_be(port, address));
        for (word, ends) in parameters.as_chunks_mut().0.iter_mut().zip(past) {
            *word = ends.connection.to_le_bytes();
        }
        parameters
    }

    /// Whether a peer's `parameters` say that it has given up `connection`.
    pub(super) fn names(parameters: &Parameters, connection: u32) -> bool {
        connection != 0 && parameters.as_chunks().0.contains(&connection.to_le_bytes())
    }
}
