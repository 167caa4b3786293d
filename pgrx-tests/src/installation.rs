//! A private copy of the server, with the staged extension laid over it.
//!
//! PostgreSQL finds its libraries and shared files relative to its executable, so a copy that
//! keeps the directories' relative positions never looks at the original. There is one copy per
//! process, in a temporary directory that also holds the clusters.

use std::env;
use std::ffi::OsString;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use nix::unistd::{Uid, User, mkdtemp};

use crate::SUPERUSER;
use crate::process::run;

/// Waits for the end of its input, which comes when this process ends in any way at all.
const JANITOR: &str = r#"
    read -r _
    for data in "$1"/cluster*/data; do "$2" stop -D "$data" -m immediate; done
    rm -rf "$1"
"#;

pub(crate) static INSTALLATION: LazyLock<Installation> =
    LazyLock::new(|| Installation::create(pg_config, &stage()));

/// Another major version, whose stage is beside that of the first.
pub(crate) static OTHER_VERSION: LazyLock<Installation> = LazyLock::new(|| {
    let program = env::var_os("OTHER_PG_CONFIG").expect("OTHER_PG_CONFIG");
    let pg_config = |option: &str| run(Command::new(&program).arg(option));
    let stage = stage().with_file_name(format!("pg{}", major_in(&pg_config("--version"))));
    Installation::create(pg_config, &stage)
});

pub(crate) struct Installation {
    pub root: PathBuf,
    bindir: PathBuf,
    /// Who runs the server, when we are root and so cannot.
    owner: Option<User>,
    janitor: Option<Child>,
}

/// The major version of the server under test.
pub fn server_major() -> u32 {
    major_in(&pg_config("--version"))
}

fn major_in(version: &str) -> u32 {
    version
        .split(|c: char| !c.is_ascii_digit())
        .find_map(|digits| digits.parse().ok())
        .expect("a version number from pg_config")
}

pub(crate) fn pg_config_program() -> OsString {
    env::var_os("PG_CONFIG").unwrap_or_else(|| "pg_config".into())
}

pub(crate) fn pg_config(option: &str) -> String {
    run(Command::new(pg_config_program()).arg(option))
}

pub(crate) fn stage() -> PathBuf {
    let default = || {
        let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
        checkout.join(format!("target/stage/pg{}", server_major()))
    };
    let stage = env::var_os("PG_CDC_STAGE").map_or_else(default, PathBuf::from);
    assert!(stage.is_dir(), "{stage:?} is missing: run `make stage`");
    stage
}

fn unprivileged_user() -> User {
    ["postgres", "nobody"]
        .into_iter()
        .find_map(|name| User::from_name(name).ok()?)
        .expect("a user named postgres or nobody, to run the server")
}

fn copy_tree(from: &Path, to: &Path) {
    fs::create_dir_all(to).expect("create a directory");
    run(Command::new("cp").args(["-RP", "--remove-destination"]).args([&from.join("."), to]));
}

/// Puts `prefix` before each path compiled into `program` that lies in one of `directories`.
///
/// Conda installs a program by overwriting a long placeholder with the real path and zeros. That
/// defeats PostgreSQL's own relocation, but leaves room to move the program the same way again.
fn prefix_paths(program: &Path, directories: &[String], prefix: &Path) {
    let original = fs::read(program).expect("read a program");
    let mut patched = original.clone();
    let mut offset = 0;
    for string in original.split(|&byte| byte == 0) {
        if directories.iter().any(|d| string.starts_with(d.as_bytes())) {
            let moved = [prefix.as_os_str().as_encoded_bytes(), string].concat();
            let room = &original[offset + string.len()..=offset + moved.len()];
            assert!(room.iter().all(|&b| b == 0), "cannot relocate {program:?}");
            patched[offset..offset + moved.len()].copy_from_slice(&moved);
        }
        offset += string.len() + 1;
    }
    // Through a child: a thread that forked while we had it open would make it "busy" to run.
    let scratch = program.with_extension("patched");
    fs::write(&scratch, patched).expect("write a program");
    run(Command::new("cp").args([&scratch, program]));
}

