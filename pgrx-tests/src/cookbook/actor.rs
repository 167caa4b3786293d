//! A role in the story, who prints what it does and checks what it sees.

use postgres::SimpleQueryRow;

use crate::{Cluster, Session};

pub struct Actor {
    role: &'static str,
    session: Session,
}

pub fn narrate(text: &str) {
    println!("\n-- {text}");
}

impl Actor {
    pub fn new(cluster: &Cluster, role: &'static str) -> Self {
        let mut session = cluster.connect_as(role);
        session.run(r#"SET search_path = "$user", cdc_dictionary"#);
        Self { role, session }
    }

    #[track_caller]
    pub fn run(&mut self, sql: &str) {
        self.echo(sql);
        self.session.run(sql);
        let warnings = self.session.warnings();
        assert!(warnings.is_empty(), "{warnings:#?}\nin: {sql}");
    }

    #[track_caller]
    pub fn value(&mut self, sql: &str) -> String {
        self.echo(sql);
        let rows = self.session.query(sql);
        print_table(&rows);
        rows.iter().flat_map(cells).collect()
    }

    /// Runs a query and prints its result, which must be `expected`: rows of the form `a|b`,
    /// without padding, and with nothing for a null.
    #[track_caller]
    pub fn expect(&mut self, sql: &str, expected: &[&str]) {
        self.echo(sql);
        let rows = self.session.query(sql);
        print_table(&rows);
        let found: Vec<String> = rows.iter().map(|row| cells(row).join("|")).collect();
        assert_eq!(found, expected, "from {sql}");
    }

    /// Prints a statement without the indentation that it has in the source code.
    fn echo(&self, sql: &str) {
        let indent = |line: &str| line.len() - line.trim_start().len();
        let mut lines = sql.lines();
        println!("\n{}> {}", self.role, lines.next().unwrap_or_default());
        let margin = lines.clone().map(indent).min().unwrap_or(0);
        for line in lines {
            println!("    {}", &line[margin..]);
        }
    }
}

fn cells(row: &SimpleQueryRow) -> Vec<&str> {
    (0..row.len()).map(|column| row.get(column).unwrap_or_default().trim_end()).collect()
}

fn print_table(rows: &[SimpleQueryRow]) {
    let Some(first) = rows.first() else {
        return println!("\n  (no rows)");
    };
    let mut lines: Vec<Vec<&str>> = vec![first.columns().iter().map(|c| c.name()).collect()];
    lines.extend(rows.iter().map(cells));
    let widths: Vec<usize> = (0..first.len())
        .map(|column| lines.iter().map(|l| l[column].len()).fold(0, usize::max))
        .collect();
    let dashes: Vec<String> = widths.iter().map(|&width| "-".repeat(width)).collect();
    lines.insert(1, dashes.iter().map(String::as_str).collect());

    println!();
    for line in lines {
        let padded = line.iter().zip(&widths);
        let padded = padded.map(|(cell, &width)| format!("  {cell:width$}"));
        println!("{}", padded.collect::<String>().trim_end());
    }
}
