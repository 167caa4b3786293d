//! How many changes a set is delivering.

use std::time::Instant;

/// A change counts for less and less, by a factor of e in this many seconds.
const MEMORY: f64 = 10.0;

pub struct Meter {
    count: i64,
    time: Instant,
    rate: f64,
}

impl Meter {
    pub fn new(count: i64) -> Self {
        Self { count, time: Instant::now(), rate: 0.0 }
    }

    /// In changes a second, given how many there have been in all.
    pub fn read(&mut self, count: i64) -> f64 {
        let kept = (-self.time.elapsed().as_secs_f64() / MEMORY).exp();
        *self = Self {
            rate: self.rate * kept + (count - self.count) as f64 / MEMORY,
            ..Self::new(count)
        };
        self.rate
    }
}
