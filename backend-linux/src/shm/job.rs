//! The state of a link's direct copy.

use selvedge_core::transport::CopyJob;

/// A copy that this side has started.
#[derive(Clone, Copy)]
pub(super) struct Job {
    pub(super) copy: CopyJob,
    pub(super) progress: Progress,
}

#[derive(Clone, Copy)]
pub(super) enum Progress {
    Alone,
    Invited,
    /// This side has done its part, well or not, and waits for this many chunks from the helper.
    Waiting {
        ok: bool,
        chunks: u32,
    },
    /// It is given up, and waits until the helper has let go.
    Stopping,
}
