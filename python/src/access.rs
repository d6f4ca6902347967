//! Regions, and the lists of ranges and pages that reads and writes take.

use std::sync::{Arc, Mutex};

use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};
use selvedge::{Buffer, Key, Range, RegionId, Registration, Rights};

use crate::detached::{Detached, detach, lock};
use crate::element::type_name;
use crate::error::Fault;
use crate::handle::Handle;
use crate::loan::{Loan, Tensors, Use};

/// A buffer that peers can reach. It stays open until `close`, or until its endpoint closes.
#[pyclass(frozen, module = "selvedge")]
pub struct Region {
    handle: Detached<Arc<Handle>>,
    id: Mutex<Option<RegionId>>,
    /// What peers name it by. Whoever has the key and a connection can reach the region.
    #[pyo3(get)]
    key: u64,
    /// Its length in bytes.
    #[pyo3(get)]
    size: usize,
}

impl Region {
    pub fn open(handle: &Arc<Handle>, buffer: &Bound<'_, PyAny>, writable: bool) -> PyResult<Self> {
        let (purpose, rights) =
            if writable { (Use::Write, Rights::all()) } else { (Use::Read, Rights::READ) };
        let loan = Loan::new(buffer, purpose, Tensors::Held)?;
        let (size, how) = (loan.len(), Registration::new(rights));
        let (id, Key(key)) =
            handle.with(buffer.py(), |it| Ok(it.with(|it| it.register(loan.whole(), how))?))?;
        Ok(Self { handle: handle.clone().into(), id: Some(id).into(), key, size })
    }
}

#[pymethods]
impl Region {
    /// Once this returns, no peer touches the buffer again.
    fn close(&self, py: Python<'_>) -> Result<(), Fault> {
        detach(py, || {
            let Ok(endpoint) = self.handle.get() else { return Ok(()) };
            let mut id = lock(&self.id);
            id.map(|id| endpoint.with(|it| it.remove_region(id))).transpose()?;
            *id = None;
            Ok(())
        })
    }

    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    #[pyo3(signature = (*_details))]
    fn __exit__(&self, py: Python<'_>, _details: &Bound<'_, PyTuple>) -> Result<(), Fault> {
        self.close(py)
    }
}

/// Reads triples of a key, an offset and a length.
pub fn ranges(triples: &Bound<'_, PyAny>) -> PyResult<Vec<Range>> {
    let range = |triple: PyResult<Bound<'_, PyAny>>| {
        let [key, address, len] = triple?.extract()?;
        Ok(Range { key: Key(key), address, len })
    };
    triples.try_iter()?.map(range).collect()
}

/// A region's key, the bytes in a page, the numbers of pages in the region, and those in the buffer.
#[derive(FromPyObject)]
pub struct Pages<'py>(u64, usize, Bound<'py, PyAny>, Option<Bound<'py, PyAny>>);

impl Pages<'_> {
    /// The remote ranges, and the local bytes that go with them.
    pub fn lay_out(
        &self,
        buffer: &Bound<'_, PyAny>,
        purpose: Use,
        tensors: Tensors,
    ) -> PyResult<(Vec<Range>, Buffer)> {
        let &Self(key, size, ref remote, ref local) = self;
        if size == 0 {
            return Err(Fault::usage("a page has at least one byte").into());
        }
        let range = |page: u64| {
            // One that does not fit is out of the region's bounds, and is refused as such.
            Range { key: Key(key), address: page.saturating_mul(size as u64), len: size as u64 }
        };
        let ranges = Vec::from_iter(numbers(remote)?.into_iter().map(range));
        let local = local.as_ref().map(numbers).transpose()?;
        let loan = Loan::new(buffer, purpose, tensors)?;
        let pages = |first: u64, count: usize| {
            let start = usize::try_from(first).ok().and_then(|first| first.checked_mul(size));
            let end = start.and_then(|start| start.checked_add(count.checked_mul(size)?));
            start.zip(end).and_then(|(start, end)| loan.piece(start..end)).ok_or_else(|| {
                let (last, len) = (first.saturating_add(count as u64 - 1), loan.len());
                Fault::usage(format_args!(
                    "the buffer has {len} bytes, and so no page {last} of {size} bytes"
                ))
            })
        };
        let bytes = match local {
            Some(local) if local.len() != ranges.len() => {
                let (here, there) = (local.len(), ranges.len());
                let why = format_args!("there are {here} local pages for {there} remote ones");
                return Err(Fault::usage(why).into());
            }
            Some(local) if !local.is_empty() => {
                let runs = local.chunk_by(|&page, &next| page.checked_add(1) == Some(next));
                runs.map(|run| pages(run[0], run.len())).collect::<Result<Vec<_>, _>>()?.into()
            }
            _ => pages(0, ranges.len())?,
        };
        Ok((ranges, bytes))
    }
}

/// The integers of any iterable. Those of an array of `int64` are read without making objects.
fn numbers(list: &Bound<'_, PyAny>) -> PyResult<Vec<u64>> {
    let loan = (!list.is_instance_of::<PyList>()).then(|| Loan::brief(list).ok());
    let numbers: Vec<i64> = match loan.flatten() {
        Some(loan) if type_name(list, &loan)? == "int64" => {
            loan.to_vec().as_chunks().0.iter().map(|&bytes| i64::from_ne_bytes(bytes)).collect()
        }
        _ => list.try_iter()?.map(|number| number?.extract()).collect::<PyResult<_>>()?,
    };
    let positive = |number: i64| {
        number.try_into().map_err(|_| Fault::usage(format_args!("there is no page {number}")))
    };
    Ok(numbers.into_iter().map(positive).collect::<Result<_, _>>()?)
}
