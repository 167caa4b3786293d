//! `cdc_publish`, Oracle's DBMS_CDC_PUBLISH, and the triggers that keep published tables captured.

pub mod change_sources;
mod columns;
pub mod coverage;
mod ddl;
pub mod gaps;
pub mod instances;
mod limits;
mod purges;
mod refresh;
mod remote_tables;
pub mod serving;
pub mod sets;
pub mod sources;
mod suspension;
pub mod tables;
mod tracking;
mod triggers;

use crate::pg::call::export;

export! {
    after crate::worker::adoption::ensure;
    cdc_create_hotlog_change_source = change_sources::create_hotlog,
    cdc_create_autolog_change_source = change_sources::create_autolog,
    cdc_alter_hotlog_change_source = change_sources::alter_hotlog,
    cdc_alter_autolog_change_source = change_sources::alter_autolog,
    cdc_drop_change_source = change_sources::remove,
    cdc_build = serving::build,
    cdc_prepare_table_instantiation = serving::prepare_table,
    cdc_claim_reservation = serving::claim_reservation,
    cdc_serve = serving::serve,
    cdc_message_token = serving::message_token,
    cdc_create_change_set = sets::create,
    cdc_alter_change_set = sets::alter,
    cdc_drop_change_set = sets::remove,
    cdc_create_change_table = tables::create,
    cdc_alter_change_table = tables::alter,
    cdc_drop_change_table = tables::remove,
    cdc_publisher_drop_subscription = sets::drop_subscription,
    cdc_schedule_stop = sets::schedule_stop,
    cdc_refresh_change_table = refresh::refresh,
    cdc_mark_capture_point = refresh::mark_capture_point,
    cdc_purge = purges::all,
    cdc_purge_change_set = purges::set,
    cdc_purge_change_table = purges::table,
    cdc_track = tracking::track,
    cdc_track_schema = tracking::track_schema,
    cdc_untrack = tracking::untrack,
    cdc_recover_gap = gaps::recover,
    cdc_suspend_capture = suspension::suspend,
    cdc_resume_capture = suspension::resume,
}
export! {
    cdc_capture_truncations = triggers::on_truncated,
    cdc_get_ddloper = ddl::operation_name,
}
export!(@via crate::pg::trigger::fire, cdc_on_trigger, triggers::on_trigger);
export!(@via crate::pg::trigger::when, cdc_capture_row, crate::worker::synchronous::capture_row);
export!(@via crate::pg::event::fire, cdc_on_ddl, ddl::on_event);
