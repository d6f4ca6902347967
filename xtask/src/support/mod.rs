//! What the commands share: children with time limits, and the tools that they need.

mod failures;
mod paths;
mod process;
mod tools;

pub use failures::run_tests;
pub use paths::{cache_dir, find_program, root, target_dir};
pub use process::{BUILD_LIMIT, Child, Run, cargo, nightly, outside_cargo, seconds};
pub use tools::{
    CondaEnv, LINTERS, MATURIN, MPICH, PAGE_PEERS, PEERS, PYTORCH, Tools, Unavailable, in_ci,
    require_namespaces, require_root,
};
