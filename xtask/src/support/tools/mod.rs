//! Finds the outside programs that a check needs, and installs them if the user allows it.
//!
//! What cannot be had here is an [`Unavailable`] error, which says what to do about it.

mod conda;
mod debian;
mod python;
mod rust;

use std::cell::{Cell, RefCell};
use std::fmt;
use std::process::Command;

use anyhow::Result;

pub use self::conda::{CondaEnv, MPICH, PEERS, PYTORCH};
pub use self::python::{LINTERS, MATURIN, PAGE_PEERS};
use super::{Run, seconds};

/// This machine lacks something that a check needs.
#[derive(Debug)]
pub struct Unavailable(pub String);

impl fmt::Display for Unavailable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Unavailable {}

/// Fails as [`Unavailable`] unless the user is root. `purpose` completes "needs root to".
pub fn require_root(purpose: &str) -> Result<()> {
    // SAFETY: `geteuid` takes no arguments and cannot fail.
    match unsafe { libc::geteuid() } {
        0 => Ok(()),
        _ => Err(Unavailable(format!("needs root to {purpose}")).into()),
    }
}

/// The same, and also where root may make no network namespace, as in most containers.
pub fn require_namespaces(purpose: &str) -> Result<()> {
    require_root(purpose)?;
    let trial = Command::new("unshare").args(["--net", "true"]).read(seconds(60));
    trial
        .map(drop)
        .map_err(|error| Unavailable(format!("needs CAP_SYS_ADMIN to {purpose}: {error:#}")).into())
}

/// Whether every check must run in full.
pub fn in_ci() -> bool {
    std::env::var("CI").is_ok_and(|value| value == "true")
}

/// The way to outside programs.
pub struct Tools {
    install: bool,
    apt_updated: Cell<bool>,
    /// What checks have gone without, since [`Tools::take_shortfalls`].
    shortfalls: RefCell<Vec<String>>,
}

impl Tools {
    /// With `install` false, nothing on the machine is changed.
    pub fn new(install: bool) -> Self {
        Self { install, apt_updated: Cell::new(false), shortfalls: RefCell::default() }
    }

    /// Lets a check go on without a part that is [`Unavailable`], and keeps why. CI may not.
    pub fn optional<T>(&self, part: Result<T>) -> Result<Option<T>> {
        match part {
            Err(error) if error.is::<Unavailable>() && !in_ci() => {
                self.shortfalls.borrow_mut().push(format!("{error:#}"));
                Ok(None)
            }
            part => part.map(Some),
        }
    }

    /// Why each optional part was left out, since the last call.
    pub fn take_shortfalls(&self) -> Vec<String> {
        self.shortfalls.take()
    }

    /// Fails as [`Unavailable`], naming `what`, unless the user allowed installing.
    pub fn may_install(&self, what: &str) -> Result<()> {
        match self.install {
            true => Ok(()),
            false => Err(Unavailable(format!("needs {what}: run again with --install")).into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn missing_tools_are_named_and_not_installed_unasked() {
        let tools = Tools::new(false);
        let env = CondaEnv { name: "absent", packages: &["absent-package=1"] };
        let debian = tools.debian(&["absent-package"], "test").unwrap_err();
        for error in [debian, tools.conda(&env).unwrap_err()] {
            assert!(error.is::<Unavailable>());
            assert!(error.to_string().contains("absent-package"), "{error}");
        }
    }
}
