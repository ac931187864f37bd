//! Whether a row meets its targets.

use serde::{Deserialize, Serialize};

use crate::{
    plan::{Class, Plan},
    results::{Entry, RowResult},
    text,
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Target {
    says: String,
    /// The contender that it is about, if not the row's first.
    subject: Option<String>,
    metric: Metric,
    /// The bound is a ratio to the best of these classes, or to the `rival`. With neither, it is absolute.
    #[serde(default)]
    against: Vec<Class>,
    rival: Option<String>,
    /// The least rate, or the most of anything else. With none, the ratio is only reported.
    bound: Option<f64>,
    /// Another target, which will do in place of this one.
    or: Option<String>,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Metric {
    Rate,
    P99,
    Commands,
}

#[derive(Deserialize, Serialize)]
pub struct Verdict {
    pub target: String,
    pub measured: String,
    /// Nothing, where there is no bound.
    pub met: Option<bool>,
}

impl Target {
    /// Nothing, if a contender that it needs did not run.
    pub fn judge(&self, plan: &Plan, row: &RowResult) -> Option<Verdict> {
        let subject = match &self.subject {
            Some(name) => row.entries.iter().find(|entry| entry.contender == *name)?,
            None => row.entries.first().filter(|entry| plan.contenders[&entry.contender].class == Class::Ours)?,
        };
        let Some(mut value) = self.median(subject) else {
            return Some(Verdict { target: self.says.clone(), measured: "failed".into(), met: Some(false) });
        };
        let mut measured = text::number(value);
        if !self.against.is_empty() || self.rival.is_some() {
            let (best, label) = self.best_rival(plan, row)?;
            value /= best;
            measured = format!("{}x {label}", text::number(value));
        }
        let met = self.bound.map(|bound| if self.metric == Metric::Rate { value >= bound } else { value <= bound });
        let verdict = Verdict { target: self.says.clone(), measured, met };
        Some(match self.or.as_ref().and_then(|name| plan.targets[name].judge(plan, row)) {
            Some(other) => Verdict {
                target: format!("{}, or {}", verdict.target, other.target),
                measured: format!("{}; {}", verdict.measured, other.measured),
                met: verdict.met.max(other.met),
            },
            None => verdict,
        })
    }

    fn best_rival<'a>(&self, plan: &'a Plan, row: &RowResult) -> Option<(f64, &'a str)> {
        let rivals = row.entries.iter().filter_map(|entry| {
            let contender = &plan.contenders[&entry.contender];
            let counts = self.against.contains(&contender.class) || self.rival.as_ref() == Some(&entry.contender);
            Some((self.median(entry).filter(|_| counts)?, contender.label.as_str()))
        });
        let order = |a: &(f64, _), b: &(f64, _)| a.0.total_cmp(&b.0);
        if self.metric == Metric::Rate { rivals.max_by(order) } else { rivals.min_by(order) }
    }

    fn median(&self, entry: &Entry) -> Option<f64> {
        let spread = entry.spread(|sample| match self.metric {
            Metric::Rate => Some(sample.rate),
            Metric::P99 => Some(sample.p99),
            Metric::Commands => sample.commands,
        });
        Some(spread?.median)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::Sample;

    fn row(figures: &[(&str, f64, f64)]) -> RowResult {
        let entry = |&(contender, rate, p99): &(&str, f64, f64)| Entry {
            contender: contender.into(),
            samples: [0.1, 1.0, 1.2].map(|noise| Sample { rate: rate * noise, p99, ..Sample::default() }).into(),
            failure: None,
        };
        RowResult { workload: "hot".into(), entries: figures.iter().map(entry).collect() }
    }

    fn judge(target: &str, row: &RowResult) -> Option<(String, Option<bool>)> {
        let plan = Plan::read().unwrap();
        plan.targets[target].judge(&plan, row).map(|verdict| (verdict.measured, verdict.met))
    }

    #[test]
    fn a_target_is_held_against_the_best_rival_of_its_classes() {
        let row =
            row(&[("attribute", 90.0, 2.0), ("rslock", 30.0, 50.0), ("rueidislock", 10.0, 5.0), ("set-nx", 60.0, 9.0)]);
        assert_eq!(judge("twice-library", &row), Some(("3x rslock".into(), Some(true))));
        assert_eq!(judge("twice-best", &row).unwrap().1, Some(false));
        assert_eq!(judge("half-p99", &row), Some(("0.400x rueidislock".into(), Some(true))));
        assert_eq!(judge("tenth-p99", &row).unwrap().1, Some(false));
        assert_eq!(judge("ceiling", &row), None);
    }

    #[test]
    fn either_of_two_targets_will_do() {
        let met = |ceiling| {
            let row = row(&[("run", 90.0, 0.0), ("redisson", 60.0, 0.0), ("no-lock", ceiling, 0.0)]);
            judge("twice-or-ceiling", &row).unwrap().1
        };
        assert_eq!((met(100.0), met(200.0)), (Some(true), Some(false)));
    }

    #[test]
    fn a_contender_that_lost_updates_meets_nothing() {
        let mut row = row(&[("attribute", 90.0, 0.0), ("rslock", 1.0, 0.0)]);
        row.entries[0].failure = Some("lost 1 of 9 updates".into());
        assert_eq!(judge("twice-library", &row), Some(("failed".into(), Some(false))));
    }
}
