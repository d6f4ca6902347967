//! Address vectors. An `fi_addr_t` is an index under both types, and is its peer's context.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ffi::{CStr, CString, c_char, c_int};
use std::net::IpAddr;
use std::sync::Arc;

use selvedge::address::Form;
use selvedge::{Address, AddressTableId, PeerId};

use super::domain::Domain;
use super::{Close, Object, Out, copy_out, inspect, object};
use crate::abi::*;
use crate::engine::Entered;
use crate::errno::{Errno, Required, Result, counted, ensure, only, status};
use crate::origin::Origin;

#[repr(C)]
pub struct AddressVector {
    c: fid_av,
    pub domain: Arc<Domain>,
    pub id: AddressTableId,
    entries: RefCell<Vec<Entry>>,
    free: RefCell<BTreeSet<usize>>,
}

/// The peer of a removed entry, which the engine refuses.
const REMOVED: PeerId = PeerId::from_bits(u64::MAX - 1);

struct Entry {
    peer: PeerId,
    /// An address inserted again keeps its index, until it has been removed as often.
    insertions: usize,
}

object!(AddressVector, FI_CLASS_AV, {});

static OPS: fi_ops_av = table!(fi_ops_av { insert, insertsvc, insertsym, remove, lookup, straddr });

impl Close for AddressVector {
    fn origin(&self) -> Origin {
        self.domain.engine.origin
    }

    fn close(&self) -> Result {
        Ok(self.domain.engine.control()?.close_address_table(self.id)?)
    }
}

