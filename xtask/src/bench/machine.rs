//! A description of the machine.

use std::fs;
use std::process::Command;

use super::results::Machine;
use crate::support::{Run, root, seconds};

pub fn describe(cores: [usize; 2]) -> Machine {
    let describe = ["describe", "--always", "--dirty"];
    let commit = Command::new("git").current_dir(root()).args(describe).read(seconds(60));
    Machine {
        cpu: cpu_name(),
        cores,
        kernel: text("/proc/sys/kernel/osrelease"),
        commit: commit.as_deref().unwrap_or(env!("CARGO_PKG_VERSION")).trim().into(),
    }
}

/// Virtual machines often give a vague name, so the family and model follow it.
fn cpu_name() -> String {
    let info = text("/proc/cpuinfo");
    let field = |name| {
        let mut fields = info.lines().filter_map(|line| line.split_once(':'));
        fields.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim())
    };
    match (field("model name"), field("cpu family"), field("model")) {
        (Some(name), Some(family), Some(model)) => {
            format!("{name} (family {family}, model {model})")
        }
        _ => std::env::consts::ARCH.into(),
    }
}

fn text(path: &str) -> String {
    fs::read_to_string(path).unwrap_or_default().trim().into()
}
