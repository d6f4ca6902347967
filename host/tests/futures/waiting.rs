//! Each kind of future ends when it should, and waiting costs nothing.

use std::time::Duration;

use selvedge::{
    AsyncEndpoint, Change, Endpoint, ErrorKind, Inject, Key, Kind, Memory, Misuse, PeerId, Range,
    Registration, Request, Rights, Trigger,
};

use crate::echo::{Echo, LONG, TRANSPORTS, block_on, config, open, park_on, until};

#[test]
fn tasks_on_several_threads_share_one_endpoint() {
    for transport in TRANSPORTS {
        block_on(4, async {
            let endpoint = open(&config(transport));
            let echo = Echo::start(&endpoint, transport).await;
            let task = |tag: u64| {
                let (endpoint, peer, key) = (endpoint.clone(), echo.peer, echo.key);
                tokio::spawn(async move {
                    for round in 0..50u64 {
                        let word = (tag << 32 | round).to_le_bytes();
                        endpoint.write(peer, key, 8 * tag, Inject(&word)).await.unwrap();
                        let read = endpoint.read(peer, key, 8 * tag, vec![0; 8]).await.unwrap();
                        endpoint.send(peer, tag, read.buffer.unwrap()).await.unwrap();
                        let back = endpoint.receive(peer, tag, vec![0; 8]).await.unwrap();
                        assert_eq!(back.bytes(), Some(&word[..]));
                    }
                })
            };
            for task in Vec::from_iter((0..16).map(task)) {
                task.await.unwrap();
            }
        });
    }
}

/// The clock ticks that a process has run for, in all of its threads.
fn ticks(process: u32) -> u64 {
    let stat = std::fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
    let fields = stat.rsplit_once(") ").unwrap().1.split(' ');
    fields.skip(11).take(2).map(|field| field.parse::<u64>().unwrap()).sum()
}

#[test]
fn an_idle_endpoint_uses_no_cpu_and_still_wakes() {
    let idle = |transport| async move {
        let endpoint = open(&config(transport));
        let echo = Echo::start(&endpoint, transport).await;
        let mut used = Vec::new();
        for _ in 0..2 {
            endpoint.send(echo.peer, 1, vec![7; 8]).await.unwrap();
            endpoint.receive(echo.peer, 1, vec![0; 8]).await.unwrap();
            used.push(ticks(echo.process.id()));
            tokio::time::sleep(Duration::from_millis(1000)).await;
        }
        // Rounding can add one tick to each of the two times. Polling would add up to a hundred.
        assert!(used[1] - used[0] <= 2, "{used:?} ticks by {transport}");
    };
    block_on(1, async { tokio::join!(idle("shm"), idle("tcp"), idle("udp")) });
}

#[test]
fn a_counter_wait_ends_at_its_threshold_or_at_an_error() {
    block_on(2, async {
        let endpoint = open(&config("shm"));
        let echo = Echo::start(&endpoint, "shm").await;
        let counter = endpoint.with(|endpoint| endpoint.open_counter()).unwrap();
        let write = |key| {
            let ranges = [Range { key, address: 0, len: 8 }];
            drop(endpoint.post(Request::write(echo.peer, &ranges, vec![0; 8]).raise(counter)));
        };
        let (counts, ()) = tokio::join!(biased; endpoint.wait_counter(counter, 3), async {
            (0..3).for_each(|_| write(echo.key));
        });
        assert_eq!(counts.unwrap().successes, 3);

        let other = endpoint.clone();
        let waiter = tokio::spawn(async move { other.wait_counter(counter, 4).await });
        tokio::time::sleep(Duration::from_millis(20)).await;
        endpoint.with(|endpoint| endpoint.change_counter(counter, Change::Add(1))).unwrap();
        assert_eq!(waiter.await.unwrap().unwrap().successes, 4);

        let (ended, ()) = tokio::join!(biased; endpoint.wait_counter(counter, 9), async {
            write(Key(!echo.key.0));
        });
        assert_eq!(ended.unwrap_err().kind(), ErrorKind::CounterErrors);
    });
}

#[test]
fn a_sleeping_endpoint_keeps_a_deadline_that_was_set_meanwhile() {
    block_on(1, async {
        let endpoint = open(&config("shm"));
        tokio::time::sleep(Duration::from_millis(50)).await;
        let receive = Request::receive(PeerId::ANY, vec![0; 8]).timeout(Duration::from_millis(20));
        let ended = endpoint.call(receive.context(77)).await.unwrap();
        assert_eq!((ended.status, ended.context), (Err(ErrorKind::TimedOut), 77));
    });
}

#[test]
fn a_peers_death_ends_the_futures_that_wait_for_it() {
    for transport in ["shm", "tcp"] {
        block_on(1, async {
            let endpoint = open(&config(transport));
            let echo = Echo::start(&endpoint, transport).await;
            let peer = echo.peer;
            let receive = endpoint.receive(peer, 1, vec![0; 8]);
            let (ended, lost, ()) =
                tokio::join!(biased; receive, endpoint.next_loss(), async { drop(echo) });
            assert!(matches!(ended.unwrap_err().kind(), ErrorKind::PeerLost(_)));
            assert_eq!(lost.peer, peer);
        });
    }
}

