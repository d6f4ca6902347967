//! A test image: the card's side of the conformance suite, commanded over TCP.
//!
//! Whoever reaches that port commands the whole board, so it belongs on a rig's own network only.
#![no_std]
#![no_main]

use selvedge_agent::{Agent, Home, RECORD_BYTES, Step};
use selvedge_card::board::{Board, Chosen};
use selvedge_card::{Application, Card, Links, Shared};
use selvedge_core::{Address, Domain, EndpointId, Error, Span};
use smoltcp::iface::SocketHandle;
use smoltcp::socket::tcp::{Socket, SocketBuffer};
use static_cell::ConstStaticCell;

const WORDS: usize = (4 << 20) / 16;
const CHANNEL_BYTES: usize = 4 * RECORD_BYTES;
/// Steps before the lock is let go.
const BUDGET: usize = 64;

struct OnCard<'a, B: Board>(&'a mut Card<B>);

impl<B: Board> Home for OnCard<'_, B> {
    type Transport = Links<B>;

    fn engine(&mut self) -> (&mut Domain<'static>, &mut Links<B>) {
        (&mut self.0.domain, &mut self.0.links)
    }

    fn progress(&mut self) -> bool {
        self.0.progress().1
    }

    fn now(&self) -> u64 {
        B::now()
    }

    fn enable(&mut self, endpoint: EndpointId, _: Option<Address>) -> Result<Address, Error> {
        self.0.domain.enable(endpoint)?;
        self.0.publish(endpoint)
    }
}

struct Conformance {
    agent: Agent,
    channel: SocketHandle,
}

impl<B: Board> Application<B> for Conformance {
    fn start(card: &mut Card<B>) -> Self {
        static MEMORY: ConstStaticCell<[u128; WORDS]> = ConstStaticCell::new([0; WORDS]);
        static BUFFERS: ConstStaticCell<[[u8; CHANNEL_BYTES]; 2]> =
            ConstStaticCell::new([[0; CHANNEL_BYTES]; 2]);
        let [inward, outward] = BUFFERS.take().each_mut().map(|it| SocketBuffer::new(&mut it[..]));
        let mut socket = Socket::new(inward, outward);
        socket.set_nagle_enabled(false);
        socket.listen(card.port()).expect("the port is not zero");
        // SAFETY: the memory is static, and its only reference is given up here.
        let agent = unsafe { Agent::new(Span::new(MEMORY.take().as_mut_ptr().cast(), 16 * WORDS)) };
        Self { agent, channel: card.ethernet().sockets.add(socket) }
    }

    fn poll(&mut self, card: &mut Card<B>) -> Option<u64> {
        for _ in 0..BUDGET {
            let mut record = [0; RECORD_BYTES];
            let channel = card.ethernet().sockets.get_mut::<Socket>(self.channel);
            // A long answer is many records. The acknowledgement that makes room wakes this hart.
            if channel.send_capacity() - channel.send_queue() < RECORD_BYTES {
                return None;
            }
            if channel.recv_queue() >= RECORD_BYTES && channel.recv_slice(&mut record).is_ok() {
                self.agent.accept(&record);
            }
            let step = self.agent.step(&mut OnCard(card));
            card.paused = matches!(step, Step::Paused);
            match step {
                Step::Reply(record) => {
                    // This fails only if the suite has gone away.
                    let _ =
                        card.ethernet().sockets.get_mut::<Socket>(self.channel).send_slice(record);
                    card.ethernet().poll(B::now());
                }
                Step::Again => {}
                Step::Idle(until) => return until,
                Step::Paused => return None,
            }
        }
        Some(B::now())
    }
}

selvedge_card::entry!(|hart| {
    static CARD: Shared<Chosen> = Shared::new(None);
    selvedge_card::run::<Chosen, Conformance>(hart, &CARD)
});
