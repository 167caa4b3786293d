//! The replay check: a starting copy plus the change rows, in order, equals the source table.
//!
//! The check is strict on the way, too. A before image must match the row that it replaces, a key
//! is never held twice, and positions only rise.

use std::collections::BTreeMap;

use pg_cdc_tests::Session;

use super::fixture::SET;

/// A subscriber to [`SET`] that keeps its copy of the source tables in the client.
pub struct Replica {
    subscription: String,
    tables: Vec<Table>,
    last_cscn: i64,
    last_rsid: i64,
}

struct Table {
    name: String,
    has_key: bool,
    /// The select list that gives a row's key and image. With no key, the image stands in.
    key_and_image: String,
    rows: Rows,
}

/// For each key, the images that have it: several only in a table with no key.
type Rows = BTreeMap<String, Vec<String>>;

struct Change {
    cscn: i64,
    rsid: i64,
    operation: String,
    table: usize,
    key: String,
    image: String,
}

impl Replica {
    /// Subscribes and takes the starting copy, so nothing may have been captured yet.
    #[track_caller]
    pub fn new(db: &mut Session, subscription: &str, tables: &[&str]) -> Self {
        let replica = Self::copy(db, subscription, tables);
        replica.subscribe(db)
    }

    /// Takes the starting copy from a source, which may be on another server.
    pub fn copy(source: &mut Session, subscription: &str, tables: &[&str]) -> Self {
        Self {
            subscription: subscription.to_owned(),
            tables: tables.iter().map(|name| Table::copy(source, name)).collect(),
            last_cscn: i64::MIN,
            last_rsid: i64::MIN,
        }
    }

    #[track_caller]
    pub fn subscribe(self, db: &mut Session) -> Self {
        let subscription = &self.subscription;
        db.run(&format!(
            "SELECT cdc_subscribe.create_subscription(
                 '{SET}', 'replay', '{subscription}', handles_markers => 'Y')"
        ));
        db.activate(
            subscription,
            &self.tables.iter().map(|table| table.name.as_str()).collect::<Vec<_>>(),
        );
        self
    }

    /// Subscribes with no starting copy, for tables whose rows arrive in a load.
    #[track_caller]
    pub fn empty(db: &mut Session, subscription: &str, tables: &[&str]) -> Self {
        Self::new(db, subscription, tables).emptied()
    }

    pub fn emptied(mut self) -> Self {
        self.tables.iter_mut().for_each(|table| table.rows.clear());
        self
    }

    /// Extends, loads and purges one window, in one transaction.
    #[track_caller]
    pub fn advance(&mut self, db: &mut Session) {
        self.advance_with(db, |_| ());
    }

    /// The same, with a turn for another reader of the window.
    #[track_caller]
    pub fn advance_with(&mut self, db: &mut Session, read: impl FnOnce(&mut Session)) {
        db.run("BEGIN");
        db.extend_window(&self.subscription);
        let changes = self.read_window(db);
        read(db);
        db.purge_window(&self.subscription);
        db.run("COMMIT");

        if let Some(first) = changes.first() {
            assert!(
                first.cscn > self.last_cscn,
                "cscn$ {} is not above the previous window",
                first.cscn
            );
        }
        let mut in_update = false;
        for change in changes {
            let (operation, rsid) = (change.operation.as_str(), change.rsid);
            assert_eq!(operation == "UN", in_update, "half an update at {rsid}");
            if in_update {
                assert_eq!(rsid, self.last_rsid, "an update's rows differ in rsid$");
            } else {
                assert!(rsid > self.last_rsid, "rsid$ {rsid} does not rise");
            }
            in_update = matches!(operation, "UO" | "UU");
            (self.last_cscn, self.last_rsid) = (change.cscn, rsid);
            self.tables[change.table].apply(change);
        }
        assert!(!in_update, "the window ends in half an update");
    }

    /// Catches up and compares with the source, which must be at rest.
    #[track_caller]
    pub fn assert_replays(&mut self, db: &mut Session) {
        db.wait_for_capture(SET);
        self.advance(db);
        self.assert_equals(db);
    }

    #[track_caller]
    pub fn assert_equals(&self, db: &mut Session) {
        self.assert_equals_in(db, str::to_owned);
    }

    /// Compares with other relations. `from` gives what follows FROM, for a table's name.
    #[track_caller]
    pub fn assert_equals_in(&self, db: &mut Session, from: impl Fn(&str) -> String) {
        for table in &self.tables {
            let name = from(&table.name);
            let source = table.read(db, &name);
            let mut keys = source.keys().chain(table.rows.keys());
            if let Some(key) = keys.find(|&key| source.get(key) != table.rows.get(key)) {
                let (expected, replayed) = (source.get(key), table.rows.get(key));
                panic!("{name} has {expected:?} for key {key}, but replay gives {replayed:?}");
            }
        }
    }

    /// The number of rows in the copy of a table.
    pub fn count(&self, name: &str) -> usize {
        let table = self.tables.iter().find(|table| table.name == name);
        let rows = &table.expect("a subscribed table").rows;
        rows.values().map(Vec::len).sum()
    }

    fn read_window(&self, db: &mut Session) -> Vec<Change> {
        let selects = self.tables.iter().enumerate().map(|(index, table)| {
            format!(
                "SELECT cscn$, rsid$, operation$::text, {index}, {} FROM {}_{}",
                table.key_and_image, self.subscription, table.name
            )
        });
        let rows = db.query(&format!(
            "SELECT * FROM ({}) AS changes ORDER BY cscn$, rsid$, operation$ = 'UN'",
            selects.collect::<Vec<_>>().join(" UNION ALL ")
        ));
        let changes = rows.iter().map(|row| {
            let text = |column: usize| row.get(column).expect("a value");
            Change {
                cscn: text(0).parse().expect("a cscn$"),
                rsid: text(1).parse().expect("an rsid$"),
                operation: text(2).to_owned(),
                table: text(3).parse().expect("a table's index"),
                key: text(4).to_owned(),
                image: text(5).to_owned(),
            }
        });
        changes.collect()
    }
}

