//! Running programs, and watching and killing the processes that we started. Linux only.

use std::fs;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::wait_until;

/// Runs a command that must succeed, and returns its standard output.
#[track_caller]
pub(crate) fn run(command: &mut Command) -> String {
    let output = match command.output() {
        Ok(output) => output,
        Err(error) => panic!("could not run {command:?}: {error}"),
    };
    let stdout = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success(),
        "{command:?} failed with {}:\n{stdout}{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    stdout.trim_end().to_owned()
}

/// A client program that runs until it ends by itself or this value is dropped.
pub struct Background(Child);

impl Background {
    pub fn spawn(command: &mut Command) -> Self {
        let child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        Self(child.expect("start a program in the background"))
    }

    pub fn is_running(&mut self) -> bool {
        self.0.try_wait().expect("poll a child").is_none()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        // Both fail only if it has already ended.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// One field of `/proc/<pid>/status`, without its unit; `None` if the process is gone.
fn status_field(pid: u32, name: &str) -> Option<String> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    value.split_whitespace().next().map(str::to_owned)
}

/// Resident memory that a process shares with no other; `None` if the process is gone.
pub fn private_memory_kb(pid: u32) -> Option<u64> {
    status_field(pid, "RssAnon")?.parse().ok()
}

pub(crate) fn is_child_of(pid: u32, parent: u32) -> bool {
    status_field(pid, "PPid") == Some(parent.to_string())
}

pub(crate) fn signal(pid: u32, signal: Signal) {
    // It fails only if the process has ended, which is what every caller is after.
    let _ = kill(Pid::from_raw(pid.cast_signed()), signal);
}

/// Stops a process, and lists its children. It starts none and reaps none from then on, so their ids
/// cannot be reused.
fn stop_parent(parent: u32) -> Vec<u32> {
    signal(parent, Signal::SIGSTOP);
    wait_for_state(parent, &["T", "Z"]);
    fs::read_dir("/proc")
        .expect("list processes")
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .filter(|&pid| is_child_of(pid, parent))
        .collect()
}

/// A process and its children, which are stopped until this value is dropped.
#[must_use]
pub struct Frozen(Vec<u32>);

pub(crate) fn freeze_family(parent: u32) -> Frozen {
    let mut family = stop_parent(parent);
    for &child in &family {
        signal(child, Signal::SIGSTOP);
        wait_for_state(child, &["T", "Z"]);
    }
    family.push(parent);
    Frozen(family)
}

impl Drop for Frozen {
    fn drop(&mut self) {
        self.0.iter().for_each(|&pid| signal(pid, Signal::SIGCONT));
    }
}

/// Kills a process and all its children, giving none of them a chance to react.
pub(crate) fn kill_family(parent: &mut Child) {
    let children = stop_parent(parent.id());
    for &child in &children {
        signal(child, Signal::SIGKILL);
    }
    // A new server refuses to start while an old process is attached to shared memory.
    for &child in &children {
        wait_for_state(child, &["Z"]);
    }
    signal(parent.id(), Signal::SIGKILL);
    parent.wait().expect("reap a killed process");
}

fn wait_for_state(pid: u32, states: &[&str]) {
    wait_until("a process to act on a signal", || {
        status_field(pid, "State").is_none_or(|state| states.contains(&state.as_str()))
    });
}
