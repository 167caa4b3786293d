//! Plays the EMP and DEPT story on two throw-away clusters.

use pg_cdc_tests::cookbook::{Form, play};

fn main() {
    play(Form::TwoServers);
}
