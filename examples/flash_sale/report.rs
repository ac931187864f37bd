//! The figures of two sales, side by side.

use std::time::Duration;

use crate::{
    seller::Visit,
    shop::{PHONE, STOCK},
};

pub struct Sale {
    /// From the shortest wait to the longest.
    visits: Vec<Visit>,
    elapsed: Duration,
    items_left: u32,
}

impl Sale {
    pub fn new(mut visits: Vec<Visit>, elapsed: Duration, items_left: u32) -> Self {
        visits.sort_unstable_by_key(|visit| visit.waited);
        Self { visits, elapsed, items_left }
    }

    /// The items, of all SKUs, that were sold and never existed.
    pub fn oversold(&self) -> u32 {
        STOCK.iter().enumerate().map(|(sku_id, stock)| self.sold(sku_id).saturating_sub(*stock)).sum()
    }

    /// The sales that the stock does not show.
    pub fn lost_updates(&self) -> u32 {
        (self.count(|visit| visit.sold) + self.items_left).abs_diff(STOCK.iter().sum())
    }

    fn sold(&self, sku_id: usize) -> u32 {
        self.count(|visit| visit.sold && visit.sku_id == sku_id)
    }

    fn count(&self, counts: impl Fn(&Visit) -> bool) -> u32 {
        self.visits.iter().map(|visit| u32::from(counts(visit))).sum()
    }

    fn wait(&self, percentile: usize) -> String {
        let waited = self.visits.get(self.visits.len() * percentile / 100).map_or(Duration::ZERO, |visit| visit.waited);
        format!("{:.2} ms", waited.as_secs_f64() * 1e3)
    }
}

pub fn print(unlocked: &Sale, locked: &Sale) {
    let line = |name: &str, left: &str, right: &str| println!("{name:<20}{left:>12}{right:>22}");
    let row = |name, figure: fn(&Sale) -> String| line(name, &figure(unlocked), &figure(locked));
    line("", "no lock", "#[distributed_lock]");
    row("phones in stock", |_| STOCK[PHONE].to_string());
    row("phones sold", |sale| sale.sold(PHONE).to_string());
    row("oversold, all SKUs", |sale| sale.oversold().to_string());
    row("lost updates", |sale| sale.lost_updates().to_string());
    row("gave up waiting", |sale| sale.count(|visit| visit.busy).to_string());
    row("calls/s", |sale| format!("{:.0}", sale.visits.len() as f64 / sale.elapsed.as_secs_f64()));
    row("p50 wait", |sale| sale.wait(50));
    row("p99 wait", |sale| sale.wait(99));
}
