//! Throw-away clusters, reachable through a Unix socket in their own directory.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::Write;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU16, AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;

use nix::sys::signal::Signal;

use crate::installation::{INSTALLATION, Installation, OTHER_VERSION};
use crate::process::{self, Frozen, run};
use crate::{Release, Session, literal, wait_for, wait_until};

pub const SUPERUSER: &str = "postgres";
/// The database that sessions and client programs use unless told otherwise.
pub const DATABASE: &str = "postgres";

const PORT: u16 = 5432;
const LOG_TAIL_LINES: usize = 60;

const BASE_SETTINGS: [(&str, &str); 5] = [
    ("listen_addresses", ""),
    // Killing processes loses nothing that they have handed to the kernel.
    ("fsync", "off"),
    ("log_line_prefix", "%m [%p] %b: "),
    ("max_worker_processes", "24"),
    ("statement_timeout", "10min"),
];

/// The settings of a cluster that has yet to start. Of two with one name, the later wins.
#[must_use]
pub struct ClusterBuilder {
    installation: &'static Installation,
    settings: Vec<(String, String)>,
}

impl ClusterBuilder {
    pub fn setting(mut self, name: &str, value: &str) -> Self {
        self.settings.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Adds the settings that log-based capture needs.
    pub fn for_capture(self) -> Self {
        let builder =
            self.setting("wal_level", "logical").setting("shared_preload_libraries", "pg_cdc");
        match builder.installation.default_setting("output_plugin_libraries") {
            Some(plugins) => {
                builder.setting("output_plugin_libraries", &format!("{plugins}, pg_cdc"))
            }
            None => builder,
        }
    }

    /// Gives the cluster a copy of the server to itself, with `release` installed.
    pub fn release(mut self, release: &Release) -> Self {
        self.installation = Installation::private(&release.stage);
        self
    }

    /// Starts the cluster, with no extension created.
    pub fn start_empty(self) -> Cluster {
        let cluster = Cluster::allocate(self.installation);
        self.installation.create_data_directory(&cluster.data_directory());
        for (name, value) in BASE_SETTINGS {
            cluster.configure(name, value);
        }
        for (name, value) in &self.settings {
            cluster.configure(name, value);
        }
        cluster.start();
        cluster
    }

    /// Starts the cluster and creates the extension in [`DATABASE`].
    pub fn start(self) -> Cluster {
        let cluster = self.start_empty();
        cluster.connect().run("CREATE EXTENSION pg_cdc");
        cluster
    }
}

/// Dropping a cluster removes it, and fails the test if a backend crashed unprovoked.
pub struct Cluster {
    installation: &'static Installation,
    directory: PathBuf,
    port: AtomicU16,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    postmaster: Option<Child>,
    killed_backends: Vec<u32>,
}

impl Cluster {
    /// A running cluster, ready for log-based capture in [`DATABASE`].
    pub fn with_cdc() -> Self {
        Self::builder().start()
    }

    /// Begins with the settings that log-based capture needs.
    pub fn builder() -> ClusterBuilder {
        Self::stock().for_capture()
    }

    /// Begins with none of the settings that log-based capture needs.
    pub fn stock() -> ClusterBuilder {
        ClusterBuilder { installation: &INSTALLATION, settings: Vec::new() }
    }

    /// The same, in the version of `OTHER_PG_CONFIG`.
    pub fn of_other_version() -> ClusterBuilder {
        ClusterBuilder { installation: &OTHER_VERSION, settings: Vec::new() }
    }

    /// A running physical standby of this cluster, whose `application_name` is `standby`.
    pub fn standby(&self) -> Self {
        let standby = self.back_up(&["--write-recovery-conf"]);
        standby.start();
        standby
    }

