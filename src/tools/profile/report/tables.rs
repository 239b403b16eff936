//! The tables that the summary and the page both show, longest time first.

use std::cmp::Reverse;

use serde::Serialize;

use super::totals::{Totals, Work, process_name, variable_name};
use super::units;
use crate::tools::profile::format::{Profile, Tally, VariableTotals};

#[derive(Serialize)]
pub struct Table {
    pub title: &'static str,
    pub columns: Vec<Column>,
    pub rows: Vec<Vec<Cell>>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Column {
    pub heading: &'static str,
    /// Whether the one-screen summary has room for it.
    #[serde(skip)]
    pub is_brief: bool,
}

#[derive(Serialize)]
pub struct Cell {
    pub text: String,
    /// What a number sorts by.
    pub value: Option<f64>,
}

type Field = (Column, Cell);

fn brief(heading: &'static str, cell: Cell) -> Field {
    (Column { heading, is_brief: true }, cell)
}

fn extra(heading: &'static str, cell: Cell) -> Field {
    (Column { heading, is_brief: false }, cell)
}

fn text(text: impl Into<String>) -> Cell {
    Cell { text: text.into(), value: None }
}

fn number(value: u64, show: fn(u64) -> String) -> Cell {
    Cell { text: if value == 0 { "-".into() } else { show(value) }, value: Some(value as f64) }
}

fn bandwidth(moved: Tally) -> Cell {
    Cell { text: units::bandwidth(moved), value: Some(units::gigabytes_per_second(moved)) }
}

/// Each row comes with the time that ranks it.
fn table(title: &'static str, rows: impl Iterator<Item = (u64, Vec<Field>)>) -> Table {
    let mut rows: Vec<_> = rows.collect();
    rows.sort_by_key(|(ns, _)| Reverse(*ns));
    let columns = rows.first().map(|(_, row)| row.iter().map(|(column, _)| *column).collect()).unwrap_or_default();
    let rows = rows.into_iter().map(|(_, row)| row.into_iter().map(|(_, cell)| cell).collect()).collect();
    Table { title, columns, rows }
}

pub fn regions(totals: &Totals<'_>) -> Table {
    let rows = totals.regions.iter().map(|(region, work @ Work { region: own, items })| {
        let row = vec![
            brief("Region", text(totals.title(region))),
            brief("Count", number(own.count, units::count)),
            brief("Time", number(own.ns, units::time)),
            brief("Kernels", number(own.kernel_ns, units::time)),
            extra("Mean kernel", number(own.kernel_ns / own.kernels.max(1), units::time)),
            extra("Longest", number(own.longest_kernel_ns, units::time)),
            brief("Transfers", number(items.transfers().ns, units::time)),
            brief("Moved", number(items.transfers().bytes, units::bytes)),
            extra("Allocation", number(items.allocations.ns, units::time)),
            extra("Runtime", number(work.runtime_ns(), units::time)),
            extra("Function", text(&region.function)),
        ];
        (own.ns, row)
    });
    table("Regions", rows)
}

pub fn variables(totals: &Totals<'_>) -> Table {
    let rows = totals.variables.iter().map(|(variable, item)| {
        let declared =
            if variable.line == 0 { "-".into() } else { totals.file_and_line(&variable.file, variable.line) };
        item_row([brief("Variable", text(variable_name(variable))), brief("Declared", text(declared))], item)
    });
    table("Variables", rows)
}

pub fn variables_by_region(totals: &Totals<'_>) -> Table {
    let rows = totals.items.iter().map(|((region, variable), item)| {
        item_row([brief("Variable", text(variable_name(variable))), brief("Region", text(totals.title(region)))], item)
    });
    table("Variables by region", rows)
}

fn item_row(names: [Field; 2], item: &VariableTotals) -> (u64, Vec<Field>) {
    let moved = item.transfers();
    let figures = [
        brief("Copies", number(moved.count, units::count)),
        brief("Time", number(moved.ns, units::time)),
        brief("Sent", number(item.to_device.bytes.saturating_add(item.from_peer.bytes), units::bytes)),
        brief("Back", number(item.from_device.bytes, units::bytes)),
        brief("Bandwidth", bandwidth(moved)),
        extra("Allocations", number(item.allocations.count, units::count)),
        extra("Allocation", number(item.allocations.ns, units::time)),
    ];
    (moved.ns, names.into_iter().chain(figures).collect())
}

pub fn devices(profile: &Profile, totals: &Totals<'_>) -> Table {
    let all = profile.processes.iter().enumerate();
    let rows = all.flat_map(|(index, process)| process.devices.iter().map(move |device| (index, process, device)));
    let rows = rows.filter_map(|(index, process, device)| {
        let Work { region, items } = totals.devices.get(&(index, device.number))?;
        let owner = if profile.processes.len() > 1 { process_name(profile, process) + ", " } else { String::new() };
        let hits = format!("{} of {}", units::count(items.pool_hits), units::count(items.allocations.count));
        let row = vec![
            brief("Device", text(format!("{owner}device {}: {}", device.number, device.name))),
            brief("Kernels", number(region.kernel_ns, units::time)),
            brief("Transfers", number(items.transfers().ns, units::time)),
            extra("To device", bandwidth(items.to_device)),
            extra("From device", bandwidth(items.from_device)),
            brief("Pool hits", Cell { text: hits, value: Some(items.pool_hits as f64) }),
            brief("Peak memory", number(device.peak_bytes, units::bytes)),
            extra("With pool", number(device.peak_held_bytes, units::bytes)),
            extra("Host", text(&process.host)),
        ];
        Some((region.ns, row))
    });
    table("Devices", rows)
}
