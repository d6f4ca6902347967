//! What waiting costs the process. It is a program of its own, because it counts descriptors,
//! lowers their limit and installs a logger.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::{Mutex, MutexGuard, PoisonError, mpsc};
use std::time::Duration;

use selvedge::{Config, Domain, Shared};

fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn open() -> Domain {
    let mut config = Config::default().with("transports", "shm").unwrap();
    config.spin = Duration::ZERO;
    Domain::new(&config).unwrap()
}

#[track_caller]
fn assert_keeps_no_descriptors(action: impl Fn(&Shared<Domain>)) {
    let (_alone, shared) = (alone(), Shared::new(open()));
    let count = || std::fs::read_dir("/proc/self/fd").unwrap().count();
    action(&shared);
    let before = count();
    (0..100).for_each(|_| action(&shared));
    assert_eq!(count(), before);
}

#[test]
fn waits_whose_time_ends_as_they_go_to_sleep_do_not_pile_up_descriptors() {
    assert_keeps_no_descriptors(|shared| {
        assert_eq!(shared.wait_until(Some(Duration::from_nanos(1)), |_| None::<()>), None);
    });
}

#[test]
fn watchers_that_are_dropped_while_armed_do_not_pile_up_descriptors() {
    assert_keeps_no_descriptors(|shared| {
        let watcher = shared.watcher().unwrap();
        assert!((0..1000).any(|_| shared.try_wait(&watcher, |_| false)));
    });
}

/// Opens a domain when it hears of a raised limit, and notes whether that ended.
struct Logger(Mutex<Vec<bool>>);

impl log::Log for Logger {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        if record.args().to_string().starts_with("raised the soft limit") {
            let (opened, has_opened) = mpsc::channel();
            std::thread::spawn(move || opened.send(open()).is_ok());
            let has_opened = has_opened.recv_timeout(Duration::from_secs(20)).is_ok();
            self.0.lock().unwrap().push(has_opened);
        }
    }

    fn flush(&self) {}
}

#[test]
fn a_logger_may_use_the_library_while_a_fifth_watcher_is_made() {
    static LOGGER: Logger = Logger(Mutex::new(Vec::new()));
    let (_alone, shared) = (alone(), Shared::new(open()));
    let _direct = [(); 4].map(|()| shared.watcher().unwrap());
    log::set_logger(&LOGGER).unwrap();
    log::set_max_level(log::LevelFilter::Info);
    // The watcher's own two descriptors fit, and those of the relay do not.
    let third = [(); 3].map(|()| File::open("/dev/null").unwrap())[2].as_raw_fd();
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` outlives the calls.
    unsafe {
        assert_eq!(libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit), 0);
        let lower = libc::rlimit { rlim_cur: third as _, ..limit };
        assert_eq!(libc::setrlimit(libc::RLIMIT_NOFILE, &lower), 0);
    }
    shared.watcher().unwrap();
    // SAFETY: as above.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) }, 0);
    assert_eq!(*LOGGER.0.lock().unwrap(), [true]);
}
