//! Faults that other change capture tools have shipped, and the corners of Oracle's interface.
//!
//! A fault's tests start with its number: `v` for values, `o` for order and exactly-once delivery,
//! `s` for schema changes, `a` for privileges, `p` for production. The common check is [`replay`].

/// Makes two tests, one for each [`fixture::Mode`], of each function named.
macro_rules! in_both_modes {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            use crate::faults::fixture::Mode;

            #[test]
            fn log_based() {
                super::$name(Mode::LogBased);
            }

            #[test]
            fn synchronous() {
                super::$name(Mode::Synchronous);
            }
        }
    )+};
}

mod fixture;
mod replay;
mod targets;

mod access;
mod arrivals;
mod bounded_windows;
mod coexistence;
mod control_columns;
mod databases;
mod dictionary;
mod dumps;
mod errors;
mod events;
mod examples;
mod failover;
mod filters;
mod following;
mod gaps;
mod limits;
mod loads;
mod markers;
mod merging;
mod monitor;
mod mssql;
mod names;
mod net;
mod notifications;
mod order;
mod outages;
mod parameters;
mod parking;
mod partitions;
mod property;
mod property_ddl;
mod property_merge;
mod purge;
mod remote;
mod rewinding;
mod schema_changes;
mod sharing;
mod size;
mod spelling;
mod stops;
mod streams;
mod synchronous;
mod tracking;
mod unchanged;
mod user_code;
mod values;
mod warehouse;
