//! What to say of a name that is no setting's.

use std::collections::BTreeSet;

use selvedge_linux::os::Global;
use selvedge_linux::report;

use super::{Config, PREFIX, Setting};

/// The variables of the project's own tools: the C header's generator, and the rig.
const OF_TOOLS: [&str; 2] = ["SELVEDGE_HEADER", "SELVEDGE_HIL_SCRATCH"];

/// The setting whose name is most like `name`.
pub(super) fn nearest(name: &str) -> &'static Setting {
    let name = name.to_lowercase();
    let likeness = |setting: &&Setting| {
        // The first finds a part of a name, and the second a slip of the fingers.
        strsim::sorensen_dice(&name, setting.name)
            .max(strsim::normalized_damerau_levenshtein(&name, setting.name))
    };
    let nearest = Config::settings().iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    nearest.expect("there are settings")
}

/// Reports each variable that starts with `prefix` and sets nothing, once in the process. Its
/// value is left out, since it may be a key.
pub(super) fn report_unknown(prefix: &str) {
    static REPORTED: Global<BTreeSet<String>> = Global::new(BTreeSet::new());
    // Under a program's own prefix, the other names are the program's.
    if !prefix.ends_with(PREFIX) {
        return;
    }
    for (name, _) in std::env::vars_os().filter(|(_, value)| !value.is_empty()) {
        let name = name.to_string_lossy();
        let Some(meant) = name.to_uppercase().strip_prefix(prefix).map(nearest) else { continue };
        let meant = meant.variable(prefix);
        if name != meant
            && !OF_TOOLS.contains(&&*name)
            && REPORTED.with(|reported| reported.insert(name.to_string()))
        {
            report!(
                "{name} is ignored, since there is no such setting: the nearest is {meant}, and \
                 `selvedge info` lists them all"
            );
        }
    }
}
