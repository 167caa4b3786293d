//! What soft deletes keep does not depend on where windows end.

use super::{TABLE_T, Warehouse};

#[test]
fn soft_deletes_are_the_same_in_one_window_and_in_many() {
    let transactions = [
        "UPDATE s.t SET v = 'x' WHERE id = 1; INSERT INTO s.t VALUES (4, 'd')",
        "TRUNCATE s.t",
        "INSERT INTO s.t VALUES (2, 'back'), (5, 'e'), (6, 'f')",
        "UPDATE s.t SET v = 'last' WHERE id = 5; DELETE FROM s.t WHERE id = 6",
        "DELETE FROM s.t WHERE id = 5; INSERT INTO s.t VALUES (6, 'again')",
    ];
    for size in [1, 2, transactions.len()] {
        let mut w = Warehouse::loaded(TABLE_T, &["soft_delete"]);
        transactions.chunks(size).for_each(|window| w.load(window));
        assert_eq!(
            w.db.rows("SELECT id, v, deleted$ IS NULL FROM soft_delete.t ORDER BY id"),
            ["1|x|f", "2|back|t", "4|d|f", "5|last|f", "6|again|t"],
            "{size}"
        );
    }
}
