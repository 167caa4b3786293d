//! Running the statement of a DDL record.

use super::keys;
use crate::change::lcr::DdlLcr;
use crate::pg::spi::{self, Sees, Sql};
use crate::pg::text::quote_identifier;
use crate::pg::{Error, Oid, Result, role, setting};
use crate::rules::condition;

/// `user` is an apply's. A captured statement gets no more rights than whoever ran it had.
pub fn execute(lcr: &DdlLcr, user: Option<Oid>) -> Result<()> {
    let path = lcr.search_path.clone().or(lcr.current_schema.as_deref().map(quote_identifier));
    let mut settings = Vec::from_iter(path.as_deref().map(|path| (c"search_path", path)));
    if let Some((time_zone, date_style)) = &lcr.formats {
        settings.extend([(c"TimeZone", &**time_zone), (c"DateStyle", date_style)]);
    }
    // That needs transactions of its own, and the apply's order holds back the writers that matter.
    let text = match lcr.header.command_type.as_str() {
        "CREATE INDEX" | "DROP INDEX" | "ALTER TABLE" | "REINDEX" => {
            condition::without_word(&lcr.text, "concurrently")
        }
        _ => lcr.text.clone(),
    };
    let run = || {
        setting::with(&settings, || {
            spi::query::<()>(Sees::Transaction, Sql::Built(&text), &[]).map(drop)
        })
    };
    let Some(user) = user else { return run() };
    keys::check()?;
    match lcr.logon_user.as_deref().and_then(role::find) {
        Some(author) if role::has_rights_of(author, user) => role::run_as(user, run),
        Some(author) if role::has_rights_of(user, author) => role::run_as(author, run),
        _ if lcr.is_trusted => role::run_as(user, run),
        _ => Err(Error::denied(format!(
            "role {} cannot run a statement for its logon_user \"{}\"",
            role::quoted_name(user),
            lcr.logon_user.as_deref().unwrap_or_default()
        ))
        .hint(
            "Create that role here, and make the apply user a member of it. Or use a ddl_handler.",
        )),
    }
}
