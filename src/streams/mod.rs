//! Oracle Streams and Advanced Queuing: the extension `pg_cdc_streams`.

mod access;
mod apply_adm;
mod aq;
mod aqadm;
mod capture_adm;
mod comparison;
mod cutover;
mod ddl;
mod errors;
mod lcr;
mod maintain;
mod messaging;
mod processes;
mod propagation_adm;
mod removal;
mod resolution;
mod rule_adm;
mod session;
mod streams_adm;
mod transformations;

use crate::pg::call::export;

export! {
    through access::as_admin;
    cdc_create_capture = capture_adm::create,
    cdc_create_sync_capture = capture_adm::create_synchronous,
    cdc_alter_capture = capture_adm::alter,
    cdc_start_capture = capture_adm::start,
    cdc_stop_capture = capture_adm::stop,
    cdc_drop_capture = capture_adm::remove,
    cdc_set_capture_parameter = capture_adm::set_parameter,
    cdc_include_extra_attribute = capture_adm::include_extra_attribute,
    cdc_prepare_instantiation = capture_adm::prepare,
    cdc_lock_sources = capture_adm::lock_sources,
    cdc_abort_instantiation = capture_adm::abort,
    cdc_create_apply = apply_adm::create,
    cdc_alter_apply = apply_adm::alter,
    cdc_start_apply = apply_adm::start,
    cdc_stop_apply = apply_adm::stop,
    cdc_drop_apply = apply_adm::remove,
    cdc_set_apply_parameter = apply_adm::set_parameter,
    cdc_set_instantiation_scn = apply_adm::set_instantiation_scn,
    cdc_set_dml_handler = apply_adm::set_dml_handler,
    cdc_set_key_columns = apply_adm::set_key_columns,
    cdc_compare_old_values = apply_adm::compare_old_values,
    cdc_set_enqueue_destination = apply_adm::set_enqueue_destination,
    cdc_set_execute = apply_adm::set_execute,
    cdc_wait_for_apply = apply_adm::wait_for_apply,
    cdc_set_update_conflict_handler = resolution::set_update_handler,
    cdc_set_conflict_resolution = resolution::set_method,
    cdc_create_propagation = propagation_adm::create,
    cdc_alter_propagation = propagation_adm::alter,
    cdc_start_propagation = propagation_adm::start,
    cdc_stop_propagation = propagation_adm::stop,
    cdc_drop_propagation = propagation_adm::remove,
    cdc_schedule_propagation = propagation_adm::schedule,
    cdc_unschedule_propagation = propagation_adm::unschedule,
    cdc_instantiate = propagation_adm::instantiate,
    cdc_set_global_name = propagation_adm::set_global_name,
    cdc_wait_for_destination = cutover::wait_for_destination,
    cdc_synchronize_sequences = cutover::synchronize_sequences,
    cdc_maintain = maintain::run,
    cdc_remove_streams_configuration = removal::run,
    cdc_set_message_tracking = session::set_tracking,
    cdc_execute_error = errors::execute,
    cdc_execute_all_errors = errors::execute_all,
    cdc_delete_error = errors::delete,
    cdc_delete_all_errors = errors::delete_all,
    cdc_get_error_message = errors::message,
    cdc_get_error_directives = errors::directives,
    cdc_create_rule = rule_adm::create_rule,
    cdc_alter_rule = rule_adm::alter_rule,
    cdc_drop_rule = rule_adm::drop_rule,
    cdc_create_rule_set = rule_adm::create_rule_set,
    cdc_drop_rule_set = rule_adm::drop_rule_set,
    cdc_add_rule = rule_adm::add_rule,
    cdc_remove_rule_from_set = rule_adm::remove_rule,
    cdc_add_rules = streams_adm::add_rules,
    cdc_add_subset_rules = streams_adm::add_subset_rules,
    cdc_add_message_rule = streams_adm::add_message_rule,
    cdc_remove_rule = streams_adm::remove_rule,
    cdc_transform_rename_schema = transformations::rename_schema,
    cdc_transform_rename_table = transformations::rename_table,
    cdc_transform_rename_column = transformations::rename_column,
    cdc_transform_delete_column = transformations::delete_column,
    cdc_transform_keep_columns = transformations::keep_columns,
    cdc_transform_add_column = transformations::add_column,
    cdc_set_rule_transform_function = transformations::set_function,
    cdc_set_session_tag = session::set_tag,
}
export! {
    cdc_grant_admin_privilege = access::grant_admin,
    cdc_revoke_admin_privilege = access::revoke_admin,
    cdc_get_session_tag = session::get_tag,
    cdc_get_system_change_number = session::system_change_number,
    cdc_get_streams_name = session::streams_name,
    cdc_get_streams_type = session::streams_type,
    cdc_receive = propagation_adm::receive,
    cdc_get_message_tracking = session::get_tracking,
    cdc_execute_row = session::execute_row,
    cdc_execute_ddl = session::execute_ddl,
}
export!(@via crate::pg::trigger::fire, cdc_on_row_change, crate::apply::latest::on_change);
export!(@via crate::pg::event::fire, cdc_on_streams_ddl, ddl::on_event);
