//! Entry to a data environment: counting, creating mappings and attaching pointers.

use super::ordered::Position;
use super::plan::{ABSENT, Plan, PointerWrite, Role, Touched};
use super::request::{AttachWhen, Attachment, Manner, Request};
use super::shard::{Entry, ShardSet, State, Traits};
use super::survey::{Refusal, first_shards};
use super::table::{Locked, Lookup, Table};
use crate::address::DeviceAddr;
use crate::clause::{Item, MapFlags};

type Verdict = Result<(), Box<Refusal>>;

impl Table {
    /// Decides the entry of `target`, `target data` or `target enter data`. A refusal leaves the
    /// table as it was.
    #[inline(always)]
    pub fn enter(&self, request: &Request, plan: &mut Plan, manner: Manner) -> Verdict {
        plan.clear();
        if request.items.is_empty() && request.attachments.is_empty() {
            return Ok(());
        }
        self.lock_and_enter(request, plan, manner)
    }

    fn lock_and_enter(&self, request: &Request, plan: &mut Plan, manner: Manner) -> Verdict {
        let pointers = ShardSet::of(request.attachments.iter().map(|attachment| attachment.pointer));
        // Most pointers are local variables that nobody maps.
        let used_by_pointers = || ShardSet(pointers.0 & self.used_shards().0);
        let mut locked = self.lock(first_shards(&request.items) | used_by_pointers());
        // Mappings are created as they are met, and taken out again if that was too soon.
        loop {
            let verdict = locked.find_or_create(&request.items, plan, manner);
            plan.links.clear();
            if !used_by_pointers().is_empty() {
                locked.find_links(&request.attachments, plan);
            }
            if verdict.is_ok() && locked.is_unhindered() {
                break;
            }
            locked.take_back(plan);
            if locked.is_unhindered() {
                return verdict;
            }
            locked.try_again();
        }
        plan.issued = manner.issued;
        locked.count_references(plan);
        if plan.changes_presence || plan.flags.contains(MapFlags::ALWAYS) {
            locked.plan_copies(&request.items, plan, |flags, role| {
                flags.contains(MapFlags::TO) && (role.contains(Role::CREATED) || flags.contains(MapFlags::ALWAYS))
            });
        }
        if !plan.links.is_empty() {
            locked.plan_attachments(&request.attachments, plan, manner);
        }
        locked.conclude(plan);
        Ok(())
    }
}

