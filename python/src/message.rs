//! A peer, and what a receive gives.

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use selvedge::PeerId;

/// Another endpoint, as one endpoint knows it.
#[pyclass(frozen, eq, hash, from_py_object, module = "selvedge")]
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Peer(pub PeerId);

#[pymethods]
impl Peer {
    fn __repr__(&self) -> String {
        format!("<Peer {}>", self.0.index())
    }
}

/// A message that has been received.
#[pyclass(frozen, get_all, module = "selvedge")]
pub struct Message {
    /// Its sender, which can be replied to.
    pub peer: Peer,
    pub tag: u64,
    /// Its length in bytes.
    pub size: usize,
    /// Its bytes. They are empty after `receive_into`, whose buffer has them.
    pub data: Py<PyBytes>,
}

#[pymethods]
impl Message {
    fn __repr__(&self) -> String {
        format!("<Message of {} bytes from {}, tag {}>", self.size, self.peer.__repr__(), self.tag)
    }
}
