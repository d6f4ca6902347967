//! The fabrics and domains that are open, oldest first, for `fi_getinfo` to report.

use selvedge_linux::os::Global;

use crate::abi::*;
use crate::origin::Origin;

static OPENED: Global<Vec<(usize, Origin, usize)>> = Global::new(Vec::new());

pub(super) fn is_reported(class: usize) -> bool {
    class == FI_CLASS_FABRIC || class == FI_CLASS_DOMAIN
}

pub(super) fn add(class: usize, object: Ptr<fid>) {
    OPENED.with(|opened| opened.push((class, Origin::here(), object.raw().expose_provenance())));
}

pub(super) fn remove(object: Ptr<fid>) {
    OPENED.with(|opened| {
        opened.retain(|&(.., address)| address != object.raw().addr());
        // The library is unloaded at exit, which would strand the allocation.
        opened.shrink_to_fit();
    });
}

/// The object that a hint names if it is one of them, or with no hint the oldest or null.
pub fn find(class: usize, hint: Ptr<fid>) -> Option<Ptr<fid>> {
    let opened = OPENED.with(|opened| opened.clone());
    let mut found =
        opened.iter().filter(|it| it.0 == class).map(|it| (it.1, Ptr::from_context(it.2)));
    match hint.is_null() {
        true => Some(found.find(|(origin, _)| !origin.is_inherited()).map_or(hint, |it| it.1)),
        false => found.any(|(_, object)| object.raw() == hint.raw()).then_some(hint),
    }
}
