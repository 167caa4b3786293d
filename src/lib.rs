//! Change data capture inside PostgreSQL. `docs/architecture.md` is the map.

mod apply;
mod arguments;
mod catalog;
mod change;
mod dictionary;
mod mssql;
mod parcel;
mod pg;
mod propagation;
mod publish;
mod queue;
mod reader;
mod remote;
mod rules;
mod settings;
mod store;
mod streams;
mod subscribe;
mod worker;

pg::hooks::export_init!(init);

fn init() -> pg::Result<()> {
    settings::define();
    worker::install()
}
