//! libfabric's objects. Each starts with its C structure and lives in an `Arc`, of which C holds
//! one count. Whatever is opened on it or bound to it holds another, so it is busy until then.
//!
//! An object's cells are used only inside its domain's [`Engine`](crate::engine::Engine).

pub mod address_vector;
pub mod completion_queue;
pub mod counter;
pub mod domain;
pub mod endpoint;
pub mod event_queue;
pub mod fabric;
pub mod opened;
pub mod region;

use std::cell::RefCell;
use std::ffi::c_int;
use std::ptr;
use std::sync::Arc;

use crate::abi::*;
use crate::errno::{Required, Result, ensure, status};
use crate::origin::Origin;

/// Where a call stores the object that it opens.
pub type Out<'a> = Option<&'a mut Ptr<fid>>;

/// Implements [`Object`] for a `#[repr(C)]` structure whose first field starts with a `fid`.
macro_rules! object {
    ($type:ident, $class:expr, { $($slots:tt)* }) => {
        const _: () = {
            static OPS: fi_ops = table!(fi_ops { close: $crate::objects::close::<$type>, $($slots)* });
            assert!(std::mem::offset_of!($type, c.fid) == 0);
            // SAFETY: the `fid` is first, as just checked, and the table is this type's alone.
            unsafe impl $crate::objects::Object for $type {
                const CLASS: usize = $class;

                fn operations() -> Ptr<fi_ops> {
                    Ptr::to(&OPS)
                }
            }
            // SAFETY: see the rule for cells at the top of `objects`.
            unsafe impl Send for $type {}
            // SAFETY: as above.
            unsafe impl Sync for $type {}
        };
    };
}
pub(crate) use object;

/// What closing an object does, once nothing refers to it.
pub trait Close {
    fn origin(&self) -> Origin;

    fn close(&self) -> Result {
        Ok(())
    }
}

/// # Safety
/// The type starts with a `fid`, and no other type has its table. Values are made only by
/// [`open`](Self::open).
pub unsafe trait Object: Close + Sized {
    const CLASS: usize;

    fn operations() -> Ptr<fi_ops>;

    /// Gives C the object that `make` builds round the `fid` that it is handed.
    fn open(out: Out<'_>, context: usize, make: impl FnOnce(fid) -> Result<Self>) -> c_int {
        status(|| {
            let out = out.required()?;
            let object = make(fid { fclass: Self::CLASS, context, ops: Self::operations() })?;
            *out = Ptr::from_context(Arc::into_raw(Arc::new(object)).expose_provenance());
            if opened::is_reported(Self::CLASS) {
                opened::add(Self::CLASS, *out);
            }
            Ok(())
        })
    }

    /// The object, unless it is null, of another class or another provider's.
    fn of<'a>(fid: Ptr<fid>) -> Option<&'a Self> {
        (fid.get()?.ops.raw() == Self::operations().raw()).then(|| fid.cast().get())?
    }

    fn fid(&self) -> Ptr<fid> {
        Ptr::to(self).cast()
    }

    /// Keeps the object from being closed.
    fn share(&self) -> Arc<Self> {
        // A reference gives no right to write to the count, which lies in front of the object.
        let whole = ptr::with_exposed_provenance(ptr::from_ref(self).addr());
        // SAFETY: it came from `Arc::into_raw` in `open`, and C still holds that count.
        unsafe {
            Arc::increment_strong_count(whole);
            Arc::from_raw(whole)
        }
    }
}

pub extern "C" fn close<T: Object>(fid: Ptr<fid>) -> c_int {
    status(|| {
        let object = T::of(fid).required()?.share();
        if object.origin().is_inherited() {
            return Ok(());
        }
        ensure(Arc::strong_count(&object) == 2, FI_EBUSY)?;
        object.close()?;
        if opened::is_reported(T::CLASS) {
            opened::remove(fid);
        }
        // SAFETY: this is the count that `open` gave to C, which gives it up by closing.
        unsafe { Arc::decrement_strong_count(Arc::as_ptr(&object)) };
        Ok(())
    })
}

/// Reads a cell on the data path, without the stores that counting a borrow takes.
#[inline(always)]
pub fn inspect<T, U>(cell: &RefCell<T>, look: impl FnOnce(&T) -> Option<U>) -> Option<U> {
    // SAFETY: the reference ends with `look`, and no caller changes the cell there.
    look(unsafe { cell.try_borrow_unguarded() }.ok()?)
}

/// Gives the caller as much of `bytes` as it has room for, and the size of the whole.
fn copy_out(bytes: &[u8], to: Ptr<u8>, len: Option<&mut usize>) -> Result<bool> {
    let room = std::mem::replace(len.required()?, bytes.len());
    ensure(room == 0 || !to.is_null(), FI_EINVAL)?;
    to.set_all(&bytes[..bytes.len().min(room)]);
    Ok(room >= bytes.len())
}
