//! Servers with the administrator `adm`, who is no superuser, and links between them.

use std::ops::{Deref, DerefMut};

use pg_cdc_tests::{Cluster, ClusterBuilder, Session};

pub const T: &str = "CREATE TABLE t (id int PRIMARY KEY, v text)";

/// As a session, it is the administrator's.
pub struct Site {
    pub name: &'static str,
    db: Session,
    pub cluster: Cluster,
}

impl Site {
    #[track_caller]
    pub fn start(name: &'static str, schema: &str) -> Self {
        Self::start_with(Cluster::builder(), name, schema)
    }

    #[track_caller]
    pub fn start_with(builder: ClusterBuilder, name: &'static str, schema: &str) -> Self {
        let cluster = builder.start();
        cluster.connect().run(&format!(
            "CREATE EXTENSION pg_cdc_streams; CREATE EXTENSION postgres_fdw; CREATE ROLE adm LOGIN;
             SELECT cdc_streams_auth.grant_admin_privilege('adm'), cdc_streams_adm.set_global_name('{name}');
             GRANT CREATE ON DATABASE postgres TO adm; GRANT CREATE ON SCHEMA public TO adm;
             ALTER ROLE adm SET search_path = public, cdc_streams, cdc_dictionary"
        ));
        let mut db = cluster.connect_as("adm");
        db.run(schema);
        Self { name, db, cluster }
    }

    pub fn reconnect(&mut self) {
        self.db = self.cluster.connect_as("adm");
    }

    /// Makes a foreign server with the other's name.
    pub fn link_to(&self, Self { name, cluster, .. }: &Self) {
        self.cluster.connect().run(&format!(
            "CREATE SERVER IF NOT EXISTS \"{name}\" FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '{}', dbname 'postgres');
             CREATE USER MAPPING IF NOT EXISTS FOR adm SERVER \"{name}\" OPTIONS (user 'adm', password_required 'false');
             GRANT USAGE ON FOREIGN SERVER \"{name}\" TO adm",
            cluster.directory().display()
        ));
    }

    /// Replicates the schema `public`, and waits for the load. `options` are each after a comma.
    #[track_caller]
    pub fn maintain(&mut self, other: &Self, options: &str) {
        self.link_to(other);
        let call = format!(
            "SELECT cdc_streams_adm.maintain_schemas('public', destination_database => '{}' {options})",
            other.name
        );
        self.run(&call);
        self.deliver(other);
    }

    #[track_caller]
    pub fn maintain_both_ways(&mut self, other: &mut Self, options: &str) {
        other.link_to(self);
        self.maintain(
            other,
            &format!(", bi_directional => true, source_database => '{}' {options}", self.name),
        );
        other.deliver(self);
    }

    /// Waits until the other has applied everything.
    #[track_caller]
    pub fn deliver(&mut self, other: &Self) {
        self.run(&wait_for(other.name));
    }

    /// Waits for the other, and gives a query's rows there.
    #[track_caller]
    pub fn delivered(&mut self, other: &mut Self, query: &str) -> Vec<String> {
        self.deliver(other);
        other.rows(query)
    }

    #[track_caller]
    pub fn assert_copied(&mut self, other: &mut Self, tables: &[&str]) {
        self.deliver(other);
        for table in tables {
            assert_eq!(self.rows(&contents(table)), other.rows(&contents(table)), "{table}");
        }
    }
}

pub fn wait_for(destination: &str) -> String {
    format!(
        "SELECT cdc_propagation_adm.wait_for_destination('to_{}', '2 min')",
        destination.replace('.', "_")
    )
}

/// A query for a table's rows, or for a digest if they are many.
pub fn contents(table: &str) -> String {
    format!(
        "SELECT CASE WHEN count(*) < 100 THEN left(string_agg(whole::text, ' ' ORDER BY whole::text), 3000) END,
                count(*), sum(hashtext(whole::text)) FROM {table} whole"
    )
}

/// A source `a` with the schema, and a destination `b` that it is replicated to.
#[track_caller]
pub fn one_way(schema: &str, options: &str) -> (Site, Site) {
    let (mut a, b) = (Site::start("a", schema), Site::start("b", ""));
    a.maintain(&b, options);
    (a, b)
}

#[track_caller]
pub fn two_way(schema: &str, options: &str) -> (Site, Site) {
    let (mut a, mut b) = (Site::start("a", schema), Site::start("b", ""));
    a.maintain_both_ways(&mut b, options);
    (a, b)
}

impl Deref for Site {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.db
    }
}

impl DerefMut for Site {
    fn deref_mut(&mut self) -> &mut Session {
        &mut self.db
    }
}
