//! Every atomic on every type, against the same arithmetic done in that type.

use selvedge_core::{ATOMIC_BYTES, Action, Error, Range, Registration, Rights};

use crate::arithmetic::{Trial, every_atomic};
use crate::bench::{for_seeds, scatter, span};

#[repr(align(16))]
struct Aligned([u8; ATOMIC_BYTES]);

#[test]
fn every_atomic_leaves_and_fetches_what_the_model_does() {
    for_seeds(40, |bench| {
        let (random, mut target) = (&mut bench.random.fork(), Aligned([0; ATOMIC_BYTES]));
        let (target, how) = (span(&mut target.0), Registration::new(Rights::all()));
        let key = bench.domain.register(&[target], &how).unwrap().1;
        for atomic in every_atomic() {
            let size = atomic.datatype.size();
            let len = size * (1 + (random.usize(..ATOMIC_BYTES / size) >> random.u32(..8)));
            let ranges = [Range { key, address: (ATOMIC_BYTES - len) as u64, len: len as u64 }];
            let (action, elements) =
                (Action::Atomic(atomic, &ranges), target.skip(ATOMIC_BYTES - len));
            let trial = Trial::new(atomic, len, random);
            assert_eq!(atomic.is_supported(), trial.is_some(), "{atomic:?}");
            let Some(trial) = trial else {
                assert_eq!(bench.post(bench.work(action, &[])), Err(Error::Unsupported));
                continue;
            };
            elements.write(&trial.old);
            let (mut inputs, mut fetched) = (trial.inputs.clone(), vec![0; len]);
            let mut spans = scatter(&mut inputs, 8, random);
            if atomic.fetch {
                spans.extend(scatter(&mut fetched, 8, random));
            }
            let op = bench.post(bench.work(action, &spans)).unwrap();
            assert_eq!(bench.finish(op).status, Ok(()), "{atomic:?}");
            assert!(!atomic.fetch || fetched == trial.old, "{trial:?} fetched {fetched:?}");
            elements.read(&mut fetched);
            trial.assert_left(&fetched);
        }
    });
}