impl Table {
    fn copy(db: &mut Session, name: &str) -> Self {
        let mut columns = |condition: &str| {
            db.rows(&format!(
                "SELECT quote_ident(attname) FROM pg_attribute
                 WHERE attrelid = '{name}'::regclass AND {condition} ORDER BY attnum"
            ))
        };
        let all = columns("attnum > 0 AND NOT attisdropped");
        // A deferrable key can be held twice on the way, so here it counts as none.
        let key = columns(
            "attnum IN (SELECT unnest(conkey) FROM pg_constraint
                        WHERE conrelid = attrelid AND contype = 'p' AND NOT condeferrable)",
        );
        let has_key = !key.is_empty();
        let key = if has_key { &key } else { &all };
        let mut table = Self {
            name: name.to_owned(),
            has_key,
            key_and_image: format!("{}, {}", digest(key), digest(&all)),
            rows: Rows::new(),
        };
        table.rows = table.read(db, name);
        table
    }

    fn read(&self, db: &mut Session, from: &str) -> Rows {
        let mut rows = Rows::new();
        for row in db.query(&format!("SELECT {} FROM {from}", self.key_and_image)) {
            let text = |column: usize| row.get(column).expect("a value").to_owned();
            rows.entry(text(0)).or_default().push(text(1));
        }
        rows
    }

    fn apply(&mut self, change: Change) {
        let Change { key, image, .. } = change;
        let place = format!("{} at rsid$ {}", self.name, change.rsid);
        match change.operation.as_str() {
            "I" | "UN" => {
                let images = self.rows.entry(key).or_default();
                assert!(
                    !self.has_key || images.is_empty(),
                    "{place}: {image} has the key of {images:?}"
                );
                images.push(image);
            }
            "D" | "UO" | "UU" => {
                let mut images = self.rows.remove(&key).unwrap_or_default();
                assert_eq!(images.pop(), Some(image), "{place}: wrong before image");
                if !images.is_empty() {
                    self.rows.insert(key, images);
                }
            }
            "T" => self.rows.clear(),
            other => panic!("{place}: cannot replay operation {other}"),
        }
    }
}

/// An expression that stands for the columns' values: short, yet readable in a failure.
fn digest(columns: &[String]) -> String {
    let text = format!("ROW({})::text", columns.join(", "));
    format!("left({text}, 100) || '#' || md5({text})")
}
