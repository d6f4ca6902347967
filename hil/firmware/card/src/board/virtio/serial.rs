//! `virtio-serial` as doorbells and interrupts. Host `n` has port `n + 1`, which is a socket on the
//! far side: a byte from it is a doorbell, a byte to it an interrupt, and its closing a departure.

use selvedge_core::hosted::Interrupts;
use static_cell::ConstStaticCell;
use virtio_drivers::queue::VirtQueue;
use virtio_drivers::transport::mmio::MmioTransport;
use virtio_drivers::transport::{DeviceType, Transport};

use super::Memory;
use crate::board::HOSTS;

const DEPTH: usize = 16;
const CONTROL: u16 = 2;
// The events of control messages.
const DEVICE_READY: u16 = 0;
const PORT_ADD: u16 = 1;
const PORT_READY: u16 = 3;
const PORT_OPEN: u16 = 6;

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug)]
    struct Features: u64 {
        const MULTIPORT = 1 << 1;
        const VERSION_1 = 1 << 32;
    }
}

type Device = MmioTransport<'static>;
type Buffer = [u8; 64];

/// A pair of queues. Each buffer of the first keeps the token that is its place.
struct Channel {
    number: u16,
    inward: VirtQueue<Memory, DEPTH>,
    outward: VirtQueue<Memory, DEPTH>,
    buffers: &'static mut [Buffer; DEPTH],
}

impl Channel {
    fn new(device: &mut Device, number: u16, buffers: &'static mut [Buffer; DEPTH]) -> Self {
        let [mut inward, mut outward] =
            [0, 1].map(|nth| VirtQueue::new(device, number + nth, false, false).expect("a queue"));
        outward.set_dev_notify(false);
        for buffer in buffers.iter_mut() {
            // SAFETY: the buffer is static, and is read only once the device has given it back.
            unsafe { inward.add(&[], &mut [buffer]) }.expect("a slot for each buffer");
        }
        Self { number, inward, outward, buffers }
    }

    fn receive(&mut self, device: &mut Device) -> Option<Buffer> {
        let token = self.inward.peek_used()?;
        let buffer = &mut self.buffers[usize::from(token)];
        // SAFETY: this is the buffer that has this token, and it is offered again as in `new`.
        let bytes = unsafe {
            self.inward.pop_used(token, &[], &mut [&mut buffer[..]]).expect("a used token");
            let bytes = *buffer;
            self.inward.add(&[], &mut [buffer]).expect("the slot is free");
            bytes
        };
        device.notify(self.number);
        Some(bytes)
    }

    /// It never waits: a host that reads nothing has interrupts enough.
    fn signal(&mut self, device: &mut Device, byte: &'static [u8; 1]) {
        while let Some(token) = self.outward.peek_used() {
            // SAFETY: what was sent is one static byte too, and memory needs no unsharing.
            unsafe { self.outward.pop_used(token, &[byte], &mut []) }.expect("a used token");
        }
        // SAFETY: the byte is static.
        if unsafe { self.outward.add(&[byte], &mut []) }.is_ok() {
            device.notify(self.number + 1);
        }
    }
}

pub struct Serial {
    device: Device,
    control: Channel,
    ports: [Channel; HOSTS],
}

impl Serial {
    pub(in crate::board) fn new() -> Self {
        static BUFFERS: ConstStaticCell<[[Buffer; DEPTH]; HOSTS + 1]> =
            ConstStaticCell::new([[[0; 64]; DEPTH]; HOSTS + 1]);
        let mut device = super::find(DeviceType::Console).expect("no virtio-serial");
        device.begin_init(Features::all());
        let mut channels = (CONTROL..).step_by(2).zip(BUFFERS.take());
        let mut open = || channels.next().map(|(number, it)| Channel::new(&mut device, number, it));
        let (control, ports) =
            (open().expect("buffers"), [(); HOSTS].map(|()| open().expect("buffers")));
        device.finish_init();
        let mut this = Self { device, control, ports };
        this.say(0, DEVICE_READY);
        this
    }

    fn say(&mut self, port: u32, event: u16) {
        let message = (u64::from(port) | u64::from(event) << 32 | 1 << 48).to_le_bytes();
        let said = self.control.outward.add_notify_wait_pop(&[&message], &mut [], &mut self.device);
        said.expect("the device takes each message at once");
    }
}

impl Interrupts for Serial {
    fn interrupt(&mut self, host: usize) {
        self.ports[host].signal(&mut self.device, b"!");
    }

    fn next_departure(&mut self) -> Option<usize> {
        for port in &mut self.ports {
            (0..DEPTH).find(|_| port.receive(&mut self.device).is_none());
        }
        while let Some([a, b, c, d, e, f, is_open, ..]) = self.control.receive(&mut self.device) {
            let port = u32::from_le_bytes([a, b, c, d]);
            let Some(host) = (port as usize).checked_sub(1).filter(|&host| host < HOSTS) else {
                continue;
            };
            match (u16::from_le_bytes([e, f]), is_open) {
                (PORT_ADD, _) => {
                    [PORT_READY, PORT_OPEN].into_iter().for_each(|it| self.say(port, it))
                }
                (PORT_OPEN, 0) => return Some(host),
                (PORT_OPEN, _) => self.ports[host].signal(&mut self.device, b"o"),
                _ => {}
            }
        }
        None
    }
}