    /// A running standby that has nothing but the WAL archive, which this cluster restarts to keep.
    pub fn archive_fed_standby(&self) -> Self {
        let archive = self.directory.join("archive");
        fs::create_dir(&archive).expect("create the archive");
        self.installation.hand_over(&archive);
        let archive = archive.display();
        self.configure("archive_mode", "on");
        self.configure(
            "archive_command",
            &format!("cp %p {archive}/part && mv {archive}/part {archive}/%f"),
        );
        self.restart();
        let standby = self.back_up(&[]);
        standby.configure("restore_command", &format!("cp {archive}/%f %p 2>/dev/null"));
        standby.configure("wal_retrieve_retry_interval", "50ms");
        append_to(&standby.data_directory().join("standby.signal"));
        self.installation.hand_over(&standby.directory);
        standby.start();
        standby
    }

    /// A copy of the cluster as it is now, without its slots, as a restore to this point gives it.
    pub fn restored_backup(&self) -> Self {
        let copy = self.back_up(&[]);
        copy.start();
        copy
    }

    /// Stops this cluster, and starts what pg_upgrade makes of it.
    pub fn upgraded(&self) -> Self {
        self.stop();
        let new = Self::allocate(self.installation);
        self.installation.initialize(&new.data_directory());
        let settings = |cluster: &Self| cluster.data_directory().join("postgresql.conf");
        fs::write(settings(&new), fs::read(settings(self)).expect("read settings"))
            .expect("write settings");
        let mut upgrade = self.installation.command("pg_upgrade");
        let programs = Path::new(upgrade.get_program()).with_file_name("");
        upgrade
            .args(["--no-sync", "--username", SUPERUSER, "-b"])
            .arg(programs)
            .arg("-d")
            .arg(self.data_directory());
        run(upgrade.arg("-D").arg(new.data_directory()).current_dir(&new.directory));
        new.start();
        new
    }

    fn back_up(&self, options: &[&str]) -> Self {
        let copy = Self::allocate(self.installation);
        run(self
            .command("pg_basebackup")
            .args(options)
            .args(["--checkpoint=fast", "--no-sync", "--pgdata"])
            .arg(copy.data_directory()));
        copy.configure("cluster_name", "standby");
        copy
    }

    /// Puts a rule before the others in `pg_hba.conf`, and restarts.
    pub fn prepend_access_rule(&self, rule: &str) {
        let path = self.data_directory().join("pg_hba.conf");
        let rules = fs::read_to_string(&path).expect("read pg_hba.conf");
        fs::write(path, format!("{rule}\n{rules}")).expect("write pg_hba.conf");
        self.restart();
    }

