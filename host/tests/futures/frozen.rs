//! Receives that are dropped after matching a long message whose sender makes no progress.

use std::time::Duration;

use selvedge::{AsyncEndpoint, Awaited, Endpoint, ErrorKind, Operation, PeerId, Request};

use crate::echo::{LONG, block_on, config, open, until};

const BRIEF: Duration = Duration::from_millis(20);

/// By TCP, a long message moves only while its sender makes progress.
struct Scene {
    endpoint: AsyncEndpoint,
    frozen: Endpoint,
}

impl Scene {
    /// Has messages of these tags and lengths wait here, with their numbers as remote data.
    async fn new(messages: &[(u64, usize)]) -> Self {
        let by_hand = config("tcp").with("progress_thread", "off").unwrap();
        let frozen = Endpoint::with_config(&by_hand).unwrap();
        let mut this = Self { endpoint: open(&config("tcp")), frozen };
        let peer = this.frozen.add_peer(&this.endpoint.address()).unwrap();
        for (nth, &(tag, len)) in (0..).zip(messages) {
            this.frozen.post(Request::send(peer, vec![7; len]).tag(tag).data(nth)).unwrap();
        }
        until(|| (this.frozen.progress(), this.peers(Awaited::Receive)).1.len() == messages.len())
            .await;
        this
    }

    fn peers(&self, awaited: Awaited) -> Vec<PeerId> {
        self.endpoint.with(|it| {
            it.pending().filter(|one| one.waits_for == awaited).map(|one| one.peer).collect()
        })
    }

    fn receive(&self) -> Operation {
        self.endpoint.post(request()).unwrap()
    }

    async fn thaw_until<T>(&mut self, future: impl Future<Output = T>) -> T {
        let thaw = until(|| (self.frozen.progress(), false).1);
        tokio::select! { value = future => value, () = thaw => unreachable!() }
    }
}

fn request() -> Request<'static> {
    Request::receive(PeerId::ANY, vec![0; LONG]).tag(1)
}

#[test]
fn other_senders_are_served_and_the_message_still_comes() {
    block_on(1, async {
        let mut scene = Scene::new(&[(1, LONG)]).await;
        let [dropped, before] = [scene.receive(), scene.receive()];
        drop(dropped);
        let healthy = open(&config("tcp"));
        let peer = healthy.add_peer(&scene.endpoint.address()).unwrap();
        for (len, receive) in [(1, before), (2, scene.receive())] {
            healthy.send(peer, 1, vec![0; len]).await.unwrap();
            assert_eq!(receive.await.len, len);
        }
        let late = scene.endpoint.call(request().timeout(BRIEF)).await.unwrap();
        assert_eq!(late.status, Err(ErrorKind::TimedOut));

        let last = scene.receive();
        assert!(scene.thaw_until(last).await.bytes() == Some(&[7; LONG][..]));
        assert!(scene.receive().cancel(), "a message came twice");
    });
}

#[test]
fn a_later_message_does_not_overtake_and_its_receive_times_out() {
    block_on(1, async {
        let mut scene = Scene::new(&[(1, LONG), (1, 1), (1, 2)]).await;
        drop(scene.receive());
        for _ in 0..3 {
            let late = scene.endpoint.call(request().timeout(BRIEF).context(9)).await.unwrap();
            assert_eq!((late.status, late.len, late.context), (Err(ErrorKind::TimedOut), 0, 9));
            assert_eq!((late.peer, late.buffer.unwrap().len()), (PeerId::ANY, LONG));
        }
        let [first, second, third] = [(); 3].map(|()| scene.receive());
        let backwards = async { [third.await.len, second.await.len, first.await.len] };
        assert_eq!(scene.thaw_until(backwards).await, [2, 1, LONG]);
    });
}

#[test]
fn a_receive_that_times_out_is_not_overtaken_by_the_next() {
    block_on(1, async {
        let mut scene = Scene::new(&[(1, LONG), (1, 1), (1, 2)]).await;
        drop(scene.receive());
        let brief = || scene.endpoint.post(request().timeout(BRIEF)).unwrap();
        let (first, second, unmatched) = (brief(), brief(), scene.receive());
        let (first, second) = tokio::join!(first, second);
        assert_eq!([first.status, second.status], [Err(ErrorKind::TimedOut); 2]);
        assert!(unmatched.cancel(), "it was made to wait for the frozen sender");
        for len in [LONG, 1, 2] {
            let next = scene.receive();
            assert_eq!(scene.thaw_until(next).await.len, len);
        }
    });
}

#[test]
fn removing_the_sender_that_pending_names_frees_its_messages() {
    block_on(1, async {
        let scene = Scene::new(&[(1, LONG), (1, 1)]).await;
        drop([scene.receive(), scene.receive()]);
        let next = scene.receive();
        let [stalled] = scene.peers(Awaited::Payload)[..] else { panic!("one is stalled") };
        scene.endpoint.remove_peer(stalled).unwrap();
        assert!(next.cancel());
        assert_eq!(next.await.status, Err(ErrorKind::Cancelled));
        assert_eq!(scene.endpoint.with(|it| it.pending().count()), 0);
    });
}

#[test]
fn each_tag_keeps_its_order_however_the_sender_stalls() {
    const TAGS: u64 = 2;
    for seed in 0..100 {
        block_on(1, async {
            let mut dice = fastrand::Rng::with_seed(seed);
            let messages = [(); 10].map(|()| (dice.u64(..TAGS), [1, LONG][dice.usize(..2)]));
            let mut scene = Scene::new(&messages).await;
            let endpoint = scene.endpoint.clone();
            let receive = |tag, ignore| endpoint.post(request().tag(tag).ignore(ignore)).unwrap();
            let (mut window, mut got) = (Vec::new(), Vec::new());
            for _ in 0..60 {
                match dice.u8(..12) {
                    0..=4 => window.push(receive(dice.u64(..TAGS), dice.u64(..TAGS))),
                    5..=8 if !window.is_empty() => drop(window.remove(dice.usize(..window.len()))),
                    9 => _ = scene.frozen.progress(),
                    _ if !window.is_empty() => tokio::select! {
                        biased;
                        done = &mut window[0] => {
                            got.push(done.checked().unwrap().data);
                            drop(window.remove(0));
                        }
                        () = async {} => {}
                    },
                    _ => {}
                }
            }
            drop(window);
            while got.len() < messages.len() {
                got.push(scene.thaw_until(receive(0, u64::MAX)).await.checked().unwrap().data);
            }
            let mut sent = Vec::from_iter(0..messages.len() as u64);
            for numbers in [&mut got, &mut sent] {
                numbers.sort_by_key(|&nth| messages[nth as usize].0);
            }
            assert_eq!(got, sent, "seed {seed}");
        });
    }
}
