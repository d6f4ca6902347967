//! What one run is like. Each seed switches a different set of features on, so that rare
//! combinations get whole runs to themselves.

use selvedge_core::Limits;
use selvedge_core::transport::{Leasing, LinkTraits};

use crate::dice::Dice;
use crate::net::Manner;

/// One thing that the program or the world does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Poll,
    Settle,
    Send,
    Receive,
    MultiReceive,
    Peek,
    TakeClaim,
    Access,
    Count,
    OpenGate,
    Cancel,
    Tick,
    RemoveRegion,
    RemovePeer,
    Close,
    Kill,
    Cut,
    Stall,
}

/// Each step, its weight, and the share of runs that have it.
const STEPS: [(Step, usize, usize); 18] = [
    (Step::Poll, 40, 100),
    (Step::Settle, 1, 40),
    (Step::Send, 30, 90),
    (Step::Receive, 24, 85),
    (Step::MultiReceive, 3, 35),
    (Step::Peek, 6, 35),
    (Step::TakeClaim, 4, 70),
    (Step::Access, 20, 60),
    (Step::Count, 4, 35),
    (Step::OpenGate, 4, 80),
    (Step::Cancel, 7, 45),
    (Step::Tick, 4, 80),
    (Step::RemoveRegion, 2, 35),
    (Step::RemovePeer, 1, 25),
    (Step::Close, 1, 30),
    (Step::Kill, 1, 25),
    (Step::Cut, 1, 20),
    (Step::Stall, 3, 40),
];

/// The shape of a run. Chances are percentages.
#[derive(Clone, Debug)]
pub struct Plan {
    /// Whether links are the core's reliable datagrams, and not pipes.
    pub datagrams: bool,
    /// How pipes behave. Its lies are also told by datagrams.
    pub pipes: Manner,
    pub limits: Limits,
    /// Whether peers or connections can run out.
    pub crowded: bool,
    pub hosts: usize,
    pub endpoints: usize,
    pub steps: usize,
    pub weights: [(Step, usize); STEPS.len()],
    pub shared_receives: bool,
    pub counts_endpoints: bool,
    pub longest: usize,
    pub tags: usize,
    pub well_known: usize,
    pub lists: usize,
    /// That a list of a message, a read or a write is long.
    pub long_lists: usize,
    pub levels: usize,
    pub fences: usize,
    pub silent: usize,
    pub injects: usize,
    pub triggers: usize,
    pub deadlines: usize,
    pub abortables: usize,
    pub options: usize,
    pub trespasses: usize,
    /// That a call returns the completions that it causes, and does not queue them.
    pub in_person: usize,
}

impl Plan {
    /// A random plan.
    pub fn draw(dice: &mut Dice) -> Self {
        let datagrams = dice.below(8) == 7;
        let pipes = draw_manner(dice, !datagrams);
        let crowded = dice.chance(5);
        let weights = STEPS.map(|(step, weight, share)| {
            (step, if dice.chance(share) { weight * dice.pick(&[1, 1, 1, 3]) } else { 0 })
        });
        let mut sometimes = |share, chance| if dice.chance(share) { chance } else { 0 };
        Self {
            datagrams,
            pipes,
            crowded,
            weights,
            well_known: sometimes(30, 50),
            lists: sometimes(50, 35),
            long_lists: sometimes(60, 40),
            levels: sometimes(60, 50),
            fences: sometimes(25, 20),
            silent: sometimes(35, 25),
            injects: sometimes(35, 30),
            triggers: sometimes(35, 30),
            deadlines: sometimes(30, 30),
            abortables: sometimes(40, 60),
            options: sometimes(35, 25),
            trespasses: sometimes(50, 25),
            in_person: sometimes(60, 70),
            limits: draw_limits(dice, pipes.traits.early, crowded),
            hosts: dice.pick(&[1, 2, 2, 2, 2, 3, 3, 4]),
            endpoints: dice.pick(&[1, 1, 2]),
            steps: dice.pick(&[20, 40, 60, 60, 100, 100, 150, 400]),
            shared_receives: dice.chance(35),
            counts_endpoints: dice.chance(40),
            longest: dice.pick(&[16, 40, 600, 3000, 3000, 7000]),
            tags: dice.pick(&[1, 2, 4, 16]),
        }
    }

    /// Whether some frames are altered, so that only safety can be checked.
    pub fn lying(&self) -> bool {
        self.pipes.lies > 0
    }
}

fn draw_manner(dice: &mut Dice, used: bool) -> Manner {
    let mut traits =
        LinkTraits::new(dice.pick(&[1280, 1280, 2048]), dice.pick(&[0, 64, 1024, 4096, 4096]));
    traits.copy_limit = dice.pick(&[500, 1 << 20]);
    traits.arrives_on_send = dice.chance(50);
    traits.gathers = dice.chance(60);
    traits.direct_from = dice.pick(&[0, 0, 2000]);
    traits.revokes = dice.chance(70);
    traits.leasing = dice.pick(&[Leasing::None, Leasing::Mapped, Leasing::Served]);
    traits.early = dice.chance(40) && used;
    Manner {
        traits,
        room: dice.pick(&[1, 2, 5, 1000]),
        hesitation: dice.pick(&[0, 10, 50]),
        pieces: dice.chance(50),
        loans: dice.pick(&[0, 60, 100]),
        bad_copies: dice.pick(&[0, 20]),
        joins: dice.pick(&[0, 50, 100]),
        awaits: dice.pick(&[0, 50, 100]),
        runs: dice.pick(&[0, 70, 100]),
        lies: if dice.chance(8) { dice.pick(&[2, 10]) } else { 0 },
    }
}

fn draw_limits(dice: &mut Dice, early: bool, crowded: bool) -> Limits {
    let mut limits = Limits::TINY;
    (limits.objects, limits.counters, limits.regions) = (4, 8, 6);
    (limits.sends, limits.receives) = (dice.pick(&[2, 8, 64]), dice.pick(&[4, 8, 64]));
    limits.unexpected = dice.pick(&[0, 2, 40]);
    limits.unexpected_bytes = dice.pick(&[0, 2048, 40_000]);
    limits.accesses = dice.pick(&[0, 2, 16]);
    limits.share_unexpected = dice.pick(&[1, 2, 16]);
    limits.share_bytes = dice.pick(&[0, 256, 4096]);
    limits.share_accesses = dice.pick(&[1, 4]);
    (limits.peers, limits.connections) = match crowded {
        true => (dice.pick(&[1, 2, 4]), dice.pick(&[1, 2, 4])),
        false => (128, 128),
    };
    (limits.triggers, limits.deadlines) = (dice.pick(&[2, 16]), dice.pick(&[2, 16]));
    (limits.lists, limits.injects) = (dice.pick(&[3, 32]), dice.pick(&[1, 8]));
    limits.pieces = dice.pick(&[100, 2000]);
    limits.inject_bytes = dice.pick(&[64, 2048]);
    if early { limits.for_early_links() } else { limits }
}
