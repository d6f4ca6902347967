//! Two ends of one session, over rails that are cut, reset, held up and meddled with.
//!
//! Each end sends numbered bytes. Whatever happens to the rails, the other end must take each byte
//! once and in order, no log may outgrow its store, and at rest every piece must be back.

use std::collections::VecDeque;

use selvedge_core::link::handshake::{Admitted, Channel, Handshake, Identity, Next};
use selvedge_core::link::seal::Portable;
use selvedge_core::link::session::{Fault, Intake, Kind, Record, Session, Standing, Store, Turn};

use crate::dice::Dice;
use crate::net::life_at;

const PIECE: usize = 160;

/// What a run went through.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ordeal {
    /// New generations that either end began.
    pub restarts: u32,
    /// Records that waited for another rail's.
    pub early: u32,
    /// Records that came again.
    pub copies: u32,
    /// Records that failed to open.
    pub altered: u32,
}

struct Pieces {
    most: usize,
    out: usize,
}

impl Store for Pieces {
    type Piece = Vec<u8>;

    fn take(&mut self, held: usize) -> Option<Vec<u8>> {
        assert_eq!(held, self.out);
        (held < self.most).then(|| (self.out += 1, vec![0; PIECE]).1)
    }

    fn put(&mut self, _: Vec<u8>, held: usize) {
        self.out -= 1;
        assert_eq!(held, self.out);
    }
}

/// A connection. Each array is by the end that reads.
#[derive(Default)]
struct Wire {
    flying: [VecDeque<u8>; 2],
    /// Whether each end has it as a rail.
    is_held: [bool; 2],
    /// It carries nothing more. An end finds that out only later.
    is_cut: bool,
    /// The end that dialled and has yet to hear the answer, with that answer.
    welcome: Option<(usize, Standing)>,
}

struct Rail {
    wire: usize,
    input: Vec<u8>,
    early: Option<Record>,
}

struct End {
    session: Session<Vec<u8>, Portable>,
    pieces: Pieces,
    rails: Vec<Rail>,
    writing: usize,
    sent: usize,
    taken: usize,
}

struct World {
    dice: Dice,
    ends: [End; 2],
    wires: Vec<Wire>,
    ordeal: Ordeal,
}

fn byte(side: usize, at: usize) -> u8 {
    ((at * 2 + side).wrapping_mul(0x9e37_79b9) >> 16) as u8
}

/// What each end learns from a real handshake.
fn admit(is_trusted: bool, random: u8) -> [Admitted; 2] {
    let channel = Channel { is_trusted, ..Channel::UNKNOWN };
    let [a, b] = [0, 1].map(|it| Identity {
        life: life_at(it, 1 + it as u64),
        well_known: None,
        job_key: None,
    });
    let mut sides = [
        Handshake::dial(&a, channel, [random; 32], &b.life.into()).unwrap(),
        Handshake::listen(&b, channel, [!random; 32]),
    ];
    let heard = [0, 1, 0, 1].map(|from: usize| {
        let greeting = sides[from].reply(&[0; 48]).unwrap();
        sides[1 - from].receive(&greeting, || false).unwrap()
    });
    let [.., Next::Decide(dialler), Next::Open(listener)] = heard else { panic!("{heard:?}") };
    [listener, dialler]
}

impl World {
    fn send(&mut self, side: usize) {
        let (end, least) = (&mut self.ends[side], 1 + self.dice.below(60));
        if end.session.reserve(least, &mut end.pieces) {
            let room = end.session.room();
            let len = least + self.dice.below(room.len() - least + 1) * self.dice.below(2);
            room[..len].iter_mut().zip(end.sent..).for_each(|(to, at)| *to = byte(side, at));
            end.session.fill(len);
            end.sent += len;
        }
    }

    /// Writes once, and perhaps only some of it.
    fn write(&mut self, side: usize, is_calm: bool) {
        let end = &mut self.ends[side];
        end.session.seal();
        if end.rails.is_empty() || !end.session.has_output() {
            return;
        }
        if !end.session.is_torn() {
            end.writing = self.dice.below(end.rails.len());
        }
        let mut bytes = end.session.output().concat();
        assert!(!bytes.is_empty(), "it has output, and gives none");
        if !is_calm && self.dice.chance(30) {
            bytes.truncate(self.dice.below(bytes.len()));
        }
        end.session.wrote(bytes.len(), &mut end.pieces);
        let wire = &mut self.wires[end.rails[end.writing].wire];
        wire.flying[1 - side].extend(bytes.into_iter().filter(|_| !wire.is_cut));
    }

