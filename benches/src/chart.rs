//! An SVG chart: a panel for each row, a bar for each contender.

use crate::{
    plan::{Class, Plan},
    results::RowResult,
    text::number,
};

const COLUMNS: usize = 2;
const PANEL_WIDTH: usize = 460;
const LABEL_WIDTH: usize = 195;
const LONGEST_BAR: f64 = 195.0;
const LINE: usize = 19;
const TOP: usize = 44;

pub fn draw(plan: &Plan, rows: &[RowResult]) -> String {
    let (mut panels, mut y) = (String::new(), TOP);
    for side_by_side in rows.chunks(COLUMNS) {
        for (column, row) in side_by_side.iter().enumerate() {
            panels += &format!("<g transform='translate({} {y})'>\n{}</g>\n", column * PANEL_WIDTH, panel(plan, row));
        }
        y += (side_by_side.iter().map(|row| row.entries.len()).max().unwrap_or(0) + 2) * LINE;
    }
    let width = COLUMNS * PANEL_WIDTH;
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {width} {y}' width='{width}' height='{y}' \
         font-family='Helvetica, Arial, sans-serif' font-size='12' fill='#1f2328'>\n\
         <rect width='{width}' height='{y}' fill='#fff'/>\n\
         <text x='12' y='26' font-size='15' font-weight='bold'>Locked calls a second on one Redis \
         (median and spread; each panel has its own scale)</text>\n{panels}</svg>\n"
    )
}

fn panel(plan: &Plan, row: &RowResult) -> String {
    let mut bars: Vec<_> = row
        .entries
        .iter()
        .filter_map(|entry| Some((&plan.contenders[&entry.contender], entry.spread(|sample| Some(sample.rate))?)))
        .collect();
    bars.sort_by(|a, b| b.1.median.total_cmp(&a.1.median));
    let scale = LONGEST_BAR / bars.iter().map(|(_, rate)| rate.most).fold(1.0, f64::max);
    let title = &plan.workloads[&row.workload].title;
    let mut svg = format!("<text x='12' y='14' font-size='13' font-weight='bold'>{title}</text>\n");
    for (index, (contender, rate)) in bars.iter().enumerate() {
        let (colour, weight) = match contender.class {
            Class::Ours => ("#d9531e", "bold"),
            Class::Library | Class::HandWritten => ("#8c9bab", "normal"),
            Class::Ceiling => ("#dde2e8", "normal"),
        };
        let [least, median, most] = [rate.least, rate.median, rate.most].map(|rate| rate * scale);
        svg += &format!(
            "<g transform='translate({LABEL_WIDTH} {})' font-weight='{weight}'>\
             <text x='-6' y='11' text-anchor='end'>{}</text>\
             <rect width='{median:.1}' height='14' fill='{colour}'/>\
             <path d='M{least:.1} 7H{most:.1}' stroke='#1f2328'/>\
             <text x='{:.1}' y='11'>{}</text></g>\n",
            (index + 1) * LINE + 4,
            contender.label,
            most + 5.0,
            number(rate.median),
        );
    }
    svg
}
