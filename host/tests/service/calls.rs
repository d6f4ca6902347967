//! How a call ends, whatever its server does.

use std::time::Duration;

use selvedge::{
    Address, AsyncEndpoint, Client, Endpoint, ErrorKind, Level, Limit, Loss, MAX_CALL_BYTES,
    Misuse, PeerId, Question, Request, Server,
};
use tokio::task::JoinSet;

use crate::shout::serve;
use crate::support::*;

fn kind(outcome: selvedge::Result<Vec<u8>>) -> ErrorKind {
    outcome.map(|reply| reply.len()).unwrap_err().kind()
}

/// A question whose call has been dropped.
async fn abandoned(server: &Server, client: &Client) -> Question {
    tokio::select! {
        question = server.next() => question.unwrap(),
        ended = client.call("abandoned", LIMIT) => panic!("{ended:?}"),
    }
}

#[test]
fn questions_of_every_length_up_to_the_limit_are_answered() {
    for transport in ["shm", "tcp", "udp"] {
        block_on(async {
            let (server, client) = pair(transport);
            tokio::spawn(serve(server));
            for len in [0, 1, 16, 17, 64, 65, 481, 4097, 40_000, 70_000, LONG, MAX_CALL_BYTES] {
                check(client.clone(), len, len).await;
            }
        });
    }
}

#[test]
fn a_question_or_a_reply_past_the_limit_is_refused_by_name() {
    on_each_transport(async |transport| {
        let (server, client) = pair(transport);
        let error = client.call(vec![0; MAX_CALL_BYTES + 1], LIMIT).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Exceeds(Limit::QuestionBytes));
        let text =
            "the limit `bytes per question (16 MiB)` is exceeded (the question has 16777217 bytes)";
        assert_eq!((error.to_string().as_str(), held(client.endpoint())), (text, 0));

        let reply = async { server.next().await.unwrap().reply(vec![0; MAX_CALL_BYTES + 1]) };
        let (outcome, ()) = tokio::join!(client.call("all", LIMIT), reply);
        assert_eq!(kind(outcome), ErrorKind::Exceeds(Limit::ReplyBytes));
    });
}

#[test]
fn replies_in_any_order_find_their_calls() {
    const CALLS: usize = 1000;
    on_each_transport(async |transport| {
        let (server, client) = pair(transport);
        let calls = (0..CALLS).map(|nth| check(client.clone(), nth, [9, 700, 70_000][nth % 3]));
        let (calls, mut dice) = (JoinSet::from_iter(calls), fastrand::Rng::with_seed(1));
        let mut questions = Vec::new();
        for left in (0..CALLS).rev() {
            questions.push(server.next().await.unwrap());
            while questions.len() > left.min(WINDOW as usize - 1) {
                let question = questions.swap_remove(dice.usize(..questions.len()));
                let reply = question.bytes().to_ascii_uppercase();
                question.reply(reply);
            }
        }
        calls.join_all().await;
    });
}

#[test]
fn workers_and_callers_on_several_threads_lose_no_wake_up() {
    for transport in TRANSPORTS {
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        runtime.worker_threads(3).enable_all().build().unwrap().block_on(async {
            let open = || Endpoint::with_config(&config(transport).with("spin", "0").unwrap());
            let server = std::sync::Arc::new(Server::on_tokio(open().unwrap()).unwrap());
            let client = Client::on_thread(open().unwrap(), &server.endpoint().address()).unwrap();
            let _workers =
                JoinSet::from_iter([(); 3].map(|()| server.clone()).map(|it| async move {
                    while let Ok(question) = it.next().await {
                        let reply = question.bytes().to_ascii_uppercase();
                        question.reply(reply);
                    }
                }));
            let callers = [(); 4].map(|()| client.clone()).map(|client| async move {
                for nth in 0..300 {
                    check(client.clone(), nth, [9, 9, 70_000][nth % 3]).await;
                }
            });
            JoinSet::from_iter(callers).join_all().await;
        });
    }
}

