//! Exit from a data environment: counting down, copying back and ending mappings.

use super::plan::{Plan, Role, Touched};
use super::request::{Manner, Request};
use super::shard::{ShardSet, State, Traits};
use super::survey::{Refusal, first_shards};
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
        let mut locked = self.lock(first_shards(&request.items));
        locked.survey(|locked| {
            let verdict = locked.find_items(&request.items, plan, manner);
            plan.touched.iter().for_each(|touched| locked.wait_if_pinned_and_last(touched));
            verdict
        })?;
        plan.issued = manner.issued;
        locked.release(&request.items, plan, Scope::Rest);
        Ok(())
    }

    /// Decides the end of the `target` region that `plan` entered, without looking anything up.
    #[inline(always)]
    pub fn leave(&self, request: &Request, plan: &mut Plan, scope: Scope) {
        plan.clear_copies();
        if !plan.touched.is_empty() {
            self.lock_and_leave(&request.items, plan, scope);
        }
    }

    fn lock_and_leave(&self, items: &[Item], plan: &mut Plan, scope: Scope) {
        let mut locked = self.lock(plan.entered);
        if scope == Scope::Exclusive {
            return locked.release(items, plan, Scope::Exclusive);
        }
        while !locked.drop_spare_references(plan) {
            if locked.is_unhindered() {
                return locked.release(items, plan, Scope::Rest);
            }
            locked.try_again();
        }
    }
}

impl Locked<'_> {
    /// Drops each reference that is not the last and has no copy to make, and surveys the others.
    /// No one waits for such a reference, so it can go before we wait. Returns true if none is left.
    #[inline(always)]
    fn drop_spare_references(&mut self, plan: &mut Plan) -> bool {
        let is_plain =
            !plan.keeps_mappings && !plan.flags.intersects(MapFlags::ALWAYS | MapFlags::HOLD | MapFlags::DELETE);
        let mut is_all = true;
        for touched in &mut plan.touched {
            if !touched.role.contains(Role::COUNTED) {
                // What the exclusive scope ended has been released.
                touched.role = Role::empty();
                continue;
            }
            let entry = self.entry_mut(touched.id);
            if entry.begin != touched.host
                || entry.block.address != touched.block.address
                || entry.state == State::Vacant
            {
                // Another thread's `delete` ended it while the kernel ran.
                touched.role = Role::empty();
            } else if is_plain && entry.references > 1 {
                entry.references -= 1;
                touched.role = Role::empty();
            } else {
                is_all = false;
                if entry.state != State::Ready {
                    self.wait_for(touched.id);
                } else if entry.pins != 0 {
                    self.wait_if_pinned_and_last(touched);
                }
            }
        }
        is_all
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
        let mut unsettled = ShardSet::default();
        for touched in plan.touched.iter_mut().filter(|touched| scope.covers(touched.role)) {
            let entry = self.entry_mut(touched.id);
            entry.drop_reference(touched.flags);
            if entry.references == 0 && entry.holds == 0 && !entry.is_permanent() {
                if entry.state == State::Ready {
                    entry.state = State::Leaving;
                }
                touched.role = (touched.role - Role::COPIED_WHOLE) | Role::ENDED | Role::OWNED;
                unsettled |= ShardSet::one(touched.id.shard());
                if entry.traits.intersects(Traits::WIDE | Traits::HAS_POINTERS) {
                    touched.role.set(Role::HAS_POINTERS, entry.traits.contains(Traits::HAS_POINTERS));
                    unsettled |= ShardSet::covering(touched.host, touched.len);
                }
            }
        }
        plan.unsettled |= unsettled;
        plan.changes_presence = !unsettled.is_empty();
        if plan.flags.contains(MapFlags::FROM) && (plan.changes_presence || plan.flags.contains(MapFlags::ALWAYS)) {
            self.plan_copies(items, plan, |flags, role| {
                let is_due = role.contains(Role::ENDED) || flags.contains(MapFlags::ALWAYS);
                flags.contains(MapFlags::FROM) && scope.covers(role) && is_due
            });
        }
        self.conclude(plan);
        if scope == Scope::Exclusive {
            for touched in plan.touched.iter_mut().filter(|touched| scope.covers(touched.role)) {
                touched.role.remove(Role::COUNTED);
            }
        } else if plan.changes_presence && plan.copies.is_empty() && self.holds(plan.unsettled) {
            self.settle(plan);
        }
    }
}
