//! The profile as text for a terminal.

use super::advice::{Advice, advice};
use super::overview::{Part, overview};
use super::tables::{self, Table};
use super::totals::Totals;
use super::units;
use crate::tools::profile::Profile;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    OneScreen,
    All,
}

impl Detail {
    fn most_rows(self) -> usize {
        if self == Self::All { usize::MAX } else { 5 }
    }

    fn widest_name(self) -> usize {
        if self == Self::All { 200 } else { 48 }
    }
}

pub fn summary(profile: &Profile, detail: Detail) -> String {
    let totals = Totals::of(profile);
    let overview = overview(profile, &totals);
    let mut lines = vec![format!("{}: {}", overview.program, overview.headline)];
    lines.extend(overview.failures.into_iter().take(detail.most_rows()));
    for Part { name, time, share, detail, .. } in overview.parts {
        lines.push(format!("  {name:<10} {time:>8} {share:>5}  {detail}"));
    }

    let mut tables = vec![tables::regions(&totals), tables::variables(&totals)];
    tables.extend((detail == Detail::All).then(|| tables::variables_by_region(&totals)));
    tables.push(tables::devices(profile, &totals));
    for table in tables.iter().filter(|table| !table.rows.is_empty()) {
        lines.push(String::new());
        add_table(&mut lines, table, detail);
    }

    lines.push(String::new());
    match advice(&totals).as_slice() {
        [] => lines.push(overview.no_waste.into()),
        findings => add_waste(&mut lines, findings, detail),
    }
    if !overview.notes.is_empty() {
        lines.push(String::new());
        lines.extend(overview.notes);
    }
    // A name must not be able to move the cursor or forge a line.
    let printable = |character: char| if character.is_control() { char::REPLACEMENT_CHARACTER } else { character };
    lines.iter().flat_map(|line| line.trim_end().chars().map(printable).chain(['\n'])).collect()
}

fn add_table(lines: &mut Vec<String>, table: &Table, detail: Detail) {
    let rows = &table.rows[..table.rows.len().min(detail.most_rows())];
    let mut text = vec![String::new(); 1 + rows.len()];
    for (index, column) in table.columns.iter().enumerate().filter(|(_, it)| it.is_brief || detail == Detail::All) {
        let cells = rows.iter().map(|row| shortened(&row[index].text, detail.widest_name()));
        let cells: Vec<_> = [column.heading.into()].into_iter().chain(cells).collect();
        let width = cells.iter().map(|cell| cell.chars().count()).max().unwrap_or(0);
        for (line, cell) in text.iter_mut().zip(cells) {
            let is_number = rows[0][index].value.is_some();
            *line += &if is_number { format!("{cell:>width$}  ") } else { format!("{cell:<width$}  ") };
        }
    }
    lines.append(&mut text);
    add_remainder(lines, table.rows.len() - rows.len());
}

fn add_waste(lines: &mut Vec<String>, findings: &[Advice], detail: Detail) {
    lines.push("Waste, by the time that curing it would save".into());
    let shown = &findings[..findings.len().min(detail.most_rows())];
    for Advice { saving, variable, place, problem, evidence, cure } in shown {
        lines.push(format!("{saving:>8}  `{variable}` at {place}: {problem} ({evidence})"));
        lines.push(format!("{:8}  cure: {cure}", ""));
    }
    add_remainder(lines, findings.len() - shown.len());
}

fn add_remainder(lines: &mut Vec<String>, left_out: usize) {
    if left_out > 0 {
        lines.push(format!("... and {} more (--all shows them)", units::count(left_out as u64)));
    }
}

/// Cuts from the middle, since the end of a place is its line.
fn shortened(text: &str, width: usize) -> String {
    let length = text.chars().count();
    if length <= width {
        return text.into();
    }
    let (head, tail) = (width / 2, width - width / 2 - 1);
    text.chars().take(head).chain(['…']).chain(text.chars().skip(length - tail)).collect()
}
