//! The bytes of a Python object, lent to the library without a copy.
//!
//! A loan keeps its object alive for as long as any buffer made of it exists. The library drops
//! buffers on any thread and under its own locks, where the interpreter cannot be entered. So a loan
//! that ends joins a list, and the next call from Python releases it.

use std::ffi::CStr;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use pyo3::exceptions::PyTypeError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};
use selvedge::Buffer;
use selvedge_linux::os::Global;

use crate::error::Fault;
use crate::tensor::{self, Tensor};

const NOT_CONTIGUOUS: &str = "the buffer is not contiguous in C order: pass a contiguous copy, \
     such as `numpy.ascontiguousarray(array)` or `tensor.contiguous()`";

/// What an operation does with the bytes.
#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    Read,
    Write,
}

/// Who sees to it that a tensor's memory does not move during a loan.
#[derive(Clone, Copy)]
pub enum Tensors {
    Held,
    /// The caller, as with any backend of `torch.distributed`, whose users resize tensors later.
    Trusted,
}

/// What keeps the bytes in place.
enum Keeper {
    View(Box<ffi::Py_buffer>),
    Storage(Py<PyAny>),
}

// SAFETY: a view is only read after it is filled, until an attached thread releases it.
unsafe impl Send for Keeper {}
// SAFETY: as above.
unsafe impl Sync for Keeper {}

static RETURNED: Global<Vec<Keeper>> = Global::new(Vec::new());
static HAS_RETURNED: AtomicBool = AtomicBool::new(false);

/// Lets go of the objects whose loans have ended. That may run any Python code.
pub fn release_returned(py: Python<'_>) {
    if HAS_RETURNED.swap(false, Ordering::Acquire) {
        for keeper in RETURNED.with(std::mem::take) {
            match keeper {
                // SAFETY: this thread is attached, and the view was filled and is released once.
                Keeper::View(mut view) => unsafe { ffi::PyBuffer_Release(&mut *view) },
                Keeper::Storage(storage) => storage.drop_ref(py),
            }
        }
    }
}

pub struct Loan {
    /// Its provenance is exposed.
    address: usize,
    len: usize,
    purpose: Use,
    keeper: Option<Keeper>,
}

impl Loan {
    /// Borrows the bytes of a buffer or a CPU tensor, or says why they cannot be used in place.
    /// The loan must end before Python runs again.
    pub fn brief(object: &Bound<'_, PyAny>) -> PyResult<Arc<Self>> {
        Self::new(object, Use::Read, Tensors::Trusted)
    }

    /// The same, for any length of time.
    pub fn new(object: &Bound<'_, PyAny>, purpose: Use, tensors: Tensors) -> PyResult<Arc<Self>> {
        // SAFETY: the object is alive, and this thread is attached.
        if unsafe { ffi::PyObject_CheckBuffer(object.as_ptr()) } != 0 {
            return Self::of_buffer(object, purpose);
        }
        let Some(Tensor { address, len, storage }) = tensor::locate(object, NOT_CONTIGUOUS)? else {
            return Err(refusal(object)?);
        };
        let storage = match tensors {
            Tensors::Held if len > 0 => tensor::hold(object.py(), storage)?,
            _ => storage,
        };
        Ok(Arc::new(Self { address, len, purpose, keeper: Some(Keeper::Storage(storage)) }))
    }

