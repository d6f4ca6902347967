//! A host asks a card to load and run an altered schedule or group, and then dies.

use bumpalo::Bump;
use selvedge_core::collective::{Element, ReduceOp, Reduction};
use selvedge_core::offload::wire::{self, REPLY_BYTES, REQUEST_BYTES, REQUEST_TAG};
use selvedge_core::offload::{Plan, Refusal, Schedule, Service, Step, Task};
use selvedge_core::{Action, Address, Flags, PeerId, Work};

use super::take;
use crate::buffers::Buffers;
use crate::net::{Manner, Network, life_at};
use crate::rig::{Node, Rig};

/// Each write to a region has the card copy it, clear it, and send the copy.
fn schedule(member: &Address) -> Result<Schedule, Refusal> {
    let mut schedule = Schedule::new(7);
    let (written, copied, member) =
        (schedule.counter()?, schedule.counter()?, schedule.member(member)?);
    let total = schedule.region(16, 0, Some(written))?.slice(0, 16);
    let result = schedule.region(16, 0, None)?.slice(0, 16);
    schedule.step(Step::every(Task::Copy(total, result), written, 1).then(copied))?;
    schedule.step(Step::every(Task::Fill(total, 0), copied, 1))?;
    schedule.step(Step::every(Task::Send(result, member, 7), copied, 1))?;
    Ok(schedule)
}

/// Nothing panics or is written out of place, and the card gives back all that the schedule held.
pub fn offload(mut input: &[u8]) {
    let arena = Bump::new();
    let mut rig = Rig::new(&arena, Manner::PLAIN);
    let mut limits = Rig::roomy();
    (limits.counters, limits.regions, limits.inject_bytes) = (8, 8, REPLY_BYTES as u32);
    let mut card = rig.node(&limits);
    let memory = Buffers::new(&arena, &[REQUEST_BYTES + 1024]);
    let (start, len) = (memory.spans[0].as_ptr(), memory.total());
    // SAFETY: the service keeps only a span of the bytes, and is dropped before the arena.
    let bytes = unsafe { std::slice::from_raw_parts_mut(start, len) };
    let mut service = Service::<1>::new(&mut card.domain, bytes).unwrap();
    let life = life_at(0, 100);
    rig.pipes.listen(&mut card.plug, service.endpoint().port(), life);
    let (mut host, endpoint, address) = rig.start(1);

    // The input is a list of changes to a good request.
    let mut request = match take(&mut input) {
        [..0xc0] => wire::load_request(&schedule(&address).unwrap()).as_ref().to_vec(),
        _ => {
            let reduction = Reduction { op: ReduceOp::Sum, element: Element::U32 };
            let plan = Plan::new(7, (reduction, 4), (0, &[life.into()]), (0, &[address]));
            wire::group_request(&plan.unwrap()).as_ref().to_vec()
        }
    };
    request.resize(request.len() - 48 + usize::from(take::<1>(&mut input)[0] ^ 48), 0);
    let _ = wire::parse_reply(input);
    while !input.is_empty() {
        let [low, high, byte] = take(&mut input);
        let at = usize::from(u16::from_le_bytes([low, high])) % request.len();
        request[at] = byte;
    }
    let (sent, reply) = (rig.buffer(request.len()), rig.buffer(REPLY_BYTES));
    sent[0].write(&request);
    let mut send = Work::new(Action::Send, endpoint, host.peer(life), sent);
    (send.flags, send.tag, send.data) = (Flags::TAGGED | Flags::DATA, REQUEST_TAG, 1);
    let mut receive = Work::new(Action::Receive, endpoint, PeerId::ANY, reply);
    (receive.flags, receive.tag) = (Flags::TAGGED, 1);
    host.post(send).unwrap();
    host.post(receive).unwrap();

    let mut serve = |card: &mut Node<'_>, seconds: u64| {
        card.poll();
        service.poll(&mut card.domain, &mut card.plug, seconds * 1_000_000_000);
    };
    // A schedule may go on for ever, so the rounds are counted.
    for _ in 0..20 {
        host.poll();
        serve(&mut card, 0);
    }
    assert_eq!(host.completions().len(), 2, "the request was not answered");
    rig.pipes.kill(&mut host.plug);
    (0..20).for_each(|seconds| serve(&mut card, seconds));
    let usage = card.domain.usage();
    assert_eq!((usage.sends, usage.receives, usage.nodes), (0, 1, 0), "{usage:?}");
    assert!((0..limits.counters).all(|_| card.domain.open_counter().is_ok()));
    memory.poison();
    assert!(memory.is_untouched());
}