#[test]
fn calls_wait_for_room_in_a_full_pool() {
    block_on(2, async {
        let endpoint = open(&config("tcp").with("sends", "2").unwrap());
        let echo = Echo::start(&endpoint, "tcp").await;
        let task = |nth: u8| {
            let (endpoint, peer, key) = (endpoint.clone(), echo.peer, echo.key);
            tokio::spawn(async move { endpoint.write(peer, key, nth.into(), vec![nth]).await })
        };
        for task in Vec::from_iter((0..100).map(task)) {
            task.await.unwrap().unwrap();
        }
        let all = endpoint.read(echo.peer, echo.key, 0, vec![0; 100]).await.unwrap();
        assert_eq!(all.bytes().unwrap(), Vec::from_iter(0..100));
    });
}

#[test]
fn a_call_that_waits_for_room_is_refused_at_its_timeout() {
    block_on(1, async {
        let endpoint = open(&config("shm").with("receives", "2").unwrap());
        let receive = || Request::receive(PeerId::ANY, vec![0; 8]);
        let _full = Vec::from_iter(std::iter::from_fn(|| endpoint.post(receive()).ok()));
        let call = |millis| endpoint.call(receive().timeout(Duration::from_millis(millis)));
        let (late, soon, now) = tokio::join!(call(60), call(20), call(0));
        for refused in [late, soon, now].map(Result::unwrap_err) {
            assert!(refused.is_try_again());
            assert_eq!(refused.buffer.unwrap().len(), 8);
        }
    });
}

#[test]
fn cancelling_by_context_leaves_futures_alone() {
    block_on(1, async {
        let endpoint = open(&config("shm"));
        let receive = endpoint.post(Request::receive(PeerId::ANY, vec![0; 8]).context(1)).unwrap();
        endpoint.with(|it| {
            assert!(!it.cancel_context(1));
            assert_eq!(Vec::from_iter(it.pending().map(|one| one.context >> 63)), [1]);
        });
        assert!(receive.cancel());
        assert_eq!(receive.await.context, 1);
    });
}

#[test]
fn a_region_is_served_while_no_future_is_polled_and_remote_data_is_reported() {
    block_on(1, async {
        let [target, writer] = [(); 2].map(|()| open(&config("shm")));
        let (memory, how) = (Memory::new(LONG).unwrap(), Registration::new(Rights::WRITE));
        let (_, key) = target.with(|target| target.register(memory.clone(), how)).unwrap();
        let peer = writer.add_peer(&target.address()).unwrap();
        writer.write(peer, key, 0, vec![1; LONG]).await.unwrap();
        assert_eq!(memory.read_u64(LONG - 8), u64::from_le_bytes([1; 8]));

        let ranges = [Range { key, address: 0, len: 1 }];
        let write = writer.call(Request::write(peer, &ranges, vec![2]).data(9));
        let (told, _) = tokio::join!(biased; target.next_completion(), write);
        assert_eq!((told.kind, told.data), (Kind::RemoteWrite, 9));
    });
}

#[test]
fn a_receive_that_could_not_hand_on_its_message_is_refused_with_its_buffer() {
    block_on(1, async {
        let endpoint = open(&config("shm"));
        let counter = endpoint.with(|endpoint| endpoint.open_counter()).unwrap();
        let receive = || Request::receive(PeerId::ANY, vec![0; 8]);
        for request in
            [receive().multi(1), receive().raise(counter), receive().after(Trigger::at(counter, 1))]
        {
            let rejected = endpoint.post(request).unwrap_err();
            assert_eq!(rejected.error, ErrorKind::Invalid(Misuse::NotAFuture));
            assert_eq!(rejected.buffer.unwrap().len(), 8);
        }
    });
}

#[test]
fn dropping_the_last_clone_frees_the_name_at_once() {
    block_on(1, async {
        let name = format!("name:futures-{}", std::process::id()).parse().unwrap();
        let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
        for _ in 0..3 {
            let endpoint = Endpoint::listen(&config("shm"), &name).unwrap();
            let _endpoint = AsyncEndpoint::on_tokio(endpoint).unwrap();
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        until(|| tasks() == 0).await;
    });
}

async fn round_trip(endpoint: &AsyncEndpoint, transport: &str) {
    let echo = Echo::start(endpoint, transport).await;
    for len in [8, LONG] {
        endpoint.send(echo.peer, 1, vec![3; len]).await.unwrap();
        assert_eq!(endpoint.receive(echo.peer, 1, vec![0; LONG]).await.unwrap().len, len);
    }
}

#[test]
fn a_thread_drives_an_endpoint_for_any_executor() {
    for transport in TRANSPORTS {
        let endpoint = Endpoint::with_config(&config(transport)).unwrap();
        park_on(round_trip(&AsyncEndpoint::on_thread(endpoint).unwrap(), transport));
    }
}

#[test]
fn an_endpoint_outlives_its_runtime_and_needs_one_to_start() {
    let endpoint = block_on(1, async { open(&config("shm")) });
    park_on(round_trip(&endpoint, "shm"));
    let error = AsyncEndpoint::on_tokio(Endpoint::with_config(&config("shm")).unwrap());
    assert!(error.unwrap_err().to_string().contains("Tokio"));
}

#[test]
fn long_lists_wait_for_room_among_the_pieces_and_all_end() {
    block_on(2, async {
        let endpoint = open(&config("shm").with("pieces", "4096").unwrap());
        let echo = Echo::start(&endpoint, "shm").await;
        let task = |_| {
            let (endpoint, peer, key) = (endpoint.clone(), echo.peer, echo.key);
            tokio::spawn(async move {
                let ranges = vec![Range { key, address: 0, len: 1 }; 3000];
                let done = endpoint.call(Request::read(peer, &ranges, vec![0; 3000])).await;
                done.unwrap().checked().unwrap().len
            })
        };
        for task in Vec::from_iter((0..8).map(task)) {
            assert_eq!(task.await.unwrap(), 3000);
        }
    });
}