    /// Reads some of one rail, and takes whatever is then in order.
    fn read(&mut self, side: usize, nth: usize, most: usize) {
        let end = &mut self.ends[side];
        let Some(rail) = end.rails.get_mut(nth).filter(|it| it.early.is_none()) else { return };
        let flying = &mut self.wires[rail.wire].flying[side];
        rail.input.extend(flying.drain(..most.min(flying.len())));
        loop {
            let before = self.ends[side].taken;
            for nth in 0..self.ends[side].rails.len() {
                if let Err(fault) = self.take_from(side, nth) {
                    assert_eq!(fault, Fault::Altered);
                    self.ordeal.altered += 1;
                    return self.restart(side);
                }
            }
            if self.ends[side].taken == before {
                return;
            }
        }
    }

    fn take_from(&mut self, side: usize, nth: usize) -> Result<(), Fault> {
        let End { session, pieces, rails, taken, .. } = &mut self.ends[side];
        let Rail { input, early, .. } = &mut rails[nth];
        loop {
            let record = match early.take() {
                Some(record) => record,
                None => match session.open(input, PIECE, pieces)? {
                    Intake::Whole(record) => record,
                    Intake::Short(_) => return Ok(()),
                },
            };
            match session.take(&record) {
                Turn::Now => {
                    for &got in &input[record.body.clone()] {
                        assert_eq!(got, byte(1 - side, *taken), "byte {taken} is another's");
                        *taken += 1;
                    }
                }
                Turn::Past => self.ordeal.copies += u32::from(record.kind == Kind::Frames),
                Turn::Early => {
                    (*early, self.ordeal.early) = (Some(record), self.ordeal.early + 1);
                    return Ok(());
                }
            }
            input.drain(..record.len);
        }
    }

    fn drop_rails(&mut self, side: usize) {
        self.ordeal.restarts += 1;
        self.ends[side].writing = 0;
        self.ends[side].rails.clear();
        for wire in &mut self.wires {
            let was_dialling = wire.welcome.take_if(|(dialler, _)| *dialler == side).is_some();
            wire.is_cut |= std::mem::take(&mut wire.is_held[side]) || was_dialling;
        }
    }

    fn restart(&mut self, side: usize) {
        self.drop_rails(side);
        self.ends[side].session.restart();
    }

    fn attach(&mut self, side: usize, wire: usize, peer: Standing) {
        let end = &mut self.ends[side];
        if end.session.meet(peer, end.rails.is_empty(), &mut end.pieces).unwrap() {
            self.drop_rails(side);
        }
        self.wires[wire].is_held[side] = true;
        self.ends[side].rails.push(Rail { wire, input: Vec::new(), early: None });
    }

    fn standing(&self, side: usize) -> Standing {
        Standing::parse(&self.ends[side].session.standing(self.ends[side].rails.is_empty()).emit())
    }

    /// The other end admits the rail at once, and the dialler hears so later.
    fn dial(&mut self, side: usize) {
        if self.wires.iter().all(|wire| wire.welcome.is_none()) && self.ends[side].rails.len() < 3 {
            let wire = self.wires.len();
            self.wires.push(Wire::default());
            self.attach(1 - side, wire, self.standing(side));
            self.wires[wire].welcome = Some((side, self.standing(1 - side)));
        }
    }

    fn hear_welcome(&mut self) {
        for wire in 0..self.wires.len() {
            if let Some((side, peer)) = self.wires[wire].welcome.take()
                && !self.wires[wire].is_cut
            {
                self.attach(side, wire, peer);
            }
        }
    }

    fn notice_cuts(&mut self, side: usize) {
        if self.ends[side].rails.iter().any(|rail| self.wires[rail.wire].is_cut) {
            self.restart(side);
        }
    }

