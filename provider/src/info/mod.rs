//! `fi_getinfo`: reading the hints, and handing the answer over in memory that libfabric frees.

pub mod names;
pub mod offer;

use std::ffi::{c_char, c_int};
use std::mem::offset_of;
use std::sync::Once;

use selvedge::{Address, raw};
use selvedge_linux::report;

use self::names::Format;
use self::offer::Attributes;
use crate::abi::*;
use crate::errno::{Errno, Required, Result, ensure, status};
use crate::objects::opened;
use crate::{NAME, settings};

pub extern "C" fn getinfo(
    api: u32,
    node: Ptr<c_char>,
    service: Ptr<c_char>,
    flags: u64,
    hints: Option<&fi_info>,
    out: Option<&mut Ptr<fi_info>>,
) -> c_int {
    status(|| {
        let out = out.required()?;
        // Registration modes and error data meant something else before 1.5.
        ensure(api >= version(1, 5), FI_ENODATA)?;
        let hints = Attributes::read(hints, api);
        let names = [hints.domain.name, hints.fabric.name];
        ensure(names.into_iter().filter_map(Ptr::text).all(|name| name == NAME), FI_ENODATA)?;
        let places = Places::find(node, service, flags, &hints.info).ok_or(Errno(FI_ENODATA))?;
        let mut config = settings::read()?;
        config.limits = raw::fitted_limits(&config);
        let mut answer = offer::answer(&hints, api, places.format, &config).map_err(|hint| {
            log::debug!("fi_getinfo: the hint `{hint}` cannot be met");
            if hints.info.caps & FI_REMOTE_COMM != 0 && !offer::reaches_other_hosts(&config) {
                static TOLD: Once = Once::new();
                TOLD.call_once(|| report!("the program asks for FI_REMOTE_COMM, which shared memory alone cannot give: set FI_SELVEDGE_TRANSPORTS=shm,tcp"));
            }
            Errno(FI_ENODATA)
        })?;
        let open = |class, hint| opened::find(class, hint).ok_or(Errno(FI_ENODATA));
        answer.fabric.fabric = open(FI_CLASS_FABRIC, hints.fabric.fabric)?;
        answer.domain.domain = open(FI_CLASS_DOMAIN, hints.domain.domain)?;
        *out = hand_over(answer, &places)?;
        Ok(())
    })
}

impl Attributes {
    /// A copy of an `fi_info` and what it points to, with zeros for what is absent.
    pub fn read(info: Option<&fi_info>, api: u32) -> Self {
        let info = info.copied().unwrap_or_default();
        let domain_bytes = match api >= version(2, 0) {
            true => offset_of!(fi_domain_attr, max_cntr_value),
            false => offset_of!(fi_domain_attr, tclass),
        };
        Self {
            info,
            tx: info.tx_attr.get_start(offset_of!(fi_tx_attr, tclass)).unwrap_or_default(),
            rx: info.rx_attr.get().copied().unwrap_or_default(),
            ep: info.ep_attr.get().copied().unwrap_or_default(),
            domain: info.domain_attr.get_start(domain_bytes).unwrap_or_default(),
            fabric: info.fabric_attr.get().copied().unwrap_or_default(),
        }
    }
}

/// The addresses of an answer.
struct Places {
    format: Format,
    source: Address,
    destination: Option<Address>,
}

impl Places {
    fn find(node: Ptr<c_char>, service: Ptr<c_char>, flags: u64, hints: &fi_info) -> Option<Self> {
        let format = Format::of(hints)?;
        // `FI_SOCKADDR` leaves the family to the addresses.
        let other = (hints.addr_format == FI_SOCKADDR).then_some(Format::V6);
        let mut formats = [format].into_iter().chain(other);
        formats.find_map(|format| Self::find_in(format, node, service, flags, hints))
    }

    fn find_in(
        format: Format,
        node: Ptr<c_char>,
        service: Ptr<c_char>,
        flags: u64,
        hints: &fi_info,
    ) -> Option<Self> {
        let mut source = format.decode_given(hints.src_addr, hints.src_addrlen).ok()?;
        let mut destination = format.decode_given(hints.dest_addr, hints.dest_addrlen).ok()?;
        if !node.is_null() || !service.is_null() {
            let place = if flags & FI_SOURCE != 0 { &mut source } else { &mut destination };
            *place = Some(format.resolve(node.text(), service.text(), flags).ok()?);
        }
        Some(Self { format, source: source.unwrap_or(format.anywhere()), destination })
    }
}

fn hand_over(mut answer: Attributes, places: &Places) -> Result<Ptr<fi_info>> {
    let mut blocks = Vec::new();
    fn copy<T: Copy>(blocks: &mut Vec<Ptr<u8>>, values: &[T]) -> Ptr<T> {
        let block = Ptr::allocate(values);
        blocks.push(block.cast());
        block
    }
    let mut address = |address: &Address| {
        let bytes = places.format.encode(address);
        (copy(&mut blocks, &bytes), bytes.len())
    };
    let info = &mut answer.info;
    (info.src_addr, info.src_addrlen) = address(&places.source);
    (info.dest_addr, info.dest_addrlen) =
        places.destination.as_ref().map(address).unwrap_or_default();
    answer.domain.name = copy(&mut blocks, NAME.to_bytes()).cast();
    answer.fabric.name = copy(&mut blocks, NAME.to_bytes()).cast();
    info.tx_attr = copy(&mut blocks, &[answer.tx]);
    info.rx_attr = copy(&mut blocks, &[answer.rx]);
    info.ep_attr = copy(&mut blocks, &[answer.ep]);
    info.domain_attr = copy(&mut blocks, &[answer.domain]);
    info.fabric_attr = copy(&mut blocks, &[answer.fabric]);
    let info = copy(&mut blocks, &[*info]);
    if blocks.iter().any(|block| block.is_null()) {
        // SAFETY: each block came from `calloc` or is null, and nobody else has seen it.
        blocks.iter().for_each(|block| unsafe { libc::free(block.raw().cast()) });
        return Err(Errno(FI_ENOMEM));
    }
    Ok(info)
}
