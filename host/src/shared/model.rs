//! Models of threads that share a domain, on loom. A lost wake-up is a deadlock.
//! `cargo xtask test faults` runs them.

use std::sync::Arc;

use loom::thread;

use super::Shared;
use crate::raw::sealed::{Engine, Key};
use crate::{Change, Config, CounterId, Domain, EndpointId, ErrorKind, Request, Trigger};

type Job = Arc<Shared<Domain>>;

fn spawn(action: impl FnOnce() + 'static + Send) -> thread::JoinHandle<()> {
    crate::system::spawn("model", action).unwrap()
}

/// Runs `story` on a domain with no endpoints, and two counters.
fn explore(story: fn(Domain, [CounterId; 2])) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(2);
    model.check(move || {
        let run = move || {
            let mut config = Config::default().with("transports", "shm").unwrap();
            (config.spin, config.limits) = (std::time::Duration::ZERO, crate::Limits::TINY);
            let mut domain = Domain::new(&config).unwrap();
            let counters = [(); 2].map(|()| domain.open_counter().unwrap());
            story(domain, counters);
        };
        spawn(run).join().unwrap();
    });
}

fn waiter(shared: &Job, counter: CounterId, threshold: u64) -> thread::JoinHandle<()> {
    let shared = shared.clone();
    spawn(move || {
        assert!(shared.wait_counter(counter, threshold, None).unwrap().successes >= threshold)
    })
}

#[test]
fn every_waiter_is_woken_at_its_threshold() {
    explore(|domain, [counter, _]| {
        let shared = Arc::new(Shared::new(domain));
        let waiters = [1, 2].map(|threshold| waiter(&shared, counter, threshold));
        for waiter in waiters {
            shared.lock().change_counter(counter, Change::Add(1)).unwrap();
            waiter.join().unwrap();
        }
    });
}

#[test]
fn a_waiter_does_not_sleep_through_an_error() {
    explore(|domain, [counter, _]| {
        let shared = Arc::new(Shared::new(domain));
        let theirs = shared.clone();
        // The count is read first, since an error from before the wait does not end it.
        let mut errors = Some(0);
        let waiter = spawn(move || {
            let outcome = theirs.wait_until(None, |domain| {
                domain.raw(Key).counter_outcome(counter, 1, &mut errors)
            });
            assert_eq!(outcome, Some(Err(ErrorKind::CounterErrors)));
        });
        shared.lock().change_counter(counter, Change::AddErrors(1)).unwrap();
        waiter.join().unwrap();
    });
}

#[test]
fn a_counter_that_another_threads_progress_raises_wakes_its_waiter() {
    explore(|mut domain, [first, second]| {
        let add = Request::counter_add(second, 1).after(Trigger::deferred(first, 1));
        domain.post(EndpointId::NONE, add).unwrap();
        let shared = Arc::new(Shared::new(domain));
        let waiter = waiter(&shared, second, 1);
        // A guard would wake the waiter, whose own progress could then do the addition.
        // This leaves that addition due at the next progress.
        let start = Request::counter_add(first, 1).silent();
        let mut state = shared.state.lock();
        state.domain.post(EndpointId::NONE, start).unwrap();
        assert_eq!(state.domain.counts(second).unwrap().successes, 0);
        drop(state);
        shared.poll_with(|_| ());
        waiter.join().unwrap();
    });
}