    /// Changes, repeats or removes bytes on their way. A wrong length or a missing record may
    /// leave the reader waiting, which its owner ends by a timer, and this by a cut.
    fn meddle(&mut self, side: usize) {
        let Some(rail) = self.dice.any(self.ends[side].rails.iter()) else { return };
        let wire = &mut self.wires[rail.wire];
        let flying = &mut wire.flying[side];
        let at = self.dice.below(flying.len());
        match self.dice.below(3) {
            _ if flying.is_empty() => return,
            0 => flying[at] ^= 1 << self.dice.below(8),
            1 => flying.extend(flying.clone()),
            _ => drop(flying.drain(..at)),
        }
        wire.is_cut = true;
    }

    fn step(&mut self, is_sealed: bool) {
        let side = self.dice.below(2);
        match self.dice.below(100) {
            0..25 => self.send(side),
            25..50 => self.write(side, false),
            50..80 => {
                let (nth, most) = (self.dice.below(3), self.dice.below(400));
                self.read(side, nth, most);
            }
            80..86 => self.dial(side),
            86..92 => self.hear_welcome(),
            92..95 => self.notice_cuts(side),
            95..97 => self.ends[side].session.settle(),
            97 if is_sealed => self.meddle(side),
            _ => {
                let Some(wire) = self.dice.any(self.ends[side].rails.iter()).map(|it| it.wire)
                else {
                    return;
                };
                let wire = &mut self.wires[wire];
                wire.is_cut = true;
                wire.flying.iter_mut().for_each(|it| it.truncate(self.dice.below(it.len() + 1)));
            }
        }
    }

    /// With no more faults. Only if `has_clock` does an end acknowledge unasked.
    fn calm(&mut self, has_clock: bool) {
        self.hear_welcome();
        for side in [0, 1] {
            self.notice_cuts(side);
            if self.ends[side].rails.is_empty() {
                self.dial(side);
                self.hear_welcome();
            }
            if has_clock {
                self.ends[side].session.settle();
            }
            self.write(side, true);
            (0..6).for_each(|nth| self.read(1 - side, nth, usize::MAX));
        }
    }
}

/// Runs one session, and panics if a rule is broken.
pub fn resume(mut dice: Dice) -> Ordeal {
    let is_sealed = dice.chance(70);
    let peers = admit(!is_sealed, dice.word() as u8);
    let ends = peers.map(|peer| End {
        session: Session::new(&peer),
        pieces: Pieces { most: dice.pick(&[1, 2, 40]), out: 0 },
        rails: vec![Rail { wire: 0, input: Vec::new(), early: None }],
        writing: 0,
        sent: 0,
        taken: 0,
    });
    let wires = vec![Wire { is_held: [true; 2], ..Wire::default() }];
    let mut world = World { dice, ends, wires, ordeal: Ordeal::default() };
    (0..400).for_each(|_| world.step(is_sealed));
    // A full log must get room again with no timer's help.
    let goal = world.ends.each_ref().map(|end| end.sent + 2 * PIECE);
    for _ in 0..200 {
        (0..2).for_each(|side| {
            if world.ends[side].sent < goal[side] {
                world.send(side)
            }
        });
        world.calm(false);
        if (0..2).all(|side| world.ends[1 - side].taken >= goal[side]) {
            break;
        }
    }
    (0..3).for_each(|_| world.calm(true));
    for (side, End { session, pieces, sent, .. }) in world.ends.iter().enumerate() {
        assert!(*sent >= goal[side] && *sent == world.ends[1 - side].taken, "bytes are stuck");
        assert_eq!((session.outstanding(), pieces.out), (None, 0));
    }
    world.ordeal
}

/// Any bytes at all, as a rail's input. Nothing panics, and a sealed session takes none.
pub fn records(input: &[u8]) {
    for is_trusted in [false, true] {
        let mut session = Session::<Vec<u8>, Portable>::new(&admit(is_trusted, 0)[0]);
        let (mut bytes, mut pieces) = (input.to_vec(), Pieces { most: 1, out: 0 });
        // A noisy acknowledgement would end every run at its first record.
        let standing = session.standing(false).emit();
        bytes.iter_mut().skip(8).zip(&standing[20..24]).for_each(|(to, from)| *to ^= from);
        while let Ok(Intake::Whole(record)) = session.open(&mut bytes, PIECE, &mut pieces) {
            assert!(is_trusted && record.body.end <= record.len);
            session.take(&record);
            bytes.drain(..record.len);
        }
    }
}
