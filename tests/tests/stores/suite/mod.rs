//! The conformance suite: what every store must do, through the public API alone.
//!
//! A store joins with `conformance!(start, processes, leases, links)`, where `start` makes its [`Fixture`].
//! The groups named after it are those that apply:
//!
//! | Group | For a store that |
//! |---|---|
//! | `processes` | several processes can share |
//! | `leases` | frees the key of a holder that lives but does not renew |
//! | `links` | has one address, in front of which a proxy can stand |
//!
//! All of a store's cases share its server, each under its own prefix. The cases are not generic, so they
//! are compiled once however many stores there are.

/// Lists a file's cases, for [`conformance!`]. A case that is left out is reported as dead code.
macro_rules! cases {
    ($group:ident: $($case:ident,)*) => {
        macro_rules! tests {
            () => {$(
                #[test]
                fn $case() {
                    crate::suite::Test::run(&super::FIXTURE, |t| Box::pin(crate::suite::$group::$case(t)));
                }
            )*};
        }
        pub(crate) use tests;
    };
}

/// Runs the suite on the store that `$start` makes.
macro_rules! conformance {
    ($start:expr $(, $group:ident)* $(,)?) => {
        static FIXTURE: std::sync::LazyLock<crate::suite::Fixture> = std::sync::LazyLock::new($start);
        crate::suite::conformance!(
            @groups exclusion, exits, holding, keys, operations, reentry, several_keys, sharing, waiting $(, $group)*
        );
    };
    (@groups $($group:ident),*) => {
        $(mod $group { crate::suite::$group::tests!(); })*
    };
}
pub(crate) use conformance;

mod fixture;
pub mod tools;
mod worker;

pub mod exclusion;
pub mod exits;
pub mod holding;
pub mod keys;
pub mod leases;
pub mod links;
pub mod operations;
pub mod processes;
pub mod reentry;
pub mod several_keys;
pub mod sharing;
pub mod waiting;

pub use self::fixture::{Fixture, Test};
