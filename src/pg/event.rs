//! Event triggers, and the statement that fired one.

use std::ffi::c_char;

use pgrx::pg_sys::{self, AlterTableType, Datum, NodeTag, Oid};

use super::error::{Error, Result, SqlState, boundary};
use super::{Local, ffi, pointers, text, xact};

/// A DDL statement, at the moment of one of its events.
pub struct Command {
    /// Such as `ddl_command_end`.
    pub event: String,
    /// Such as `ALTER TABLE`.
    pub tag: String,
    tree: *mut pg_sys::Node,
}

impl Command {
    /// The subcommands of an ALTER TABLE that are of one kind.
    fn alterations(&self, kind: AlterTableType::Type) -> Vec<&pg_sys::AlterTableCmd> {
        // SAFETY: the tag is checked, and the tree lives as long as the event.
        unsafe {
            if !pgrx::is_a(self.tree, NodeTag::T_AlterTableStmt) {
                return Vec::new();
            }
            let commands = pointers::<pg_sys::AlterTableCmd>(
                (*self.tree.cast::<pg_sys::AlterTableStmt>()).cmds,
            );
            commands
                .into_iter()
                .map(|command| &*command)
                .filter(|command| command.subtype == kind)
                .collect()
        }
    }

    /// Whether it gives something another name or schema.
    pub fn renames(&self) -> bool {
        // SAFETY: the tree lives as long as the event.
        [NodeTag::T_RenameStmt, NodeTag::T_AlterObjectSchemaStmt]
            .into_iter()
            .any(|tag| unsafe { pgrx::is_a(self.tree, tag) })
    }

    pub fn retypes_columns(&self) -> bool {
        !self.alterations(AlterTableType::AT_AlterColumnType).is_empty()
    }

    pub fn detaches(&self) -> bool {
        !self.alterations(AlterTableType::AT_DetachPartition).is_empty()
    }

    /// Whether it adds a column that may give existing rows a value.
    pub fn adds_a_default(&self) -> bool {
        // SAFETY: this kind of subcommand has a column definition, with a list of constraints.
        self.alterations(AlterTableType::AT_AddColumn).into_iter().any(|command| unsafe {
            let column = &*command.def.cast::<pg_sys::ColumnDef>();
            let of_type = pg_sys::LookupTypeNameOid(std::ptr::null_mut(), column.typeName, true);
            pointers::<pg_sys::Constraint>(column.constraints)
                .into_iter()
                .any(|constraint| (*constraint).contype == pg_sys::ConstrType::CONSTR_DEFAULT)
                || of_type != Oid::INVALID && !pg_sys::get_typdefault(of_type).is_null()
        })
    }

    pub fn has_using_clause(&self) -> bool {
        // SAFETY: this kind of subcommand has a column definition.
        self.alterations(AlterTableType::AT_AlterColumnType).into_iter().any(|command| unsafe {
            !(*command.def.cast::<pg_sys::ColumnDef>()).raw_default.is_null()
        })
    }

    /// The indexes that a `DROP INDEX` names.
    pub fn dropped_indexes(&self) -> Vec<Oid> {
        // SAFETY: a statement with this tag has a list of qualified names.
        unsafe {
            if self.tag != "DROP INDEX" || !pgrx::is_a(self.tree, NodeTag::T_DropStmt) {
                return Vec::new();
            }
            let names = pointers::<pg_sys::List>((*self.tree.cast::<pg_sys::DropStmt>()).objects);
            names
                .into_iter()
                .filter_map(|name| find(pg_sys::makeRangeVarFromNameList(name)))
                .collect()
        }
    }

    /// The columns whose values `ALTER COLUMN ... TYPE ... USING` computes anew. A plain cast to the
    /// new type, as migration tools write it, does not count.
    pub fn recomputed_columns(&self) -> Vec<String> {
        let retyped = self.alterations(AlterTableType::AT_AlterColumnType).into_iter();
        // SAFETY: this kind of subcommand has a name and a column definition; tags are checked.
        let recomputed = retyped.filter_map(|command| unsafe {
            let (name, definition) =
                (text::from_c(command.name)?, &*command.def.cast::<pg_sys::ColumnDef>());
            let mut using = definition.raw_default;
            if pgrx::is_a(using, NodeTag::T_TypeCast) {
                let cast = &*using.cast::<pg_sys::TypeCast>();
                using = if pg_sys::equal(cast.typeName.cast(), definition.typeName.cast()) {
                    cast.arg
                } else {
                    using
                };
            }
            let is_itself = pgrx::is_a(using, NodeTag::T_ColumnRef)
                && text::from_c(pg_sys::NameListToString(
                    (*using.cast::<pg_sys::ColumnRef>()).fields,
                ))
                .as_ref()
                    == Some(&name);
            (!using.is_null() && !is_itself).then_some(name)
        });
        recomputed.collect()
    }

