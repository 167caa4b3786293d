//! One of the two tables of a comparison. Both get the same SQL, so the other needs no extension.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::catalog::comparisons::Extent;
use crate::pg::client::Client;
use crate::pg::spi::{self, Sees, Sql};
use crate::pg::text::{QualifiedName, quote_identifier, quote_literal};
use crate::pg::{Error, Result, SqlState, any, setting};
use crate::remote::Server;

#[derive(Deserialize)]
pub struct Column {
    pub name: String,
    /// Without a length or a precision, which a cast would cut values to.
    type_name: String,
    is_generated: bool,
    is_always_identity: bool,
}

#[derive(Default, Deserialize)]
pub struct Description {
    pub columns: Vec<Column>,
    /// The unique indexes on columns that cannot be NULL, with those. The primary key is first.
    pub keys: Vec<(String, Vec<String>)>,
    /// Negative if that is not known.
    pub estimated_rows: f64,
    pub encoding: String,
    /// Whether it is a plain table, whose children are tables of their own.
    is_plain: bool,
}

pub struct Side {
    /// `None` for this database.
    pub server: Option<Server<Client>>,
    pub table: QualifiedName,
    pub description: Description,
    /// What has been started here.
    pending: Option<(String, String)>,
}

/// The SQL that tells rows apart.
pub struct Digest<'a> {
    pub key: &'a [String],
    pub columns: &'a [String],
    /// Whether the two databases have the same bytes for the same text.
    pub has_one_encoding: bool,
}

fn list(names: &[String], each: impl Fn(usize, &str) -> String, separator: &str) -> String {
    names
        .iter()
        .enumerate()
        .map(|(at, name)| each(at, &quote_identifier(name)))
        .collect::<Vec<_>>()
        .join(separator)
}

impl Digest<'_> {
    fn hash(&self, names: &[String]) -> String {
        let text = format!("ROW({})::text", list(names, |_, name| format!("t.{name}"), ", "));
        let text =
            if self.has_one_encoding { text } else { format!("md5(convert_to({text}, 'UTF8'))") };
        format!("hashtextextended({text} COLLATE \"C\", 0)")
    }

    fn key_hash(&self) -> String {
        format!("({} & 9223372036854775807)", self.hash(self.key))
    }

    fn texts(names: &[String]) -> String {
        format!(
            "ARRAY[{}]",
            list(
                names,
                |_, name| format!(
                    "CASE num_nulls(t.{name}) WHEN 0 THEN concat(t.{name}) END COLLATE \"C\""
                ),
                ", "
            )
        )
    }
}

