//! The job key, from a setting's text or from a file.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use selvedge_core::link::handshake::JobKey;
use selvedge_linux::os::Global;
use selvedge_linux::report;

use super::values::unquoted;

const LONGEST_FILE: usize = 4096;

/// The last passphrase, so that a process stretches it once.
static STRETCHED: Global<Option<(String, JobKey)>> = Global::new(None);

/// No key, if the text is blank.
pub(super) fn from_text(text: &str) -> Result<Option<JobKey>, String> {
    if text.trim().is_empty() {
        return Ok(None);
    }
    if text.to_lowercase().starts_with(JobKey::PREFIX) {
        let why = "a generated key has 64 hex digits after `svk1:`; copy all of it";
        return JobKey::generated(text).map(Some).ok_or(why.into());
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
    let mode = mode.map_err(|error| format!("cannot read a key from it: {error}"))?;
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
