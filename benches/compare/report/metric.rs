//! How each metric is named, written and compared.

use crate::protocol::Metric;

/// Units, from the smallest, each with its size.
type Units = &'static [(f64, &'static str)];

const COUNTS: Units = &[(1.0, ""), (1e3, "k"), (1e6, "M")];
const TIMES: Units = &[(1e-9, " ns"), (1e-6, " µs"), (1e-3, " ms"), (1.0, " s")];
const SIZES: Units = &[(1.0, " B"), (1e3, " kB"), (1e6, " MB")];

impl Metric {
    pub fn label(self) -> &'static str {
        match self {
            Self::Rate => "calls a second",
            Self::Wait => "p99 wait",
            Self::Fairness => "Jain's index",
            Self::TimeEach => "time each",
            Self::BytesEach => "bytes each",
            Self::MostBytesEach => "most bytes each",
            Self::Heap => "heap",
            Self::Cpu => "CPU time a second",
            Self::Sent => "sent",
            Self::RedisKeys => "keys in Redis",
            Self::RedisBytes => "bytes in Redis",
            Self::LongestScript => "longest script",
            Self::RedisCpu => "Redis's CPU time a second",
            Self::PeakMemory => "peak resident memory",
            Self::Drain => "time to drain",
            Self::Succession => "time to the next leader, after the cooldown",
            Self::LastAnswer => "time to the last answer",
            Self::Lost => "locks lost",
            Self::Paused => "bodies paused",
            Self::Refused => "calls refused",
            Self::RequestsPerKey => "requests a second for each key",
            Self::RateBefore => "calls a second, before",
            Self::RateAfter => "calls a second, after",
            Self::Sweep => "time waited for the sweep",
            Self::TicketRows => "rows in `tickets`",
            Self::QuotaRows => "rows in `quotas`",
            Self::FenceRows => "rows in `fence`",
            Self::MarkerRows => "rows in `marker`",
        }
    }

    pub fn more_is_better(self) -> bool {
        matches!(self, Self::Rate | Self::RateBefore | Self::RateAfter | Self::Fairness)
    }

    pub fn is_better(self, value: f64, other: f64) -> bool {
        if self.more_is_better() { value > other } else { value < other }
    }

    pub fn format(self, value: f64) -> String {
        let units = match self {
            Self::Fairness => return format!("{value:.3}"),
            Self::Rate | Self::RedisKeys | Self::Lost | Self::Paused | Self::Refused => COUNTS,
            Self::RequestsPerKey | Self::RateBefore | Self::RateAfter => COUNTS,
            Self::TicketRows | Self::QuotaRows | Self::FenceRows | Self::MarkerRows => COUNTS,
            Self::Wait | Self::Sweep | Self::TimeEach | Self::Cpu | Self::LongestScript => TIMES,
            Self::RedisCpu | Self::Drain | Self::Succession | Self::LastAnswer => TIMES,
            Self::BytesEach | Self::MostBytesEach | Self::Heap | Self::PeakMemory => SIZES,
            Self::Sent | Self::RedisBytes => SIZES,
        };
        // Rounded first, so that 999,700 is 1M.
        let value = three_digits(value);
        let fitting = units.iter().rfind(|&&(size, _)| value >= size);
        let (size, unit) = fitting.unwrap_or(&units[0]);
        format!("{}{unit}", three_digits(value / size))
    }

    pub fn format_ratio(self, ratio: f64) -> String {
        if !self.more_is_better() && ratio < 0.5 {
            format!("1/{}", three_digits(ratio.recip()))
        } else {
            format!("{}×", three_digits(ratio))
        }
    }
}

fn three_digits(value: f64) -> f64 {
    format!("{value:.2e}").parse().expect("a number")
}