impl Side {
    pub fn open(server: Option<Server<Client>>, table: &QualifiedName) -> Result<Self> {
        let mut side = Self {
            server,
            table: table.clone(),
            description: Description::default(),
            pending: None,
        };
        // The table's triggers may need it.
        side.server.iter_mut().try_for_each(|server| server.run("RESET search_path"))?;
        let found: Option<_> = side.ask(
            "SELECT json_build_object(
                 'columns', ARRAY(
                     SELECT json_build_object('name', attname, 'type_name', format_type(atttypid, -1),
                                              'is_generated', attgenerated <> '', 'is_always_identity', attidentity = 'a')
                     FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
                 'keys', ARRAY(
                     SELECT json_build_array(i.relname, array_agg(attname ORDER BY place))
                     FROM pg_index JOIN pg_class i ON i.oid = indexrelid, unnest(indkey::int2[]) WITH ORDINALITY k (number, place)
                          LEFT JOIN pg_attribute ON (attrelid, attnum) = (c.oid, number)
                     WHERE indrelid = c.oid AND indisunique AND indisvalid AND indpred IS NULL AND place <= indnkeyatts
                     GROUP BY i.relname, indisprimary HAVING bool_and(attnotnull IS TRUE) ORDER BY NOT indisprimary, i.relname),
                 'estimated_rows', reltuples, 'is_plain', relkind = 'r', 'encoding', current_setting('server_encoding'))
             FROM pg_class c WHERE c.oid = to_regclass($1::json #>> '{}')",
            &table.to_string(),
        )?;
        side.description = found.ok_or_else(|| {
            Error::new(SqlState::ERRCODE_UNDEFINED_TABLE, format!("table {side} does not exist"))
                .oracle(23606)
                .hint("A name is folded to lower case unless it is in double quotes.")
        })?;
        Ok(side)
    }

    /// `sql` has at most one row of one value in JSON, and `given` as the JSON in `$1`. Another server
    /// works on it while we do something else.
    pub fn start(&mut self, sql: &str, given: &impl serde::Serialize) -> Result<()> {
        let given = serde_json::to_string(given)?;
        match &mut self.server {
            Some(server) => server.with(|client| client.start(sql, &given, None))?,
            None => self.pending = Some((sql.to_owned(), given)),
        }
        Ok(())
    }

    pub fn finish<T: DeserializeOwned>(&mut self) -> Result<T> {
        let json = match (&mut self.server, self.pending.take()) {
            (Some(server), _) => server.with(Client::finish)?.concat().pop().flatten(),
            (None, pending) => {
                let (sql, given) = pending.unwrap_or_default();
                let formats =
                    setting::FIXED_FORMATS.into_iter().filter(|(name, _)| *name != c"search_path");
                let formats: Vec<_> =
                    formats.chain(any::INPUT_FORMATS).chain([(c"row_security", "off")]).collect();
                let run = || {
                    spi::query::<Option<spi::Json>>(Sees::Transaction, Sql::Built(&sql), &[&given])
                };
                crate::pg::memory::briefly(|| setting::with(&formats, run))?
                    .pop()
                    .flatten()
                    .map(|json| json.0)
            }
        };
        Ok(serde_json::from_str(json.as_deref().unwrap_or("null"))?)
    }

    pub fn ask<T: DeserializeOwned>(
        &mut self,
        sql: &str,
        given: &impl serde::Serialize,
    ) -> Result<T> {
        self.start(sql, given)?;
        self.finish()
    }

    pub fn column(&self, name: &str) -> Result<&Column> {
        self.description.columns.iter().find(|column| column.name == name).ok_or_else(|| {
            Error::new(
                SqlState::ERRCODE_UNDEFINED_COLUMN,
                format!("table {self} has no column \"{name}\""),
            )
            .oracle(23607)
            .hint("List the columns that both tables have, in column_list.")
        })
    }

    fn alone(&self) -> String {
        format!("{}{}", if self.description.is_plain { "ONLY " } else { "" }, self.table)
    }

    fn rows_in(&self, digest: &Digest, extent: &Extent) -> Result<String> {
        let (hash, first) = (digest.key_hash(), self.column(&digest.key[0])?);
        let mut conditions = vec!["true".to_owned()];
        for (bound, operator) in [(&extent.min_value, ">="), (&extent.max_value, "<=")] {
            let name = quote_identifier(&first.name);
            conditions.extend(bound.as_ref().map(|bound| {
                format!("t.{name} {operator} {}::{}", quote_literal(bound), first.type_name)
            }));
        }
        conditions.extend(
            extent.slice.map(|(first, count)| {
                format!("(({hash} >> 32) + {}) % 100 < {count}", 100 - first)
            }),
        );
        conditions.extend(extent.buckets.as_ref().map(|(count, chosen)| {
            format!(
                "{hash} % {count} = ANY ('{{{}}}'::int8[])",
                chosen.iter().map(i64::to_string).collect::<Vec<_>>().join(",")
            )
        }));
        Ok(format!("{} t WHERE {}", self.alone(), conditions.join(" AND ")))
    }

    /// For each of `count` buckets that has rows: its number, how many, and the sum of their hashes.
    pub fn buckets(&self, digest: &Digest, extent: &Extent, count: i64) -> Result<String> {
        Ok(format!(
            "SELECT json_agg(json_build_array(bucket, rows, sum::text))
             FROM (SELECT {} % {count} AS bucket, count(*) AS rows, sum({}) FROM {} GROUP BY 1) buckets",
            digest.key_hash(),
            digest.hash(digest.columns),
            self.rows_in(digest, extent)?
        ))
    }

    /// The key and the hash of each row.
    pub fn hashes(&self, digest: &Digest, extent: &Extent) -> Result<String> {
        let (key, hash) = (Digest::texts(digest.key), digest.hash(digest.columns));
        Ok(format!(
            "SELECT json_agg(json_build_array({key}, {hash})) FROM {}",
            self.rows_in(digest, extent)?
        ))
    }

    /// The arrays in `$1` as the rows `g`, with the columns `c0` and so on, and their numbers.
    fn given(&self, names: &[String]) -> Result<String> {
        let mut values = Vec::new();
        for (at, name) in names.iter().enumerate() {
            values.push(format!("(item ->> {at})::{} AS c{at}", self.column(name)?.type_name));
        }
        Ok(format!(
            "(SELECT number, {} FROM json_array_elements($1::json) WITH ORDINALITY e (item, number)) g",
            values.join(", ")
        ))
    }

    fn has_key(digest: &Digest) -> String {
        list(digest.key, |at, name| format!("t.{name} = g.c{at}"), " AND ")
    }

    /// For each of the keys in `$1`: its row's hash, or with `whole` its values, or null.
    pub fn look_up(&self, digest: &Digest, whole: bool) -> Result<String> {
        let value = if whole { Digest::texts(digest.columns) } else { digest.hash(digest.columns) };
        Ok(format!(
            "SELECT json_agg((SELECT {value} FROM {} t WHERE {}) ORDER BY number) FROM {}",
            self.alone(),
            Self::has_key(digest),
            self.given(digest.key)?
        ))
    }

    /// Deletes the rows with the keys in `$1`, and counts them.
    pub fn deletion(&self, digest: &Digest) -> Result<String> {
        Ok(format!(
            "WITH gone AS (DELETE FROM {} t USING {} WHERE {} RETURNING 1) SELECT to_json(count(*)) FROM gone",
            self.alone(),
            self.given(digest.key)?,
            Self::has_key(digest)
        ))
    }

    /// Updates or inserts the rows in `$1`, whose columns start with the key, and counts them.
    pub fn merger(&self, digest: &Digest) -> Result<String> {
        let (mut names, mut values, mut assignments) = (Vec::new(), Vec::new(), Vec::new());
        for (at, name) in digest.columns.iter().enumerate() {
            let (column, name) = (self.column(name)?, quote_identifier(name));
            if !column.is_generated {
                assignments
                    .extend((!column.is_always_identity).then(|| format!("{name} = g.c{at}")));
                names.push(name);
                values.push(format!("g.c{at}"));
            }
        }
        let (table, given, has_key) =
            (self.alone(), self.given(digest.columns)?, Self::has_key(digest));
        let updated = match assignments.is_empty() {
            true => "SELECT 1 WHERE false".to_owned(),
            false => format!(
                "UPDATE {table} t SET {} FROM {given} WHERE {has_key} RETURNING 1",
                assignments.join(", ")
            ),
        };
        Ok(format!(
            "WITH updated AS ({updated}), inserted AS (
                 INSERT INTO {} ({}) OVERRIDING SYSTEM VALUE SELECT {} FROM {given}
                 WHERE (SELECT count(*) FROM updated) >= 0 AND NOT EXISTS (SELECT FROM {table} t WHERE {has_key}) RETURNING 1)
             SELECT to_json((SELECT count(*) FROM updated) + count(*)) FROM inserted",
            self.table, names.join(", "), values.join(", ")
        ))
    }
}

impl std::fmt::Display for Side {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}", self.table)?;
        self.server.iter().try_for_each(|server| write!(f, " at {}", server.label))
    }
}
