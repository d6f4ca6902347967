//! The transports in processes that are short of something, that fork, or whose peers do not
//! answer. Each test runs in processes of its own, and reads what they tell their user.

mod absence;
mod address_space;
mod apart;
mod descriptors;
mod inheritance;
mod reports;
