//! The type of an array's elements, as a reduction needs it.

use pyo3::intern;
use pyo3::prelude::*;
use selvedge::{Element, ReduceOp, Reduction};

use crate::error::Fault;
use crate::loan::Loan;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Real(Element),
    /// Pairs of this.
    Complex(Element),
    Bool,
}

/// Names as NumPy and PyTorch have them.
const KINDS: [(&str, Kind); 16] = {
    use Element::*;
    use Kind::*;
    [
        ("float32", Real(F32)),
        ("float64", Real(F64)),
        ("bfloat16", Real(Bf16)),
        ("float16", Real(F16)),
        ("int64", Real(I64)),
        ("int32", Real(I32)),
        ("int16", Real(I16)),
        ("int8", Real(I8)),
        ("uint64", Real(U64)),
        ("uint32", Real(U32)),
        ("uint16", Real(U16)),
        ("uint8", Real(U8)),
        ("complex128", Complex(F64)),
        ("complex64", Complex(F32)),
        ("complex32", Complex(F16)),
        ("bool", Bool),
    ]
};

const OPS: [(&str, ReduceOp); 7] = [
    ("sum", ReduceOp::Sum),
    ("product", ReduceOp::Product),
    ("min", ReduceOp::Min),
    ("max", ReduceOp::Max),
    ("and", ReduceOp::BitAnd),
    ("or", ReduceOp::BitOr),
    ("xor", ReduceOp::BitXor),
];

/// The name of the type of `object`'s elements.
pub fn type_name(object: &Bound<'_, PyAny>, loan: &Loan) -> PyResult<String> {
    let Some((format, size)) = loan.format() else {
        let dtype = object.getattr(intern!(object.py(), "dtype"))?.str()?;
        return Ok(dtype.to_str()?.trim_start_matches("torch.").into());
    };
    let own_order = if cfg!(target_endian = "little") { '<' } else { '>' };
    let family = match format.trim_start_matches(['@', '=', own_order]) {
        "b" | "h" | "i" | "l" | "q" | "n" => "int",
        "B" | "H" | "I" | "L" | "Q" | "N" => "uint",
        "e" | "f" | "d" => "float",
        "Zf" | "Zd" | "F" | "D" => "complex",
        "?" => return Ok("bool".into()),
        _ => return Ok(format!("the format `{format}`")),
    };
    Ok(format!("{family}{}", 8 * size))
}

/// How the library carries out `op` on elements of the named type.
pub fn reduction(op: &str, name: &str) -> Result<(ReduceOp, Element), Fault> {
    let Some(&(_, known)) = OPS.iter().find(|it| it.0 == op) else {
        let all = OPS.map(|it| it.0).join(", ");
        return Err(Fault::usage(format_args!("there is no reduction `{op}`: choose from {all}")));
    };
    let found = match (known, KINDS.iter().find(|it| it.0 == name).map(|it| it.1)) {
        (op, Some(Kind::Real(element))) => Some((op, element)),
        (ReduceOp::Sum, Some(Kind::Complex(part))) => Some((ReduceOp::Sum, part)),
        // A sum of truths must stay one.
        (ReduceOp::Sum, Some(Kind::Bool)) => Some((ReduceOp::LogicalOr, Element::U8)),
        (op, Some(Kind::Bool)) => Some((op, Element::U8)),
        _ => None,
    };
    found
        .filter(|&(op, element)| Reduction { op, element }.is_supported())
        .ok_or_else(|| Fault::usage(format_args!("`{op}` is not defined for elements of {name}")))
}
