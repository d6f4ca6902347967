//! libfabric's binary interface, declared here so that building needs no headers.
//!
//! Names are those of the C headers. Each declaration also records its own layout, which
//! `examples/layout.rs` turns into assertions for the C compiler.
#![allow(non_camel_case_types)]

/// A release of libfabric, as `FI_VERSION` packs it.
pub const fn version(major: u32, minor: u32) -> u32 {
    major << 16 | minor
}

/// A C expression, and the value that the declarations here give it.
#[allow(dead_code, reason = "only the layout check reads these")]
pub struct Fact {
    pub expression: &'static str,
    pub value: u64,
    /// The first release whose headers agree, if it is later than 1.17.
    pub since: &'static [u32],
}

macro_rules! constants {
    ($($type:ty { $($(@$major:literal $minor:literal)? $name:ident = $value:expr,)* })*) => {
        $($(pub const $name: $type = $value;)*)*

        #[allow(dead_code, reason = "only the layout check reads these")]
        pub const FACTS: &[super::Fact] = &[$($(super::Fact {
            expression: stringify!($name),
            value: $name as u64,
            since: &[$(super::version($major, $minor))?],
        },)*)*];
    };
}

/// `@1 20` marks a field that libfabric 1.20 added.
macro_rules! structures {
    ($($name:ident {
        $($(@$major:literal $minor:literal)? $field:ident: $type:ty,)*
    })*) => {
        $(#[repr(C)]
        #[derive(Clone, Copy, Default)]
        pub struct $name { $(pub $field: $type,)* })*

        #[allow(dead_code, reason = "only the layout check reads these")]
        pub const FACTS: &[super::Fact] = &[$(
            super::Fact {
                expression: concat!("sizeof(struct ", stringify!($name), ")"),
                value: size_of::<$name>() as u64,
                since: &[$($(super::version($major, $minor),)?)*],
            },
            $(super::Fact {
                expression: concat!("OFFSET(", stringify!($name), ", ", stringify!($field), ")"),
                value: std::mem::offset_of!($name, $field) as u64,
                since: &[$(super::version($major, $minor))?],
            },
            super::Fact {
                expression: concat!("WIDTH(", stringify!($name), ", ", stringify!($field), ")"),
                value: size_of::<$type>() as u64,
                since: &[$(super::version($major, $minor))?],
            },)*
        )*];
    };
}

pub mod constants;
mod pointers;
pub mod structures;
pub mod tables;

pub use self::{constants::*, pointers::*, structures::*, tables::*};
