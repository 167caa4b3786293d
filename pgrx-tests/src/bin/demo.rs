//! Plays the EMP and DEPT story on a throw-away cluster.

fn main() {
    pg_cdc_tests::cookbook::play();
}
