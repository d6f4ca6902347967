//! Selvedge for C programs on Linux. It translates, and holds no protocol logic.
//!
//! `include/selvedge.h` describes every call, and what its caller must promise. Every entry point is
//! `extern "C"`, so a panic would abort rather than unwind into C.

mod codes;
mod collectives;
mod endpoint;
mod objects;
mod progress;
mod request;
mod work;
