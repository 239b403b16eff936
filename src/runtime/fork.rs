//! `fork`. The child keeps its CPU devices and their mappings; its GPUs refuse further use.

use std::sync::atomic::Ordering;

use super::Runtime;
use crate::sync::{Held, lock};

impl Runtime {
    /// Takes every lock, in the lock order, so that the child inherits none from a thread it lacks.
    /// Both processes drop the result after the fork.
    pub fn freeze(&'static self) -> Vec<Box<dyn Held>> {
        // Issued transfers would never finish in the child.
        self.started_devices().for_each(|device| device.workers.catch_up());
        let mut held: Vec<Box<dyn Held>> = vec![Box::new(self.registry.freeze())];
        for device in self.chosen_devices() {
            held.push(Box::new((
                lock(&device.modules),
                device.table.freeze(),
                device.pool.freeze(),
                device.user_blocks.freeze(),
                device.workers.freeze(),
            )));
        }
        held.push(Box::new((self.host_blocks.freeze(), lock(&self.warned_sites))));
        held
    }

    /// Undoes, in the child, what the other threads were in the middle of.
    pub fn forked(&self) {
        self.gate.reset();
        self.is_failing.store(false, Ordering::Relaxed);
        for device in self.chosen_devices() {
            device.backend.forked();
            device.deferral.iter().for_each(|deferral| deferral.forked());
            device.gate.reset();
            device.trimming.reset();
            device.workers.forked();
            if device.is_started() {
                device.table.abandon_transits();
            }
        }
        self.observers.forked();
    }
}
