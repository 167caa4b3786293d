//! The story that the demo plays, which checks each of its own results.

use pg_cdc_tests::cookbook::{Form, play};
use pg_cdc_tests::server_major;

#[test]
fn on_one_database() {
    play(Form::OneDatabase);
}

#[test]
fn on_two_servers() {
    play(Form::TwoServers);
}

// Older standbys cannot decode. `remote::sources` checks that they are refused.
#[test]
fn with_a_streaming_standby() {
    if server_major() >= 16 {
        play(Form::StreamingStandby);
    }
}

#[test]
fn with_an_archive_fed_standby() {
    if server_major() >= 16 {
        play(Form::ArchiveFedStandby);
    }
}