    /// Whether it is a `DROP EXTENSION` that names `extension`.
    pub fn drops(&self, extension: &str) -> bool {
        // SAFETY: a statement with this tag has a list of strings.
        self.tag == "DROP EXTENSION"
            && unsafe {
                let names =
                    pointers::<pg_sys::String>((*self.tree.cast::<pg_sys::DropStmt>()).objects);
                names
                    .into_iter()
                    .any(|name| text::from_c((*name).sval).as_deref() == Some(extension))
            }
    }

    /// The roles that a `DROP OWNED` names.
    pub fn dropped_owners(&self) -> Vec<Oid> {
        // SAFETY: the tag is checked, and such a statement has a list of roles.
        unsafe {
            if !pgrx::is_a(self.tree, NodeTag::T_DropOwnedStmt) {
                return Vec::new();
            }
            let roles = pointers((*self.tree.cast::<pg_sys::DropOwnedStmt>()).roles);
            roles.into_iter().map(|role| pg_sys::get_rolespec_oid(role, false)).collect()
        }
    }

    /// The types that a `DROP TYPE` names. Only those that the caller owns.
    pub fn dropped_types(&self) -> Vec<Oid> {
        // SAFETY: a statement with this tag has a list of type names.
        unsafe {
            if self.tag != "DROP TYPE" || !pgrx::is_a(self.tree, NodeTag::T_DropStmt) {
                return Vec::new();
            }
            let names = pointers((*self.tree.cast::<pg_sys::DropStmt>()).objects);
            let types = names
                .into_iter()
                .map(|name| pg_sys::LookupTypeNameOid(std::ptr::null_mut(), name, true));
            types.filter(|oid| *oid != Oid::INVALID && super::role::owns_type(*oid)).collect()
        }
    }

    /// The partition in `DETACH PARTITION ... CONCURRENTLY`. With IF EXISTS, a statement on a
    /// missing table succeeds without looking at the partition or at anyone's rights.
    pub fn concurrently_detached(&self) -> Option<Oid> {
        let command = *self.alterations(AlterTableType::AT_DetachPartition).first()?;
        // SAFETY: this kind of statement names a table, and this kind of subcommand a partition.
        unsafe {
            let detach = &*command.def.cast::<pg_sys::PartitionCmd>();
            let parent = find((*self.tree.cast::<pg_sys::AlterTableStmt>()).relation);
            let is_allowed =
                parent.and_then(super::relation::owner_of).is_some_and(super::role::acts_for);
            find(detach.name).filter(|_| detach.concurrent && is_allowed)
        }
    }
}

/// # Safety
/// `name` is part of a statement.
unsafe fn find(name: *mut pg_sys::RangeVar) -> Option<Oid> {
    let (lock, flags) = (pg_sys::NoLock as i32, pg_sys::RVROption::RVR_MISSING_OK);
    // SAFETY: a catalog look-up.
    let oid =
        unsafe { pg_sys::RangeVarGetRelidExtended(name, lock, flags, None, std::ptr::null_mut()) };
    (oid != Oid::INVALID).then_some(oid)
}

/// Adapts an event trigger function.
///
/// # Safety
/// `info` is the server's, and the caller owns nothing.
pub unsafe fn fire(info: pg_sys::FunctionCallInfo, function: fn(&Command) -> Result<()>) -> Datum {
    // SAFETY: the context is checked to be an event trigger's.
    unsafe {
        boundary(|| {
            if !pgrx::is_a((*info).context, NodeTag::T_EventTriggerData) {
                return Err(Error::new(
                    SqlState::ERRCODE_E_R_I_E_EVENT_TRIGGER_PROTOCOL_VIOLATED,
                    "this function can be called only by an event trigger",
                ));
            }
            let data = &*(*info).context.cast::<pg_sys::EventTriggerData>();
            function(&Command {
                event: text::from_c(data.event).unwrap_or_default(),
                tag: text::from_c(pg_sys::GetCommandTagName(data.tag)).unwrap_or_default(),
                tree: data.parsetree,
            })?;
            Ok(Datum::null())
        })
    }
}

