//! What a run left behind, and the usual verdicts on it.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

/// Lines that fail a run whatever else it did.
const NEVER_EXPECTED: [&str; 3] = ["stand-in: ", "check failed: ", "panicked at"];

/// Displays as a full report, for assertion messages.
#[derive(Clone, Debug)]
pub struct Outcome {
    pub command: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    /// The stand-in's log: a line for each driver call, starting with the call's name.
    pub driver_log: Vec<String>,
}

impl Outcome {
    /// The names of the driver calls, in order.
    pub fn call_names(&self) -> impl Iterator<Item = &str> {
        self.driver_log.iter().filter_map(|line| line.split([' ', '(']).next())
    }

    pub fn calls(&self, name: &str) -> usize {
        self.call_names().filter(|called| *called == name).count()
    }

    pub fn check_status(&self, code: i32) -> Result<(), String> {
        if self.status.code() != Some(code) {
            return Err(format!("expected exit status {code}"));
        }
        self.check_stderr(&[])
    }

    /// The program was stopped on purpose, not by a memory fault, with each of `words` on stderr.
    pub fn check_error(&self, words: &[&str]) -> Result<(), String> {
        if self.status.success() || self.status.signal().is_some_and(|signal| signal != libc::SIGABRT) {
            return Err("expected the program to stop with an error".into());
        }
        self.check_stderr(words)
    }

    /// Stderr holds each of `words`, and no panic, failed check or complaint from the stand-in.
    pub fn check_stderr(&self, words: &[&str]) -> Result<(), String> {
        if let Some(sign) = NEVER_EXPECTED.iter().find(|sign| self.stderr.contains(*sign)) {
            return Err(format!("stderr holds `{sign}`"));
        }
        match words.iter().find(|word| !self.stderr.contains(*word)) {
            Some(word) => Err(format!("stderr lacks `{word}`")),
            None => Ok(()),
        }
    }

    /// Panics with the full report if a check above failed.
    #[track_caller]
    pub fn assert(&self, verdict: Result<(), String>) {
        if let Err(fault) = verdict {
            panic!("{fault}\n{self}");
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}\n{}\n--- stdout\n{}--- stderr\n{}", self.command, self.status, self.stdout, self.stderr)
    }
}
