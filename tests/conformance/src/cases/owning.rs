//! The safe library's promise: a buffer outlives every use of it, and always comes back.

use std::sync::Arc;

use selvedge::{Completion, Endpoint, Inject, Level, Memory, Request};
use selvedge_core::{Address, OpId};

use super::*;
use crate::process::allocations;

cases! {
    Processes: buffer_comes_back_however_its_operation_ends,
        buffer_comes_back_from_every_refusal,
        unoptimised_calls_fit_a_small_stack,
        silent_operation_keeps_its_buffer_until_it_ends,
        memory_outlives_the_programs_last_handle,
        forgotten_endpoint_leaks_what_it_lent,
        dropped_endpoint_leaves_peers_nothing_to_read,
        safe_data_path_allocates_nothing,
        errors_name_the_address_that_was_not_reached,
        name_is_set_before_enabling_and_read_back;
}

/// A vector that can be told from every other.
struct Marked(*const u8);

impl Marked {
    fn new(len: u64) -> (Self, Vec<u8>) {
        let bytes = vec![7; len as usize];
        (Self(bytes.as_ptr()), bytes)
    }

    #[track_caller]
    fn assert_is(self, buffer: Option<selvedge::Buffer>) {
        let bytes = buffer.expect("the buffer should come back").into_vec().expect("a vector");
        assert_eq!(bytes.as_ptr(), self.0);
    }
}

#[track_caller]
fn ending(scene: &Scene, near: &mut Endpoint, op: OpId) -> Completion {
    let ended = near.wait_until(Some(scene.patience()), |near| near.take_completion(op).unwrap());
    ended.expect("the operation should end")
}

fn buffer_comes_back_however_its_operation_ends(scene: &Scene) {
    let (mut near, peer, far) = scene.library_and_process(Setup::brief_linger());
    let (large, never) = (scene.large(), Trigger::at(near.open_counter().unwrap(), 1));
    let ranges = [far.buffer(large).expose().whole()];
    let wrong = [Range { key: Key(1), ..ranges[0] }];
    let mut post = |make: &dyn Fn(Vec<u8>) -> Request<'static>| {
        let (mark, bytes) = Marked::new(large);
        (mark, near.post(make(bytes)).unwrap())
    };
    let (ranges, wrong): (&'static [Range], &'static [Range]) =
        (Vec::leak(ranges.into()), Vec::leak(wrong.into()));
    let (any, soon) = (PeerId::ANY, Duration::from_millis(1));
    let outcomes = [
        (post(&|bytes| Request::send(peer, bytes)), Ok(())),
        (post(&|bytes| Request::receive(any, bytes).tag(1)), Ok(())),
        (post(&|bytes| Request::receive(any, bytes).tag(2).multi(1)), Ok(())),
        (post(&|bytes| Request::read(peer, ranges, bytes)), Ok(())),
        (post(&|bytes| Request::receive(any, bytes).tag(3)), Err(Error::Truncated)),
        (post(&|bytes| Request::write(peer, wrong, bytes).silent()), Err(Error::UnknownKey)),
        (post(&|bytes| Request::receive(any, bytes).timeout(soon)), Err(Error::TimedOut)),
        (post(&|bytes| Request::receive(any, bytes).context(9)), Err(Error::Cancelled)),
    ];
    let lost =
        [post(&|bytes| Request::send(peer, bytes)), post(&|bytes| Request::receive(peer, bytes))];
    let closed = [
        post(&|bytes| Request::receive(any, bytes).multi(1)),
        post(&|bytes| Request::send(peer, bytes).after(never).silent()),
    ];
    far.receive(far.buffer(large)).post();
    for (tag, len) in [(1, 8), (2, large), (3, large + 1)] {
        far.send(far.buffer(len)).tag(tag).post();
    }
    assert!(near.cancel_context(9));
    for ((mark, op), status) in outcomes {
        let done = ending(scene, &mut near, op);
        assert_eq!(done.status, status);
        mark.assert_is(done.buffer);
    }
    far.kill();
    for (mark, op) in lost {
        let done = ending(scene, &mut near, op);
        assert!(matches!(done.status, Err(Error::PeerLost(_))), "{done:?}");
        mark.assert_is(done.buffer);
    }
    let id = near.id();
    near.close_endpoint(id).unwrap();
    for (mark, op) in closed {
        let done = ending(scene, &mut near, op);
        assert_eq!(done.status, Err(Error::Closed));
        mark.assert_is(done.buffer);
    }
}

/// This crate is built with no optimisation, as a user's is while they debug it.
fn unoptimised_calls_fit_a_small_stack(scene: &Scene) {
    let (mut near, peer, _far) = scene.library_and_process(Setup::default());
    let calls = || {
        near.post(Request::send(peer, vec![1])).unwrap();
        near.post(Request::send(peer, vec![2])).unwrap();
        near.start(Request::send(peer, vec![3]).level(selvedge::Level::Delivered), |_, _| ())
            .unwrap();
        (0..3).all(|_| near.poll().or_else(|| near.wait(None)).unwrap().status.is_ok())
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(128 << 10);
        assert!(thread.spawn_scoped(scope, calls).unwrap().join().unwrap());
    });
}

