//! `ferry profile`.
//!
//! The program may be a script or a launcher, so each process that offloads saves its own part in a
//! folder beside the output, where other nodes can reach it too. We merge the parts afterwards, and
//! remove them only once the whole is saved.

use std::ffi::OsString;
use std::fs;
use std::path::{self, Path, PathBuf};
use std::process::{self, ExitCode, ExitStatus};

use omptarget::config::{Config, Rank, expand_path, literal_path};
use omptarget::error::say;
use omptarget::sys::write_stderr;
use omptarget::tools::profile::{Profile, own_path};

use crate::failure::{Failure, Result};
use crate::launch;
use crate::report::{self, EXTENSION, Views, cannot};

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to save the profile [default: PROGRAM.ferry]. %r, %p and %h stand for the rank, the
    /// process id and the host
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Only measure times; do not compare contents to look for waste
    #[arg(long)]
    no_waste: bool,
    #[command(flatten)]
    views: Views,
    #[command(flatten)]
    program: launch::Program,
}

pub fn run(mut arguments: Arguments) -> ExitCode {
    let Config { rank, profile: from_setting, .. } = Config::from_environment().config;
    let own = |pattern: &Path| own_path(pattern, rank, false);
    let views = &mut arguments.views;
    (views.html, views.trace) = (views.html.as_deref().map(own), views.trace.as_deref().map(own));
    let output = arguments.output.clone().or(from_setting).map(|pattern| own(&pattern));

    let (parts, status) = match record(&arguments, output.as_deref()) {
        Ok(recorded) => recorded,
        Err(failure) => return failure.report(),
    };
    // The program's failure matters more than ours.
    match gather(&parts, output, &arguments.views, rank).map_err(Failure::report) {
        Err(ours) if status.success() => ours,
        _ => launch::end_like(status),
    }
}

/// Runs the program, and returns the folder of parts. A bad output is refused before the run.
fn record(arguments: &Arguments, output: Option<&Path>) -> Result<(PathBuf, ExitStatus)> {
    let mut command = arguments.program.command()?;
    arguments.views.refuse_to_replace_profiles()?;
    arguments.views.files().map(PathBuf::as_path).chain(output).try_for_each(check_place)?;

    let name = expand_path(Path::new(&format!("ferry-parts.%h.{}", process::id())), Rank::default());
    let parts = output.unwrap_or(Path::new(".")).with_file_name(name);
    let parts = path::absolute(&parts).and_then(|parts| fs::create_dir(&parts).map(|()| parts)).map_err(|error| {
        cannot("create", &parts, format_args!("{error}; name a file in a writable folder with --output"))
    })?;
    command.env("FERRY_PROFILE", literal_path(&parts).join(format!("%h.%p.{EXTENSION}")));
    if arguments.no_waste {
        command.env("FERRY_PROFILE_WASTE", "off");
    }
    let status = launch::wait_for(command).inspect_err(|_| _ = fs::remove_dir(&parts))?;
    Ok((parts, status))
}

fn check_place(file: &Path) -> Result<()> {
    match file.parent() {
        _ if file.is_dir() => Err(cannot("write", file, "it is a folder")),
        Some(folder) if folder != Path::new("") && !folder.is_dir() => {
            Err(cannot("write", file, "its folder does not exist"))
        }
        _ => Ok(()),
    }
}

fn gather(parts: &Path, output: Option<PathBuf>, views: &Views, rank: Rank) -> Result<()> {
    let mut readable = Vec::new();
    let profile = Profile::merge(report::profiles_in(parts)?.into_iter().filter_map(|path| {
        let part = report::read(&path).map_err(|failure| say("warning", failure.message)).ok()?;
        readable.push(path);
        Some(part)
    }));
    let Some(first) = profile.processes.first() else {
        let _ = fs::remove_dir(parts);
        say("note", "there is no profile: the program did not offload, or ended by `_exit`, `exec` or SIGKILL");
        return Ok(());
    };

    let output = output.unwrap_or_else(|| own_path(&literal_path(&default_name(&first.program)), rank, false));
    report::write(&output, |out| profile.write(out))
        .map_err(|failure| Failure::new(format!("{}; the profile is in {}", failure.message, parts.display())))?;
    readable.iter().for_each(|path| _ = fs::remove_file(path));
    let _ = fs::remove_dir(parts);

    // Under `mpiexec ferry profile`, one summary is enough.
    let saved = output.display();
    match rank.global.or(rank.local) {
        None if views.html.is_none() => write_stderr(&format!(
            "\n{}\nSaved as {saved}; `ferry report --html FILE` draws its timeline.\n",
            views.summary(&profile)
        )),
        None => write_stderr(&format!("\n{}\nSaved as {saved}.\n", views.summary(&profile))),
        Some(0) => write_stderr(&format!(
            "\n{}\nThat is rank 0, saved as {saved}; `ferry report` merges the files of all ranks.\n",
            views.summary(&profile)
        )),
        Some(_) => {}
    }
    views.write_files(&profile)
}

/// After the program that offloaded, and not the launcher or script that started it.
fn default_name(program: &str) -> PathBuf {
    let mut name = Path::new(program).file_name().map_or_else(|| OsString::from("profile"), ToOwned::to_owned);
    name.push(format!(".{EXTENSION}"));
    name.into()
}
