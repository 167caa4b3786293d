//! The story that the demo plays, which checks each of its own results.

#[test]
fn emp_and_dept() {
    pg_cdc_tests::cookbook::play();
}
