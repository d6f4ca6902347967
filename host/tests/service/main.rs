//! Questions and replies: within one process, and then with clients that are processes and fail.

mod accounts;
mod calls;
mod roles;
mod shout;
mod support;
mod survival;
