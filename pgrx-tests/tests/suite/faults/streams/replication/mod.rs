//! Streams between databases.

mod comparison;
mod conflicts;
mod downstream;
mod maintain;
mod migration;
mod paths;
mod propagation;
mod schema_changes;
mod site;
mod storm;
