//! The tests, and the parts that this program plays as the rig's child.

mod collectives;
mod conformance;
mod faults;
mod host;
mod relay;
mod schedules;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};

use crate::bench::{Bench, Link};

pub struct Test {
    pub name: String,
    /// The image that the board needs.
    pub image: &'static str,
    pub needs_window: bool,
    trial: Trial,
}

type Case = fn(&Bench, Link) -> anyhow::Result<()>;

macro_rules! cases {
    ($($links:expr => $($module:ident::$case:ident),+;)+) => {
        &[$($((&$links, concat!(stringify!($module), "::", stringify!($case)), $module::$case),)+)+]
    };
}

const OFFLOAD: &[(&[Link], &str, Case)] = cases! {
    Link::ALL =>
        schedules::every_kind_of_task_runs_alone,
        schedules::an_invalid_schedule_is_refused_and_logged,
        schedules::a_failed_step_stops_the_schedule,
        schedules::a_message_reaches_only_a_schedule_that_was_running_when_it_came,
        schedules::a_schedule_that_never_rests_starves_nobody,
        collectives::four_sleeping_hosts_meet_and_reduce,
        collectives::a_member_that_leaves_fails_the_others,
        faults::a_reset_fails_pending_work_and_the_host_connects_again,
        faults::a_dead_host_frees_what_it_held,
        faults::hosts_come_and_go_for_ever,
        faults::stray_messages_hold_nothing_on_the_card,
        faults::a_host_too_many_is_refused_until_another_leaves,
        faults::a_wrong_key_is_refused;
    [Link::Window] =>
        faults::nonsense_in_the_window_is_logged_and_survived;
    [Link::Ethernet] =>
        faults::nonsense_on_the_wire_is_logged_and_survived,
        faults::five_percent_loss_loses_and_repeats_nothing,
        schedules::a_message_is_kept_while_the_card_learns_who_sent_it,
        schedules::the_card_dials_a_member_and_an_absent_one_delays_nobody;
};

pub fn all() -> Vec<Test> {
    let mut tests = Vec::new();
    let mut add = |image, link, trial: Trial| {
        let (name, needs_window) = (trial.name().into(), link == Link::Window);
        tests.push(Test { name, image, needs_window, trial });
    };
    for &(links, name, case) in OFFLOAD {
        for &link in links {
            let run = move || {
                let bench = Bench::inherited().expect("only the rig's children run tests");
                case(&bench, link).map_err(|error| format!("{error:?}").into())
            };
            add("offload", link, Trial::test(format!("{}::{name}", link.name()), run));
        }
    }
    for link in Link::ALL {
        conformance::trials(link).into_iter().for_each(|trial| add("agent", link, trial));
    }
    tests
}

/// Plays the part that the arguments name.
pub fn play(bench: &Bench, arguments: &[String]) -> ExitCode {
    conformance::serve_if_asked();
    match arguments {
        [role, name] if role == "--test" => {
            let trials = all().into_iter().filter(|test| test.name == *name).map(|test| test.trial);
            let arguments =
                Arguments { quiet: true, test_threads: Some(1), ..Arguments::default() };
            let passed = libtest_mimic::run(&arguments, trials.collect()).num_passed;
            ExitCode::from(u8::from(passed != 1))
        }
        [role, link] => {
            let link = Link::ALL.into_iter().find(|known| known.name() == link).expect("a link");
            let part = if role == "--member" { collectives::member } else { faults::hoarder };
            part(bench, link).expect("a host failed");
            ExitCode::SUCCESS
        }
        _ => panic!("no such part: {arguments:?}"),
    }
}
