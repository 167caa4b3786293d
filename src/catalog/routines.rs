//! Users' handlers and transformation functions.

use serde::{Deserialize, Serialize};

use super::query;
use crate::pg::Result;
use crate::pg::spi::record;
use crate::pg::text::QualifiedName;

/// It goes by name, so that it can be replaced, dumped and restored.
#[derive(Clone, Serialize, Deserialize)]
pub struct Routine {
    pub name: QualifiedName,
    /// That of whoever named it.
    pub search_path: String,
}

record! {
    pub struct Signature {
        pub is_procedure: bool,
        /// The type of each argument of a call, as SQL, and whether it is an input.
        pub types: Vec<String>,
        pub are_inputs: Vec<bool>,
    }
}

/// Those of that name with as many inputs.
pub fn signatures(name: &QualifiedName, inputs: i32) -> Result<Vec<Signature>> {
    query(
        "SELECT prokind = 'p' AS is_procedure, arguments.*
         FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace, LATERAL (
             SELECT array_agg(format_type(type, -1) ORDER BY number) AS types, array_agg(is_input ORDER BY number) AS are_inputs
             FROM unnest(coalesce(proallargtypes, proargtypes::oid[]), proargmodes) WITH ORDINALITY a (type, mode, number),
                  LATERAL (SELECT coalesce(mode IN ('i', 'b', 'v'), true)) AS i (is_input)
             WHERE is_input OR prokind = 'p') arguments
         WHERE nspname = $1 AND proname = $2 AND pronargs = $3 AND prokind IN ('f', 'p')",
        &[&name.schema, &name.name, &inputs],
    )
}
