//! `ferry settings`, and the settings as the other commands need them.

use std::env;

use omptarget::config::{Config, SETTINGS, Setting};

use crate::failure::{Result, conclude, print};

pub fn run() -> Result<()> {
    print(SETTINGS.iter().map(describe).collect::<Vec<_>>().join("\n"))?;
    current().map(drop)
}

/// The settings that a program started from here would get.
pub fn current() -> Result<Config> {
    let loaded = Config::from_environment();
    conclude(&loaded.warnings, &loaded.errors).map(|()| loaded.config)
}

fn describe(setting: &Setting) -> String {
    let Setting { name, meaning, default, .. } = setting;
    let value = env::var_os(name).map(|value| format!("={}", value.display())).unwrap_or_default();
    format!("{name}{value}\n    {meaning}\n    Values: {}.\n    Default: {default}.\n", setting.forms())
}
