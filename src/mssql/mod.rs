//! `sys`, SQL Server's procedures and functions for change data capture.
//!
//! A database has one log-based change set for all its capture instances.

mod access;
mod arguments;
mod database;
mod help;
mod instances;
mod jobs;
mod lsns;
mod ranges;
mod upkeep;

use crate::pg::aggregate;
use crate::pg::call::{Call, export};
use crate::pg::{Error, Result};

/// The return code of a procedure that has not raised an error.
const SUCCESS: i32 = 0;

fn procedure<T>(call: &Call, function: fn(&Call) -> Result<T>) -> Result<T> {
    crate::worker::adoption::ensure().and_then(|()| function(call)).map_err(Error::without_oracle)
}

export! {
    through procedure;
    cdc_sp_enable_db = database::enable,
    cdc_sp_disable_db = database::disable,
    cdc_sp_enable_table = instances::enable,
    cdc_sp_disable_table = instances::disable,
    cdc_sp_cleanup_change_table = upkeep::clean_up,
    cdc_sp_scan = upkeep::scan,
    cdc_sp_add_job = jobs::add,
    cdc_sp_change_job = jobs::change,
    cdc_sp_start_job = jobs::start,
    cdc_sp_stop_job = jobs::stop,
    cdc_sp_drop_job = jobs::remove,
}
export! {
    cdc_sp_help_change_data_capture = help::instances,
    cdc_sp_get_captured_columns = help::columns,
    cdc_sp_get_ddl_history = help::ddl_history,
    cdc_sp_help_jobs = help::jobs,
    cdc_scans = help::scans,
    cdc_get_column_ordinal = help::column_ordinal,
    cdc_get_min_lsn = ranges::min_lsn,
    cdc_get_max_lsn = ranges::max_lsn,
    cdc_map_lsn_to_time = ranges::lsn_to_time,
    cdc_map_time_to_lsn = ranges::time_to_lsn,
    cdc_check_range = ranges::check,
    cdc_check_gate = access::check_gate,
    cdc_may_read_instance = access::is_readable,
}
export!(@via aggregate::per_row, cdc_increment_lsn, |operands| lsns::add(operands, 1));
export!(@via aggregate::per_row, cdc_decrement_lsn, |operands| lsns::add(operands, -1));
export!(@via aggregate::per_row, cdc_padded_lsn, |operands| lsns::add(operands, 0));
export!(@via aggregate::per_row, cdc_is_bit_set, lsns::is_bit_set);
