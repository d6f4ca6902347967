//! An open device, its protection domain and its asynchronous events.

use std::net::Ipv6Addr;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fmt, slice};

use selvedge_linux::report;

use super::abi::*;
use super::context::Context;
use super::error::{Error, made};
use super::fork;
use super::library::{Library, text};
use super::port::{Choice, Port, mtu_bytes};

/// The vendor number that Soft-RoCE reports.
const SOFTWARE_VENDOR: u32 = 0xff_ffff;

/// One port of an open RDMA device. Clones share it, and it closes after all that was made on it.
#[derive(Clone)]
pub struct Device(pub(super) Arc<Opened>);

pub(super) struct Opened {
    pub context: Context,
    pub domain: NonNull<ibv_pd>,
    choice: Choice,
    /// As it was when it was last usable.
    port: Mutex<Port>,
    is_down: AtomicBool,
    broken: AtomicBool,
}

// SAFETY: every libibverbs call is thread-safe.
unsafe impl Send for Opened {}
// SAFETY: as above.
unsafe impl Sync for Opened {}

/// What events have said about a queue. Its context pointer leads here.
#[derive(Default)]
pub(super) struct Notices {
    pub failed: AtomicBool,
    pub last_receive: AtomicBool,
    pub low_water: AtomicBool,
}

impl Device {
    /// Opens the first device and port that fit `choice`.
    pub fn open(choice: &Choice) -> Result<Self, Error> {
        // Most machines have none, and are spared the time and memory that the library takes.
        if !std::path::Path::new("/dev/infiniband").exists() {
            return Err(Error::NoDevice);
        }
        let library = Library::get()?;
        let mut count = 0;
        // SAFETY: `count` is a valid place for the length.
        let list = unsafe { (library.ibv_get_device_list)(&mut count) };
        if list.is_null() {
            return Err(Error::NoDevice);
        }
        // SAFETY: the list has `count` devices, and those that were opened outlive it.
        unsafe {
            let chosen = Self::choose(library, slice::from_raw_parts(list, count as usize), choice);
            (library.ibv_free_device_list)(list);
            chosen
        }
    }

