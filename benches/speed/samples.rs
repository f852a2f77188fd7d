//! Timings, their medians, and how they compare with a goal.

use std::time::Instant;

#[derive(Default)]
pub struct Samples {
    seconds: Vec<f64>,
}

impl Samples {
    pub fn time<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let began = Instant::now();
        let result = work();
        self.seconds.push(began.elapsed().as_secs_f64());
        result
    }

    /// Prints the median and the spread, and gives the median in seconds.
    pub fn report(mut self, what: &str) -> f64 {
        self.seconds.sort_by(f64::total_cmp);
        let count = self.seconds.len();
        let median = (self.seconds[(count - 1) / 2] + self.seconds[count / 2]) / 2.0;
        let [middle, least, most] = [median, self.seconds[0], self.seconds[count - 1]].map(readable);
        println!("  {what:<52} {middle:>9}   {least} to {most}, {count} runs");
        median
    }
}

pub enum Goal {
    AtMost(f64),
    AtLeast(f64),
}

pub fn judge(what: &str, value: f64, unit: &str, goal: Goal) {
    let (met, bound, limit) = match goal {
        Goal::AtMost(limit) => (value <= limit, "at most", limit),
        Goal::AtLeast(limit) => (value >= limit, "at least", limit),
    };
    let verdict = if met { "met" } else { "MISSED" };
    println!("  {what:<52} {:>9}   goal: {bound} {limit}{unit}, {verdict}", format!("{value:.2}{unit}"));
}

/// A figure that has no goal.
pub fn note(what: &str, value: f64, unit: &str) {
    println!("  {what:<52} {:>9}", format!("{value:.2}{unit}"));
}

fn readable(seconds: f64) -> String {
    if seconds < 1.0 { format!("{:.1} ms", seconds * 1000.0) } else { format!("{seconds:.2} s") }
}
