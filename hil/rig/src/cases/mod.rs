//! The tests, and the parts that this program plays as the rig's child.

mod collectives;
mod conformance;
mod faults;
mod host;
mod hosted;
mod relay;
mod schedules;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};

use crate::bench::{Bench, Link};
use crate::file::RigFile;

pub struct Test {
    pub name: String,
    pub needs: Needs,
    trial: Trial,
}

/// What a test asks of a rig.
#[derive(Clone, Copy)]
pub struct Needs {
    pub image: &'static str,
    pub cards: usize,
    window: bool,
    ethernet: bool,
}

impl Needs {
    fn new(image: &'static str, link: Link) -> Self {
        Self { image, cards: 1, window: link == Link::Window, ethernet: link == Link::Ethernet }
    }

    /// Whether the rig is of the test's kind: it has the image, and enough cards.
    pub fn is_meant_for(&self, file: &RigFile) -> bool {
        file.board.images.iter().any(|image| image == self.image)
            && file.cards().len() >= self.cards
    }

    /// Why such a rig cannot run it.
    pub fn lack(&self, file: &RigFile) -> Option<&'static str> {
        let window = (self.window && file.window.is_none()).then_some("the rig has no window");
        window.or((self.ethernet && file.ethernet.is_none()).then_some("the rig has no Ethernet"))
    }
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

/// Some of their hosts use Ethernet, whatever the link.
const MIXED: &[(&[Link], &str, Case)] = cases! {
    Link::ALL =>
        collectives::four_sleeping_hosts_meet_and_reduce,
        collectives::a_member_that_dies_before_its_first_call_fails_the_group;
};

const OFFLOAD_ON_TWO: &[(&[Link], &str, Case)] = cases! {
    [Link::Ethernet] =>
        collectives::sums_on_two_cards_are_the_same_in_every_order_of_arrival,
        collectives::a_lost_member_or_card_fails_the_group_on_the_other_card;
};

mod on_card {
    use super::hosted::{cards, counts, faults, work};
    use super::{Case, Link};

    pub const ON_ONE: &[(&[Link], &str, Case)] = cases! {
        [Link::Ethernet] =>
            work::the_program_of_the_manual_runs,
            work::a_stopped_host_is_served,
            work::any_buffer_moves_sealed_and_foreign_memory_is_refused,
            work::a_flood_of_writes_with_data_waits_for_the_program,
            work::hosts_of_one_card_meet_by_name_and_share_no_key,
            faults::hosts_that_die_harm_nobody_and_leave_nothing,
            faults::hosts_that_lie_are_shut_out_and_harm_nobody,
            faults::a_reset_in_mid_transfer_fails_the_work_and_ends_all_dma,
            faults::a_silent_card_is_lost_and_its_memory_is_kept,
            counts::dma_moves_all_but_a_hundredth_of_a_long_payload,
            counts::an_idle_card_and_its_host_wake_only_for_liveness,
            counts::the_hosts_instructions_depend_on_neither_length_nor_depth,
            cards::groups_are_refused_cancelled_and_used_again;
    };

    pub const ON_TWO: &[(&[Link], &str, Case)] = cases! {
        [Link::Ethernet] =>
            cards::two_hosts_exchange_messages_and_reduce_through_their_cards,
            cards::three_hosts_on_two_cards_get_the_same_sums;
    };
}

pub fn all() -> Vec<Test> {
    let mut tests = Vec::new();
    let mut add =
        |needs, trial: Trial| tests.push(Test { name: trial.name().into(), needs, trial });
    for (image, cards, ethernet, cases) in [
        ("offload", 1, false, OFFLOAD),
        ("offload", 1, true, MIXED),
        ("offload", 2, true, OFFLOAD_ON_TWO),
        ("hosted", 1, true, on_card::ON_ONE),
        ("hosted", 2, true, on_card::ON_TWO),
    ] {
        for (&link, name, case) in
            cases.iter().flat_map(|it| it.0.iter().map(|link| (link, it.1, it.2)))
        {
            let run = move || {
                let bench = Bench::inherited().expect("only the rig's children run tests");
                case(&bench, link).map_err(|error| format!("{error:?}").into())
            };
            let (needs, prefix) =
                (Needs::new(image, link), if image == "hosted" { image } else { link.name() });
            let needs = Needs { cards, ethernet: needs.ethernet || ethernet, ..needs };
            add(needs, Trial::test(format!("{prefix}::{name}"), run));
        }
    }
    for link in Link::ALL {
        // The suite commands the agent over TCP.
        let needs = Needs { ethernet: true, ..Needs::new("agent", link) };
        conformance::trials(link).into_iter().for_each(|trial| add(needs, trial));
    }
    let needs = Needs::new("hosted-agent", Link::Ethernet);
    conformance::hosted_trials().into_iter().for_each(|trial| add(needs, trial));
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
            let part = match role.as_str() {
                "--member" => collectives::member,
                "--stoppable" => hosted::work::stoppable,
                "--manual" => hosted::work::manual,
                "--doomed" => hosted::faults::doomed,
                "--counted" => hosted::counts::counted,
                "--lonely" => hosted::cards::lonely,
                _ => faults::hoarder,
            };
            part(bench, link).expect("a host failed");
            ExitCode::SUCCESS
        }
        _ => panic!("no such part: {arguments:?}"),
    }
}
