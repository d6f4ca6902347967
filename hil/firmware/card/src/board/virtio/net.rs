//! `virtio-net` as a `smoltcp` device. A buffer that the device holds is parked under its token.

use smoltcp::phy::{Device, DeviceCapabilities, Medium, RxToken, TxToken};
use smoltcp::time::Instant;
use static_cell::ConstStaticCell;
use virtio_drivers::device::net::VirtIONetRaw;
use virtio_drivers::transport::mmio::MmioTransport;

use super::Memory;

const DEPTH: usize = 64;
const FRAME_BYTES: usize = 1514;
/// A frame and virtio's header.
const BUFFER_BYTES: usize = 1536;

type Buffer = &'static mut [u8; BUFFER_BYTES];

pub struct Net {
    /// A board with no Ethernet never has room for a frame, and never gets one.
    driver: Option<VirtIONetRaw<Memory, MmioTransport<'static>, DEPTH>>,
    receiving: [Option<Buffer>; DEPTH],
    sending: [Option<(Buffer, usize)>; DEPTH],
    spare: heapless::Vec<Buffer, DEPTH>,
}

impl Net {
    pub(super) fn new(transport: Option<MmioTransport<'static>>) -> Self {
        static BUFFERS: ConstStaticCell<[[u8; BUFFER_BYTES]; 2 * DEPTH]> =
            ConstStaticCell::new([[0; BUFFER_BYTES]; 2 * DEPTH]);
        let (inward, outward) = BUFFERS.take().split_at_mut(DEPTH);
        let mut this = Self {
            driver: transport.map(|it| VirtIONetRaw::new(it).expect("virtio-net failed")),
            receiving: [const { None }; DEPTH],
            sending: [const { None }; DEPTH],
            spare: outward.iter_mut().collect(),
        };
        inward.iter_mut().for_each(|buffer| this.offer(buffer));
        this
    }

    pub fn mac(&self) -> [u8; 6] {
        self.driver.as_ref().map_or([2, 0, 0, 0, 0, 0], VirtIONetRaw::mac_address)
    }

    pub fn has_input(&self) -> bool {
        self.driver.as_ref().is_some_and(|driver| driver.poll_receive().is_some())
    }

    /// Lends `read` the next frame, where the device has put it.
    pub fn with_received<R>(&mut self, read: impl FnOnce(&[u8]) -> R) -> Option<R> {
        let driver = self.driver.as_mut()?;
        let token = driver.poll_receive()?;
        let buffer = self.receiving[usize::from(token)].take().expect("a known token");
        // SAFETY: this is the buffer that was offered under this token.
        let (header, len) = unsafe { driver.receive_complete(token, buffer) }.unwrap_or_default();
        let result = read(buffer.get(header..header + len).unwrap_or_default());
        self.offer(buffer);
        Some(result)
    }

    fn offer(&mut self, buffer: Buffer) {
        let Some(driver) = &mut self.driver else { return };
        // SAFETY: the buffer stays parked until the device has given it back.
        let token = unsafe { driver.receive_begin(buffer) }.expect("a slot for each buffer");
        self.receiving[usize::from(token)] = Some(buffer);
    }

    /// Takes back the buffers that have been sent, and says whether any is spare.
    fn can_send(&mut self) -> bool {
        let Some(driver) = &mut self.driver else { return false };
        while let Some(token) = driver.poll_transmit() {
            let (buffer, len) = self.sending[usize::from(token)].take().expect("a known token");
            // SAFETY: these are the bytes that were sent under this token.
            unsafe { driver.transmit_complete(token, &buffer[..len]) }.expect("a used token");
            self.spare.extend([buffer]);
        }
        !self.spare.is_empty()
    }
}

pub struct Received(heapless::Vec<u8, BUFFER_BYTES>);

impl RxToken for Received {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(&self.0)
    }
}

impl TxToken for &mut Net {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, write: F) -> R {
        let spare = self.driver.as_mut().zip(self.spare.pop());
        let (driver, buffer) = spare.expect("a token is given only when a buffer is spare");
        let header = driver.fill_buffer_header(buffer).expect("room for the header");
        let result = write(&mut buffer[header..header + len]);
        // SAFETY: the buffer stays parked until the device has given it back.
        let token = unsafe { driver.transmit_begin(&buffer[..header + len]) };
        self.sending[usize::from(token.expect("a slot for each buffer"))] =
            Some((buffer, header + len));
        result
    }
}

impl Device for Net {
    type RxToken<'a> = Received;
    type TxToken<'a> = &'a mut Self;

    fn receive(&mut self, _: Instant) -> Option<(Received, &mut Self)> {
        self.can_send().then_some(())?;
        // A copy, so that the buffer can go back at once.
        let received = self.with_received(|it| Received(it.try_into().unwrap_or_default()))?;
        Some((received, self))
    }

    fn transmit(&mut self, _: Instant) -> Option<&mut Self> {
        self.can_send().then_some(self)
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        (capabilities.medium, capabilities.max_transmission_unit) = (Medium::Ethernet, FRAME_BYTES);
        capabilities
    }
}
