//! Rewrites the marked parts of `docs/benchmarks.md`, and its chart, from the saved results.

use std::{collections::BTreeSet, fs};

use anyhow::{Context, Result};

use crate::{
    chart, in_repository,
    plan::{Group, Plan},
    results::GroupResult,
    text,
};

/// The group that the chart shows.
const CHARTED: &str = "redis";

/// A group with no saved result keeps what the page says.
pub fn rewrite(plan: &Plan) -> Result<()> {
    let path = in_repository("docs/benchmarks.md");
    let (mut page, mut machines) = (fs::read_to_string(&path)?, BTreeSet::new());
    for group in &plan.groups {
        let Some(result) = GroupResult::load(&group.name)? else { continue };
        fill(&mut page, &group.name, &section(plan, group, &result))?;
        if group.name == CHARTED {
            fs::write(in_repository("docs/benchmarks.svg"), chart::draw(plan, &result.rows))?;
        }
        machines.insert(result.hardware);
    }
    if !machines.is_empty() {
        fill(&mut page, "hardware", &format!("Measured on {}.\n", Vec::from_iter(machines).join(" and on ")))?;
    }
    Ok(fs::write(path, page)?)
}

fn section(plan: &Plan, group: &Group, result: &GroupResult) -> String {
    if let Some(findings) = &result.findings {
        return text::findings(findings);
    }
    let figures: Vec<_> = result.rows.iter().map(|row| text::figures(plan, row)).collect();
    let verdicts = text::row_verdicts(plan, group, &result.rows);
    format!("{verdicts}\n<details><summary>All figures</summary>\n\n{}\n</details>\n", figures.join("\n"))
}

/// Replaces what stands between `<!-- name -->` and the next `<!-- end -->`.
fn fill(page: &mut String, name: &str, text: &str) -> Result<()> {
    let marker = format!("<!-- {name} -->\n");
    let start = page.find(&marker).with_context(|| format!("the page lacks {marker}"))? + marker.len();
    let length = page[start..].find("<!-- end -->").with_context(|| format!("nothing ends {marker}"))?;
    page.replace_range(start..start + length, &format!("\n{text}\n"));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_page_has_a_place_for_every_group() {
        let mut page = fs::read_to_string(in_repository("docs/benchmarks.md")).unwrap();
        let groups = Plan::read().unwrap().groups;
        groups.iter().for_each(|group| fill(&mut page, &group.name, "NEW FIGURES").unwrap());
        assert_eq!(page.matches("NEW FIGURES").count(), groups.len());
    }
}