#[test]
fn calls_and_their_timeouts_work_without_tokio() {
    for transport in TRANSPORTS {
        let server = Server::on_thread(open(transport)).unwrap();
        let client = Client::on_thread(open(transport), &server.endpoint().address()).unwrap();
        assert_eq!(kind(park_on(client.call("nobody listens", BRIEF))), ErrorKind::TimedOut);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                loop {
                    match park_on(server.next()).unwrap() {
                        question if question.bytes() == b"last" => return,
                        question => question.reply(text(0, LONG)),
                    }
                }
            });
            assert!(park_on(client.call("", Duration::MAX)).unwrap() == text(0, LONG));
            assert_eq!(kind(park_on(client.call("last", LIMIT))), ErrorKind::Unanswered);
        });
    }
}

#[test]
fn a_question_that_is_dropped_fails_its_call() {
    on_each_transport(async |transport| {
        let (server, client) = pair(transport);
        let panics = async {
            let question = server.next().await.unwrap();
            tokio::spawn(async move { panic!("a handler fails on {question:?}") }).await
        };
        let (outcome, handled) = tokio::join!(client.call("why", Duration::MAX), panics);
        assert!(handled.unwrap_err().is_panic());
        assert_eq!(kind(outcome), ErrorKind::Unanswered);
    });
}

#[test]
fn a_dropped_server_fails_new_calls_and_its_last_question_can_be_answered() {
    on_each_transport(async |transport| {
        let (server, client) = pair(transport);
        let first = tokio::spawn(check(client.clone(), 0, 1));
        let question = server.next().await.unwrap();
        let endpoint = server.endpoint().clone();
        drop(server);
        assert_eq!(kind(client.call("more", Duration::MAX).await), ErrorKind::Unanswered);
        question.reply("0");
        endpoint.flush().await;
        drop(endpoint);
        first.await.unwrap();
    });
}

#[test]
fn a_late_reply_goes_nowhere_and_leaves_nothing() {
    on_each_transport(async |transport| {
        let (server, client) = pair(transport);
        for round in 0..3 * WINDOW as usize {
            abandoned(&server, &client).await.reply(vec![0; [0, 700, LONG][round % 3]]);
        }
        // Neither side makes a call of the layer meanwhile.
        until(|| (held(server.endpoint()), held(client.endpoint())) == (0, 1)).await;

        let late = abandoned(&server, &client).await;
        let replies = async {
            let next = server.next().await.unwrap();
            late.reply("late");
            next.reply("own");
        };
        assert_eq!(tokio::join!(client.call("", LIMIT), replies).0.unwrap(), b"own");
    });
}

#[test]
fn a_question_knows_its_timeout_and_is_skipped_after_it() {
    on_each_transport(async |transport| {
        let (server, client) = pair(transport);
        let question = abandoned(&server, &client).await;
        assert!((Duration::from_nanos(1)..=LIMIT).contains(&question.time_left()));
        assert_eq!(kind(client.call("at once", Duration::ZERO).await), ErrorKind::TimedOut);
        // A busy machine may take the whole timeout to send one.
        while arrived(server.endpoint()) < 2 {
            assert_eq!(kind(client.call("stale", BRIEF).await), ErrorKind::TimedOut);
        }
        tokio::time::sleep(2 * BRIEF).await;
        assert_eq!(abandoned(&server, &client).await.bytes(), b"abandoned");
    });
}

#[test]
fn a_client_starts_before_its_server_and_finds_the_next() {
    block_on(async {
        let name: Address = format!("name:restart-{}", std::process::id()).parse().unwrap();
        let client = Client::on_tokio(open("shm"), &name).unwrap();
        assert_eq!(kind(client.call("early", BRIEF).await), ErrorKind::TimedOut);
        for _ in 0..3 {
            let server =
                Server::on_tokio(Endpoint::listen(&config("shm"), &name).unwrap()).unwrap();
            let dies = async move {
                let question = server.next().await.unwrap();
                assert_eq!(question.bytes(), b"waits", "a call that had ended was delivered");
                server.endpoint().remove_peer(question.peer()).unwrap();
            };
            let (outcome, ()) = tokio::join!(client.call("waits", Duration::MAX), dies);
            assert_eq!(kind(outcome), ErrorKind::PeerLost(Loss::HungUp));
        }
        assert_eq!(held(client.endpoint()), 0);
    });
}

