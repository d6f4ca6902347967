//! Waiting in the safe library: for counters and on descriptors, from one thread or several.
//!
//! A waiter looks once more when its time runs out, so a lost wake-up shows as a wait that
//! succeeds only after all of the suite's patience.

use std::os::fd::{AsFd, AsRawFd};
use std::thread;
use std::time::Instant;

use selvedge::{Endpoint, Memory, Request, Shared};
use selvedge_core::{CounterId, Counts};

use super::*;

cases! {
    Processes: wait_ends_at_the_threshold_or_when_time_runs_out,
        wait_ends_when_the_error_count_changes,
        reading_a_counter_makes_progress,
        every_waiter_is_woken_by_an_add_a_set_or_an_error,
        every_waiter_is_woken_by_a_peer,
        threads_that_take_turns_lose_no_wake_up,
        progress_thread_serves_peers_and_runs_triggers_alone,
        descriptor_is_readable_only_while_progress_is_needed,
        watcher_is_woken_by_another_thread;
}

/// A word that peers can write, and the counter that counts their writes.
fn counted_word(near: &mut Endpoint) -> (Memory, Range, CounterId) {
    let (word, counter) = (Memory::new(8).unwrap(), near.open_counter().unwrap());
    let (region, key) = near.register(word.clone(), Registration::new(Rights::all())).unwrap();
    near.count_region(region, counter).unwrap();
    (word, Range { key, address: 0, len: 8 }, counter)
}

#[track_caller]
fn promptly<T>(patience: Duration, wait: impl FnOnce(Option<Duration>) -> T) -> T {
    let (start, outcome) = (Instant::now(), wait(Some(patience)));
    assert!(start.elapsed() < patience, "a wake-up was lost");
    outcome
}

fn kind<T>(outcome: selvedge::Result<T>) -> Result<T, Error> {
    outcome.map_err(|error| error.kind())
}

fn is_readable(descriptor: impl AsFd, within: Duration) -> bool {
    let mut entry =
        libc::pollfd { fd: descriptor.as_fd().as_raw_fd(), events: libc::POLLIN, revents: 0 };
    // SAFETY: the entry is valid for the call.
    unsafe { libc::poll(&mut entry, 1, within.as_millis() as i32) == 1 }
}

/// An endpoint to share, once with manual progress and once with a thread for it.
fn with_each_progress(scene: &Scene, case: impl Fn(&Shared<Endpoint>, &Side)) {
    for threaded in [false, true] {
        let (near, _, far) = scene.library_and_process(Setup::default());
        let shared =
            if threaded { Shared::with_progress_thread(near) } else { Ok(Shared::new(near)) };
        case(&shared.unwrap(), &far);
    }
}

fn wait_ends_at_the_threshold_or_when_time_runs_out(scene: &Scene) {
    for spin in [Duration::ZERO, Duration::MAX] {
        let mut config = scene.config(Setup::default());
        config.spin = spin;
        let mut near = Endpoint::with_config(&config).unwrap();
        let counter = near.open_counter().unwrap();
        near.change_counter(counter, Change::Set(1 << 32)).unwrap();
        let reached = Ok(Counts { successes: 1 << 32, errors: 0 });
        for timeout in [Duration::ZERO, Duration::from_millis(10)] {
            let start = Instant::now();
            let mut wait = |threshold| kind(near.wait_counter(counter, threshold, Some(timeout)));
            assert_eq!((wait(5), wait(1 << 32)), (reached, reached));
            assert_eq!(wait((1 << 32) + 1), Err(Error::TimedOut));
            assert!(start.elapsed() >= timeout);
        }
        // The one poll of a zero timeout is what reaches the threshold here.
        let receive = Request::receive(PeerId::ANY, vec![0]).timeout(Duration::ZERO);
        let gate = near.open_counter().unwrap();
        near.post(Request::counter_add(counter, 1).after(Trigger::deferred(gate, 1))).unwrap();
        near.post(receive.raise(gate)).unwrap();
        let mut reaching = None;
        scene.eventually("the deadline is seen", || {
            let outcome = near.wait_counter(counter, (1 << 32) + 1, Some(Duration::ZERO));
            reaching = Some(outcome.is_ok());
            near.counts(counter).unwrap().successes > 1 << 32
        });
        assert_eq!(reaching, Some(true), "a timeout was reported although the count was reached");
    }
}

fn wait_ends_when_the_error_count_changes(scene: &Scene) {
    let (mut near, peer, _far) = scene.library_and_process(Setup::default());
    let (counter, nowhere) = (near.open_counter().unwrap(), [Range::default()]);
    near.change_counter(counter, Change::SetErrors(4)).unwrap();
    assert_eq!(kind(near.wait_counter(counter, 1, Some(Duration::ZERO))), Err(Error::TimedOut));
    near.post(Request::read(peer, &nowhere, Vec::<u8>::new()).raise(counter)).unwrap();
    let outcome = promptly(scene.patience(), |timeout| near.wait_counter(counter, 1, timeout));
    assert_eq!(kind(outcome), Err(Error::CounterErrors));

    // The progress thread counts these two. The program learns of the second by its completion.
    for (errors, expected) in [(6, Error::CounterErrors), (7, Error::TimedOut)] {
        near.post(Request::read(peer, &nowhere, Vec::<u8>::new()).raise(counter)).unwrap();
        scene.eventually("it fails", || near.counts(counter).unwrap().errors == errors);
        if expected == Error::TimedOut {
            near.progress();
        }
        for expected in [expected, Error::TimedOut] {
            assert_eq!(kind(near.wait_counter(counter, 1, Some(Duration::ZERO))), Err(expected));
        }
    }
}

