//! `cdc_subscribe`, Oracle's DBMS_CDC_SUBSCRIBE.

mod arrivals;
mod events;
pub mod lookup;
mod merge;
mod rewind;
mod subscriptions;
mod windows;

use crate::pg::call::export;

pub use subscriptions::{remove as remove_subscription, with_columns};

export! {
    after crate::worker::adoption::ensure;
    cdc_create_subscription = subscriptions::create,
    cdc_subscribe_to_source = subscriptions::subscribe_to_source,
    cdc_subscribe_to_publication = subscriptions::subscribe_to_publication,
    cdc_activate_subscription = subscriptions::activate,
    cdc_reset_subscription = subscriptions::reset,
    cdc_drop_subscription = subscriptions::drop_own,
    cdc_extend_window = windows::extend,
    cdc_purge_window = windows::purge,
    cdc_merge_window = merge::merge_window,
    cdc_load_window = merge::load_window,
    cdc_rewind_window = rewind::rewind,
    cdc_window_events = events::window_events,
    cdc_wait_for_changes = arrivals::wait_for_changes,
    cdc_accept_marker = windows::accept_marker,
    cdc_wait_for_capture = windows::wait_for_capture,
}
export! {
    cdc_window_low = windows::low,
    cdc_window_high = windows::high,
}
