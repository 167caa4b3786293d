//! `cdc_subscribe`, Oracle's DBMS_CDC_SUBSCRIBE.

pub mod lookup;
mod merge;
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
    cdc_accept_marker = windows::accept_marker,
    cdc_wait_for_capture = windows::wait_for_capture,
}
export! {
    cdc_window_low = windows::low,
    cdc_window_high = windows::high,
}
