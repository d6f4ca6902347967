//! Shareable memory, behind the buffer protocol.

use std::ffi::c_int;

use pyo3::ffi;
use pyo3::prelude::*;

use crate::error::Fault;

/// `size` zeroed bytes that peers of the same user on this host map, and then reach with no system
/// call. It is a writable buffer, so `numpy.frombuffer` and `torch.frombuffer` make arrays of it.
#[pyclass(frozen, weakref, module = "selvedge")]
pub struct Memory(selvedge::Memory);

#[pymethods]
impl Memory {
    #[new]
    fn new(size: isize) -> Result<Self, Fault> {
        let len = size.try_into().map_err(|_| Fault::usage("a size cannot be negative"))?;
        Ok(Self(selvedge::Memory::shareable(len)?))
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }

    fn __repr__(&self) -> String {
        format!("Memory({})", self.0.len())
    }

    /// # Safety
    /// `view` must be as the buffer protocol passes it.
    unsafe fn __getbuffer__(
        this: Bound<'_, Self>,
        view: *mut ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        let memory = &this.get().0;
        let start = std::ptr::with_exposed_provenance_mut(memory.address() as usize);
        // SAFETY: the view takes a reference to this object, which keeps the memory mapped.
        match unsafe {
            ffi::PyBuffer_FillInfo(view, this.as_ptr(), start, memory.len() as _, 0, flags)
        } {
            0 => Ok(()),
            _ => Err(PyErr::fetch(this.py())),
        }
    }
}
