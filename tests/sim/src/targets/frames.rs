//! An admitted peer sends whatever it likes to an engine that has every kind of work waiting.

use bumpalo::Bump;
use selvedge_core::transport::{Carry, Connect, Header, LinkId, Outgoing};
use selvedge_core::{
    Action, Atomic, AtomicOp, Datatype, Flags, Key, PeerId, Range, Registration, Rights, Usage,
    Work,
};

use super::take;
use crate::buffers::{Buffers, payload, with_span};
use crate::net::{Manner, Network};
use crate::rig::{Rig, settle};

const LINK: LinkId = LinkId(0);

/// Nothing panics or is written out of place, the work ends once, and another peer goes on.
pub fn frames(mut input: &[u8]) {
    let arena = Bump::new();
    let [style] = take(&mut input);
    let loans = if style & 1 == 0 { 0 } else { 100 };
    // The faults are off, so `lies` only tells the pipes to expect bad loans.
    let mut rig =
        Rig::new(&arena, Manner { loans, pieces: style & 2 != 0, lies: 1, ..Manner::PLAIN });
    rig.pipes.set_calm(true);
    let mut limits = Rig::roomy();
    (limits.share_unexpected, limits.share_accesses, limits.share_bytes) = (8, 4, 4096);
    limits.lists = 8;
    let mut victim = rig.node(&limits);
    let (endpoint, address) = rig.open(&mut victim, 0, &[]);
    let (mut liar, its_endpoint, its_address) = rig.start(1);
    liar.plug.connect(LINK, its_endpoint.port(), &address).unwrap();
    settle([&mut victim]);
    liar.plug.next_event().expect("the link opens");
    let peer = victim.peer(its_address);

    let secret = Buffers::new(&arena, &[64]);
    let open = Buffers::new(&arena, &[1000, 3000]);
    for (key, buffers, rights) in [(0, open, Rights::all()), (1, secret, Rights::READ)] {
        let mut how = Registration::new(rights);
        how.key = Some(Key(key));
        victim.domain.register(buffers.spans, &how).unwrap();
    }
    let fetch = Atomic { op: AtomicOp::Sum, datatype: Datatype::U32, fetch: true };
    let range = |len| [Range { key: Key(0), address: 0, len }];
    let (short, long) = (range(32), range(5000));
    let program: [(Action<'_>, Flags, &[usize]); 10] = [
        (Action::Send, Flags::MATCHED, &[10]),
        (Action::Send, Flags::empty(), &[5000]),
        (Action::Receive, Flags::TAGGED, &[100, 0, 3000]),
        (Action::Receive, Flags::TAGGED | Flags::MULTI, &[600]),
        (Action::Atomic(fetch, &short), Flags::empty(), &[32, 32]),
        (Action::Read(&long), Flags::empty(), &[5000]),
        (Action::Write(&long), Flags::empty(), &[5000]),
        (Action::Receive, Flags::empty(), &[20]),
        (Action::Receive, Flags::empty(), &[5000]),
        (Action::Receive, Flags::TAGGED, &[0]),
    ];
    let (mut program, mut posted) = (program.into_iter(), Vec::new());
    while !input.is_empty() {
        let [kind, flags, low, high, id, shape] = take(&mut input);
        match kind {
            0xf0.. => posted.extend(program.next().map(|(action, flags, lens)| {
                let buffers = Buffers::new(&arena, lens);
                let inputs = match action {
                    Action::Send | Action::Write(_) | Action::Atomic(..) => payload(1, lens[0]),
                    _ => &[],
                };
                buffers.write(inputs);
                let mut work = Work::new(action, endpoint, peer, buffers.spans);
                work.flags = flags;
                (victim.post(work).unwrap(), buffers, inputs)
            })),
            0xe0.. => _ = posted.get(usize::from(id)).map(|op| victim.domain.cancel(op.0)),
            _ => {
                let first = u64::from_le_bytes([kind & 15, flags, low, high, id, 0, 0, 0]);
                let header = Header([first, word(&mut input), word(&mut input)]);
                let mut body: Vec<u8> =
                    (0..shape & 7).flat_map(|_| word(&mut input).to_le_bytes()).collect();
                body.extend(payload(0, word(&mut input) as usize % 1900));
                if shape & 8 != 0 && !body.is_empty() {
                    with_span(&mut body, |body| liar.plug.send_segment(LINK, header, body));
                } else {
                    liar.plug.send(
                        LINK,
                        &Outgoing { header, prefix: &body, spans: &[], may_hold: false },
                    );
                }
                liar.plug.flush();
            }
        }
        if shape & 16 == 0 {
            settle([&mut victim]);
        }
    }
    settle([&mut victim]);
    rig.pipes.kill(&mut liar.plug);
    settle([&mut victim]);
    let ended = victim.completions();
    for (id, buffers, inputs) in posted {
        assert_eq!(ended.iter().filter(|completion| completion.op == id).count(), 1, "{ended:?}");
        assert!(buffers.read().starts_with(inputs), "a source was written to");
        buffers.poison();
        assert!(buffers.is_untouched());
    }
    open.poison();
    assert!(open.is_untouched() && secret.is_untouched());

    victim.domain.remove_peer(&mut victim.plug, peer).unwrap();
    let (mut friend, from, _) = rig.start(2);
    let to = friend.peer(address);
    friend.send(from, to, rig.buffer(3000));
    victim.receive(endpoint, PeerId::ANY, rig.buffer(3000));
    settle([&mut victim, &mut friend]);
    assert_eq!(victim.outcomes(), [Ok(())]);
    let mut left = victim.domain.usage();
    // The friend's entry and link, and the list of the open region.
    assert_eq!((left.peers, left.connections, left.blocks), (1, 1, 1));
    (left.peers, left.connections, left.blocks, left.credit_lent) = (0, 0, 0, 0);
    assert_eq!(left, Usage::default());
}

/// A word that is most often small, since those are the ones that name something.
fn word(input: &mut &[u8]) -> u64 {
    match take(input) {
        [0xff] => u64::from_le_bytes(take(input)),
        [0xfe] => u16::from_le_bytes(take(input)).into(),
        [0xfd] => 5000,
        [small] => small.into(),
    }
}
