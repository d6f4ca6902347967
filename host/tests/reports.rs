//! What a program with default settings and no logger is told on standard error. Each test runs
//! itself again as a child, whose output it reads.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use selvedge::{Config, Endpoint, PeerId, Request};

const CHILD: &str = "REPORTS_TEST_CHILD";

fn open(transport: &str, settings: &[(&str, &str)]) -> Endpoint {
    let mut config = Config::default();
    for (name, value) in [("transports", transport), ("iface", "lo")].iter().chain(settings) {
        config.set(name, value).unwrap();
    }
    Endpoint::with_config(&config).unwrap()
}

/// The reports of `program`, up to the first that has `last` in it, or to its end.
fn reports_of(last: Option<&str>, program: impl FnOnce()) -> Vec<String> {
    if std::env::var_os(CHILD).is_some() {
        program();
        std::process::exit(0);
    }
    let test = std::thread::current().name().unwrap().to_owned();
    let mut child = Command::new(std::env::current_exe().unwrap())
        .args([&test, "--exact", "--nocapture"])
        .env(CHILD, "1")
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut reports = Vec::new();
    for line in BufReader::new(child.stderr.take().unwrap()).lines().map_while(Result::ok) {
        let is_last = last.is_some_and(|last| line.contains(last));
        reports.push(line);
        if is_last {
            child.kill().unwrap();
            break;
        }
    }
    assert!(child.wait().unwrap().success() || last.is_some(), "{reports:#?}");
    reports
}

/// Drives both for `time`, sleeping as a server would.
fn run_for(time: Duration, mut endpoints: [&mut Endpoint; 2]) {
    let end = Instant::now() + time;
    while Instant::now() < end {
        endpoints.iter_mut().for_each(|it| _ = it.wait(Some(Duration::from_millis(1))));
    }
}

#[test]
fn work_that_fails_for_want_of_a_peer_is_reported_once_with_the_peer_and_the_cause() {
    let reports = reports_of(None, || {
        let mut endpoint = open("shm", &[]);
        let gone = open("shm", &[]).address();
        let peer = endpoint.add_peer(&gone).unwrap();
        eprintln!("{gone:?}");
        (0..50).for_each(|_| assert!(endpoint.send(peer, 1, &[0; 1 << 20]).is_err()));
    });
    let [peer, report] = &reports[..] else { panic!("{reports:#?}") };
    assert!(report.contains(peer) && report.contains("closed its endpoint or died"), "{report}");
}

#[test]
fn work_that_succeeds_or_is_withdrawn_is_not_reported() {
    let reports = reports_of(None, || {
        let (mut near, mut far) = (open("shm", &[]), open("shm", &[]));
        let peer = near.add_peer(&far.address()).unwrap();
        near.send(peer, 1, b"hello").unwrap();
        far.receive(PeerId::ANY, 1, &mut [0; 8]).unwrap();
        let op = near.post(Request::receive(peer, vec![0; 8])).unwrap();
        near.cancel(op).unwrap();
        drop(far);
        near.wait(Some(Duration::from_millis(50)));
    });
    assert_eq!(reports, [""; 0]);
}

#[test]
fn a_flood_that_fills_the_pool_is_told_which_limit_to_raise() {
    let reports = reports_of(Some("raise SELVEDGE_UNEXPECTED"), || {
        let (mut near, mut far) = (open("tcp", &[]), open("tcp", &[("unexpected", "100")]));
        let peer = near.add_peer(&far.address()).unwrap();
        (0..200).for_each(|_| _ = near.post(Request::send(peer, vec![0; 8])).unwrap());
        run_for(Duration::from_secs(60), [&mut near, &mut far]);
    });
    let [report] = &reports[..] else { panic!("{reports:#?}") };
    assert!(report.contains("116 of its messages") && report.contains("(100)"), "{report}");
}

#[test]
fn a_flood_of_bytes_is_told_which_limit_to_raise_even_if_its_senders_have_left() {
    let reports = reports_of(Some("raise SELVEDGE_UNEXPECTED_BYTES"), || {
        let mut far = open("tcp", &[("unexpected_bytes", "256k"), ("connections", "2")]);
        for (count, len, seconds) in [(400, 1000, 2), (1, 16_000, 60)] {
            let mut near = open("tcp", &[("linger", "0")]);
            let peer = near.add_peer(&far.address()).unwrap();
            (0..count).for_each(|_| _ = near.post(Request::send(peer, vec![0; len])).unwrap());
            run_for(Duration::from_secs(seconds), [&mut near, &mut far]);
        }
    });
    assert!(reports.last().is_some_and(|it| it.contains("(262144)")), "{reports:#?}");
}

#[test]
fn the_sender_of_a_flood_is_told_that_the_receivers_pool_is_full() {
    let reports = reports_of(Some("posting is stopped"), || {
        let (mut near, mut far) = (open("shm", &[]), open("shm", &[("unexpected", "100")]));
        let peer = near.add_peer(&far.address()).unwrap();
        eprintln!("{:?}", far.address());
        for _ in 0..6000 {
            while near.inject(peer, 1, b"hello").is_ok() {}
            run_for(Duration::from_millis(10), [&mut near, &mut far]);
        }
    });
    let [peer, .., report] = &reports[..] else { panic!("{reports:#?}") };
    assert!(report.contains(peer) && report.contains("raise SELVEDGE_UNEXPECTED"), "{report}");
    assert!(!report.contains("SELVEDGE_INJECTS"), "{report}");
}

#[test]
fn posting_that_a_full_pool_stops_is_told_which_limit_to_raise() {
    let reports = reports_of(Some("raise SELVEDGE_RECEIVES"), || {
        let mut endpoint = open("shm", &[("receives", "8")]);
        for _ in 0..6000 {
            if endpoint.post(Request::receive(PeerId::ANY, vec![0; 8])).is_err() {
                endpoint.wait(Some(Duration::from_millis(10)));
            }
        }
    });
    assert!(matches!(&reports[..], [only] if only.contains("`receives`")), "{reports:#?}");
}

#[test]
fn back_pressure_that_keeps_moving_is_not_reported() {
    let reports = reports_of(None, || {
        let (mut near, mut far) =
            (open("shm", &[("sends", "8")]), open("shm", &[("unexpected", "8")]));
        let peer = near.add_peer(&far.address()).unwrap();
        for _ in 0..50 {
            while near.post(Request::send(peer, vec![0; 8]).tag(1).silent()).is_ok() {}
            run_for(Duration::from_millis(100), [&mut near, &mut far]);
            (0..16).for_each(|_| _ = far.post(Request::receive(PeerId::ANY, vec![0; 8]).tag(1)));
        }
        (0..64).for_each(|_| _ = far.post(Request::receive(PeerId::ANY, vec![0; 8]).tag(1)));
        run_for(Duration::from_millis(100), [&mut near, &mut far]);
    });
    assert_eq!(reports, [""; 0]);
}

#[test]
fn injects_that_closing_drops_are_reported() {
    let reports = reports_of(None, || {
        let (mut near, far) =
            (open("shm", &[("linger", "10ms")]), open("shm", &[("progress_thread", "off")]));
        let peer = near.add_peer(&far.address()).unwrap();
        (0..100).for_each(|_| near.inject(peer, 1, b"hello").unwrap());
        drop(near);
    });
    assert!(matches!(&reports[..], [only] if only.contains("injects")), "{reports:#?}");
}