impl Locked<'_> {
    #[inline(always)]
    fn find_or_create(&mut self, items: &[Item], plan: &mut Plan, manner: Manner) -> Verdict {
        let (mut has_unplaced, mut flags) = (false, MapFlags::empty());
        for (index, item) in items.iter().enumerate() {
            let mut home = ABSENT;
            if item.is_mapped() {
                flags |= item.flags;
                match self.find(item.begin, item.len) {
                    Lookup::Contained(id) => home = self.claim(id, index, item, plan),
                    Lookup::Absent(position)
                        if item.len > 0 && (!manner.unified || item.flags.contains(MapFlags::CLOSE)) =>
                    {
                        home = self.create(position, index, item, plan, manner);
                    }
                    _ => has_unplaced = true,
                }
            }
            plan.homes.push(home);
        }
        plan.flags = flags;
        if has_unplaced {
            self.place_the_rest(items, plan, manner)?;
        }
        if flags.contains(MapFlags::PRESENT) && !manner.unified {
            let was_absent = |&(index, item): &(usize, &Item)| {
                item.flags.contains(MapFlags::PRESENT) && plan.home(index).is_some_and(Touched::is_created)
            };
            return items
                .iter()
                .enumerate()
                .find(was_absent)
                .map_or(Ok(()), |(_, item)| Err(Box::new(Refusal::Absent(*item))));
        }
        Ok(())
    }

    /// Overlaps and bare pointers come last, so that they find what later items have created.
    #[inline(never)]
    fn place_the_rest(&mut self, items: &[Item], plan: &mut Plan, manner: Manner) -> Verdict {
        for (index, item) in items.iter().enumerate().filter(|(_, item)| item.is_mapped()) {
            if plan.homes[index] == ABSENT {
                plan.homes[index] = match self.find(item.begin, item.len) {
                    Lookup::Contained(id) => self.claim(id, index, item, plan),
                    Lookup::Overlapping(id) if !item.flags.contains(MapFlags::IMPLICIT) => {
                        return Err(self.refuse_overlap(id, item, plan));
                    }
                    lookup => self.judge(lookup, index, item, plan, manner)?,
                };
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn create(&mut self, position: Position, index: usize, item: &Item, plan: &mut Plan, manner: Manner) -> u32 {
        let place = plan.touched.len() as u32;
        let state = if manner.exclusive { State::Exclusive } else { State::Entering };
        let entry =
            Entry { scratch: place, references: 1, ..Entry::new(item.begin, item.len, item.base, item.name, state) };
        let id = self.insert(position, entry);
        let (flags, role) = (item.flags, Role::COUNTED | Role::CREATED | Role::OWNED);
        let (host, len, block) = (item.begin, item.len, entry.block);
        plan.touched.push(Touched { host, len, block, item: index as u32, id, flags, role });
        plan.unsettled |= ShardSet::one(id.shard());
        plan.changes_presence = true;
        place
    }

    /// Removes the mappings of an attempt that cannot stand. The locks were held throughout, so no
    /// other thread has seen them.
    #[cold]
    fn take_back(&mut self, plan: &mut Plan) {
        plan.touched.iter().filter(|touched| touched.is_created()).for_each(|touched| self.remove(touched.id));
        plan.clear();
    }

    /// A new mapping starts with the usual reference.
    #[inline(always)]
    fn count_references(&mut self, plan: &mut Plan) {
        plan.entered = self.held();
        let counted = plan.touched.iter().filter(|touched| touched.role.contains(Role::COUNTED));
        if !plan.flags.intersects(MapFlags::HOLD | MapFlags::RETURN) {
            let found = counted.filter(|touched| !touched.is_created());
            return found.for_each(|touched| self.entry_mut(touched.id).add_reference(false));
        }
        for touched in counted {
            self.entry_mut(touched.id).references -= u32::from(touched.is_created());
            self.entry_mut(touched.id).add_reference(touched.flags.contains(MapFlags::HOLD));
            if touched.flags.contains(MapFlags::RETURN) {
                self.expose(touched.id);
            }
        }
    }

    /// Finds the mappings at both ends of each attachment whose pointer is present.
    #[inline(never)]
    fn find_links(&mut self, attachments: &[Attachment], plan: &mut Plan) {
        for (index, attachment) in attachments.iter().enumerate() {
            // A mapper's pointers lie in one array, and lead to the mappings that it made, in order.
            let holder = match plan.links.last() {
                Some(&(_, last, _))
                    if plan.touched[last as usize].is_own_and_holds(attachment.pointer, attachment.len) =>
                {
                    last
                }
                _ => match self.find_holder(attachment.pointer, attachment.len) {
                    Some(id) => self.note(id, (attachment.pointer, attachment.len), plan),
                    None => continue,
                },
            };
            let next = plan.links.last().map_or(holder, |link| link.2).wrapping_add(1);
            let pointee = match plan.touched.get(next as usize) {
                Some(touched) if touched.is_own_and_holds(attachment.begin, 1) => next,
                _ => {
                    self.find_pointee(attachment.begin).map_or(ABSENT, |id| self.note(id, (attachment.begin, 1), plan))
                }
            };
            plan.links.push((index as u32, holder, pointee));
        }
    }

    #[inline(never)]
    fn plan_attachments(&mut self, attachments: &[Attachment], plan: &mut Plan, manner: Manner) {
        for link in 0..plan.links.len() {
            let (index, holder, pointee) = plan.links[link];
            self.plan_attachment(&attachments[index as usize], (holder, pointee), plan, manner);
        }
    }

    fn plan_attachment(
        &mut self,
        attachment: &Attachment,
        (holder, pointee): (u32, u32),
        plan: &mut Plan,
        manner: Manner,
    ) {
        let Touched { id, role, .. } = plan.touched[holder as usize];
        let Attachment { pointer, len, base, when, .. } = *attachment;
        let write = PointerWrite { pointer, len, base, holder, pointee };
        let shard = self.shard_mut(id.shard());
        let recorded = || shard.pointers.get(pointer.0);
        let is_due = match plan.touched.get(pointee as usize) {
            Some(pointee) if pointee.is_created() || role.contains(Role::CREATED) => true,
            Some(_) if when == AttachWhen::Changed => recorded() != Some(plan.resolve(&write).1),
            Some(_) => when == AttachWhen::Always,
            // The pointee is shared in place, so the device needs the host's own value.
            None if manner.unified => role.contains(Role::CREATED),
            // A Fortran array that was deallocated must not look allocated on the device.
            None => when != AttachWhen::EitherIsNew && base.is_null() && recorded().is_some_and(|old| !old.is_null()),
        };
        if !is_due {
            return;
        }
        if manner.exclusive {
            // Its copy back is planned before `settle`, which records the value, and must skip it.
            shard.pointers.insert(pointer.0, DeviceAddr::NULL);
        }
        let entry = &mut shard.entries[id.slot()];
        entry.traits |= Traits::HAS_POINTERS;
        if !role.contains(Role::OWNED) {
            entry.state = if manner.exclusive { State::Exclusive } else { State::Attaching };
            plan.touched[holder as usize].role |= Role::OWNED;
            plan.unsettled |= ShardSet::one(id.shard());
        }
        if let Some(pointee) = plan.touched.get(pointee as usize) {
            self.entry_mut(pointee.id).traits |= Traits::POINTEE;
        }
        plan.pointer_writes.push(write);
    }
}