    /// # Safety
    /// `devices` must be a live device list.
    unsafe fn choose(
        library: &'static Library,
        devices: &[*mut ibv_device],
        choice: &Choice,
    ) -> Result<Self, Error> {
        let (mut names, mut software, mut failure) = (Vec::new(), None, None);
        for &device in devices {
            // SAFETY: the caller vouches for the device.
            let (name, transport) =
                unsafe { (text((library.ibv_get_device_name)(device)), (*device).transport_type) };
            // iWARP connects only through librdmacm.
            if transport != IBV_TRANSPORT_IB {
                continue;
            }
            names.push(name.clone());
            fork::make_safe(library)?;
            if choice.device.as_ref().is_some_and(|wanted| *wanted != name) {
                continue;
            }
            // SAFETY: as above.
            match unsafe { Context::open(library, device, name) }.and_then(|c| Self::on(c, choice))
            {
                Ok(device) if device.is_software() => software = software.or(Some(device)),
                Ok(device) => return Ok(device),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        software.ok_or_else(|| match (failure, &choice.device) {
            (Some(error), _) => error,
            (None, Some(name)) if !names.is_empty() => Error::setting(
                "verbs_device",
                format!("there is no {name}, only {}", names.join(", ")),
            ),
            (None, _) => Error::NoDevice,
        })
    }

    fn on(context: Context, choice: &Choice) -> Result<Self, Error> {
        if context.limits.max_srq == 0 {
            return Err(Error::NoDevice);
        }
        let port = Port::find(&context, choice)?;
        // SAFETY: the context is open.
        let domain =
            made("ibv_alloc_pd", unsafe { (context.library.ibv_alloc_pd)(context.raw()) })?;
        let (choice, port, (is_down, broken)) = (choice.clone(), port.into(), Default::default());
        Ok(Self(Arc::new(Opened { context, domain, choice, port, is_down, broken })))
    }

    /// The device's name, such as `mlx5_0`.
    pub fn name(&self) -> &str {
        &self.0.context.name
    }

    /// Readable while the device has events, such as a low-water event, that nobody has taken.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open for as long as the context.
        unsafe { BorrowedFd::borrow_raw(self.calls().async_fd) }
    }

    /// Records each waiting event with the queue that it concerns.
    pub(crate) fn take_events(&self) {
        let Context { library, name, .. } = &self.0.context;
        let (mut event, mut has_port_news) = (ibv_async_event::default(), false);
        // SAFETY: the context is open, and its descriptor does not block.
        while unsafe { (library.ibv_get_async_event)(self.0.context.raw(), &mut event) } == 0 {
            // SAFETY: the event's type says what `element` is. A queue's `Notices` outlive it,
            // and destroying it waits until its events are acknowledged.
            unsafe {
                let of_pair = || &*(*event.element.cast::<ibv_qp>()).qp_context.cast::<Notices>();
                let of_queue =
                    || &*(*event.element.cast::<ibv_srq>()).srq_context.cast::<Notices>();
                let what = || text((library.ibv_event_type_str)(event.event_type));
                let raise = |flag: &AtomicBool| flag.store(true, Ordering::Release);
                match event.event_type {
                    IBV_EVENT_QP_LAST_WQE_REACHED => raise(&of_pair().last_receive),
                    IBV_EVENT_SRQ_LIMIT_REACHED => raise(&of_queue().low_water),
                    IBV_EVENT_QP_FATAL | IBV_EVENT_QP_REQ_ERR | IBV_EVENT_QP_ACCESS_ERR => {
                        log::warn!("{name}: {}", what());
                        raise(&of_pair().failed);
                    }
                    IBV_EVENT_DEVICE_FATAL | IBV_EVENT_CQ_ERR | IBV_EVENT_SRQ_ERR => {
                        self.set_broken(&what());
                    }
                    IBV_EVENT_PORT_ACTIVE
                    | IBV_EVENT_PORT_ERR
                    | IBV_EVENT_LID_CHANGE
                    | IBV_EVENT_PKEY_CHANGE
                    | IBV_EVENT_SM_CHANGE
                    | IBV_EVENT_CLIENT_REREGISTER
                    | IBV_EVENT_GID_CHANGE => has_port_news = true,
                    _ => {}
                }
                (library.ibv_ack_async_event)(&mut event);
            }
        }
        // The descriptor of a device that was unplugged stays readable, and fails.
        if std::io::Error::last_os_error().raw_os_error() == Some(libc::EIO) {
            self.set_broken("it was removed");
        } else if has_port_news {
            self.query_port();
        }
    }

    /// Gives the device up, and tells the user once.
    pub(crate) fn set_broken(&self, cause: &str) {
        if !self.0.broken.swap(true, Ordering::AcqRel) {
            report!(
                "the RDMA device {} has failed ({cause}), and all its links with it: see `dmesg`, \
                 and restart the program to use it again",
                self.name()
            );
        }
    }

    /// Looks at the port again, so that new queue pairs have its present address.
    pub(crate) fn query_port(&self) {
        let before = self.port();
        let found = Port::query(&self.0.context, before.number, &self.0.choice);
        let was_down = self.0.is_down.swap(found.is_err(), Ordering::AcqRel);
        match found {
            Ok(port) => {
                *self.locked_port() = port;
                if !was_down && (port.gid, port.lid) != (before.gid, before.lid) {
                    report!(
                        "the RDMA port's address has changed, to {self}, LID {}: links at an \
                         address that is gone fail, and work posted again uses the new one",
                        port.lid
                    );
                }
            }
            Err(error) if !was_down => {
                report!("RDMA links stall, and new peers get another transport: {error}");
            }
            Err(_) => {}
        }
    }

    /// Whether the port was unusable when it was last looked at.
    pub(crate) fn is_down(&self) -> bool {
        self.0.is_down.load(Ordering::Acquire)
    }

    /// Whether an event has said that the device, or a queue that every link shares, has failed.
    pub(crate) fn is_broken(&self) -> bool {
        self.0.broken.load(Ordering::Acquire)
    }

    /// Whether `other` is a clone of this.
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Whether this process is a fork of the one that opened it.
    pub(crate) fn is_inherited(&self) -> bool {
        self.destroyer().is_none()
    }

    pub(crate) fn is_software(&self) -> bool {
        self.limits().vendor_id == SOFTWARE_VENDOR
    }

    pub(crate) fn port(&self) -> Port {
        *self.locked_port()
    }

    fn locked_port(&self) -> MutexGuard<'_, Port> {
        self.0.port.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn limits(&self) -> &ibv_device_attr {
        &self.0.context.limits
    }

    pub(super) fn library(&self) -> &'static Library {
        self.0.context.library
    }

    /// The driver's own table, which the header's inline functions call through.
    #[inline]
    pub(super) fn calls(&self) -> &ibv_context {
        // SAFETY: the context is open, and the declared part of it never changes.
        unsafe { &*self.0.context.raw() }
    }

    /// The library, to destroy something with. A forked child gets none: it shares its parent's
    /// objects, and must leave them alone.
    pub(super) fn destroyer(&self) -> Option<&'static Library> {
        self.0.context.destroyer()
    }
}

/// The device, port, GID and MTU that were chosen.
impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Port { number, gid, gid_index, mtu, ethernet, .. } = self.port();
        let (name, kind) = (self.name(), if ethernet { "RoCE" } else { "InfiniBand" });
        let (gid, mtu) = (Ipv6Addr::from(gid), mtu_bytes(mtu));
        write!(f, "{name} port {number}, {kind}, GID {gid_index} ({gid}), MTU {mtu}")
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Drop for Opened {
    fn drop(&mut self) {
        if let Some(library) = self.context.destroyer() {
            // SAFETY: whatever was made in the domain held the device, and so is gone.
            unsafe { (library.ibv_dealloc_pd)(self.domain.as_ptr()) };
        }
    }
}
