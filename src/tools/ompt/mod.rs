//! OMPT.

use crate::event::Observer;

/// Called once the devices are chosen, with no lock held, before the first device starts.
pub fn observer() -> Option<Box<dyn Observer>> {
    None
}
