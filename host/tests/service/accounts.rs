//! What one client can take of a server: turns, places and bytes.

use selvedge::{
    AsyncEndpoint, Buffer, Endpoint, MAX_CALL_BYTES, PeerId, Question, Request, Server,
};
use tokio::task::JoinSet;

use crate::shout::serve;
use crate::support::*;

/// A client that keeps no rule, and posts no receive unless a test does.
struct Rogue {
    endpoint: AsyncEndpoint,
    server: PeerId,
}

impl Rogue {
    fn new(server: &Server, transport: &str) -> Self {
        let endpoint = AsyncEndpoint::on_tokio(open(transport)).unwrap();
        Self { server: endpoint.add_peer(&server.endpoint().address()).unwrap(), endpoint }
    }

    fn ask(&self, count: u64, len: usize) {
        let bytes = Buffer::from_owner(vec![0; len]);
        for number in 0..count {
            let request = question(self.server, number, bytes.try_clone().unwrap());
            drop(self.endpoint.post(request).unwrap());
        }
    }
}

/// Takes `count` questions, and checks that a further one does not come.
async fn take_only(server: &Server, count: u64) -> Vec<Question> {
    let mut questions = Vec::new();
    for _ in 0..count {
        questions.push(server.next().await.unwrap());
    }
    assert!(tokio::time::timeout(BRIEF, server.next()).await.is_err(), "more than {count} came");
    questions
}

#[test]
fn clients_take_turns() {
    on_each_transport(async |transport| {
        let (server, polite) = pair(transport);
        let greedy = client_of(&server, transport);
        let _flood = JoinSet::from_iter((0..1000).map(|nth| check(greedy.clone(), nth, 1)));
        until(|| (arrived(server.endpoint()), held(server.endpoint())) == (WINDOW, 0)).await;
        let _calls = JoinSet::from_iter((0..3).map(|nth| check(polite.clone(), nth, 2)));
        until(|| (arrived(server.endpoint()), held(server.endpoint())) == (WINDOW + 3, 0)).await;
        let questions = take_only(&server, WINDOW + 3).await;
        let lengths = Vec::from_iter(questions[..7].iter().map(|it| it.bytes().len()));
        assert_eq!(lengths, [1, 2, 1, 2, 1, 2, 1]);
    });
}

#[test]
fn long_questions_wait_at_their_client() {
    on_each_transport(async |transport| {
        let server = Server::on_tokio(open(transport)).unwrap();
        let rogue = Rogue::new(&server, transport);
        rogue.ask(WINDOW, MAX_CALL_BYTES / 4);
        let mut questions = take_only(&server, 4).await;
        questions.pop();
        take_only(&server, 1).await;
    });
}

#[test]
fn a_client_that_takes_no_replies_is_not_served_until_it_does() {
    on_each_transport(async |transport| {
        let (server, client) = pair(transport);
        let deaf = Rogue::new(&server, transport);
        deaf.ask(WINDOW, 1);
        for _ in 0..4 {
            server.next().await.unwrap().reply(vec![0; MAX_CALL_BYTES / 4]);
        }
        let call = tokio::spawn(check(client, 0, 2));
        take_only(&server, 1).await.remove(0).reply("0 ");
        call.await.unwrap();
        deaf.endpoint.receive(deaf.server, REPLY, vec![0; MAX_CALL_BYTES]).await.unwrap();
        take_only(&server, WINDOW - 4).await;
    });
}

#[test]
fn a_flood_is_hung_up_on_and_reconnecting_gains_no_places() {
    on_each_transport(async |transport| {
        let server = Server::on_tokio(open(transport)).unwrap();
        let rogue = Rogue::new(&server, transport);
        rogue.ask(WINDOW, 1);
        let mut questions = take_only(&server, WINDOW).await;
        rogue.ask(WINDOW + 1, 1);
        rogue.endpoint.next_loss().await;
        assert_eq!(held(server.endpoint()), 0);

        rogue.ask(WINDOW, 1);
        until(|| held(server.endpoint()) == WINDOW as u32).await;
        take_only(&server, 0).await;
        questions.truncate(WINDOW as usize - 2);
        take_only(&server, 2).await;
    });
}

#[test]
fn each_kind_of_malformed_message_costs_its_sender_the_connection() {
    on_each_transport(async |transport| {
        let server = Server::on_tokio(open(transport)).unwrap();
        let rogue = Rogue::new(&server, transport);
        let send = |len| Request::send(rogue.server, vec![0; len]);
        for request in [
            send(8).data(1),
            send(LONG).tag(7).data(1),
            send(8).tag(QUESTION),
            send(8).tag(REPLY).data(1),
            send(MAX_CALL_BYTES + 1).tag(QUESTION).data(1),
        ] {
            drop(rogue.endpoint.post(request).unwrap());
            rogue.endpoint.next_loss().await;
            let usage = server.endpoint().with(|it| it.usage());
            assert_eq!((usage.slots, usage.peers), (0, 0));
        }
        take_only(&server, 0).await;
    });
}

#[test]
fn a_client_that_has_reconnected_unnoticed_is_hung_up_on() {
    on_each_transport(async |transport| {
        let server = Server::on_tokio(open(transport)).unwrap();
        let rogue = Rogue::new(&server, transport);
        rogue.ask(1, 1);
        server.next().await.unwrap().reply("");
        let ask_anew = || drop(rogue.endpoint.post(question(rogue.server, 1 << 48, vec![0; 1])));
        ask_anew();
        rogue.endpoint.next_loss().await;
        take_only(&server, 0).await;
        ask_anew();
        take_only(&server, 1).await;
    });
}

#[test]
fn clients_that_leave_leave_nothing() {
    on_each_transport(async |transport| {
        let server = Server::on_tokio(open(transport)).unwrap();
        let (rogue, usage) =
            (Rogue::new(&server, transport), || server.endpoint().with(|it| it.usage()));
        let before = usage();
        rogue.ask(WINDOW, LONG);
        let mut questions = take_only(&server, 16).await;
        questions.drain(8..).for_each(|question| question.reply(vec![0; LONG]));
        drop(rogue);
        until(|| usage() == before).await;
        questions.into_iter().for_each(|question| question.reply("too late"));
        take_only(&server, 0).await;
        assert_eq!(usage(), before);
    });
}

#[test]
fn small_pools_are_shared_out_and_only_slow_the_calls() {
    on_each_transport(async |transport| {
        let small = [("sends", "8"), ("receives", "8"), ("connections", "4")];
        let small = small.iter().fold(config(transport), |it, (k, v)| it.with(k, v).unwrap());
        let server = Server::on_tokio(Endpoint::with_config(&small).unwrap()).unwrap();
        let deaf = [(); 3].map(|()| Rogue::new(&server, transport));
        deaf.iter().for_each(|deaf| deaf.ask(WINDOW, LONG));
        let endpoint = Endpoint::with_config(&small).unwrap();
        let client = selvedge::Client::on_tokio(endpoint, &server.endpoint().address()).unwrap();
        let endpoint = server.endpoint().clone();
        tokio::spawn(serve(server));
        until(|| endpoint.with(|it| it.usage().sends) == 6).await;
        let calls = (0..100).map(|nth| check(client.clone(), nth, [9, 70_000][nth % 2]));
        JoinSet::from_iter(calls).join_all().await;
    });
}
