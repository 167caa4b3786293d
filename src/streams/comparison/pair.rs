//! Finding and mending the rows in which two tables differ.
//!
//! Rows fall into buckets by a hash of their keys, so the two databases need not sort alike. Only
//! the buckets whose sums differ are cut finer, and only then do keys cross the link.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::DeserializeOwned;

use super::side::{Digest, Side};
use crate::catalog::comparisons::{self, Comparison, Definition, Difference, Extent};
use crate::pg::{Error, Oid, Result};
use crate::remote::Link;

/// Into how many each differing bucket is cut, while together they have more rows than this.
const FINER: i64 = 64;
const FEW_ROWS: i64 = 20_000;
const MOST_BUCKETS: usize = 250_000;
/// How many keys are in memory at once, and how many are looked up in one statement.
const MOST_KEYS: i64 = 500_000;
const BATCH: usize = 1000;

type Key = Vec<String>;

pub struct Pair {
    /// The local one, and the remote one.
    pub sides: [Side; 2],
    key: Vec<String>,
    /// Those of the key first.
    columns: Vec<String>,
}

pub fn connect(
    link: Option<&String>,
    role: Oid,
) -> Result<Option<crate::remote::Server<crate::pg::client::Client>>> {
    link.map(|given| Link { given: given.clone(), role, identity: None }.connect_plainly())
        .transpose()
}

impl Pair {
    pub fn of(Comparison { owner, definition, .. }: &Comparison) -> Result<Self> {
        let Definition { table, remote_table, link, key, columns, .. } = definition;
        let sides =
            [Side::open(None, table)?, Side::open(connect(link.as_ref(), *owner)?, remote_table)?];
        let all = sides
            .iter()
            .flat_map(|side| &side.description.columns)
            .map(|column| column.name.clone());
        let mut names = key.clone();
        for name in columns.clone().unwrap_or_else(|| all.collect()) {
            names.extend((!names.contains(&name)).then_some(name));
        }
        for side in &sides {
            names.iter().try_for_each(|name| side.column(name).map(drop))?;
            if !side
                .description
                .keys
                .iter()
                .any(|(_, own)| own.iter().all(|name| key.contains(name)))
            {
                return Err(Error::wrong_state(format!(
                    "table {side} has no unique index on the columns that its rows are compared by"
                ))
                .oracle(23626)
                .hint("Give both tables the same primary key."));
            }
        }
        Ok(Self { sides, key: key.clone(), columns: names })
    }

    /// The sides, and their digest.
    fn parts(&mut self) -> (&mut [Side; 2], Digest<'_>) {
        let has_one_encoding =
            self.sides[0].description.encoding == self.sides[1].description.encoding;
        (&mut self.sides, Digest { key: &self.key, columns: &self.columns, has_one_encoding })
    }

    /// Has both sides work at once.
    fn ask<T: DeserializeOwned>(
        &mut self,
        sql: impl Fn(&Side, &Digest) -> Result<String>,
        keys: &[Key],
    ) -> Result<[Vec<T>; 2]> {
        let (sides, digest) = self.parts();
        sides.iter_mut().try_for_each(|side| side.start(&sql(side, &digest)?, &keys))?;
        let [local, remote] = sides.each_mut().map(|side| side.finish::<Option<_>>());
        Ok([local?.unwrap_or_default(), remote?.unwrap_or_default()])
    }

    /// Returns how many rows there are here, and the buckets that differ, each with its size.
    pub fn differing_buckets(
        &mut self,
        extent: &Extent,
        count: i64,
    ) -> Result<(i64, BTreeMap<i64, i64>)> {
        let sums = self
            .ask::<(i64, i64, String)>(|side, digest| side.buckets(digest, extent, count), &[])?;
        let rows = sums[0].iter().map(|(_, rows, _)| rows).sum();
        let [local, remote] = sums.map(BTreeSet::from_iter);
        let mut differing = BTreeMap::new();
        for (bucket, rows, _) in local.symmetric_difference(&remote) {
            *differing.entry(*bucket).or_default() += rows;
        }
        Ok((rows, differing))
    }

