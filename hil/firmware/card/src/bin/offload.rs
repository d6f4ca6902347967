//! The card's firmware: it runs the schedules that hosts hand it.
#![no_std]
#![no_main]

use selvedge_card::board::{Board, Chosen};
use selvedge_card::{Application, Card, Shared};
use selvedge_core::offload::Service;
use selvedge_core::offload::wire::REQUEST_BYTES;
use static_cell::ConstStaticCell;

const SCHEDULES: usize = 4;
const MEMORY_BYTES: usize = REQUEST_BYTES + SCHEDULES * (256 << 10);

struct Offload(Service<SCHEDULES>);

impl<B: Board> Application<B> for Offload {
    fn start(card: &mut Card<B>) -> Self {
        static MEMORY: ConstStaticCell<[u8; MEMORY_BYTES]> =
            ConstStaticCell::new([0; MEMORY_BYTES]);
        let service = Service::new(&mut card.domain, MEMORY.take()).expect("room for the service");
        card.publish(service.endpoint()).expect("it is the first endpoint");
        Self(service)
    }

    fn poll(&mut self, card: &mut Card<B>) -> Option<u64> {
        self.0.poll(&mut card.domain, &mut card.links, B::now())
    }
}

selvedge_card::entry!(|hart| {
    static CARD: Shared<Chosen> = Shared::new(None);
    selvedge_card::run::<Chosen, Offload>(hart, &CARD)
});