fn buffer_comes_back_from_every_refusal(scene: &Scene) {
    let (mut near, peer, _far) = scene.library_and_process(limited(|limits| limits.receives = 1));
    let (ranges, gone) =
        ([Range { key: Key(1), address: 0, len: 9 }], near.open_counter().unwrap());
    near.close_counter(gone).unwrap();
    near.post(Request::receive(peer, vec![0])).unwrap();
    let refusals: [(&dyn Fn(Vec<u8>) -> _, _); 4] = [
        (&|bytes| Request::send(PeerId::ANY, bytes), Error::UnknownPeer),
        (&|bytes| Request::send(peer, bytes).raise(gone), Error::StaleHandle(Object::Counter)),
        (&|bytes| Request::receive(peer, bytes), Error::TryAgain(Limit::Receives)),
        (&|bytes| Request::write(peer, &ranges, bytes), Error::Invalid(Misuse::Lengths)),
    ];
    for (make, error) in refusals {
        let (mark, bytes) = Marked::new(8);
        let rejected = near.post(make(bytes)).unwrap_err();
        assert_eq!(rejected.error, error);
        mark.assert_is(rejected.buffer);
    }
    for count in [9, 100] {
        let list: Vec<selvedge::Buffer> = (0..count).map(|_| vec![0].into()).collect();
        let rejected = near.post(Request::send(PeerId::ANY, list)).unwrap_err();
        assert_eq!(rejected.error, Error::UnknownPeer);
        assert_eq!(rejected.buffer.unwrap().into_parts().len(), count);
    }

    let (shared, read_only): (Arc<[u8]>, _) = ([0; 9].into(), Error::Invalid(Misuse::ReadOnly));
    for request in
        [Request::receive(peer, shared.clone()), Request::read(peer, &ranges, shared.clone())]
    {
        assert_eq!(near.post(request).unwrap_err().error, read_only);
    }
    assert_eq!(
        near.register(shared, Registration::new(Rights::all())).unwrap_err().error,
        read_only
    );
    let (mark, bytes) = Marked::new(8);
    let bytes = near.register(bytes, Registration::new(Rights::empty())).unwrap_err().buffer;
    let (region, _) = near.register(bytes.unwrap(), Registration::new(Rights::all())).unwrap();
    mark.assert_is(near.remove_region(region).ok());
}

/// Bytes with the pattern of a buffer of `far`, for `far` to check them against.
fn bytes_like(scene: &Scene, far: &Side) -> (Arc<[u8]>, selvedge_agent::Pattern) {
    let (mut bytes, pattern) = (vec![0; scene.large() as usize], far.unfilled(0).pattern);
    pattern.write(&mut bytes);
    (bytes.into(), pattern)
}

fn silent_operation_keeps_its_buffer_until_it_ends(scene: &Scene) {
    let (mut near, peer, far) = scene.library_and_process(Setup::default());
    let (bytes, pattern) = bytes_like(scene, &far);
    for _ in 0..2 {
        near.post(Request::send(peer, bytes.clone()).silent()).unwrap();
    }
    for holders in [3, 2] {
        near.progress();
        assert_eq!(Arc::strong_count(&bytes), holders);
        let room = far.buffer(scene.large());
        let receive = far.receive(room).post();
        let dropped = |_: &mut _| (Arc::strong_count(&bytes) < holders).then_some(());
        assert!(near.wait_until(Some(scene.patience()), dropped).is_some());
        receive.succeeds();
        assert_eq!(room.difference(pattern), None);
    }
    assert!(near.poll().is_none());
}

fn memory_outlives_the_programs_last_handle(scene: &Scene) {
    let (mut near, peer, far) = scene.library_and_process(Setup::default());
    let (large, memory) = (scene.large(), Memory::new(scene.large() as usize).unwrap());
    let (region, key) = near.register(memory.slice(..), Registration::new(Rights::READ)).unwrap();
    let receive = near.post(Request::receive(peer, memory)).unwrap();
    let (out, back) = (far.buffer(large), far.buffer(large));
    far.send(out).post();
    std::mem::forget(ending(scene, &mut near, receive));
    let read = far.read(back, Range { key, address: 0, len: large }).post();
    far.send(out.take(0)).with(Flags::FENCE).post();
    let note = near.post(Request::receive(peer, Vec::<u8>::new())).unwrap();
    ending(scene, &mut near, note);
    drop(near.remove_region(region).unwrap());
    read.succeeds();
    back.assert_holds(out);
}

