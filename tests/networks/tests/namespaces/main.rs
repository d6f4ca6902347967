//! TCP and UDP between network namespaces. Whatever the network does, every message arrives once
//! and in order, or its operation fails. Admission between users is here too, since it needs root.

mod capture;
mod faults;
mod lending;
mod rails;
mod rig;
mod topology;
mod users;

/// Makes a test for TCP and one for UDP of each function that takes a transport's name.
macro_rules! on_each_transport {
    ($($case:ident),* $(,)?) => {
        mod tcp {
            $(#[test] fn $case() { super::$case("tcp") })*
        }

        mod udp {
            $(#[test] fn $case() { super::$case("udp") })*
        }
    };
}
use on_each_transport;
