//! Puts findings into words, most costly first.

use serde::Serialize;

use super::totals::{Totals, WasteSite, WasteTotals, variable_name};
use super::units;
use crate::tools::profile::format::Waste;

#[derive(Serialize)]
pub struct Advice {
    pub saving: String,
    pub variable: String,
    pub place: String,
    /// Follows the variable and the place: `sent again unchanged`.
    pub problem: &'static str,
    pub evidence: String,
    pub cure: &'static str,
}

pub fn advice(totals: &Totals<'_>) -> Vec<Advice> {
    let mut ranked: Vec<_> = totals.waste.iter().collect();
    ranked.sort_by_key(|(_, waste)| std::cmp::Reverse(waste.tally.ns));
    ranked.into_iter().map(|(site, waste)| describe(totals, site, waste)).collect()
}

fn describe(totals: &Totals<'_>, site: &WasteSite<'_>, waste: &WasteTotals<'_>) -> Advice {
    let item = totals.items[&(site.region, site.variable)];
    let (problem, all, link) = match site.kind {
        Waste::SentAgain => ("sent again unchanged", item.to_device, "last sent at"),
        Waste::RoundTrip => ("round trip, sent as it came back", item.to_device, "came back at"),
        Waste::NeverUsed => ("sent but never used", item.to_device, ""),
        Waste::BackUnchanged => ("copied back unchanged", item.from_device, "last copied at"),
        Waste::RepeatedAllocation => ("allocated again and again", item.allocations, ""),
        Waste::SerialTransfers => ("devices served one after another", item.transfers(), "after"),
    };
    let all_of_them = match site.kind {
        Waste::RepeatedAllocation => units::counted(all.count, "allocation", "allocations"),
        _ => units::counted(all.count, "copy", "copies"),
    };
    let mut evidence =
        format!("{} of {all_of_them}, {}", units::count(waste.tally.count), units::bytes(waste.tally.bytes));
    let commonest = waste.earlier.iter().max_by_key(|(_, tally)| tally.count).map(|(region, _)| totals.place(region));
    let place = totals.place(site.region);
    if let Some(earlier) = commonest.filter(|earlier| *earlier != place) {
        evidence += &format!("; {link} {earlier}");
    }
    Advice {
        saving: units::time(waste.tally.ns),
        variable: variable_name(site.variable).into(),
        place,
        problem,
        evidence,
        cure: cure(site, waste.tally.count == all.count),
    }
}

/// Dropping a copy is right only if it was a waste `every_time`.
fn cure(site: &WasteSite<'_>, every_time: bool) -> &'static str {
    match (site.kind, site.resident, every_time) {
        (Waste::SentAgain, false, _) => "map it once, in an enclosing `target data`",
        (Waste::RoundTrip, false, _) => {
            "keep it in an enclosing `target data`; `update from` only where the host reads it"
        }
        (Waste::SentAgain | Waste::RoundTrip, true, _) => "use `update to` or `always` only after the host changes it",
        (Waste::NeverUsed, _, true) => "no kernel could read it: remove it from this construct",
        (Waste::NeverUsed, _, false) => "no kernel could read it: send it only when one is about to",
        (Waste::BackUnchanged, false, true) => "if no kernel writes it, map it `to` (or `release` it), not `from`",
        (Waste::BackUnchanged, false, false) => "keep it in an enclosing `target data`, and copy it back once",
        (Waste::BackUnchanged, true, _) => "use `update from` only after a kernel changes it",
        (Waste::RepeatedAllocation, ..) => "allocate it once, with `map(alloc:)` on an enclosing `target data`",
        (Waste::SerialTransfers, ..) => {
            "if they are independent, use `nowait` and one `taskwait`, or a thread per device"
        }
    }
}