fn reading_a_counter_makes_progress(scene: &Scene) {
    let (mut near, _, far) = scene.library_and_process(Setup::default());
    let (word, range, counter) = counted_word(&mut near);
    far.write(far.words(&[42]), range).post();
    scene.eventually("the write is counted", || near.read_counter(counter).unwrap().successes == 1);
    assert_eq!(word.read_u64(0), 42);
}

/// Has four threads wait for `counter` to reach one more, while `cause` runs.
fn outcomes(
    scene: &Scene,
    shared: &Shared<Endpoint>,
    counter: CounterId,
    mut cause: impl FnMut(),
) -> [Result<Counts, Error>; 4] {
    let (patience, next) = (scene.patience(), shared.lock().counts(counter).unwrap().successes + 1);
    thread::scope(|scope| {
        let wait =
            || kind(promptly(patience, |timeout| shared.wait_counter(counter, next, timeout)));
        let waiters = [(); 4].map(|()| scope.spawn(wait));
        thread::sleep(Duration::from_millis(30));
        cause();
        // An error counts only for those that were waiting, so a late thread needs another.
        while shared.lock().counts(counter).unwrap().successes < next
            && shared.lock().counts(counter).unwrap().errors > 0
            && !waiters.iter().all(|waiter| waiter.is_finished())
        {
            thread::sleep(Duration::from_millis(100));
            cause();
        }
        waiters.map(|waiter| waiter.join().expect("the waiter should not fail"))
    })
}

fn every_waiter_is_woken_by_an_add_a_set_or_an_error(scene: &Scene) {
    with_each_progress(scene, |shared, _| {
        let counter = shared.lock().open_counter().unwrap();
        let reached = |successes| Ok(Counts { successes, errors: 0 });
        for (change, outcome) in [
            (Change::Add(1), reached(1)),
            (Change::Set(1 << 40), reached(1 << 40)),
            (Change::AddErrors(1), Err(Error::CounterErrors)),
        ] {
            let cause = || shared.lock().change_counter(counter, change).unwrap();
            assert_eq!(outcomes(scene, shared, counter, cause), [outcome; 4]);
        }
    });
}

fn every_waiter_is_woken_by_a_peer(scene: &Scene) {
    with_each_progress(scene, |shared, far| {
        let (_, range, counter) = counted_word(&mut shared.lock());
        for successes in 1..4 {
            let cause = || _ = far.write(far.buffer(8), range).post();
            assert_eq!(
                outcomes(scene, shared, counter, cause),
                [Ok(Counts { successes, errors: 0 }); 4]
            );
        }
    });
}

fn threads_that_take_turns_lose_no_wake_up(scene: &Scene) {
    let (patience, turns) = (scene.patience(), u64::from(900 / scene.configuration.slowness));
    with_each_progress(scene, |shared, _| {
        let counter = shared.lock().open_counter().unwrap();
        let take_turns = |first: u64| {
            for turn in (first..turns).step_by(3) {
                let counts =
                    promptly(patience, |timeout| shared.wait_counter(counter, turn, timeout));
                assert_eq!(counts.unwrap().successes, turn);
                shared.lock().change_counter(counter, Change::Add(1)).unwrap();
            }
        };
        thread::scope(|scope| (0..3).for_each(|first| _ = scope.spawn(move || take_turns(first))));
    });
}

fn progress_thread_serves_peers_and_runs_triggers_alone(scene: &Scene) {
    let (near, peer, far) = scene.library_and_process(Setup::default());
    let shared = Shared::with_progress_thread(near).unwrap();
    let (word, range, counter) = counted_word(&mut shared.lock());
    // The thread is asleep by now, and has to learn of the new deadline.
    thread::sleep(Duration::from_millis(30));
    let expiring = Request::receive(peer, vec![0]).timeout(Duration::from_millis(10));
    shared.lock().post(expiring.raise(counter)).unwrap();
    shared.lock().post(Request::send(peer, word).after(Trigger::deferred(counter, 3))).unwrap();

    let sum = far.words(&[0]);
    let receive = far.receive(sum).post();
    for term in [40, 2] {
        far.atomic(ADD, far.words(&[term]), range).run();
    }
    receive.succeeds();
    assert_eq!(sum.load_words(), [42]);
}

fn descriptor_is_readable_only_while_progress_is_needed(scene: &Scene) {
    let (mut near, peer, far) = scene.library_and_process(Setup::default());
    for len in [8, scene.large()] {
        near.post(Request::receive(peer, vec![0; len as usize])).unwrap();
        scene.eventually("it can sleep undisturbed", || {
            near.try_wait() && !is_readable(&near, Duration::from_millis(100))
        });
        far.send(far.buffer(len)).post();
        let done = loop {
            assert!(is_readable(&near, scene.patience()), "the descriptor slept through work");
            let mut done = near.poll();
            while done.is_none() && !near.try_wait() {
                done = near.poll();
            }
            if let Some(done) = done {
                break done;
            }
        };
        assert_eq!((done.status, done.len as u64), (Ok(()), len));
    }
}

fn watcher_is_woken_by_another_thread(scene: &Scene) {
    with_each_progress(scene, |shared, _| {
        let counter = shared.lock().open_counter().unwrap();
        let watcher = shared.watcher().unwrap();
        let reached = |near: &mut Endpoint| near.counts(counter).unwrap().successes > 0;
        scene.eventually("it can sleep undisturbed", || {
            shared.try_wait(&watcher, reached) && !is_readable(&watcher, Duration::from_millis(50))
        });
        thread::scope(|scope| {
            scope.spawn(|| shared.lock().change_counter(counter, Change::Add(1)).unwrap());
            assert!(is_readable(&watcher, scene.patience()));
        });
        assert!(!shared.try_wait(&watcher, reached));
    });
}
