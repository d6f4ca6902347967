//! Finding the bytes of a PyTorch tensor, which has no buffer protocol. Nothing here imports
//! PyTorch, and a program that has a tensor has done so already.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::error::Fault;

/// Bytes that lie within `storage`.
pub struct Tensor {
    pub address: usize,
    pub len: usize,
    pub storage: Py<PyAny>,
}

/// `torch.Tensor` and `torch.strided`.
static TORCH: PyOnceLock<[Py<PyAny>; 2]> = PyOnceLock::new();

fn torch(py: Python<'_>) -> Option<&[Py<PyAny>; 2]> {
    let find = || {
        let torch = py.import("sys")?.getattr("modules")?.get_item("torch")?;
        PyResult::Ok([torch.getattr("Tensor")?.unbind(), torch.getattr("strided")?.unbind()])
    };
    TORCH.get_or_try_init(py, find).ok()
}

fn is_tensor(object: &Bound<'_, PyAny>) -> PyResult<bool> {
    torch(object.py()).map_or(Ok(false), |[class, _]| object.is_instance(class.bind(object.py())))
}

/// Where a tensor's values are, or None if `object` is no tensor.
pub fn locate(object: &Bound<'_, PyAny>, not_contiguous: &str) -> PyResult<Option<Tensor>> {
    let py = object.py();
    let (true, Some([_, strided])) = (is_tensor(object)?, torch(py)) else { return Ok(None) };
    let holds = |method| object.call_method0(method)?.is_truthy();
    let number =
        |object: &Bound<'_, PyAny>, method| object.call_method0(method)?.extract::<usize>();
    let refuse = |why: &str| Err(Fault::usage(why).into());

    if !object.getattr(intern!(py, "is_cpu"))?.is_truthy()? {
        let device = object.getattr("device")?;
        return refuse(&format!("the tensor is on the device `{device}`: move it to the CPU"));
    } else if !object.getattr(intern!(py, "layout"))?.is(strided) {
        return refuse("the tensor is not dense: pass `tensor.to_dense()`");
    } else if !holds(intern!(py, "is_contiguous"))? {
        return refuse(not_contiguous);
    } else if holds(intern!(py, "is_conj"))? || holds(intern!(py, "is_neg"))? {
        return refuse(
            "the tensor is a conjugate or negative view, so its memory differs from its values: \
             pass `tensor.resolve_conj().resolve_neg()`",
        );
    }
    let address = number(object, intern!(py, "data_ptr"))?;
    let len: usize = object.getattr(intern!(py, "nbytes"))?.extract()?;
    let storage = object.call_method0(intern!(py, "untyped_storage"))?;
    // A tensor that only wraps others has no address, and a storage can shrink under its tensor.
    let start = number(&storage, intern!(py, "data_ptr")).unwrap_or(0);
    let end = start.saturating_add(number(&storage, intern!(py, "nbytes"))?);
    if len > 0 && (start == 0 || address < start || address.saturating_add(len) > end) {
        return refuse("the tensor has no memory of its own: pass a plain tensor with its values");
    }
    Ok(Some(Tensor { address, len, storage: storage.unbind() }))
}

/// What keeps a storage's memory from moving, for as long as it lives.
pub fn hold(py: Python<'_>, storage: Py<PyAny>) -> PyResult<Py<PyAny>> {
    static HOLD: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    Ok(HOLD.import(py, "selvedge._tensors", "hold")?.call1((storage,))?.unbind())
}