    fn of_buffer(object: &Bound<'_, PyAny>, purpose: Use) -> PyResult<Arc<Self>> {
        let mut view = Box::new(ffi::Py_buffer::new());
        // SAFETY: as above, and the view stays in its box until it is released.
        let is_contiguous = unsafe {
            if ffi::PyObject_GetBuffer(object.as_ptr(), &mut *view, ffi::PyBUF_FULL_RO) != 0 {
                return Err(PyErr::fetch(object.py()));
            }
            ffi::PyBuffer_IsContiguous(&*view, b'C' as _) != 0
        };
        let (address, len) = (view.buf.expose_provenance(), view.len as usize);
        let is_read_only = view.readonly != 0;
        let this = Self { address, len, purpose, keeper: Some(Keeper::View(view)) };
        // The names of a structure's fields stand between colons.
        let has_objects = |format: &str| format.split(':').step_by(2).any(|it| it.contains('O'));
        let why = if !is_contiguous {
            NOT_CONTIGUOUS
        } else if is_read_only && purpose == Use::Write {
            "the buffer is read-only, and this call writes it: pass a bytearray or a writable array"
        } else if this.format().is_some_and(|(format, _)| has_objects(format)) {
            "the buffer holds Python objects, which mean nothing in another process: pickle them"
        } else {
            return Ok(Arc::new(this));
        };
        drop(this);
        release_returned(object.py());
        Err(Fault::usage(why).into())
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// The `struct` format and the size of its elements, unless it is a tensor.
    pub fn format(&self) -> Option<(&str, usize)> {
        let Some(Keeper::View(view)) = &self.keeper else { return None };
        // SAFETY: a view's format is null or a C string, which lives until its release.
        let format = NonNull::new(view.format).map(|it| unsafe { CStr::from_ptr(it.as_ptr()) });
        Some((format.map_or("B", |it| it.to_str().unwrap_or("O")), view.itemsize as usize))
    }

    /// A copy of its bytes.
    pub fn to_vec(self: Arc<Self>) -> Vec<u8> {
        Piece { range: 0..self.len, loan: self }.as_ref().to_vec()
    }

    pub fn whole(self: Arc<Self>) -> Buffer {
        self.piece(0..self.len).expect("it is within itself")
    }

    /// Some of its bytes, if it has them.
    pub fn piece(self: &Arc<Self>, range: Range<usize>) -> Option<Buffer> {
        (range.start <= range.end && range.end <= self.len).then_some(())?;
        let piece = Piece { loan: self.clone(), range };
        Some(match self.purpose {
            Use::Read => Buffer::from_owner(piece),
            Use::Write => Buffer::from_mut_owner(piece),
        })
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        RETURNED.with(|returned| returned.extend(self.keeper.take()));
        HAS_RETURNED.store(true, Ordering::Release);
    }
}

/// One object's bytes, or those of a list or a tuple of objects, end to end.
pub fn borrow(object: &Bound<'_, PyAny>, purpose: Use, tensors: Tensors) -> PyResult<Buffer> {
    let one = |object: &Bound<'_, PyAny>| Ok(Loan::new(object, purpose, tensors)?.whole());
    if !object.is_instance_of::<PyList>() && !object.is_instance_of::<PyTuple>() {
        return one(object);
    }
    let parts: PyResult<Vec<_>> = object.try_iter()?.map(|part| one(&part?)).collect();
    Ok(parts.inspect_err(|_| release_returned(object.py()))?.into())
}

fn refusal(object: &Bound<'_, PyAny>) -> PyResult<PyErr> {
    let name = object.get_type().name()?;
    Ok(match object.hasattr("__cuda_array_interface__")? {
        true => Fault::usage(format_args!("this {name} is on a GPU: copy it to the CPU")).into(),
        false => PyTypeError::new_err(format!(
            "expected bytes, a NumPy array, a CPU tensor or another buffer, not {name}"
        )),
    })
}

/// A range within a loan. The library asks for its slice only to learn where it is, and from then
/// on moves the bytes as it does those of `Memory`, which others may write at any time.
struct Piece {
    loan: Arc<Loan>,
    range: Range<usize>,
}

impl Piece {
    fn bytes(&self) -> *mut [u8] {
        let start = std::ptr::with_exposed_provenance_mut(self.loan.address + self.range.start);
        // An empty object may have no address.
        let start = NonNull::new(start).unwrap_or(NonNull::dangling());
        std::ptr::slice_from_raw_parts_mut(start.as_ptr(), self.range.len())
    }
}

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the range is within the loan, whose keeper holds the bytes in place.
        unsafe { &*self.bytes() }
    }
}

impl AsMut<[u8]> for Piece {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above. Only a loan for writing gets here, and its object is writable.
        unsafe { &mut *self.bytes() }
    }
}
