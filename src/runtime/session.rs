//! One construct or routine under way on one device.

use super::failure::Section;
use super::lane::{HeldLane, Lane};
use super::observers::Watch;
use super::{Device, Failure, Fault, Runtime};
use crate::error::say;
use crate::event::{Construct, ConstructKind, Decision, Event};
use crate::mapping::{Manner, Touched};

pub type Result<T> = std::result::Result<T, Box<Fault>>;

pub struct Session {
    pub runtime: &'static Runtime,
    pub device: &'static Device,
    pub construct: Construct,
    pub lane: HeldLane<'static>,
    pub is_observed: bool,
}

impl Session {
    #[inline(always)]
    pub fn open(
        runtime: &'static Runtime,
        device: &'static Device,
        construct: &Construct,
    ) -> std::result::Result<Self, Box<Failure>> {
        let fail = |fault| Failure::new(construct, Some(device), fault);
        let mut lane = device.take_lane().map_err(|error| fail(error.into()))?;
        if lane.generation != runtime.registry.generation() {
            Self::refresh(runtime, device, &mut lane).map_err(|fault| fail(*fault))?;
        }
        let is_observed = runtime.observers.are_active();
        let id = if is_observed && construct.id == 0 { runtime.observers.next_id() } else { construct.id };
        lane.work.plan.keeps_mappings = runtime.observers.want_decisions();
        lane.work.request.clear();
        Ok(Self { runtime, device, construct: Construct { id, ..*construct }, lane, is_observed })
    }

    #[cold]
    fn refresh(runtime: &Runtime, device: &Device, lane: &mut Lane) -> Result<()> {
        lane.forget_kernels();
        lane.generation = runtime.prepare(device)?;
        Ok(())
    }

    #[inline(always)]
    pub fn close(self) {
        self.lane.publish_cache_size();
    }

    /// Ends the session after a fault. Nothing that it queued is still running afterwards.
    #[cold]
    pub fn fail(mut self, fault: Fault) -> Box<Failure> {
        let _ = self.lane.queue.wait();
        let failure = Failure::new(&self.construct, Some(self.device), fault);
        self.close();
        failure
    }

    /// Closes or fails, as `result` says.
    #[inline(always)]
    pub fn end<T>(self, result: Result<T>) -> std::result::Result<T, Box<Failure>> {
        match result {
            Ok(value) => {
                self.close();
                Ok(value)
            }
            Err(fault) => Err(self.fail(*fault)),
        }
    }

    #[inline(always)]
    pub fn watch(&self) -> Option<Watch<'_>> {
        self.is_observed.then(|| self.runtime.watch(self.device, Some(&self.construct)))
    }

    #[inline(always)]
    pub fn tell(&self, event: Event<'_>) {
        if let Some(watch) = self.watch() {
            watch.send(event);
        }
    }

    #[inline(always)]
    pub fn manner(&self) -> Manner {
        Manner { unified: self.device.is_unified(), ..Manner::default() }
    }

    /// Waits for the queue. That may be deferred, but not while the program holds a device pointer,
    /// by which it could tell.
    #[inline(always)]
    pub fn wait(&mut self) -> Result<()> {
        if self.device.is_cpu {
            return Ok(());
        }
        self.lane.queue.wait()?;
        if self.device.deferral.is_some() && (self.device.table.has_exposed() || !self.device.user_blocks.is_empty()) {
            self.device.finish_deferred_work()?;
        }
        Ok(())
    }

    /// Tells observers what the table decided for each item, in an entry, an exit or an update.
    #[inline(always)]
    pub fn tell_decisions(&self, step: ConstructKind) {
        if let Some(watch) = self.watch().filter(|_| self.lane.work.plan.keeps_mappings) {
            self.send_decisions(watch, step);
        }
    }

    fn send_decisions(&self, watch: Watch<'_>, step: ConstructKind) {
        let (items, plan) = (&self.lane.work.request.items, &self.lane.work.plan);
        let mut copied = plan.copies.iter().map(|copy| copy.item as usize).peekable();
        for (index, item) in items.iter().enumerate().filter(|(_, item)| item.is_mapped()) {
            let (mapping, copies) = (plan.mapping(index), copied.next_if_eq(&index).is_some());
            let decision = |changes: fn(&Touched) -> bool| Decision {
                item,
                mapping,
                changes_presence: plan.home(index).is_some_and(changes),
                copies,
            };
            watch.send(match step {
                ConstructKind::Enter => Event::Entered(decision(Touched::is_created)),
                ConstructKind::Exit => Event::Leaving(decision(Touched::is_ended)),
                _ => Event::Updating(decision(|_| false)),
            });
        }
    }

    /// OpenMP has such an item skipped, which leaves stale data where the program expects a copy.
    #[inline(always)]
    pub fn warn_if_partly_present(&self) {
        if let Some(index) = self.lane.work.plan.partly_present
            && self.runtime.is_first_warning_at(self.construct.site)
        {
            let text = format!(
                "{} is only partly present on the device, so it is not copied\n  name a section that lies inside one mapping",
                Section(&self.lane.work.request.items[index])
            );
            self.warn(text);
        }
    }

    #[cold]
    pub fn warn(&self, text: String) {
        say("warning", Failure::new(&self.construct, Some(self.device), Fault::Invalid(text)));
    }
}
