//! `ferry profile`.

use std::process::ExitCode;

use crate::failure::Failure;
use crate::launch;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    program: launch::Program,
}

pub fn run(arguments: Arguments) -> ExitCode {
    let status = arguments.program.command().and_then(|mut command| {
        command.env("FERRY_PROFILE", "ferry.%p.profile");
        launch::wait_for(command)
    });
    status.map_or_else(Failure::report, launch::end_like)
}
