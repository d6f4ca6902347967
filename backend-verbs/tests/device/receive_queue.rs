//! The shared receive queue, used alone.

use selvedge_verbs::ibv::{Buffer, CompletionQueue, Device, QueuePair, ReceiveQueue, Work};
use selvedge_verbs::srq::{Capacity, Error, Flags, Receive};

use crate::{choice, is_readable, until};

type List = Vec<Buffer>;

/// A queue, and a queue pair that sends to itself.
struct Bench {
    pair: QueuePair,
    queue: ReceiveQueue<List>,
    completions: CompletionQueue,
    device: Device,
}

impl Bench {
    fn new(depth: usize, list_limit: usize) -> Self {
        let device = Device::open(&choice()).unwrap();
        let queue = device.receive_queue(Capacity { depth, list_limit }).unwrap();
        let completions = CompletionQueue::new(&device, 256).unwrap();
        let mut pair = QueuePair::new(&queue, &completions, 128).unwrap();
        pair.connect(&pair.contact()).unwrap();
        Self { pair, queue, completions, device }
    }

    fn receive(&self, context: u64, buffers: usize) -> Receive<List> {
        Receive { buffers: self.device.buffers(buffers, 4).unwrap(), context }
    }

    fn post(&mut self, context: u64) -> Result<(), Error> {
        Ok(self.queue.post(self.receive(context, 1), Flags::empty())?)
    }

    /// The context and the bytes of the next receive that ends.
    fn arrival(&mut self) -> (u64, Vec<u8>) {
        until(|| {
            let completion = self.completions.poll()?;
            let len = completion.outcome.unwrap();
            let Work::Receive(proof) = completion.work else { return None };
            let Receive { buffers, context } = self.queue.complete(proof).unwrap();
            Some((context, buffers.iter().flat_map(|buffer| buffer.to_vec()).take(len).collect()))
        })
    }

    fn exchange(&mut self, message: &[u8]) -> (u64, Vec<u8>) {
        self.pair.send(message, 0).unwrap();
        self.arrival()
    }
}

#[test]
fn one_buffer_a_list_and_a_batch_come_back_with_their_contexts() {
    let mut bench = Bench::new(64, 3);
    bench.post(u64::MAX).unwrap();
    bench.queue.post(bench.receive(2, 3), Flags::empty()).unwrap();
    let mut batch: Vec<_> = (10..50).map(|context| Some(bench.receive(context, 2))).collect();
    bench.queue.post_batch(&mut batch).unwrap();
    assert!(batch.iter().all(Option::is_none));

    assert_eq!(bench.exchange(b"one"), (u64::MAX, b"one".into()));
    assert_eq!(bench.exchange(b"three parts"), (2, b"three parts".into()));
    for context in 10..50 {
        assert_eq!(bench.exchange(&[context as u8; 7]), (context, vec![context as u8; 7]));
    }
}

#[test]
fn what_was_granted_is_exactly_what_fits() {
    let mut bench = Bench::new(5, 100_000);
    let Capacity { depth, list_limit } = bench.queue.capacity();
    assert!(depth >= 5 && (1..100_000).contains(&list_limit));
    let refused = bench.queue.post(bench.receive(9, list_limit + 1), Flags::empty()).unwrap_err();
    assert_eq!((refused.error, refused.value.buffers.len()), (Error::ListTooLong, list_limit + 1));

    let mut batch: Vec<_> =
        (0..depth as u64 + 2).map(|at| Some(bench.receive(at, list_limit))).collect();
    assert_eq!(bench.queue.post_batch(&mut batch), Err(Error::TryAgain));
    assert_eq!(batch.iter().position(Option::is_some), Some(depth));
    assert_eq!(bench.post(0), Err(Error::TryAgain));

    assert_eq!([bench.exchange(b"a").0, bench.exchange(b"b").0], [0, 1]);
    assert_eq!(bench.queue.post_batch(&mut batch), Ok(()));
    assert!((2..depth as u64 + 2).all(|context| bench.exchange(b"c").0 == context));
}

#[test]
fn flags_are_obeyed_or_refused() {
    let mut bench = Bench::new(8, 1);
    let refused = bench.queue.post(bench.receive(1, 1), Flags::from_bits_retain(2)).unwrap_err();
    assert_eq!(refused.error, Error::UnknownFlags);

    bench.queue.post(refused.value, Flags::MORE).unwrap();
    bench.pair.send(b"wait", 0).unwrap();
    assert!(bench.completions.prepare_sleep() && !is_readable(bench.completions.descriptor(), 50));
    bench.queue.flush().unwrap();
    assert!(is_readable(bench.completions.descriptor(), 60_000));
    assert_eq!(bench.arrival(), (1, b"wait".into()));
}

#[test]
fn the_low_water_event_comes_once_each_time_it_is_armed() {
    let mut bench = Bench::new(8, 1);
    assert_eq!(bench.queue.arm_low_water(0), Err(Error::BadLevel));
    assert_eq!(bench.queue.arm_low_water(1 << 32 | 4), Err(Error::BadLevel));
    for _ in 0..2 {
        (0..8).for_each(|context| bench.post(context).unwrap());
        bench.queue.arm_low_water(4).unwrap();
        (0..3).for_each(|_| _ = bench.exchange(b"high"));
        assert!(!bench.queue.take_low_water());
        (0..2).for_each(|_| _ = bench.exchange(b"low"));
        assert!(is_readable(bench.device.descriptor(), 60_000) && bench.queue.take_low_water());
        (0..3).for_each(|_| _ = bench.exchange(b"dry"));
        assert!(!bench.queue.take_low_water());
    }
}

#[test]
fn closing_is_busy_while_a_queue_pair_uses_it_and_frees_nothing() {
    let mut bench = Bench::new(8, 1);
    (0..3).for_each(|context| bench.post(context).unwrap());
    let refused = bench.queue.close(|_| panic!("a buffer was freed")).unwrap_err();
    assert_eq!(refused.error, Error::Busy);
    bench.queue = refused.value;
    assert_eq!(bench.exchange(b"open"), (0, b"open".into()));

    drop(bench.pair);
    let mut unused = Vec::new();
    bench.queue.close(|receive| unused.push(receive.context)).unwrap();
    assert_eq!(unused, [1, 2]);
}
