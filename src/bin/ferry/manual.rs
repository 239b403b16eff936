//! The manual page and shell completions, made from the command's own definition.

use std::io;

use clap::Command;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};
use omptarget::config::SETTINGS;

use crate::failure::{Failure, Result, print};

pub fn completions(mut command: Command, shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "ferry", &mut script);
    print(script)
}

/// One page for all the subcommands.
pub fn page(command: Command) -> Result<()> {
    print(render(command.disable_help_subcommand(true)).map_err(Failure::new)?)
}

fn render(mut command: Command) -> io::Result<Vec<u8>> {
    command.build();
    let mut page = Vec::new();
    let whole = Man::new(command.clone());
    whole.render_title(&mut page)?;
    whole.render_name_section(&mut page)?;
    whole.render_synopsis_section(&mut page)?;
    for subcommand in command.get_subcommands_mut().filter(|subcommand| !subcommand.is_hide_set()) {
        let heading = format!("FERRY {}", subcommand.get_name().to_uppercase());
        let help = subcommand.render_long_help().to_string();
        let mut section = Roff::new();
        section.control("SH", [heading.as_str()]).control("nf", []).text([roman(help.trim_end())]).control("fi", []);
        section.to_writer(&mut page)?;
    }
    environment().to_writer(&mut page)?;
    Ok(page)
}

fn environment() -> Roff {
    let mut section = Roff::new();
    section.control("SH", ["ENVIRONMENT"]);
    for setting in SETTINGS {
        let text = format!("{} Values: {}. Default: {}.", setting.meaning, setting.forms(), setting.default);
        section.control("TP", []).text([bold(setting.name)]).text([roman(text)]);
    }
    section
}
