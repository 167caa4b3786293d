//! The remote tables that a stream has described.

use std::cell::RefCell;
use std::rc::Rc;

use crate::change::layout::{Layout, RemoteColumn};
use crate::change::retyping::keeps_values;
use crate::change::{Contents, Event, Operation, Shape};
use crate::pg::Oid;
use crate::pg::wire::RowReader;

/// How to read one table's rows, from one Relation message until the next that differs.
pub struct Table {
    pub oid: Oid,
    pub layout: Layout,
    pub shape: Rc<Shape>,
    pub reader: RefCell<RowReader>,
}

impl Table {
    pub fn new(oid: Oid, layout: Layout) -> Self {
        let shape = Shape::of_columns(
            oid,
            layout.name.clone(),
            layout.columns.iter().map(|column| column.here()).collect(),
        );
        Self {
            oid,
            reader: RefCell::new(RowReader::new(shape.as_ref())),
            shape: Rc::new(shape),
            layout,
        }
    }

    /// What can be told of the DDL that made this table of `before`, from the two layouts alone.
    pub fn change_from(&self, before: &Self, is_doubtful: bool) -> Option<Event> {
        let (now, then) = (&self.layout, &before.layout);
        let reshapes = now.columns != then.columns || is_doubtful;
        if !reshapes && now.name == then.name {
            return None;
        }
        let is_recomputed = |column: &&RemoteColumn| {
            let old = then.columns.iter().find(|old| old.number == column.number);
            old.is_some_and(|old| {
                !keeps_values(old.here().data_type, column.here().data_type)
                    || old.type_name != column.type_name && column.own_type().is_none()
            })
        };
        let recomputed: Vec<_> =
            now.columns.iter().filter(is_recomputed).map(|column| column.number).collect();
        let contents = if is_doubtful {
            Contents::Unknown
        } else if recomputed.is_empty() {
            Contents::Unchanged
        } else {
            Contents::Recomputed(recomputed)
        };
        let (operation, what) = match reshapes {
            true => {
                let columns = now
                    .columns
                    .iter()
                    .map(|column| format!("{} {}", column.name, column.here().data_type));
                (
                    Operation::Alter,
                    format!("the columns are now: {}", columns.collect::<Vec<_>>().join(", ")),
                )
            }
            false => (Operation::Rename, format!("it was {}", then.name)),
        };
        let statement = format!("ALTER TABLE {} /* {what} */", now.name);
        Some(Event { reshapes, ..Event::new(self.oid, operation, statement, contents) })
    }
}
