//! A card that hosts one endpoint, with its host. DMA runs between the measured calls.

use core::mem::MaybeUninit;
use core::task::Poll;

use selvedge_core::hosted::{
    ANSWER_BYTES, Answer, Area, Cache, Call, Card, Command, Config, Dma, DmaFailed, DmaLimits,
    HostEnd, Interrupts, Piece, Place, Post, Reply, Way,
};
use selvedge_core::{
    Address, CompletionQueueId, EndpointId, Key, RegionId, Registration, Rights, Span, Work,
};

use crate::meter::measure;
use crate::station::Station;
use crate::wire::Socket;

/// The list of each channel, until it has been copied.
#[derive(Default)]
struct Board([heapless::Vec<Piece, 16>; 2]);

impl Dma for Board {
    fn limits(&self) -> DmaLimits {
        DmaLimits { align: 1, pieces: 16, shortest: 128 }
    }

    fn start(&mut self, way: Way, list: &[Piece]) {
        self.0[way as usize].extend(list.iter().copied());
    }

    fn poll(&mut self, way: Way) -> Poll<Result<(), DmaFailed>> {
        if self.0[way as usize].is_empty() { Poll::Ready(Ok(())) } else { Poll::Pending }
    }
}

impl Cache for Board {}

impl Interrupts for Board {
    fn interrupt(&mut self, _: usize) {}

    fn next_departure(&mut self) -> Option<usize> {
        None
    }
}

pub struct Hosted<'a> {
    card: Card<'a, Socket<'a>, Board>,
    host: HostEnd,
    window: Span,
    now: u64,
    ended: [usize; 2],
}

impl<'a> Hosted<'a> {
    pub fn new(
        socket: Socket<'a>,
        config: Config,
        place: Place,
        storage: &'a mut [MaybeUninit<u8>],
    ) -> Self {
        let seed = [socket.side as u8; 16];
        let mut card =
            Card::new(socket, Board::default(), config, &[place], storage, seed).unwrap();
        let host = HostEnd::knock(place.queue, place.memory, 1);
        measure(&mut || _ = card.poll(0));
        Self { card, host, window: place.memory.skip(ANSWER_BYTES), now: 0, ended: [0; 2] }
    }

    fn turn(&mut self) -> Option<Reply> {
        measure(&mut || _ = self.card.poll(self.now));
        for list in &mut self.card.board().0 {
            list.drain(..).for_each(|piece| _ = piece.to.copy_from(piece.from));
        }
        let mut reply = None;
        while let Some((answer, _)) = self.host.pop().unwrap() {
            match answer {
                Answer::Reply(it) => reply = Some(it),
                Answer::Done(_, done) => self.ended[usize::from(done.status.is_err())] += 1,
                Answer::Refused(_, error) => panic!("{error}"),
                _ => {}
            }
        }
        reply
    }

    fn push(&mut self, command: Command) {
        assert!(self.host.has_room(1));
        self.host.push(&command);
    }

    fn ask(&mut self, command: Command) -> Reply {
        self.push(command);
        (0..100).find_map(|_| self.turn()).expect("there is no reply")
    }
}

impl Station for Hosted<'_> {
    fn memory(&self) -> Span {
        self.window
    }

    fn call(&mut self, call: Call) -> Reply {
        self.ask(Command::Call(call))
    }

    fn enable(&mut self, endpoint: EndpointId) -> Address {
        self.ask(Command::Enable(endpoint, None, None)).result().unwrap().unwrap()
    }

    fn register(&mut self, bytes: Span) -> (RegionId, Key) {
        self.push(Command::Buffer(Area::of(bytes, self.window).unwrap()));
        self.ask(Command::Register(Registration::new(Rights::all()), 0)).result().unwrap().unwrap()
    }

    fn post(&mut self, work: Work<'_>) {
        let (post, ranges) = Post::of(&work, || self.now);
        let buffer = Area::of(work.buffers[0], self.window);
        self.push(Command::Post(Post { buffer, range: ranges.first().copied(), ..post }));
    }

    fn poll(&mut self, now: u64, _: CompletionQueueId) -> [usize; 2] {
        self.now = now;
        self.turn();
        core::mem::take(&mut self.ended)
    }
}