#[test]
fn a_call_to_an_endpoint_that_has_closed_fails() {
    on_each_transport(async |transport| {
        let (server, client) = pair(transport);
        drop(server);
        for _ in 0..2 {
            let why = kind(client.call("anyone", Duration::MAX).await);
            assert!(matches!(why, ErrorKind::PeerLost(_) | ErrorKind::Unreachable(_)), "{why:?}");
        }
    });
}

#[test]
fn a_client_ignores_what_answers_no_call_and_counts_its_connections() {
    on_each_transport(async |transport| {
        let rogue = AsyncEndpoint::on_tokio(open(transport)).unwrap();
        let client = Client::on_tokio(open(transport), &rogue.address()).unwrap();
        for connection in 0..3 {
            let answers = async {
                let next = Request::receive(PeerId::ANY, vec![0; 8]).ignore(u64::MAX);
                let asked = rogue.call(next).await.unwrap();
                assert_eq!(asked.tag >> 48, (QUESTION >> 48) + connection);
                let tag = asked.tag ^ QUESTION ^ REPLY;
                for junk in [0, tag + 1, u64::MAX] {
                    rogue.send(asked.peer, junk, vec![0; LONG]).await.unwrap();
                }
                for reply in ["once", "twice"] {
                    let send = Request::send(asked.peer, reply.as_bytes()).tag(tag);
                    rogue.call(send.level(Level::Matched)).await.unwrap().result().unwrap();
                }
                asked.peer
            };
            let (reply, peer) = tokio::join!(client.call("", LIMIT), answers);
            assert_eq!(reply.unwrap(), b"once");
            until(|| held(client.endpoint()) == 1).await;
            rogue.remove_peer(peer).unwrap();
            until(|| held(client.endpoint()) == 0).await;
        }
    });
}

#[test]
fn calls_end_when_their_runtime_does() {
    let server = Server::on_thread(open("shm")).unwrap();
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build().unwrap();
    let client = runtime.block_on(async { client_of(&server, "shm") });
    std::thread::scope(|scope| {
        let call = scope.spawn(|| park_on(client.call("", Duration::MAX)));
        let _question = park_on(server.next()).unwrap();
        drop(runtime);
        assert_eq!(kind(call.join().unwrap()), ErrorKind::Closed);
    });
    assert_eq!(kind(park_on(client.call("", Duration::MAX))), ErrorKind::Closed);
}

#[test]
fn a_forked_child_gets_errors_and_disturbs_nothing() {
    let server = Server::on_thread(open("shm")).unwrap();
    let client = Client::on_thread(open("shm"), &server.endpoint().address()).unwrap();
    let caller = client.clone();
    let call = std::thread::spawn(move || park_on(check(caller, 0, 1)));
    let question = park_on(server.next()).unwrap();
    // SAFETY: the child uses only the library, which allows that, and never returns.
    let child = unsafe { libc::fork() };
    if child == 0 {
        // SAFETY: it takes no pointer.
        unsafe { libc::alarm(LIMIT.as_secs() as u32) };
        let errors = [park_on(server.next()).err(), park_on(client.call("", LIMIT)).err()];
        drop((question, server, client));
        let is_right = errors.map(|it| it.map(|it| it.kind()))
            == [Some(ErrorKind::Invalid(Misuse::Inherited)); 2];
        // SAFETY: as above.
        unsafe { libc::_exit(i32::from(!is_right)) };
    }
    let mut status = -1;
    // SAFETY: `status` outlives the call.
    assert!(child > 0 && unsafe { libc::waitpid(child, &mut status, 0) } == child);
    assert_eq!(status, 0);
    question.reply("0");
    call.join().unwrap();
}
