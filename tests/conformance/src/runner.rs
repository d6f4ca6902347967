//! Turning cases and configurations into tests.

use std::process::ExitCode;
use std::sync::Arc;

use libtest_mimic::{Arguments, Trial};

use crate::configuration::Configuration;
use crate::scene::Scene;
use crate::{cases, process};

/// What a case asks of a configuration.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Needs {
    /// Two agents of any kind.
    Pair,
    /// Linux processes: more than two, or ones to kill, stop or limit.
    Processes,
    /// Processes, and the time to move gigabytes.
    Heavy,
    /// Processes whose regions a peer reaches by itself.
    Leases,
    /// Processes that talk through shared memory.
    SharedMemory,
    /// Those, and the right to make user namespaces.
    Namespaces,
}

pub(crate) struct Case {
    pub(crate) module: &'static str,
    pub(crate) name: &'static str,
    pub(crate) needs: Needs,
    pub(crate) run: fn(&Scene),
}

/// Lists a module's cases by what they need. One that is left out is dead code, and so an error.
macro_rules! cases {
    ($($needs:ident: $($case:ident),+;)+) => {
        pub(super) const CASES: &[$crate::runner::Case] = &[$($($crate::runner::Case {
            module: module_path!(),
            name: stringify!($case),
            needs: $crate::runner::Needs::$needs,
            run: $case,
        },)+)+];
    };
}

/// The whole of a test program's `main`. It takes the command line of `cargo test`, and names
/// its tests `CONFIGURATION::TOPIC::CASE`.
pub fn run(configurations: Vec<Configuration>) -> ExitCode {
    serve_if_asked(&configurations);
    let trials = configurations.into_iter().flat_map(trials).collect();
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

/// If a case started this process, becomes its agent and never returns. A program that runs
/// [`trials`] itself calls this first.
pub fn serve_if_asked(configurations: &[Configuration]) {
    if let Ok(name) = std::env::var(process::CONFIGURATION_VARIABLE) {
        let found = configurations.iter().find(|configuration| configuration.name == name);
        process::serve(found.expect("the agent's configuration should be listed"));
    }
}

/// The tests that apply to a configuration.
pub fn trials(configuration: Configuration) -> Vec<Trial> {
    let configuration = Arc::new(configuration);
    let board = configuration.board.is_some();
    let applies = |case: &&Case| match case.needs {
        Needs::Pair => true,
        Needs::Processes => !board,
        Needs::Heavy => !board && configuration.heavy,
        Needs::Leases => !board && configuration.leases,
        Needs::SharedMemory | Needs::Namespaces => !board && configuration.shared_memory,
    };
    let directions: &[bool] = if board { &[false, true] } else { &[false] };
    let mut trials = Vec::new();
    for case in cases::ALL.iter().copied().flatten().filter(applies) {
        for &reversed in directions {
            let topic = case.module.rsplit("::").next().unwrap_or_default();
            let suffix = if reversed { "::reversed" } else { "" };
            let name = format!("{}::{topic}::{}{suffix}", configuration.name, case.name);
            let configuration = configuration.clone();
            let trial = Trial::test(name, move || {
                (case.run)(&Scene::new(configuration, reversed));
                Ok(())
            });
            // In CI such a case runs, and fails.
            let skips = case.needs == Needs::Namespaces
                && std::env::var_os("CI").is_none()
                && !process::may_isolate();
            trials.push(match skips {
                true => trial.with_kind("needs user namespaces").with_ignored_flag(true),
                false => trial,
            });
        }
    }
    trials
}