/// Offers a large message, and returns once `far` holds the offer.
fn offer(scene: &Scene, near: &mut Endpoint, peer: PeerId, far: &Side, bytes: selvedge::Buffer) {
    near.post(Request::send(peer, bytes).tag(1)).unwrap();
    scene.eventually("the offer arrives", || {
        near.progress();
        far.peek(1, false).is_some()
    });
}

fn forgotten_endpoint_leaks_what_it_lent(scene: &Scene) {
    let (mut near, peer, far) = scene.library_and_process(Setup::default());
    let (bytes, pattern) = bytes_like(scene, &far);
    let alive = Arc::downgrade(&bytes);
    offer(scene, &mut near, peer, &far, bytes.into());
    std::mem::forget(near);
    // Whatever the peer can still fetch without the sender is the right bytes.
    let room = far.unfilled(scene.large());
    let receive = far.receive(room).tag(1).post();
    let done: Option<Done> = far.get(Command::Wait(Awaited::Op(receive.id), 100));
    assert!(done.is_none() || room.difference(pattern).is_none());
    assert!(alive.upgrade().is_some());
}

fn dropped_endpoint_leaves_peers_nothing_to_read(scene: &Scene) {
    let (mut near, peer, far) = scene.library_and_process(Setup::brief_linger());
    let (bytes, pattern) = bytes_like(scene, &far);
    let memory = Memory::new(bytes.len()).unwrap();
    memory.write(0, &bytes);
    offer(scene, &mut near, peer, &far, memory.slice(..));
    // The peer has not heard of the close when it goes for the bytes, which are reused by then.
    far.pause();
    drop(near);
    memory.write(0, &vec![0; bytes.len()]);
    let room = far.unfilled(scene.large());
    let done = far.receive(room).tag(1).post().ends();
    assert!(done.status.is_err() || room.difference(pattern).is_none(), "it read reused memory");
}

fn safe_data_path_allocates_nothing(scene: &Scene) {
    const ROUNDS: u32 = 50;
    let (mut near, peer, far) = scene.library_and_process(Setup::default());
    let (large, patience) = (scene.large(), Some(scene.patience()));
    let key = far.buffer(large).expose().key;
    far.receive(far.buffer(large)).tag(1).times(2 * ROUNDS).post();
    far.send(far.buffer(large)).times(ROUNDS).post();
    let mut buffer = Some(vec![0u8; large as usize].into());
    let mut round = || {
        near.inject(peer, 1, b"hello").unwrap();
        for make in [
            |peer, bytes| Request::send(peer, bytes).tag(1),
            |peer, bytes: selvedge::Buffer| Request::receive(peer, bytes),
        ] {
            near.post(make(peer, buffer.take().unwrap())).unwrap();
            buffer = near.wait(patience).unwrap().buffer;
        }
        near.write(peer, key, 0, &[1; 100]).unwrap();
        near.read(peer, key, 0, buffer.as_mut().unwrap().as_mut_slice().unwrap()).unwrap();
        near.fetch_add(peer, key, 0, 1).unwrap();
    };
    round();
    let before = allocations();
    (1..ROUNDS).for_each(|_| round());
    assert_eq!(allocations(), before);
}

fn errors_name_the_address_that_was_not_reached(scene: &Scene) {
    let setup = Setup { connect_millis: Some(200), ..Setup::default() };
    let (mut near, name) =
        (Endpoint::with_config(&scene.config(setup)).unwrap(), scene.well_known());
    let peer = near.add_peer(&name).unwrap();
    let send = || Request::send(peer, Inject(b"anyone?")).level(Level::Delivered);
    let hasty = near.post(send().timeout(Duration::ZERO)).unwrap();
    let patient = near.post(send()).unwrap();
    for (op, kind) in [(hasty, Error::TimedOut), (patient, Error::Unreachable(Loss::Absent))] {
        let error = ending(scene, &mut near, op).result().unwrap_err();
        assert_eq!(error.kind(), kind);
        assert!(error.to_string().contains(&name.to_string()), "{error}");
    }
}

fn name_is_set_before_enabling_and_read_back(scene: &Scene) {
    let (config, name) = (scene.config(Setup::default()), scene.well_known());
    let mut holder = Endpoint::listen(&config, &name).unwrap();
    let id = holder.id();
    assert_eq!(holder.name(id), Ok(Some(name)));
    assert_eq!(holder.set_name(id, &name), Err(Error::Invalid(Misuse::Enabled).into()));
    let refusal = Endpoint::listen(&config, &name).map(drop).unwrap_err();
    assert_eq!(refusal.kind(), Error::NameTaken);
    assert_eq!(Address::named(&"x".repeat(55)), Err(Error::Exceeds(Limit::NameBytes)));
    let text = holder.address().to_string();
    assert_eq!(text.parse(), Ok(holder.address()));
    assert_eq!(text[..text.len() - 1].parse::<Address>(), Err(Error::BadAddress));
}
