//! Results as Markdown tables, for the terminal and for the page alike.

use comfy_table::{Table, presets::ASCII_MARKDOWN};

use crate::{
    plan::{Group, Plan},
    results::{Entry, Findings, RowResult, Sample},
    rounds::WARM_JVM,
    targets::Verdict,
};

/// Three significant digits, with commas between thousands.
pub fn number(value: f64) -> String {
    if !value.is_normal() || (value.fract() == 0.0 && value.abs() < 100.0) {
        return value.to_string();
    }
    let rounded: f64 = format!("{value:.2e}").parse().expect("a formatted number parses");
    let mut text = format!("{rounded:.*}", (2.0 - rounded.abs().log10().floor()).max(0.0) as usize);
    if rounded >= 1000.0 {
        (1..=text.len() - 3).rev().step_by(3).for_each(|at| text.insert(at, ','));
    }
    text
}

pub fn time(seconds: f64) -> String {
    let (scale, unit) = match seconds {
        ..1e-3 => (1e6, "µs"),
        ..1.0 => (1e3, "ms"),
        _ => (1.0, "s"),
    };
    format!("{} {unit}", number(seconds * scale))
}

/// The first line is the head.
pub fn table(lines: impl IntoIterator<Item = Vec<String>>) -> String {
    let (mut lines, mut table) = (lines.into_iter(), Table::new());
    table.load_preset(ASCII_MARKDOWN).set_header(lines.next().unwrap_or_default()).add_rows(lines);
    format!("{table}\n")
}

pub fn cells<const N: usize>(texts: [&str; N]) -> Vec<String> {
    texts.map(String::from).into()
}

/// A row's title, and a line for each contender.
pub fn figures(plan: &Plan, row: &RowResult) -> String {
    let head =
        cells(["", "Calls/s", "Spread", "p50", "p99", "Longest", "Server CPU", "Client CPU", "Commands", "Memory"]);
    let lines = row.entries.iter().map(|entry| [vec![label(plan, entry)], line(entry)].concat());
    format!("**{}**\n\n{}", plan.workloads[&row.workload].title, table([head].into_iter().chain(lines)))
}

/// Says so if a JVM was not yet warm.
fn label(plan: &Plan, entry: &Entry) -> String {
    let label = &plan.contenders[&entry.contender].label;
    match entry.spread(|sample| Some(sample.compiling)) {
        Some(share) if share.median > WARM_JVM => format!("{label} (JIT {:.0}%)", share.median * 100.0),
        _ => label.clone(),
    }
}

fn line(entry: &Entry) -> Vec<String> {
    let Some(rate) = entry.spread(|sample| Some(sample.rate)) else {
        return vec![format!("failed: {}", entry.failure.as_deref().unwrap_or("no rounds"))];
    };
    let median = |field: fn(&Sample) -> Option<f64>, show: fn(f64) -> String| {
        entry.spread(field).map(|spread| show(spread.median)).unwrap_or_default()
    };
    vec![
        number(rate.median),
        format!("{} to {}", number(rate.least), number(rate.most)),
        median(|sample| Some(sample.p50), time),
        median(|sample| Some(sample.p99), time),
        median(|sample| Some(sample.longest), time),
        median(|sample| Some(sample.server_cpu), time),
        median(|sample| Some(sample.client_cpu), time),
        median(|sample| sample.commands, |commands| format!("{commands:.1}")),
        median(|sample| Some(sample.memory), |bytes| number(bytes / 1e6) + " MB"),
    ]
}

/// Each target of these rows, with the title of its row.
pub fn row_verdicts(plan: &Plan, group: &Group, results: &[RowResult]) -> String {
    let mut lines = vec![cells(["Workload", "Target", "Measured", ""])];
    for row in &group.rows {
        if let Some(result) = results.iter().find(|result| result.workload == row.workload) {
            let mut title = plan.workloads[&row.workload].title.clone();
            for verdict in row.targets.iter().filter_map(|name| plan.targets[name].judge(plan, result)) {
                lines.push([vec![std::mem::take(&mut title)], verdict_cells(&verdict)].concat());
            }
        }
    }
    if lines.len() > 1 { table(lines) } else { String::new() }
}

pub fn findings(findings: &Findings) -> String {
    let verdicts = [cells(["Target", "Measured", ""])].into_iter().chain(findings.verdicts.iter().map(verdict_cells));
    format!("{}\n{}", table(verdicts), table(findings.table.clone()))
}

fn verdict_cells(verdict: &Verdict) -> Vec<String> {
    cells([&verdict.target, &verdict.measured, verdict.met.map_or("", |met| if met { "met" } else { "**missed**" })])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_three_digits() {
        let texts = [0.0, 0.04567, 1.996, 99.96, 999.6, 12_345.0, 123_456.0, 1_234_567.0].map(number);
        assert_eq!(texts, ["0", "0.0457", "2.00", "100", "1,000", "12,300", "123,000", "1,230,000"]);
    }
}