    fn allocate(installation: &'static Installation) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let number = COUNT.fetch_add(1, Ordering::Relaxed);
        let directory = installation.root.join(format!("cluster{number}"));
        fs::create_dir(&directory).expect("create the cluster's directory");
        installation.hand_over(&directory);
        Self { installation, directory, port: PORT.into(), state: Mutex::default() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        // A failed test must still be able to stop its server.
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Holds the socket. The server and client programs may write scratch files here.
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    pub fn data_directory(&self) -> PathBuf {
        self.directory.join("data")
    }

    /// Appends a setting to `postgresql.conf`, for the next reload or start.
    pub fn configure(&self, name: &str, value: &str) {
        let mut file = append_to(&self.data_directory().join("postgresql.conf"));
        writeln!(file, "{name} = {}", literal(value)).expect("write a setting");
    }

    /// Starts a stopped or killed server, and waits until it accepts connections.
    pub fn start(&self) {
        let mut state = self.state();
        assert!(state.postmaster.is_none(), "the server is already running");
        let postmaster = self
            .installation
            .command("postgres")
            .args(["-p", &self.port().to_string(), "-k"])
            .arg(&self.directory)
            .arg("-D")
            .arg(self.data_directory())
            .stdout(append_to(&self.log_path()))
            .stderr(append_to(&self.log_path()))
            .spawn();
        let postmaster = state.postmaster.insert(postmaster.expect("run postgres"));
        // Reading the status, as pg_ctl does, keeps refused connections out of the log.
        wait_until("the server to start", || {
            let exit = postmaster.try_wait().expect("poll the server");
            assert_eq!(exit, None, "the server did not start");
            let pid_file = fs::read_to_string(self.pid_path()).unwrap_or_default();
            pid_file.lines().any(|line| line.trim() == "ready")
        });
    }

    /// A fast shutdown.
    pub fn stop(&self) {
        let mut state = self.state();
        let postmaster = state.postmaster.as_mut().expect("a running server");
        process::signal(postmaster.id(), Signal::SIGINT);
        let exit =
            wait_for("the server to stop", || postmaster.try_wait().expect("poll the server"));
        state.postmaster = None;
        assert!(exit.success(), "the server stopped with {exit}");
    }

    pub fn restart(&self) {
        self.stop();
        self.start();
    }

    /// Restarts with `release` installed over that of [`ClusterBuilder::release`].
    pub fn restart_with(&self, release: &Release) {
        self.stop();
        self.installation.lay_over(&release.stage);
        self.start();
    }

    /// Sends SIGKILL to every process of the server, and leaves it down.
    pub fn kill(&self) {
        let mut postmaster = self.state().postmaster.take().expect("a running server");
        process::kill_family(&mut postmaster);
        // It says "ready", and names a process id that is no longer ours.
        fs::remove_file(self.pid_path()).expect("remove postmaster.pid");
    }

    /// Sends SIGSTOP to every process of the server: its connections stay open, and get no answer.
    pub fn freeze(&self) -> Frozen {
        process::freeze_family(self.state().postmaster.as_ref().expect("a running server").id())
    }

    /// Kills the server and starts it again.
    pub fn crash(&self) {
        self.kill();
        self.start();
    }

    /// Sends SIGKILL to one backend or worker, and waits for the recovery that follows.
    pub fn kill_backend(&self, pid: u32) {
        let starts = || self.log().matches("ready to accept connections").count();
        let starts_before = starts();
        let mut state = self.state();
        let postmaster = state.postmaster.as_ref().expect("a running server");
        assert!(
            process::is_child_of(pid, postmaster.id()),
            "process {pid} is not part of this cluster"
        );
        state.killed_backends.push(pid);
        process::signal(pid, Signal::SIGKILL);
        wait_until("crash recovery", || starts() > starts_before);
    }

    /// Connects to [`DATABASE`] as [`SUPERUSER`].
    #[track_caller]
    pub fn connect(&self) -> Session {
        self.connect_as(SUPERUSER)
    }

    #[track_caller]
    pub fn connect_as(&self, role: &str) -> Session {
        self.connect_to(DATABASE, role)
    }

    #[track_caller]
    pub fn connect_to(&self, database: &str, role: &str) -> Session {
        self.try_connect_to(database, role).expect("connect")
    }

    pub fn try_connect_to(&self, database: &str, role: &str) -> Result<Session, postgres::Error> {
        let mut config = postgres::Config::new();
        config.host_path(&self.directory).port(self.port());
        Session::open(config.dbname(database).user(role))
    }

    /// Makes the server also listen on a free loopback port, with TLS. Returns the port.
    pub fn listen_with_tls(&self) -> u16 {
        let (key, certificate) = (self.data_directory().join("server.key"), self.certificate());
        run(Command::new("openssl")
            .args([
                "req",
                "-x509",
                "-nodes",
                "-newkey",
                "rsa:2048",
                "-subj",
                "/CN=localhost",
                "-keyout",
            ])
            .args([&key, Path::new("-out"), &certificate]));
        fs::set_permissions(&key, Permissions::from_mode(0o600)).expect("protect the key");
        self.installation.hand_over(&self.directory);
        self.configure("ssl", "on");
        self.configure("listen_addresses", "127.0.0.1");
        let free = TcpListener::bind("127.0.0.1:0").and_then(|listener| listener.local_addr());
        self.stop();
        self.port.store(free.expect("a free port").port(), Ordering::Relaxed);
        self.start();
        self.port()
    }

    pub fn certificate(&self) -> PathBuf {
        self.data_directory().join("server.crt")
    }

    fn port(&self) -> u16 {
        self.port.load(Ordering::Relaxed)
    }

    /// A libpq connection string for the superuser.
    pub fn conninfo(&self, database: &str) -> String {
        let (host, port) = (self.directory.display(), self.port());
        format!("host='{host}' port={port} user={SUPERUSER} dbname={database}")
    }

    /// Creates a database with the extension in it, and connects as the superuser.
    pub fn create_database(&self, name: &str, encoding: &str) -> Session {
        self.connect()
            .run(&format!("CREATE DATABASE {name} TEMPLATE template0 ENCODING '{encoding}'"));
        let mut session = self.connect_to(name, SUPERUSER);
        session.run("CREATE EXTENSION pg_cdc");
        session
    }

    /// One of PostgreSQL's client programs, pointed at this cluster.
    pub fn command(&self, program: &str) -> Command {
        let mut command = self.installation.command(program);
        command
            .current_dir(&self.directory)
            .env("PGHOST", &self.directory)
            .env("PGPORT", self.port().to_string())
            .env("PGUSER", SUPERUSER)
            .env("PGDATABASE", DATABASE);
        command
    }

    /// Runs a client program, which must succeed, and returns its output.
    #[track_caller]
    pub fn run(&self, program: &str, arguments: &[&str]) -> String {
        run(self.command(program).args(arguments))
    }

    /// Runs pgbench, which must succeed, and returns its report.
    #[track_caller]
    pub fn pgbench(&self, arguments: &[&str]) -> String {
        self.run("pgbench", arguments)
    }

    /// Runs psql, which must succeed, and returns its unaligned rows.
    #[track_caller]
    pub fn psql(&self, arguments: &[&str]) -> String {
        run(self.command("psql").args(["-XAtq", "--set=ON_ERROR_STOP=1"]).args(arguments))
    }

    /// Everything that the server has logged, across restarts.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log_path()).unwrap_or_default()).into_owned()
    }

    fn log_path(&self) -> PathBuf {
        self.directory.join("log")
    }

    fn pid_path(&self) -> PathBuf {
        self.data_directory().join("postmaster.pid")
    }

    fn is_unprovoked_crash(&self, line: &str) -> bool {
        let provoked = |pid: &u32| line.contains(&format!("(PID {pid})"));
        ["was terminated by signal", "PANIC:", "TRAP:"].iter().any(|sign| line.contains(sign))
            && !self.state().killed_backends.iter().any(provoked)
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let log = self.log();
        // Unlike SIGKILL, an immediate shutdown gives shared memory back to the system.
        if let Some(mut postmaster) = self.state().postmaster.take()
            && let Ok(None) = postmaster.try_wait()
        {
            process::signal(postmaster.id(), Signal::SIGQUIT);
            let _ = postmaster.wait();
        }
        // The janitor removes whatever this leaves.
        let _ = fs::remove_dir_all(&self.directory);

        let lines: Vec<&str> = log.lines().collect();
        let crash = lines.iter().find(|line| self.is_unprovoked_crash(line));
        if thread::panicking() || crash.is_some() {
            let tail = &lines[lines.len().saturating_sub(LOG_TAIL_LINES)..];
            eprintln!("--- end of the server log ---\n{}", tail.join("\n"));
        }
        match crash {
            Some(line) if thread::panicking() => eprintln!("the server crashed: {line}"),
            Some(line) => panic!("the server crashed: {line}"),
            None => {}
        }
    }
}

fn append_to(path: &Path) -> File {
    let file = OpenOptions::new().create(true).append(true).open(path);
    file.expect("open a file for appending")
}
