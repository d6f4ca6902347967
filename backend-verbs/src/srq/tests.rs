//! The queue over a scripted driver, for the failures that Soft-RoCE cannot produce.

use std::cell::RefCell;
use std::rc::Rc;

use selvedge_core::Span;

use super::*;

#[derive(Default)]
struct Card {
    posted: Vec<(u64, Vec<Piece>)>,
    calls: usize,
    /// Fails every post once this many receives are on the card.
    fails_at: Option<(usize, Fault)>,
    attached: bool,
}

struct Script(Rc<RefCell<Card>>);

// SAFETY: it never touches the buffers.
unsafe impl Driver for Script {
    fn granted(&self) -> Capacity {
        Capacity { depth: 100, list_limit: 3 }
    }

    unsafe fn post(&mut self, chain: &mut [Request]) -> Result<(), (usize, Fault)> {
        let mut card = self.0.borrow_mut();
        card.calls += 1;
        for (at, request) in chain.iter().enumerate() {
            assert_eq!(request.next.cast_const(), chain.get(at + 1).map_or(ptr::null(), |n| n));
            match card.fails_at {
                Some((count, fault)) if card.posted.len() == count => return Err((at, fault)),
                _ => card.posted.push((request.id(), request.pieces().to_vec())),
            }
        }
        Ok(())
    }

    fn arm_low_water(&mut self, _: u32) -> Result<(), Fault> {
        Err(Fault { result: 95, errno: 0 })
    }

    fn take_low_water(&mut self) -> bool {
        false
    }

    fn close(&mut self) -> Result<(), Fault> {
        if self.0.borrow().attached { Err(Fault { result: -1, errno: 16 }) } else { Ok(()) }
    }
}

/// Only a length, and a count that shows whether it was dropped.
struct Pretend(usize, #[expect(dead_code)] Rc<()>);

// SAFETY: `Script` never touches the buffers.
unsafe impl Buffers for Pretend {
    fn each(&self, visit: &mut impl FnMut(Span, u32)) {
        // SAFETY: as above.
        visit(unsafe { Span::new(ptr::dangling_mut(), self.0) }, 7);
    }
}

type List = heapless::Vec<Pretend, 4>;
type Queue = SharedReceiveQueue<Script, List, [Slot<List>; 100]>;

fn queue() -> (Queue, Rc<RefCell<Card>>) {
    let card = Rc::<RefCell<Card>>::default();
    (Queue::new(Script(card.clone()), [Slot::EMPTY; 100]), card)
}

fn receive(context: u64, lengths: &[usize]) -> Receive<List> {
    Receive { buffers: lengths.iter().map(|&len| Pretend(len, Rc::new(()))).collect(), context }
}

/// Completes everything on the card, and returns the contexts in the card's order.
fn finish(queue: &mut Queue, card: &RefCell<Card>) -> Vec<u64> {
    // SAFETY: the card gives each id up once.
    let proofs = card.take().posted.into_iter().map(|(id, _)| unsafe { Finished::new(id) });
    proofs.map(|proof| queue.complete(proof).unwrap().context).collect()
}

#[test]
fn every_way_to_report_an_error_is_understood() {
    for (result, errno, error) in [
        (12, 0, Error::TryAgain),
        (-12, 0, Error::TryAgain),
        (-1, 12, Error::TryAgain),
        (-1, 0, Error::TryAgain),
        (22, 12, Error::Driver(22)),
        (-22, 0, Error::Driver(22)),
        (-1, 22, Error::Driver(22)),
    ] {
        let (mut queue, card) = queue();
        card.borrow_mut().fails_at = Some((0, Fault { result, errno }));
        let refused = queue.post(receive(5, &[8]), Flags::empty()).unwrap_err();
        assert_eq!((refused.error, refused.value.context, queue.free()), (error, 5, 100));
    }
}

#[test]
fn a_batch_that_fails_anywhere_keeps_its_tail() {
    for lengths in [&[8][..], &[8, 8, 8]] {
        for count in 0..80 {
            let (mut queue, card) = queue();
            card.borrow_mut().fails_at = Some((count, Fault { result: 5, errno: 0 }));
            let mut batch: Vec<_> = (0..80).map(|at| Some(receive(at, lengths))).collect();
            assert_eq!(queue.post_batch(&mut batch), Err(Error::Driver(5)));
            let left = batch.iter().map(|place| place.as_ref().map(|receive| receive.context));
            assert!(left.eq((0..80).map(|at| (at >= count as u64).then_some(at))), "at {count}");
            assert_eq!(queue.free(), 100 - count);

            card.borrow_mut().fails_at = None;
            assert_eq!(queue.post_batch(&mut batch), Ok(()));
            assert_eq!(finish(&mut queue, &card), Vec::from_iter(0..80));
        }
    }
}

#[test]
fn held_receives_share_one_call_and_survive_its_failure() {
    let (mut queue, card) = queue();
    (0..5).for_each(|at| queue.post(receive(at, &[8]), Flags::MORE).unwrap());
    assert_eq!((card.borrow().calls, queue.held()), (0, 5));

    card.borrow_mut().fails_at = Some((2, Fault { result: -1, errno: 0 }));
    let refused = queue.post(receive(5, &[8]), Flags::empty()).unwrap_err();
    assert_eq!((refused.value.context, card.borrow().calls, queue.held()), (5, 1, 3));

    card.borrow_mut().fails_at = None;
    queue.post(refused.value, Flags::empty()).unwrap();
    assert_eq!(finish(&mut queue, &card), [0, 1, 2, 3, 4, 5]);
}

#[test]
fn lengths_are_never_cut_to_32_bits() {
    let (mut queue, card) = queue();
    for lengths in [&[(1 << 32) + 8][..], &[1 << 31, 1 << 31], &[usize::MAX, usize::MAX, 2]] {
        let refused = queue.post(receive(0, lengths), Flags::empty()).unwrap_err();
        assert_eq!(refused.error, Error::TooManyBytes);
    }
    queue.post(receive(0, &[0, u32::MAX as usize]), Flags::empty()).unwrap();
    assert_eq!(card.borrow().posted[0].1, [Piece { addr: 1, length: u32::MAX, lkey: 7 }]);
}

#[test]
fn another_queue_does_not_take_the_completion() {
    let [(mut one, card), (mut other, _)] = [queue(), queue()];
    one.post(receive(1, &[8]), Flags::empty()).unwrap();
    other.post(receive(2, &[8]), Flags::empty()).unwrap();
    // SAFETY: the id is used once.
    let proof = unsafe { Finished::new(card.borrow().posted[0].0) };
    let proof = other.complete(proof).err().unwrap();
    assert_eq!(one.complete(proof).unwrap().context, 1);
}

#[test]
fn dropping_frees_the_buffers_only_if_the_device_has_let_go() {
    for (attached, owners) in [(false, 1), (true, 2)] {
        let ((mut queue, card), count) = (queue(), Rc::new(()));
        let buffers = List::from_iter([Pretend(8, count.clone())]);
        queue.post(Receive { buffers, context: 0 }, Flags::empty()).unwrap();
        card.borrow_mut().attached = attached;
        drop(queue);
        assert_eq!(Rc::strong_count(&count), owners);
    }
}

#[test]
fn a_device_without_the_low_water_event_says_so() {
    assert_eq!(queue().0.arm_low_water(4), Err(Error::Driver(95)));
}
