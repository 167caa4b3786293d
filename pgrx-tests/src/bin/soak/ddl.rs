//! An application whose table never keeps its shape.
//!
//! Generation `g` adds, retypes and renames the column `c<g>` and adds a partition, and drops the
//! column and a partition of the generation before. Both are emptied before they are dropped, so
//! that the change rows alone tell the whole story, and a replica needs no reload.

use std::time::Duration;

use pg_cdc_tests::Session;

use crate::SUBSCRIBERS;

pub const PACE: Duration = Duration::from_millis(100);

/// The clock is in the database, since a crash can leave the client in doubt about a commit.
pub const TABLES: &str = "
    CREATE TABLE orders (part int, id int, tick int, note text, c0_renamed int, PRIMARY KEY (part, id))
        PARTITION BY LIST (part);
    CREATE TABLE orders_0 PARTITION OF orders FOR VALUES IN (0);
    CREATE TABLE orders_1 PARTITION OF orders FOR VALUES IN (1);
    CREATE TABLE clock AS SELECT 0 AS tick";

const STEPS_PER_GENERATION: u64 = 6;

/// Longer runs go slower, since dropped columns count towards a table's limit of 1,600.
fn ticks_per_step(length: Duration) -> u64 {
    const MOST_GENERATIONS: u64 = 1000;
    let ticks = length.div_duration_f64(PACE) as u64;
    ticks.div_ceil(MOST_GENERATIONS * STEPS_PER_GENERATION).max(8)
}

/// How many schema changes have been made.
pub fn steps(db: &mut Session, length: Duration) -> u64 {
    db.int("SELECT tick FROM clock").cast_unsigned().div_ceil(ticks_per_step(length))
}

/// One transaction, which now and then has DDL between its writes.
pub fn tick(db: &mut Session, length: Duration) -> Result<(), postgres::Error> {
    let tick = db.try_rows("BEGIN; UPDATE clock SET tick = tick + 1 RETURNING tick - 1")?;
    let tick: u64 = tick[0].parse().expect("a tick");
    let ticks_per_step = ticks_per_step(length);
    let step = tick / ticks_per_step;
    let (generation, stage) = (step / STEPS_PER_GENERATION + 1, step % STEPS_PER_GENERATION);
    let has_ddl = tick.is_multiple_of(ticks_per_step);

    db.try_run(&format!(
        "INSERT INTO orders (part, id, tick, note) VALUES ({generation}, {tick}, {tick}, md5('{tick}'))"
    ))?;
    if has_ddl {
        db.try_run(&statement(generation, stage))?;
    }
    let column =
        if stage < 2 { format!("c{generation}") } else { format!("c{generation}_renamed") };
    db.try_run(&format!(
        "UPDATE orders SET {column} = {tick}, tick = {tick} WHERE id % 5 = {tick} % 5;
         DELETE FROM orders WHERE id = {tick} - 20 AND id % 3 = 0;
         COMMIT"
    ))?;
    if has_ddl && stage == 0 {
        drop_spent_columns(db)?;
    }
    Ok(())
}

fn statement(generation: u64, stage: u64) -> String {
    let (previous, next) = (generation - 1, generation + 1);
    match stage {
        0 => format!("ALTER TABLE orders ADD c{generation} int"),
        1 => format!("ALTER TABLE orders ALTER c{generation} TYPE bigint"),
        2 => format!("ALTER TABLE orders RENAME c{generation} TO c{generation}_renamed"),
        3 => format!("CREATE TABLE orders_{next} PARTITION OF orders FOR VALUES IN ({next})"),
        4 => format!(
            "UPDATE orders SET c{previous}_renamed = NULL; ALTER TABLE orders DROP c{previous}_renamed"
        ),
        _ => format!("DELETE FROM orders_{previous}; DROP TABLE orders_{previous}"),
    }
}

/// The publisher's part: a change table keeps a dropped column until told that nobody needs it.
/// That is so once every replica has a row of the second generation after the column's.
fn drop_spent_columns(db: &mut Session) -> Result<(), postgres::Error> {
    let reached = SUBSCRIBERS
        .map(|(name, _)| format!("(SELECT coalesce(max(key[1]), 0) FROM {name}.orders)"))
        .join(", ");
    db.try_run(&format!(
        "SELECT cdc_publish.alter_change_table('public', 'orders_ct', 'DROP', name)
         FROM unnest(ARRAY(
             SELECT attname::text FROM pg_attribute WHERE attrelid = 'orders_ct'::regclass
             AND substring(attname FROM '^c(\\d+)')::int + 2 <= least({reached}))) name"
    ))
}
