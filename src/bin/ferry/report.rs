//! `ferry report`.

use std::path::PathBuf;
use std::process::ExitCode;

use crate::failure::Failure;

#[derive(clap::Args)]
pub struct Arguments {
    /// Saved profiles
    #[arg(required = true)]
    files: Vec<PathBuf>,
}

pub fn run(arguments: Arguments) -> ExitCode {
    Failure::new(format!("cannot read {}", arguments.files[0].display())).report()
}
