//! The shapes of the tables that a process has met, kept until the catalog changes.

use std::collections::BTreeMap;
use std::rc::Rc;

use crate::change::Shape;
use crate::pg::relation::Relation;
use crate::pg::{Local, Oid, Result};

struct Cache {
    /// `None` for a table that is not captured.
    shapes: BTreeMap<u32, Option<Rc<Shape>>>,
    invalidations: u64,
}

static CACHE: Local<Cache> = Local::new(Cache { shapes: BTreeMap::new(), invalidations: 0 });

/// The shape of `table`, if it or a table above it `is_source`. A caller whose sources change must
/// [`forget`] all shapes.
pub fn of(table: &Relation, is_source: impl Fn(Oid) -> Result<bool>) -> Result<Option<Rc<Shape>>> {
    let key = table.oid().to_u32();
    let (known, invalidations) =
        CACHE.with(|cache| (cache.shapes.get(&key).cloned(), cache.invalidations));
    if let Some(shape) = known {
        return Ok(shape);
    }
    let mut sources = Vec::new();
    for candidate in table.lineage() {
        if is_source(candidate)? {
            sources.push(candidate);
        }
    }
    let shape = (!sources.is_empty()).then(|| Rc::new(Shape::of(table, &sources)));
    CACHE.with(|cache| {
        if cache.invalidations == invalidations {
            cache.shapes.insert(key, shape.clone());
        }
    });
    Ok(shape)
}

/// Forgets one table's shape, or with `None` all.
pub fn forget(table: Option<Oid>) {
    CACHE.with(|cache| {
        cache.invalidations += 1;
        match table {
            Some(table) => drop(cache.shapes.remove(&table.to_u32())),
            None => cache.shapes.clear(),
        }
    });
}
