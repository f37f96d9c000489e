//! The descendants of this process. Only Linux can list them; elsewhere only the command is known.
//!
//! The command has no process group of its own to be signalled by. That would cut it off from the
//! terminal, and a process can leave its group anyway.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::time::Duration;
use std::{fs, io, iter, thread};

use rustix::process::{Pid, Signal, WaitOptions, WaitStatus, getpid, kill_process, wait};

pub struct ProcessTree {
    /// Children that this process had before, such as those of a shell that ended with
    /// `exec cluster-lock run`. They are not members.
    inherited: Vec<Pid>,
    /// The command, if it is a child of this process and has not been reaped.
    pub command: Option<Pid>,
}

/// A search for members that can be repeated cheaply, since it reads each process only once.
/// It must be short-lived, because process ids are reused.
pub struct Scan<'a> {
    tree: &'a ProcessTree,
    parents: HashMap<Pid, Pid>,
    found: HashSet<Pid>,
}

impl ProcessTree {
    /// From now on an orphaned descendant becomes a child of this process, so none can slip away.
    pub fn track() -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        rustix::process::set_child_subreaper(Some(getpid()))?;
        // Without children there is no need to read all of /proc.
        let childless = wait(WaitOptions::NOHANG).is_err();
        let mut parents = HashMap::new();
        if !childless {
            read_parents(&mut parents);
        }
        parents.retain(|_, parent| *parent == getpid());
        Ok(Self { inherited: parents.into_keys().collect(), command: None })
    }

    /// Parents come before their children, so that a shell is signalled before it can start its
    /// next line. A child counts until it is reaped, so the list is empty only when all are gone.
    pub fn members(&self) -> Vec<Pid> {
        self.scan().new_members()
    }

    pub fn scan(&self) -> Scan<'_> {
        let parents = self.command.iter().map(|&command| (command, getpid())).collect();
        Scan { tree: self, parents, found: HashSet::new() }
    }

    /// Blocks until every member is dead.
    pub fn kill(&self) {
        while let members @ [_, ..] = &self.members()[..] {
            for &member in members {
                kill_process(member, Signal::KILL).ok();
            }
            thread::sleep(Duration::from_millis(10));
            reap().for_each(drop);
        }
    }
}

impl Scan<'_> {
    /// The members that no earlier call has returned, parents first.
    pub fn new_members(&mut self) -> Vec<Pid> {
        read_parents(&mut self.parents);
        let mut children = HashMap::<_, Vec<_>>::new();
        for (&child, &parent) in &self.parents {
            children.entry(parent).or_default().push(child);
        }
        let mut members = children.remove(&getpid()).unwrap_or_default();
        members.retain(|child| !self.tree.inherited.contains(child));
        let mut visited = 0;
        while let Some(member) = members.get(visited) {
            members.extend(children.remove(member).unwrap_or_default());
            visited += 1;
        }
        members.retain(|&member| self.found.insert(member));
        members
    }

    pub fn parent(&self, member: Pid) -> Option<Pid> {
        self.parents.get(&member).copied()
    }
}

/// The children that have ended.
pub fn reap() -> impl Iterator<Item = (Pid, WaitStatus)> {
    iter::from_fn(|| wait(WaitOptions::NOHANG).ok()?)
}

/// One field of `/proc/PROCESS/status`.
pub fn status_field(process: impl Display, name: &str) -> Option<String> {
    let status = fs::read(format!("/proc/{process}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let value = status.lines().find_map(|line| line.strip_prefix(name))?;
    Some(value.trim_start_matches(':').trim().to_owned())
}

/// Adds the parent of each process that `parents` does not have yet.
fn read_parents(parents: &mut HashMap<Pid, Pid>) {
    let pid = |text: &str| Pid::from_raw(text.parse().ok()?);
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        if let Some(child) = entry.file_name().to_str().and_then(pid)
            && !parents.contains_key(&child)
            && let Some(parent) = status_field(child, "PPid").and_then(|parent| pid(&parent))
        {
            parents.insert(child, parent);
        }
    }
}
