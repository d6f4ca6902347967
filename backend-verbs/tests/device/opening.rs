//! Choosing a device, and saying what is wrong when none will do.

use std::process::Command;

use selvedge_core::Span;
use selvedge_core::transport::{Direction, Reach};
use selvedge_verbs::Settings;

use crate::node::{Node, open, settings};

fn refusal(change: impl FnOnce(&mut Settings)) -> String {
    let mut settings = settings(256);
    change(&mut settings);
    open(&settings).err().expect("it opened").to_string()
}

#[test]
fn a_setting_that_does_not_fit_is_named() {
    let name = Node::new(1).verbs.device().name().to_owned();
    for (message, words) in [
        (refusal(|s| s.choice.device = Some("absent0".into())), ["verbs_device", &name]),
        (refusal(|s| s.choice.port = Some(0)), ["verbs_port", "ports 1 to"]),
        (refusal(|s| s.choice.gid_index = Some(250)), ["verbs_gid_index", "ibv_devinfo"]),
        (refusal(|s| s.choice.mtu = Some(1500)), ["verbs_mtu", "power of two"]),
        (refusal(|s| s.choice.service_level = 16), ["verbs_service_level", "below 16"]),
        (refusal(|s| s.receive_depth = 0), ["verbs_receive_depth", "at least 1"]),
    ] {
        assert!(words.iter().all(|word| message.contains(word)), "{message}");
    }
}

#[test]
fn sides_with_different_mtus_agree_on_the_smaller() {
    let mut small = settings(8);
    small.choice.mtu = Some(256);
    let (mut a, mut b) = (Node::on(open(&small).unwrap()), Node::new(8));
    assert!(a.verbs.device().to_string().ends_with("MTU 256"));
    let (out, back) = a.connect(&mut b);
    a.check(out, &mut b);
    b.check(back, &mut a);
}

#[test]
fn too_little_locked_memory_is_named_or_means_segments() {
    const NAME: &str = "opening::too_little_locked_memory_is_named_or_means_segments";
    if std::env::var_os("ALONE").is_none() {
        let mut again = Command::new("timeout");
        again.arg("120").arg(std::env::current_exe().unwrap()).args(["--exact", NAME]);
        let output = again.env("ALONE", "1").output().unwrap();
        let said = String::from_utf8_lossy(&output.stdout);
        return assert!(said.contains(" 1 passed"), "{said}");
    }
    // SAFETY: the calls change only this process. Root would be exempt from the limit.
    assert!(unsafe { libc::geteuid() != 0 || libc::setuid(65534) == 0 });
    let (mut a, mut b) = (Node::new(8), Node::new(8));
    let (link, _) = a.connect(&mut b);
    for kib in [64, 0] {
        let limit = libc::rlimit { rlim_cur: kib << 10, rlim_max: kib << 10 };
        // SAFETY: `limit` is valid for the call.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_MEMLOCK, &limit) }, 0);
        let message = refusal(|_| ());
        assert!(
            message.contains(&format!("of {kib} KiB")) && message.contains("ulimit -l"),
            "{message}"
        );
    }
    let mut bytes = vec![0; 1 << 20];
    // SAFETY: `bytes` outlives the call, which lends nothing.
    let span = unsafe { Span::new(bytes.as_mut_ptr(), bytes.len()) };
    assert_eq!(a.verbs.lend(link, span, Direction::Pull), None);
    a.check(link, &mut b);
}