pub extern "C" fn open(
    domain: &Domain,
    attr: Option<&mut fi_av_attr>,
    out: Out<'_>,
    context: usize,
) -> c_int {
    AddressVector::open(out, context, |fid| {
        let attr = attr.required()?;
        only(attr.flags, FI_SYMMETRIC)?;
        ensure(attr.name.is_null(), FI_ENOSYS)?;
        ensure((0..=FI_AV_TABLE).contains(&attr.r#type), FI_EINVAL)?;
        if attr.r#type == 0 {
            attr.r#type = FI_AV_TABLE;
        }
        Ok(AddressVector {
            c: fid_av { fid, ops: Ptr::to(&OPS) },
            id: domain.engine.control()?.open_address_table()?,
            domain: domain.share(),
            entries: RefCell::default(),
            free: RefCell::default(),
        })
    })
}

impl AddressVector {
    /// The peer at an index. Call it inside the engine.
    #[inline(always)]
    pub fn peer(&self, address: u64) -> Option<PeerId> {
        inspect(&self.entries, |entries| Some(entries.get(usize::try_from(address).ok()?)?.peer))
    }

    fn add(&self, engine: &mut Entered<'_>, address: &Address) -> Result<u64> {
        let nowhere = matches!(address.form(), Form::Socket(at) if at.port() == 0);
        ensure(!nowhere, FI_EADDRNOTAVAIL)?;
        let peer = engine.add_peer(self.id, address)?;
        let mut entries = self.entries.borrow_mut();
        let index = match engine.peer_context(peer)? {
            FI_ADDR_NOTAVAIL => self.free.borrow_mut().pop_first().unwrap_or(entries.len()),
            known => known as usize,
        };
        match entries.get_mut(index) {
            Some(entry) => *entry = Entry { peer, insertions: entry.insertions + 1 },
            None => entries.push(Entry { peer, insertions: 1 }),
        }
        engine.set_peer_context(peer, index as u64)?;
        Ok(index as u64)
    }

    /// Returns how many went in. With `FI_SYNC_ERR`, `errors` says why the others did not.
    fn insert_all(
        &self,
        addresses: impl Iterator<Item = Result<Address>>,
        out: Ptr<u64>,
        flags: u64,
        errors: Ptr<c_int>,
    ) -> c_int {
        counted(|| {
            only(flags, FI_MORE | FI_SYNC_ERR)?;
            let errors = if flags & FI_SYNC_ERR != 0 { errors } else { Ptr::default() };
            let mut inserted = 0;
            for (at, address) in addresses.enumerate() {
                let added = address
                    .and_then(|address| self.add(&mut self.domain.engine.control()?, &address));
                out.at(at).set(added.unwrap_or(FI_ADDR_NOTAVAIL));
                errors.at(at).set(added.map_or_else(|Errno(number)| number, |_| 0));
                inserted += usize::from(added.is_ok());
            }
            Ok(inserted)
        }) as c_int
    }
}

extern "C" fn insert(
    av: &AddressVector,
    addresses: Ptr<u8>,
    count: usize,
    out: Ptr<u64>,
    flags: u64,
    errors: Ptr<c_int>,
) -> c_int {
    if addresses.is_null() && count > 0 {
        return -FI_EINVAL;
    }
    let format = av.domain.format;
    let addresses = (0..count).map(|at| format.decode(addresses.at(at * format.len())));
    av.insert_all(addresses, out, flags, errors)
}

extern "C" fn insertsvc(
    av: &AddressVector,
    node: Ptr<c_char>,
    service: Ptr<c_char>,
    out: Ptr<u64>,
    flags: u64,
    errors: Ptr<c_int>,
) -> c_int {
    insertsym(av, node, 1, service, 1, out, flags, errors)
}

extern "C" fn insertsym(
    av: &AddressVector,
    node: Ptr<c_char>,
    nodes: usize,
    service: Ptr<c_char>,
    services: usize,
    out: Ptr<u64>,
    flags: u64,
    errors: Ptr<c_int>,
) -> c_int {
    let Some(node) = node.text() else { return -FI_EINVAL };
    let pairs = (0..nodes).flat_map(|node| (0..services).map(move |service| (node, service)));
    let addresses = pairs.map(|(nth_node, nth_service)| {
        let node = count_on(node, nth_node).required()?;
        let service = service.text().map(|first| count_on(first, nth_service).required());
        av.domain.format.resolve(Some(&node), service.transpose()?.as_deref(), 0)
    });
    av.insert_all(addresses, out, flags, errors)
}

/// The IP address, or the name that ends in a number, that comes `steps` after `first`.
fn count_on(first: &CStr, steps: usize) -> Option<CString> {
    let text = first.to_str().ok()?;
    let next = match text.parse() {
        _ if steps == 0 => text.to_owned(),
        Ok(IpAddr::V4(ip)) => {
            IpAddr::V4(ip.to_bits().checked_add(steps.try_into().ok()?)?.into()).to_string()
        }
        Ok(IpAddr::V6(ip)) => {
            IpAddr::V6(ip.to_bits().checked_add(steps as u128)?.into()).to_string()
        }
        Err(_) => {
            let (stem, digits) =
                text.split_at(text.trim_end_matches(|c: char| c.is_ascii_digit()).len());
            let (number, width) = (digits.parse::<usize>().ok()?.checked_add(steps)?, digits.len());
            format!("{stem}{number:0width$}")
        }
    };
    CString::new(next).ok()
}

/// Removes every address that is there, and fails if any was not.
extern "C" fn remove(av: &AddressVector, addresses: Ptr<u64>, count: usize, flags: u64) -> c_int {
    status(|| {
        only(flags, 0)?;
        let mut engine = av.domain.engine.control()?;
        let mut entries = av.entries.borrow_mut();
        let mut all_known = true;
        for &address in addresses.slice(count).required()? {
            let index = usize::try_from(address).unwrap_or(usize::MAX);
            let Some(entry) = entries.get_mut(index).filter(|entry| entry.insertions > 0) else {
                all_known = false;
                continue;
            };
            entry.insertions -= 1;
            if entry.insertions == 0 {
                engine.forget_peer(std::mem::replace(&mut entry.peer, REMOVED))?;
                av.free.borrow_mut().insert(index);
            }
        }
        ensure(all_known, FI_EINVAL)
    })
}

extern "C" fn lookup(
    av: &AddressVector,
    address: u64,
    to: Ptr<u8>,
    len: Option<&mut usize>,
) -> c_int {
    status(|| {
        let engine = av.domain.engine.control()?;
        let address = engine.peer_address(av.peer(address).required()?)?;
        copy_out(&av.domain.format.encode(&address), to, len).map(drop)
    })
}

extern "C" fn straddr(
    av: &AddressVector,
    address: Ptr<u8>,
    to: Ptr<c_char>,
    len: Option<&mut usize>,
) -> Ptr<c_char> {
    let Some(len) = len else { return Ptr::default() };
    let address = av.domain.format.decode(address);
    let text = address.map_or("(not an address)".into(), |address| address.to_string());
    to.set_text(text.as_bytes(), std::mem::replace(len, text.len() + 1));
    to
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn symmetric_names_count_on_from_the_first() {
        assert_eq!(count_on(c"127.0.0.255", 2).unwrap(), c"127.0.1.1");
        assert_eq!(count_on(c"::1", 15).unwrap(), c"::10");
        assert_eq!(count_on(c"node009", 1).unwrap(), c"node010");
        assert_eq!(count_on(c"node", 0).unwrap(), c"node");
        assert_eq!(count_on(c"node", 1), None);
    }
}