impl Installation {
    /// One more copy, for a test that changes what is installed. It lasts as long as the process.
    pub fn private(stage: &Path) -> &'static Self {
        Box::leak(Box::new(Self::create(pg_config, stage)))
    }

    /// Does what `make install` does to a server that already has the extension.
    pub fn lay_over(&self, stage: &Path) {
        assert_ne!(self.root, INSTALLATION.root, "other tests share this installation");
        let server = self.root.join("server");
        copy_tree(stage, &server);
        self.hand_over(&server);
    }

    fn create(pg_config: impl Fn(&str) -> String, stage: &Path) -> Self {
        let root = mkdtemp(&env::temp_dir().join("pg_cdc.XXXXXX")).expect("create a directory");
        let server = root.join("server");
        let relocated = |directory: &str| server.join(directory.trim_start_matches('/'));
        let mut installation = Self {
            bindir: relocated(&pg_config("--bindir")),
            owner: Uid::effective().is_root().then(unprivileged_user),
            janitor: None,
            root,
        };
        let directories = ["--bindir", "--pkglibdir", "--sharedir"].map(pg_config);
        for directory in &directories {
            copy_tree(Path::new(directory), &relocated(directory));
        }
        copy_tree(stage, &server);
        let copied_pg_config = installation.bindir.join("pg_config");
        if directories.contains(&run(Command::new(copied_pg_config).arg("--sharedir"))) {
            for program in ["postgres", "initdb"] {
                prefix_paths(&installation.bindir.join(program), &directories, &server);
            }
        }
        installation.hand_over(&installation.root);
        installation.janitor = Some(installation.spawn_janitor());
        installation.initialize(&installation.template());
        installation
    }

    pub fn initialize(&self, data: &Path) {
        run(self
            .command("initdb")
            .args(["--no-sync", "--no-locale", "--encoding=UTF8"])
            .args(["--auth=trust", "--username", SUPERUSER])
            .arg(data));
    }

    /// Statics are never dropped, and nothing is after Ctrl-C, so another process cleans up.
    fn spawn_janitor(&self) -> Child {
        self.as_owner(Path::new("/bin/sh"))
            .args(["-c", JANITOR, "janitor"])
            .args([&self.root, &self.bindir.join("pg_ctl")])
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .expect("start the janitor")
    }

    fn template(&self) -> PathBuf {
        self.root.join("template")
    }

    /// Does the work of initdb, by copying its result.
    pub fn create_data_directory(&self, data: &Path) {
        run(self.as_owner(Path::new("cp")).arg("-a").args([&self.template(), data]));
    }

    /// A setting's default value; `None` if this server has no such setting.
    pub fn default_setting(&self, name: &str) -> Option<String> {
        let mut command = self.command("postgres");
        let output = command.args(["-C", name, "-D"]).arg(self.template());
        let output = output.output().expect("run postgres -C");
        let value = String::from_utf8_lossy(&output.stdout);
        output.status.success().then(|| value.trim().to_owned())
    }

    /// Gives a file or directory tree to the user who runs the server.
    pub fn hand_over(&self, path: &Path) {
        if let Some(owner) = &self.owner {
            let ids = format!("{}:{}", owner.uid, owner.gid);
            run(Command::new("chown").args(["-hR", &ids]).arg(path));
        }
    }

    /// One of PostgreSQL's programs.
    pub fn command(&self, program: &str) -> Command {
        self.as_owner(&self.bindir.join(program))
    }

    fn as_owner(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        // The caller's PGHOST, PGDATA and the like would lead to a cluster that is not ours.
        command
            .env_clear()
            .envs(env::vars_os().filter(|(name, _)| name == "PATH" || name == "RUST_BACKTRACE"))
            .env("HOME", &self.root)
            .env("PGHOST", &self.root)
            .env("TZ", "UTC")
            .current_dir(&self.root)
            .stdin(Stdio::null());
        if let Some(owner) = &self.owner {
            command.uid(owner.uid.as_raw()).gid(owner.gid.as_raw());
        }
        command
    }
}
