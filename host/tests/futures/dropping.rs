//! Futures that are dropped or forgotten at every stage.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::mpsc::{Sender, channel};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use selvedge::{
    Address, AsyncEndpoint, Awaited, Buffer, Endpoint, ErrorKind, Level, Memory, Operation, PeerId,
    Request,
};

use crate::echo::{Echo, LIMIT, LONG, TRANSPORTS, block_on, config, open, park_on, until};

/// An endpoint and its echo.
struct Scene {
    endpoint: AsyncEndpoint,
    echo: Echo,
}

impl Scene {
    async fn new(transport: &str) -> Self {
        let endpoint = open(&config(transport));
        Self { echo: Echo::start(&endpoint, transport).await, endpoint }
    }

    fn receive(&self, tag: u64, room: usize) -> Operation {
        self.endpoint.post(Request::receive(PeerId::ANY, vec![0; room]).tag(tag)).unwrap()
    }

    /// Has short messages come, and returns when they are here.
    async fn arrive(&self, messages: &[(u64, &'static str)]) {
        const LAST: u64 = 999;
        for &(tag, text) in messages.iter().chain(&[(LAST, "")]) {
            self.endpoint.send(self.echo.peer, tag, text.as_bytes()).await.unwrap();
        }
        self.receive(LAST, 0).await;
    }
}

async fn text(receive: Operation) -> String {
    String::from_utf8(receive.await.checked().unwrap().bytes().unwrap().to_vec()).unwrap()
}

#[test]
fn a_matched_message_goes_to_the_next_receive_that_fits() {
    block_on(1, async {
        let scene = Scene::new("shm").await;
        drop(scene.receive(1, 8));
        let [dropped, other_tag, next] = [1, 2, 1].map(|tag| scene.receive(tag, 8));
        scene.arrive(&[(1, "first")]).await;
        drop(dropped);
        assert_eq!(text(next).await, "first");
        assert!(other_tag.cancel());
        assert_eq!(other_tag.await.status, Err(ErrorKind::Cancelled));
    });
}

#[test]
fn later_receives_that_have_matched_each_move_up_one() {
    block_on(1, async {
        let scene = Scene::new("shm").await;
        let [dropped, second, third] = [1; 3].map(|tag| scene.receive(tag, 8));
        scene.arrive(&[(1, "a"), (1, "bb"), (1, "ccc"), (1, "dddd")]).await;
        drop(dropped);
        assert_eq!([text(second).await, text(third).await], ["a", "bb"]);
        drop(scene.receive(1, 8));
        assert_eq!(text(scene.receive(1, 8)).await, "ccc");
        assert_eq!(text(scene.receive(1, 8)).await, "dddd");
    });
}

#[test]
fn a_message_that_is_handed_on_keeps_to_the_matching_rules() {
    block_on(1, async {
        let scene = Scene::new("shm").await;
        let (endpoint, peer) = (&scene.endpoint, scene.echo.peer);
        let dropped = [0x11, 0x22].map(|tag| scene.receive(tag, 16));
        scene.arrive(&[(0x11, "eleven"), (0x22, "twenty-two")]).await;
        drop(dropped);

        let itself = endpoint.add_peer(&endpoint.address()).unwrap();
        let untagged = Request::receive(peer, vec![0; 16]);
        for misfit in [untagged, Request::receive(itself, vec![0; 16]).tag(0x11)] {
            assert!(endpoint.post(misfit).unwrap().cancel());
        }
        assert!(endpoint.post(Request::receive(peer, &b"read-only"[..]).tag(0x11)).is_err());

        let memory = Memory::new(8).unwrap();
        let list = Buffer::from(vec![memory.slice(4..), memory.slice(..4)]);
        let masked = Request::receive(peer, list).tag(0x20).ignore(0xf).context(5);
        let short = endpoint.call(masked).await.unwrap();
        assert_eq!((short.status, short.len, short.cut_off), (Err(ErrorKind::Truncated), 8, 2));
        assert_eq!((short.tag, short.peer, short.context), (0x22, peer, 5));
        assert_eq!(&memory.read_u64(0).to_le_bytes(), b"ty-ttwen");

        endpoint.remove_peer(peer).unwrap();
        assert!(scene.receive(0x11, 16).cancel(), "a removed peer's message is still here");
    });
}

#[test]
fn a_message_that_is_still_on_its_way_is_handed_on_ahead_of_later_ones() {
    /// More than the sockets hold, so that a sender cannot finish it as it closes.
    const HUGE: usize = 48 << 20;
    for (dies, long) in [(false, LONG), (true, HUGE)] {
        block_on(1, async {
            // By TCP, a long message moves only while its sender makes progress.
            let (endpoint, mut sender) =
                (open(&config("tcp")), Endpoint::with_config(&config("tcp")).unwrap());
            let peer = sender.add_peer(&endpoint.address()).unwrap();
            for len in [long, 1] {
                sender.post(Request::send(peer, vec![7; len]).tag(1)).unwrap();
            }
            let pending = |awaited| {
                endpoint.with(|it| it.pending().filter(|one| one.waits_for == awaited).count())
            };
            until(|| (sender.progress(), pending(Awaited::Receive)).1 == 2).await;

            let receive = || endpoint.post(Request::receive(PeerId::ANY, vec![0; long]).tag(1));
            let [dropped, next] = [receive().unwrap(), receive().unwrap()];
            assert_eq!(pending(Awaited::Payload), 1);
            drop(dropped);
            if dies {
                drop(sender);
                assert!(matches!(next.await.status, Err(ErrorKind::PeerLost(_))));
            } else {
                let sent = until(|| (sender.progress(), sender.pending().count()).1 == 0);
                assert!(tokio::join!(next, sent).0.bytes() == Some(&[7; LONG][..]));
            }
            assert_eq!(receive().unwrap().await.len, 1);
        });
    }
}

#[test]
fn a_stream_stays_whole_and_in_order_however_receives_are_dropped() {
    const MESSAGES: usize = 300;
    let message = |nth: usize| vec![nth as u8; [2, 40, 9000, LONG][nth * nth / 3 % 4] - nth % 2];
    for (seed, transport) in (0..).zip(TRANSPORTS) {
        block_on(2, async {
            let (scene, mut dice) = (Scene::new(transport).await, fastrand::Rng::with_seed(seed));
            let (mut window, mut sent, mut got) = (VecDeque::new(), 0, 0);
            while got < MESSAGES {
                match dice.u8(..8) {
                    0 | 1 if sent < MESSAGES.min(got + 8) => {
                        let send = Request::send(scene.echo.peer, message(sent)).tag(1);
                        drop(scene.endpoint.post(send).unwrap());
                        sent += 1;
                    }
                    2..=4 if window.len() < 6 => window.push_back(scene.receive(1, LONG)),
                    5 | 6 => drop(window.remove(dice.usize(..6))),
                    7 if got < sent && !window.is_empty() => {
                        let patience = Duration::from_millis(dice.u64(..3));
                        let oldest = tokio::time::timeout(patience, window.pop_front().unwrap());
                        if let Ok(done) = oldest.await {
                            assert!(done.bytes() == Some(&message(got)), "{got} by {transport}");
                            got += 1;
                        }
                    }
                    _ => tokio::task::yield_now().await,
                }
            }
            drop(window);
            assert!(scene.receive(1, LONG).cancel(), "a message came twice");
            scene.endpoint.flush().await;
            assert_eq!(scene.endpoint.with(|endpoint| endpoint.pending().count()), 0);
        });
    }
}

#[test]
fn each_tag_keeps_its_order_among_dropped_receives_with_any_masks() {
    const TAGS: usize = 4;
    let endpoint = Endpoint::with_config(&config("shm")).unwrap();
    let endpoint = AsyncEndpoint::on_thread(endpoint).unwrap();
    let own = endpoint.add_peer(&endpoint.address()).unwrap();
    let receive = |tag, ignore| {
        endpoint.post(Request::receive(own, vec![0; 0]).tag(tag).ignore(ignore)).unwrap()
    };
    for seed in 0..2000 {
        let mut dice = fastrand::Rng::with_seed(seed);
        let (mut window, mut sent, mut got) = (VecDeque::new(), [0; TAGS], [0; TAGS]);
        let mut take = |oldest: &mut Operation| {
            let polled = Pin::new(oldest).poll(&mut Context::from_waker(Waker::noop()));
            let Poll::Ready(done) = polled else { return false };
            assert_eq!(done.data, got[done.tag as usize], "seed {seed}");
            got[done.tag as usize] += 1;
            true
        };
        for _ in 0..60 {
            let tag = dice.u64(..TAGS as u64);
            match dice.u8(..10) {
                0..=2 => {
                    let send = Request::send(own, vec![0; 0]).tag(tag).data(sent[tag as usize]);
                    park_on(endpoint.call(send.level(Level::Delivered))).unwrap();
                    sent[tag as usize] += 1;
                }
                3..=6 => window.push_back(receive(tag, dice.u64(..TAGS as u64))),
                7 | 8 => drop(window.remove(dice.usize(..=window.len()))),
                _ if window.front_mut().is_some_and(&mut take) => drop(window.pop_front()),
                _ => {}
            }
        }
        drop(window);
        while take(&mut receive(0, u64::MAX)) {}
        assert_eq!(got, sent, "seed {seed}");
    }
}

#[test]
fn a_forgotten_future_keeps_its_buffer_alive_and_harms_nothing_else() {
    block_on(1, async {
        let scene = Scene::new("shm").await;
        let (endpoint, peer) = (&scene.endpoint, scene.echo.peer);
        let memory = Memory::new(LONG).unwrap();
        let mut receive = Box::pin(endpoint.receive(peer, 1, memory.clone()));
        tokio::select! { biased; _ = &mut receive => panic!("nothing was sent"), () = async {} => {} }
        std::mem::forget(receive);
        // Memory is unmapped when its last owner goes, so a stray access would be a fault.
        std::mem::forget(endpoint.post(Request::receive(peer, Memory::new(LONG).unwrap()).tag(1)));
        std::mem::forget(endpoint.post(Request::send(peer, vec![5; LONG]).tag(1)));
        std::mem::forget(endpoint.post(Request::send(peer, Memory::new(LONG).unwrap()).tag(1)));
        scene.arrive(&[(1, "third")]).await;
        assert_eq!(text(scene.receive(1, 8)).await, "third");
        until(|| endpoint.with(|endpoint| endpoint.pending().count()) == 0).await;
        assert_eq!(memory.read_u64(LONG - 8), u64::from_le_bytes([5; 8]));
    });
}

#[test]
fn a_message_that_ends_just_before_a_panic_is_still_handed_on() {
    block_on(1, async {
        let endpoint = open(&config("shm"));
        let own = endpoint.add_peer(&endpoint.address()).unwrap();
        let receive = || endpoint.post(Request::receive(own, vec![0; 8]).tag(1)).unwrap();
        let dropped = receive();
        let panics = |endpoint: &mut Endpoint| {
            endpoint.call(Request::send(own, &b"kept"[..]).tag(1).level(Level::Matched)).unwrap();
            panic!("as planned");
        };
        assert!(catch_unwind(AssertUnwindSafe(|| endpoint.with(panics))).is_err());
        drop(dropped);
        assert_eq!(text(receive()).await, "kept");
    });
}

#[test]
fn the_buffer_of_a_dropped_send_may_use_the_endpoint_as_it_goes() {
    struct Pooled(AsyncEndpoint, Sender<Address>);
    impl AsRef<[u8]> for Pooled {
        fn as_ref(&self) -> &[u8] {
            b"pooled"
        }
    }
    impl Drop for Pooled {
        fn drop(&mut self) {
            self.1.send(self.0.address()).unwrap();
        }
    }
    let endpoint = Endpoint::with_config(&config("shm")).unwrap();
    let (endpoint, (teller, told)) = (AsyncEndpoint::on_thread(endpoint).unwrap(), channel());
    let address = endpoint.address();
    let buffer = Buffer::from_owner(Pooled(endpoint.clone(), teller));
    // On a thread, so that a deadlock is a failure and not a hang.
    std::thread::spawn(move || {
        let own = endpoint.add_peer(&address).unwrap();
        drop(endpoint.post(Request::send(own, buffer).tag(1).level(Level::Matched)).unwrap());
        park_on(endpoint.receive(own, 1, vec![0; 8])).unwrap();
    });
    assert_eq!(told.recv_timeout(LIMIT), Ok(address));
}

#[test]
fn a_message_that_came_while_the_runtime_computed_outlives_its_receive() {
    block_on(1, async {
        let endpoint = open(&config("shm"));
        let mut sender = Endpoint::with_config(&config("shm")).unwrap();
        let peer = sender.add_peer(&endpoint.address()).unwrap();
        let receive = || Request::receive(PeerId::ANY, vec![0]);
        let dropped = endpoint.post(receive()).unwrap();
        // This blocks the runtime, so the progress thread ends the receive.
        sender.call(Request::send(peer, vec![7]).level(Level::Matched)).unwrap();
        drop(dropped);
        let next = endpoint.call(receive().timeout(Duration::from_secs(5))).await.unwrap();
        assert_eq!((next.status, next.bytes()), (Ok(()), Some(&[7][..])));
    });
}