/// The DDL statements that are running, outermost first, each with its subtransaction.
static STATEMENTS: Local<Vec<(u32, String)>> = Local::new(Vec::new());
static NEXT_HOOK: Local<pg_sys::ProcessUtility_hook_type> = Local::new(None);

/// The text of the innermost DDL statement, without the statements sent along with it.
pub fn statement_text() -> Option<String> {
    STATEMENTS.with(|statements| statements.last().map(|(_, text)| text.clone())).or_else(|| {
        // The library was loaded in the middle of the statement, too late for the hook. The
        // client's statement will do if it is the DDL itself, and not some code around it.
        // SAFETY: the active portal and its statements are live while it runs.
        unsafe {
            let portal = pg_sys::ActivePortal.as_ref()?;
            let statement =
                pointers(portal.stmts).first().copied().filter(|first| is_ddl(*first))?;
            text_of(statement, portal.sourceText)
        }
    })
}

/// Whether the statement is one that the server would log as DDL.
unsafe fn is_ddl(statement: *mut pg_sys::PlannedStmt) -> bool {
    // SAFETY: the statement is live. The call can fail only for a statement that holds another.
    unsafe {
        let utility = (*statement).utilityStmt;
        let holds_another =
            [NodeTag::T_ExecuteStmt, NodeTag::T_ExplainStmt, NodeTag::T_PrepareStmt]
                .into_iter()
                .any(|tag| pgrx::is_a(utility, tag));
        !utility.is_null()
            && !holds_another
            && pg_sys::GetCommandLogLevel(utility) == pg_sys::LogStmtLevel::LOGSTMT_DDL
    }
}

unsafe fn text_of(statement: *mut pg_sys::PlannedStmt, query: *const c_char) -> Option<String> {
    // SAFETY: the statement's location is within the query; a length of zero means "the rest".
    unsafe {
        let query = (!query.is_null()).then(|| std::ffi::CStr::from_ptr(query).to_bytes())?;
        let rest = query.get((*statement).stmt_location.max(0) as usize..)?;
        let length = usize::try_from((*statement).stmt_len).ok().filter(|length| *length > 0);
        Some(text::from_server(rest.get(..length.unwrap_or(rest.len()))?.trim_ascii()))
    }
}

pub(super) fn track_statements() {
    // SAFETY: chains a hook.
    NEXT_HOOK.replace(unsafe { (&raw mut pg_sys::ProcessUtility_hook).replace(Some(on_utility)) });
}

/// Forgets the statements that an error ended in `subtransaction` and later ones.
pub(super) fn forget_statements(subtransaction: u32) {
    STATEMENTS.with(|statements| statements.retain(|(began_in, _)| *began_in < subtransaction));
}

/// Every utility statement of the server passes through here, so the frame owns nothing and their
/// errors go by untouched.
#[allow(clippy::too_many_arguments)]
unsafe extern "C-unwind" fn on_utility(
    statement: *mut pg_sys::PlannedStmt,
    query: *const c_char,
    read_only_tree: bool,
    context: pg_sys::ProcessUtilityContext::Type,
    parameters: pg_sys::ParamListInfo,
    environment: *mut pg_sys::QueryEnvironment,
    destination: *mut pg_sys::DestReceiver,
    completion: *mut pg_sys::QueryCompletion,
) {
    // SAFETY: passes the server's arguments on.
    unsafe {
        let is_top_level = context == pg_sys::ProcessUtilityContext::PROCESS_UTILITY_TOPLEVEL;
        super::database::before_utility((*statement).utilityStmt, is_top_level);
        let utility = (*statement).utilityStmt;
        if pgrx::is_a(utility, NodeTag::T_VariableSetStmt)
            && (*utility.cast::<pg_sys::VariableSetStmt>()).kind
                == pg_sys::VariableSetKind::VAR_RESET_ALL
        {
            boundary(super::hooks::before_reset);
        }
        let is_tracked = context != pg_sys::ProcessUtilityContext::PROCESS_UTILITY_SUBCOMMAND
            && is_ddl(statement);
        if is_tracked {
            boundary(|| {
                let entry = (xact::subtransaction(), text_of(statement, query).unwrap_or_default());
                STATEMENTS.with(|statements| statements.push(entry));
                Ok(())
            });
        }
        let next = NEXT_HOOK.get().unwrap_or(ffi::unguarded::standard_ProcessUtility);
        next(
            statement,
            query,
            read_only_tree,
            context,
            parameters,
            environment,
            destination,
            completion,
        );
        if is_tracked {
            STATEMENTS.with(Vec::pop);
        }
    }
}
