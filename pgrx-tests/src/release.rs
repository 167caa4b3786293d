//! Staged versions of the extension, to upgrade from and to.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use nix::unistd::mkdtemp;

use crate::installation::{INSTALLATION, pg_config, pg_config_program, stage};
use crate::process::run;

/// The files that `make stage` leaves.
pub struct Release {
    pub(crate) stage: PathBuf,
}

impl Release {
    /// The build under test.
    pub fn current() -> Self {
        Self { stage: stage() }
    }

    /// The Makefile's `PREVIOUS_RELEASE`, if it names one.
    pub fn previous() -> Option<Self> {
        let stage = env::var_os("PG_CDC_PREVIOUS_STAGE").filter(|stage| !stage.is_empty())?;
        Some(Self { stage: stage.into() })
    }

    pub fn version(&self) -> String {
        let control = self.read("pg_cdc.control");
        let line = control.lines().find(|line| line.starts_with("default_version"));
        line.and_then(|line| line.split('\'').nth(1)).expect("a default version").to_owned()
    }

    /// What CREATE EXTENSION runs.
    pub fn script(&self) -> String {
        self.read(&format!("pg_cdc--{}.sql", self.version()))
    }

    /// This release's library with other SQL, staged by the script that `make install` uses.
    /// Each of `upgrades` is an older version, and the script that leads from it.
    pub fn variant(&self, version: &str, script: &str, upgrades: &[(&str, &str)]) -> Self {
        let tree = mkdtemp(&INSTALLATION.root.join("release.XXXXXX")).expect("create a directory");
        fs::create_dir_all(tree.join("sql/upgrades")).expect("create a directory");
        let write = |name: &str, text: &str| fs::write(tree.join(name), text).expect(name);
        write("pg_cdc.control", &self.read("pg_cdc.control").replace(&self.version(), version));
        write("sql/00_all.sql", script);
        for (older, upgrade) in upgrades {
            write(&format!("sql/upgrades/pg_cdc--{older}--{version}.sql"), upgrade);
        }
        let stage = tree.join("stage");
        run(Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("../scripts/install-files"))
            .current_dir(&tree)
            .arg(pg_config_program())
            .args([&self.directory("--pkglibdir").join("pg_cdc.so"), &stage]));
        Self { stage }
    }

    fn directory(&self, option: &str) -> PathBuf {
        self.stage.join(pg_config(option).trim_start_matches('/'))
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.directory("--sharedir").join("extension").join(name)).expect(name)
    }
}
