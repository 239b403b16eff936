//! Exit from a data environment: counting down, copying back and ending mappings.

use super::plan::{Plan, Role, Touched};
use super::request::{Manner, Request};
use super::shard::{ShardSet, State};
use super::survey::{Purpose, Refusal, first_shards};
use super::table::{Locked, Table};
use crate::clause::{Item, MapFlags};

/// Which of a `target` region's mappings to leave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Those it created and has not published. No other thread can have them, so this never waits,
    /// and their copies back can be queued behind the kernel.
    Exclusive,
    /// All that are left. The kernel has finished and the plan is settled.
    Rest,
}

impl Scope {
    #[inline(always)]
    fn covers(self, role: Role) -> bool {
        role.contains(Role::COUNTED) && (self == Self::Rest || role.contains(Role::CREATED))
    }
}

impl Table {
    /// Decides the end of `target data`, or `target exit data`.
    pub fn exit(&self, request: &Request, plan: &mut Plan, manner: Manner) -> Result<(), Box<Refusal>> {
        let mut locked = Locked::new(self);
        locked.survey(first_shards(request), |locked| {
            let verdict = locked.find_items(&request.items, plan, Purpose::Exit, manner);
            plan.touched.iter().for_each(|touched| locked.wait_if_pinned_and_last(touched));
            verdict
        })?;
        plan.issued = manner.issued;
        locked.release(&request.items, plan, Scope::Rest);
        Ok(())
    }

    /// Decides the end of the `target` region that `plan` entered, without looking anything up.
    #[inline]
    pub fn leave(&self, request: &Request, plan: &mut Plan, scope: Scope) {
        plan.clear_copies();
        let mut shards = ShardSet::default();
        for touched in &mut plan.touched {
            // An earlier scope's ended mappings have been released.
            touched.role.remove(Role::ENDED | Role::COPIED_WHOLE);
            if scope.covers(touched.role) {
                shards |= ShardSet::one(touched.id.shard());
            }
        }
        if !shards.is_empty() {
            self.lock_and_leave(shards, &request.items, plan, scope);
        }
    }

    fn lock_and_leave(&self, shards: ShardSet, items: &[Item], plan: &mut Plan, scope: Scope) {
        let mut locked = Locked::new(self);
        locked.survey(shards, |locked| {
            for touched in plan.touched.iter_mut().filter(|touched| scope == Scope::Rest && scope.covers(touched.role))
            {
                locked.recheck(touched);
            }
        });
        locked.release(items, plan, scope);
    }
}

impl Locked<'_> {
    #[inline(always)]
    fn recheck(&mut self, touched: &mut Touched) {
        let entry = self.entry(touched.id);
        if entry.state == State::Vacant || entry.begin != touched.host || entry.block != touched.block {
            // Another thread's `delete` ended it while the kernel ran.
            touched.role = Role::empty();
        } else if entry.state != State::Ready {
            self.wait_for(touched.id);
        } else {
            self.wait_if_pinned_and_last(touched);
        }
    }

    /// Storage must outlive the copies that others are making to or from it.
    #[inline(always)]
    fn wait_if_pinned_and_last(&mut self, touched: &Touched) {
        let entry = self.entry(touched.id);
        if entry.pins != 0
            && !entry.is_permanent()
            && (entry.references.saturating_add(entry.holds) <= 1 || touched.flags.contains(MapFlags::DELETE))
        {
            self.wait_for(touched.id);
        }
    }

    #[inline(always)]
    fn release(&mut self, items: &[Item], plan: &mut Plan, scope: Scope) {
        for touched in plan.touched.iter_mut().filter(|touched| scope.covers(touched.role)) {
            let entry = self.entry_mut(touched.id);
            let count = if touched.flags.contains(MapFlags::HOLD) { &mut entry.holds } else { &mut entry.references };
            *count = if touched.flags.contains(MapFlags::DELETE) { 0 } else { count.saturating_sub(1) };
            if entry.references == 0 && entry.holds == 0 && !entry.is_permanent() {
                if entry.state == State::Ready {
                    entry.state = State::Leaving;
                }
                touched.role |= Role::ENDED | Role::OWNED;
                plan.unsettled |= ShardSet::covering(touched.host, touched.len);
                plan.changes_presence = true;
            }
        }
        if plan.flags.contains(MapFlags::FROM) && (plan.changes_presence || plan.flags.contains(MapFlags::ALWAYS)) {
            self.plan_copies(items, plan, |flags, role| {
                let is_due = role.contains(Role::ENDED) || flags.contains(MapFlags::ALWAYS);
                flags.contains(MapFlags::FROM) && scope.covers(role) && is_due
            });
        }
        self.keep_mappings(plan);
        if scope == Scope::Exclusive {
            for touched in plan.touched.iter_mut().filter(|touched| scope.covers(touched.role)) {
                touched.role.remove(Role::COUNTED);
            }
        } else if plan.changes_presence && plan.copies.is_empty() && self.holds(plan.unsettled) {
            self.settle(plan);
        }
    }
}
