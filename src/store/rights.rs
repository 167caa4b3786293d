//! A publisher can publish only what they can read.

use crate::pg::{Error, Oid, Result, relation, role};

pub fn may_read_column(publisher: Oid, source: Oid, column: i16) -> bool {
    role::may_select(publisher, source)
        || role::may_select_column(publisher, source, column) == Some(true)
}

/// Checks that `publisher` may read all rows of `source`, in the given columns or with `None` all.
pub fn check(
    publisher: Oid,
    source: Oid,
    columns: Option<impl IntoIterator<Item = i16>>,
) -> Result<()> {
    let (table, name) = (|| relation::display(source), || role::quoted_name(publisher));
    let readable = |column| role::may_select_column(publisher, source, column) != Some(false);
    if !role::may_select(publisher, source)
        && !columns.is_some_and(|columns| columns.into_iter().all(readable))
    {
        return Err(Error::denied(format!("permission denied for table {}", table()))
            .detail(format!("Role {} can publish only columns that it can read.", name()))
            .hint(format!(
                "Have the table's owner run: GRANT SELECT ON {} TO {};",
                table(),
                name()
            )));
    }
    if role::is_filtered(publisher, source) {
        return Err(Error::denied(format!(
            "row security on table {} applies to role {}",
            table(),
            name()
        ))
        .detail("A change table would show the rows that its policies hide.")
        .hint("Publish the table as a role that its row security does not apply to."));
    }
    Ok(())
}
