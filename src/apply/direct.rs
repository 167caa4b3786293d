//! Applying captured rows without making records of them, where the target is as plain as its source.
//!
//! Whatever is out of the ordinary, a conflict included, is left to the general way.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::target;
use super::tuning::Tuning;
use crate::change::lcr::Unit;
use crate::pg::editor::{Editor, Field};
use crate::pg::memory::Arena;
use crate::pg::row::Row;
use crate::pg::types::{TEXTOID, Type};
use crate::pg::value::Value;
use crate::pg::{Oid, Result};
use crate::rules::message::{Images, Outline};

/// For each of the target's columns, the position in the source's row, and its type if the value
/// there is only its text.
type Positions = Vec<Option<(usize, Option<Type>)>>;

struct Route {
    editor: Rc<Editor>,
    old: Positions,
    new: Positions,
}

/// The open targets of one subtransaction.
#[derive(Default)]
pub struct Direct {
    /// Each entry holds its outline, so that no other can get the same address.
    routes: FxHashMap<*const Outline, (Rc<Outline>, Option<Route>)>,
    editors: FxHashMap<Oid, Rc<Editor>>,
}

fn positions(fields: &[Option<Field>], units: &[Unit], row: Option<Row>) -> Option<Positions> {
    let mut positions = vec![None; fields.len()];
    for unit in units {
        let position = Outline::position(unit)?;
        let index = fields
            .iter()
            .position(|field| field.as_ref().is_some_and(|field| field.name == unit.column))?;
        let (to, from) = (fields[index].as_ref()?.data_type, row?.type_at(position));
        let is_text = || {
            from.oid == TEXTOID
                && to.is_atomic()
                && unit.value.type_name == to.without_modifier().to_string()
        };
        positions[index] = match to == from || to == from.without_modifier() {
            true => Some((position, None)),
            false => Some((position, Some(is_text().then_some(to)?))),
        };
    }
    Some(positions)
}

#[inline]
fn value_of<'a>(
    row: Row<'a>,
    (position, read_as): (usize, Option<Type>),
    arena: &'a Arena,
) -> Value<'a> {
    let value = row.get(position, arena);
    read_as.map_or(value, |to| value.convert(to, arena))
}

impl Direct {
    fn route(
        &mut self,
        outline: &Outline,
        images: Images,
        user: Oid,
        tuning: &Tuning,
    ) -> Result<Option<Route>> {
        let (name, command) =
            (target::name_in(&outline.lcr.header), outline.lcr.header.command_type.as_str());
        if tuning.concerns(&name) {
            return Ok(None);
        }
        let table = target::open(&name)?;
        if !target::may_change(user, &table, command) {
            return Ok(None);
        }
        let (oid, role) = (table.oid(), target::writer(user, &table, command)?);
        let Some(editor) =
            self.editors.get(&oid).cloned().or_else(|| Editor::open(table, role).map(Rc::new))
        else {
            return Ok(None);
        };
        self.editors.insert(oid, Rc::clone(&editor));
        let fields = editor.fields();
        let found = positions(&fields, &outline.lcr.old, images.old).zip(positions(
            &fields,
            &outline.lcr.new,
            images.new,
        ));
        let Some((old, new)) = found else { return Ok(None) };
        let is_served = |(index, field): (usize, &Option<Field>)| {
            field.as_ref().is_none_or(|field| match images.old {
                None => new[index].is_some() || !field.has_default,
                Some(_) => old[index].is_some() || !field.is_key,
            })
        };
        Ok(fields.iter().enumerate().all(is_served).then_some(Route { editor, old, new }))
    }

    /// Returns false if it has done nothing.
    #[inline]
    pub fn apply(
        &mut self,
        outline: &Rc<Outline>,
        images: Images,
        user: Oid,
        tuning: &Tuning,
    ) -> Result<bool> {
        if !self.routes.contains_key(&Rc::as_ptr(outline)) {
            let route = self.route(outline, images, user, tuning)?;
            self.routes.insert(Rc::as_ptr(outline), (Rc::clone(outline), route));
        }
        let Some(Route { editor, old, new }) = &self.routes[&Rc::as_ptr(outline)].1 else {
            return Ok(false);
        };
        let Images { old: before, new: after, arena, .. } = images;
        let old_value = |index: usize| Some(value_of(before?, old[index]?, arena));
        let new_value = |index: usize| {
            let (after, place) = after.zip(new[index])?;
            before
                .is_none_or(|before| before.differs(after, place.0, arena))
                .then(|| value_of(after, place, arena))
        };
        match before {
            None => editor.insert(&new_value).map(|()| true),
            Some(_) => editor.replace(&old_value, after.map(|_| &new_value as _)),
        }
    }

    /// The server refuses DDL on a table that is open.
    pub fn close(&mut self) {
        self.routes.clear();
        self.editors.clear();
    }
}
