//! Markdown tables, and the verdict on each target.

use std::fmt::Display;

/// Prints a row as soon as it is known, so that a long run shows its progress.
pub fn row(cells: &[&dyn Display]) {
    println!(
        "| {} |",
        cells
            .iter()
            .map(ToString::to_string)
            .collect::<Vec<_>>()
            .join(" | ")
    );
}

pub fn header(titles: &[&str]) {
    println!(
        "| {} |\n|{}",
        titles.join(" | "),
        "---|".repeat(titles.len())
    );
}

#[derive(Default)]
pub struct Targets(Vec<([String; 3], bool)>);

impl Targets {
    pub fn add(&mut self, work: &str, measured: impl Display, target: impl Display, met: bool) {
        self.0
            .push(([work.into(), measured.to_string(), target.to_string()], met));
    }

    pub fn at_most(&mut self, work: &str, measured: f64, limit: f64, unit: &str) {
        self.add(
            work,
            format!("{}{unit}", figure(measured)),
            format!("at most {limit}{unit}"),
            measured <= limit,
        );
    }

    pub fn at_least(&mut self, work: &str, measured: f64, limit: f64, unit: &str) {
        self.add(
            work,
            format!("{}{unit}", figure(measured)),
            format!("at least {limit}{unit}"),
            measured >= limit,
        );
    }

    pub fn none(&mut self, work: &str, count: usize, what: &str) {
        self.add(work, format!("{count} {what}"), "none", count == 0);
    }

    pub fn are_met(&self) -> bool {
        self.0.iter().all(|(_, met)| *met)
    }

    pub fn print(&self) {
        header(&["Work", "Measured", "Target", "Verdict"]);
        for ([work, measured, target], met) in &self.0 {
            row(&[
                work,
                measured,
                target,
                &if *met { "met" } else { "**missed**" },
            ]);
        }
    }
}

/// A whole number as it is, and any other to about three digits.
pub fn figure(value: f64) -> String {
    let decimals = match value.abs() {
        size if size >= 100.0 || size.fract() == 0.0 => 0,
        10.0.. => 1,
        1.0.. => 2,
        _ => 3,
    };
    format!("{value:.decimals$}")
}

/// The median, and after it the least and the greatest if there are several values.
pub fn spread(values: impl IntoIterator<Item = f64>) -> String {
    let values = Vec::from_iter(values);
    let [least, middle, greatest] =
        [f64::EPSILON, 0.5, 1.0].map(|share| figure(quantile(values.clone(), share)));
    if values.len() == 1 {
        middle
    } else {
        format!("{middle} ({least} to {greatest})")
    }
}

/// The least value that this share of all values does not exceed.
pub fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[(values.len() as f64 * share).ceil() as usize - 1]
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    quantile(values, 0.5)
}
