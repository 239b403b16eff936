//! Constructs that have returned before they are finished.
//!
//! Whatever is in transit in the table belongs to a job that a worker is running or will run, and
//! no job waits for the table. So a thread that waits for such data needs nobody to poll.

use std::sync::Arc;

use super::region::Launching;
use super::session::{Result, Session};
use super::{Device, Failure, Region, Runtime};
use crate::event::{Construct, Event};
use crate::sync::{self, Condvar, Mutex};

enum Stage {
    /// A worker has it.
    Working,
    /// Its kernel, at this place in the lane, is on the device, and no thread is waiting for it.
    Running(Box<Session>, usize),
    Finished,
}

struct Shared {
    runtime: &'static Runtime,
    device: &'static Device,
    construct: Construct,
    stage: Mutex<Stage>,
    changed: Condvar,
}

/// A failure of a pending construct is fatal where it happens, since no caller is there to take it.
#[derive(Clone)]
pub struct Pending(Arc<Shared>);

impl Pending {
    fn new(session: &Session, stage: Stage) -> Self {
        let &Session { runtime, device, construct, .. } = session;
        Self(Arc::new(Shared { runtime, device, construct, stage: Mutex::new(stage), changed: Condvar::new() }))
    }

    pub(super) fn finished(session: &Session) -> Self {
        Self::new(session, Stage::Finished)
    }

    /// Runs `job` on one of the device's workers.
    pub fn job(
        runtime: &'static Runtime,
        device: &'static Device,
        construct: Construct,
        job: impl FnOnce() + Send + 'static,
    ) -> Self {
        let stage = Mutex::new(Stage::Working);
        let pending = Self(Arc::new(Shared { runtime, device, construct, stage, changed: Condvar::new() }));
        pending.on_worker(|| {
            job();
            Stage::Finished
        });
        pending
    }

    /// Hands the copies of a data construct that has been decided to a worker, which uses its own lane.
    pub(super) fn transfer(session: &mut Session) -> Self {
        let &mut Session { runtime, device, construct, is_observed, .. } = session;
        let mut work = std::mem::take(&mut session.lane.work);
        Self::job(runtime, device, construct, move || {
            // Not `Session::open`: loading a library could wait for the data that is in transit here.
            let lane = device.take_lane().map_err(|error| Failure::new(&construct, Some(device), error.into()));
            let finished = lane.and_then(|mut lane| {
                std::mem::swap(&mut lane.work, &mut work);
                let mut session = Session { runtime, device, construct, lane, is_observed };
                let result = session.finish_data();
                session.end(result)
            });
            finished.unwrap_or_else(|failure| runtime.abort(&failure));
        })
    }

    /// Starts a `nowait` region, which keeps its lane, and so its stream, until it is finished.
    pub(super) fn region(
        mut session: Session,
        region: Region,
        kernel: usize,
    ) -> std::result::Result<Self, Box<Failure>> {
        if let Err(fault) = session.enter(session.manner()) {
            return Err(session.fail_in_kernel(kernel, *fault));
        }
        let pending = Self::new(&session, Stage::Working);
        pending.step(Box::new(session), move |mut session| {
            let started = session.publish().and_then(|()| session.launch(Launching { region: &region, kernel }));
            let started = started.and_then(|()| Ok(session.lane.queue.is_done()?));
            Stage::Running(or_abort(session, kernel, started).0, kernel)
        });
        Ok(pending)
    }

    /// Takes a region's next step: on a worker if it copies, and otherwise here.
    fn step(&self, session: Box<Session>, step: impl FnOnce(Box<Session>) -> Stage + Send + 'static) {
        if session.has_transfers() { self.on_worker(|| step(session)) } else { self.set(step(session)) }
    }

    fn on_worker(&self, job: impl FnOnce() -> Stage + Send + 'static) {
        let pending = self.clone();
        self.0.device.workers.run(Box::new(move || pending.set(job())));
    }

    fn set(&self, stage: Stage) {
        *sync::lock(&self.0.stage) = stage;
        self.0.changed.notify_all();
    }

    /// Moves the construct on as far as it will go without waiting for the device.
    pub fn is_finished(&self) -> bool {
        let mut stage = sync::lock(&self.0.stage);
        let (mut session, kernel) = match std::mem::replace(&mut *stage, Stage::Working) {
            Stage::Running(session, kernel) => (session, kernel),
            other => {
                *stage = other;
                return matches!(*stage, Stage::Finished);
            }
        };
        drop(stage);
        let polled = session.lane.queue.is_done().map_err(Into::into);
        let left = polled.and_then(|is_done| if is_done { session.leave().map(|()| true) } else { Ok(false) });
        match or_abort(session, kernel, left) {
            (session, false) => self.set(Stage::Running(session, kernel)),
            (session, true) => self.step(session, move |mut session| {
                let finished = session.finish_data();
                let (session, ()) = or_abort(session, kernel, finished);
                session.device.workers.remove_region();
                session.close();
                Stage::Finished
            }),
        }
        matches!(*sync::lock(&self.0.stage), Stage::Finished)
    }

    /// Waits for a transfer or a job.
    pub fn wait(&self) {
        let mut stage = sync::lock(&self.0.stage);
        while matches!(*stage, Stage::Working) {
            stage = sync::wait(&self.0.changed, stage);
        }
        drop(stage);
        self.note_awaited();
    }

    /// Tells observers that the program now knows the construct to be finished.
    pub fn note_awaited(&self) {
        self.0.runtime.tell(self.0.device, Some(&self.0.construct), Event::Awaited);
    }
}

fn or_abort<T>(session: Box<Session>, kernel: usize, result: Result<T>) -> (Box<Session>, T) {
    match result {
        Ok(value) => (session, value),
        Err(fault) => {
            let runtime = session.runtime;
            runtime.abort(&session.fail_in_kernel(kernel, *fault))
        }
    }
}
