//! `ferry profile`.

use crate::config::Config;
use crate::event::Observer;

pub fn observer(_config: &Config) -> Option<Box<dyn Observer>> {
    None
}
