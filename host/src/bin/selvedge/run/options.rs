//! The launcher's own options, which win over the environment.

use std::env;
use std::ffi::OsString;
use std::ops::Range;

use super::Settings;
use super::find::is_launcher;
use crate::Result;

const LIST: &str = "OMPI_MCA_mca_base_env_list";

/// A variable that the command line sets, with the words that do it.
struct Assignment {
    name: String,
    value: String,
    words: Range<usize>,
}

/// As for `env`, or by options. Open MPI's launcher reads those even among the program's arguments.
fn assignments(words: &[OsString]) -> Vec<Assignment> {
    let word = |at: usize| words.get(at).map(|it| it.to_string_lossy()).unwrap_or_default();
    let (mut found, mut at) = (Vec::new(), 0);
    while at < words.len() {
        let split = |at| word(at).split_once('=').map(|(name, it)| (name.into(), it.into()));
        let (len, assigned) = match word(at).strip_prefix('-').map(|it| it.trim_start_matches('-'))
        {
            Some("mca" | "gmca" | "omca") => {
                (3, Some((format!("OMPI_MCA_{}", word(at + 1)), word(at + 2).into())))
            }
            Some("genv" | "env") if split(at + 1).is_none() => {
                (3, Some((word(at + 1).into(), word(at + 2).into())))
            }
            Some("x" | "genv" | "env") => (2, split(at + 1)),
            _ => (1, split(at)),
        };
        let words = at..(at + len).min(words.len());
        found.extend(assigned.map(|(name, value)| Assignment { name, value, words }));
        at += len;
    }
    found
}

/// Refuses what would put the job on something else, and drops what only leaves others out.
pub fn settle_overrides(words: &mut Vec<OsString>, settings: &Settings) -> Result {
    const CHOICES: [&str; 4] =
        ["OMPI_MCA_pml", "OMPI_MCA_mtl", "MPIR_CVAR_CH4_NETMOD", "FI_PROVIDER"];
    for Assignment { name, value, words: option } in assignments(words).into_iter().rev() {
        let Some(ours) = settings.get(&*name).filter(|_| CHOICES.contains(&&*name)) else {
            continue;
        };
        if value.strip_prefix('^').is_some_and(|others| others.split(',').all(|it| it != ours)) {
            words.drain(option);
        } else if *ours != *value {
            let option = words[option].join(" ".as_ref());
            let option = option.display();
            return Err(
                format!("this job cannot use Selvedge with `{option}`: leave that out").into()
            );
        }
    }
    Ok(())
}

/// Open MPI's launcher passes only its own variables to other hosts, and those that it is told to.
pub fn forward(words: &mut Vec<OsString>, settings: &mut Settings) {
    let given = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let mut names = Vec::from_iter(given.chain(settings.keys().map(|&name| name.into())));
    names.retain(|name| name.starts_with("SELVEDGE_") || name.starts_with("FI_"));
    names.sort();
    names.dedup();
    let add_to = |list: &mut OsString| names.iter().for_each(|name| list.push(format!(";{name}")));
    // It refuses `-x` beside that list.
    if let Some(listed) = assignments(words).into_iter().rfind(|it| it.name == LIST) {
        add_to(&mut words[listed.words.end - 1]);
    } else if let Some(mut list) = env::var_os(LIST) {
        add_to(&mut list);
        settings.insert(LIST, list);
    } else if let Some(launcher) = words.iter().position(|word| is_launcher(word)) {
        // Each program of a job has its own options.
        let starts = (launcher..words.len()).filter(|&at| at == launcher || words[at] == ":");
        for at in Vec::from_iter(starts.rev()) {
            words.splice(at + 1..at + 1, names.iter().flat_map(|name| ["-x".into(), name.into()]));
        }
    }
}