    /// Records the rows that differ in the buckets, which are among `count`.
    pub fn find_rows(
        &mut self,
        scan: i64,
        extent: &Extent,
        mut count: i64,
        mut buckets: BTreeMap<i64, i64>,
    ) -> Result<()> {
        let within = |count, chosen| Extent { buckets: Some((count, chosen)), ..extent.clone() };
        while buckets.values().sum::<i64>() > FEW_ROWS.max(8 * buckets.len() as i64)
            && buckets.len() * FINER as usize <= MOST_BUCKETS
        {
            buckets = self
                .differing_buckets(&within(count, buckets.into_keys().collect()), count * FINER)?
                .1;
            count *= FINER;
        }
        while !buckets.is_empty() {
            let (mut chosen, mut rows) = (Vec::new(), 0);
            while rows < MOST_KEYS
                && let Some((bucket, size)) = buckets.pop_first()
            {
                chosen.push(bucket);
                rows += size;
            }
            let extent = within(count, chosen);
            let [local, remote] = self
                .ask::<(Key, i64)>(|side, digest| side.hashes(digest, &extent), &[])?
                .map(BTreeSet::from_iter);
            let mut keys: Vec<_> =
                local.symmetric_difference(&remote).map(|(key, _)| key.clone()).collect();
            keys.dedup();
            for keys in keys.chunks(BATCH) {
                // A second look leaves out the changes that were only on their way.
                let confirmed = self
                    .look_up(keys)?
                    .into_iter()
                    .zip(keys)
                    .filter(|([local, remote], _)| local != remote);
                let differences: Vec<_> = confirmed
                    .map(|([local, remote], key)| Difference {
                        key: key.clone(),
                        is_local: local.is_some(),
                        is_remote: remote.is_some(),
                    })
                    .collect();
                comparisons::add_differences(scan, &differences)?;
            }
        }
        Ok(())
    }

    fn look_up(&mut self, keys: &[Key]) -> Result<Vec<[Option<i64>; 2]>> {
        let [local, remote] = self.ask(|side, digest| side.look_up(digest, false), keys)?;
        Ok(local.into_iter().zip(remote).map(Into::into).collect())
    }

    /// Shows `each` the keys of a scan that are recorded as differing, some at a time.
    fn for_batches(scan: i64, mut each: impl FnMut(&[i64], &[Key]) -> Result<()>) -> Result<()> {
        let mut after = 0;
        loop {
            let (numbers, keys): (Vec<_>, Vec<_>) =
                comparisons::differing_keys(scan, after, BATCH as i64)?.into_iter().unzip();
            let Some(last) = numbers.last() else { return Ok(()) };
            after = *last;
            each(&numbers, &keys)?;
        }
    }

    /// Records which of a scan's rows no longer differ.
    pub fn recheck(&mut self, scan: i64) -> Result<()> {
        Self::for_batches(scan, |numbers, keys| {
            let alike = self
                .look_up(keys)?
                .into_iter()
                .zip(numbers)
                .filter(|([local, remote], _)| local == remote);
            comparisons::settle(scan, &alike.map(|(_, number)| *number).collect::<Vec<_>>())
        })
    }

    /// Makes a scan's rows on one side what they are on the other. Returns how many it has merged,
    /// and how many deleted.
    pub fn converge(&mut self, scan: i64, is_local_right: bool) -> Result<(i64, i64)> {
        let ([local, remote], digest) = self.parts();
        let (right, wrong) = if is_local_right { (local, remote) } else { (remote, local) };
        let (mut merged, mut deleted) = (0, 0);
        // The rows that go may be in the way of the others, in a unique index.
        Self::for_batches(scan, |_, keys| {
            let hashes: Vec<Option<i64>> = right.ask(&right.look_up(&digest, false)?, &keys)?;
            let gone: Vec<_> = keys
                .iter()
                .zip(hashes)
                .filter_map(|(key, hash)| hash.is_none().then_some(key))
                .collect();
            deleted += wrong.ask::<i64>(&wrong.deletion(&digest)?, &gone)?;
            Ok(())
        })?;
        Self::for_batches(scan, |_, keys| {
            let mut rows: Vec<Option<Vec<Option<String>>>> =
                right.ask(&right.look_up(&digest, true)?, &keys)?;
            rows.retain(Option::is_some);
            merged += wrong.ask::<i64>(&wrong.merger(&digest)?, &rows)?;
            Ok(())
        })?;
        self.recheck(scan)?;
        if !comparisons::differing_keys(scan, 0, 1)?.is_empty() {
            Error::remark("some rows still differ")
                .detail("They are being changed, or differ in what an update cannot set, such as an identity or a generated column.")
                .hint("See cdc_dictionary.dba_comparison_row_dif.").warn();
        }
        Ok((merged, deleted))
    }
}
