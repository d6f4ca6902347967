//! The job key, from a setting's text or from a file.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use selvedge_core::link::handshake::JobKey;
use selvedge_linux::os::Global;
use selvedge_linux::report;

use super::values::unquoted;

const LONGEST_FILE: usize = 4096;

/// The last passphrase, so that a process stretches it once.
static STRETCHED: Global<Option<(String, JobKey)>> = Global::new(None);

pub(super) fn holds_generated(text: &str) -> bool {
    text.to_lowercase().contains(JobKey::PREFIX)
}

/// Launchers and service managers pass a `~` on as it is.
pub(super) fn file_named(text: &str) -> Result<Option<PathBuf>, String> {
    if holds_generated(text) {
        return Err("that is a key, and not a file's name: give it to SELVEDGE_KEY".into());
    }
    let at_home =
        text.strip_prefix("~/").zip(std::env::home_dir()).map(|(rest, home)| home.join(rest));
    Ok(at_home.or(super::values::path(text)?))
}

/// No key, if the text is blank.
pub(super) fn from_text(text: &str) -> Result<Option<JobKey>, String> {
    if text.trim().is_empty() {
        return Ok(None);
    }
    if holds_generated(text) {
        let why = "a generated key is `svk1:` and 64 hex digits: copy all of it, and nothing else";
        return JobKey::generated(text).map(Some).ok_or(why.into());
    }
    if text.starts_with('/') && Path::new(text).is_file() {
        return Err("that is a file's name, and so no secret: give it to SELVEDGE_KEY_FILE".into());
    }
    Ok(Some(STRETCHED.with(|last| {
        last.take_if(|(passphrase, _)| passphrase != text);
        last.get_or_insert_with(|| (text.into(), JobKey::new(text.as_bytes()))).1
    })))
}

pub(super) fn from_file(path: &Path) -> Result<JobKey, String> {
    let mut text = String::new();
    let mode = File::open(path).and_then(|file| {
        (&file).take(LONGEST_FILE as u64 + 1).read_to_string(&mut text)?;
        Ok(file.metadata()?.permissions().mode())
    });
    let mode =
        mode.map_err(|error| format!("cannot read a key from it, as plain text: {error}"))?;
    let key = unquoted(&text);
    let is_assignment = key.to_uppercase().contains("SELVEDGE_KEY");
    if text.len() > LONGEST_FILE || key.contains(['\n', '\r', '\0']) || is_assignment {
        return Err(
            "the file must hold the key alone, on one line, as `selvedge keygen` writes it".into(),
        );
    }
    if mode & 0o004 != 0 {
        report!("every user may read the key in {}: run `chmod 600` on it", path.display());
    }
    from_text(key)?.ok_or("the file is empty: `selvedge keygen FILE` writes a key".into())
}
