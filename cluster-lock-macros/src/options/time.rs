//! Reads a literal time, so that a mistake is a compile error and no call has to parse it.
//!
//! The runtime has the same rules for values that are known only then. It depends on this crate,
//! which can export nothing but macros, so the two cannot share them. The test holds them together.

use std::time::Duration;

const ABOVE_ZERO: Duration = Duration::from_nanos(1);
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// `text` is trimmed.
pub fn read(option: &str, text: &str) -> Result<Duration, String> {
    let time = match text.parse() {
        Ok(-1.0) if option == "timeout" => Duration::ZERO,
        Ok(-1.0) if option == "duration" => {
            return Err("for no limit, write `duration = \"forever\"`".into());
        }
        Ok(..0.0) => return Err(format!("`{option}` cannot be negative")),
        Ok(seconds @ 0.0..) => Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX),
        _ if text.eq_ignore_ascii_case("forever") => Duration::MAX,
        _ => sum_of_terms(text)?,
    };
    let (range, rule) = match option {
        "duration" => {
            (ABOVE_ZERO..=Duration::MAX, "longer than zero; for no limit, write \"forever\"")
        }
        "lease" => {
            (ABOVE_ZERO..=DAY, "above zero and at most a day; it is renewed while the body runs")
        }
        "cooldown" => (Duration::ZERO..=DAY, "at most a day"),
        "at_least" => (Duration::ZERO..=366 * DAY, "at most a year"),
        "once_per" => (Duration::from_millis(1)..=366 * DAY, "from 1 ms to a year"),
        "per" => (Duration::from_millis(1)..=3660 * DAY, "from 1 ms to ten years"),
        _ => return Ok(time),
    };
    if range.contains(&time) { Ok(time) } else { Err(format!("`{option}` must be {rule}")) }
}

/// Reads `1m 30s` a term at a time, since humantime alone misreads `1 30s` and panics on some sums.
fn sum_of_terms(mut text: &str) -> Result<Duration, &'static str> {
    const MALFORMED: &str = "this is not a time; write seconds (`30`) or add a unit \
                             (\"250ms\", \"30s\", \"5m\", \"2h\")";
    const TOO_LONG: &str = "this is too long to count; for no limit, write \"forever\"";
    const AMBIGUOUS: &str = "`M` could mean minutes or months; write it as in \"1m\" or \"1month\"";

    let has = |unit| text.split(|c: char| !c.is_alphabetic()).any(|written| written == unit);
    if has("M") && !["H", "h", "S", "s"].into_iter().any(has) {
        return Err(AMBIGUOUS);
    }
    let mut sum = Duration::ZERO;
    loop {
        let (number, tail) = text.split_at(text.find(char::is_alphabetic).ok_or(MALFORMED)?);
        let unit = tail.split(|c: char| !c.is_alphabetic()).next().unwrap_or_default();
        let term = humantime::parse_duration(&[number, unit].concat().to_ascii_lowercase());
        sum = match term {
            Ok(term) if number.split_whitespace().count() == 1 => {
                sum.checked_add(term).ok_or(TOO_LONG)?
            }
            _ => return Err(MALFORMED),
        };
        text = &tail[unit.len()..];
        if text.is_empty() {
            return Ok(sum);
        }
    }
}

#[cfg(test)]
mod tests {
    use cluster_lock::{__private, Client, Error};

    /// Each way to write a time or a mistake, and both sides of every bound.
    const TEXTS: &str = "30|0.5|1e3|1m 30s|2 minutes|forever|inf|1e99||soon|nan|1,5|-5s|-2|-1|-0|\
                         0|0s|1ns|999999ns|1ms|1d|1d 1ns|366d|366d 1ns|3660d|3660d 1ns|\
                         1M|1 M|1h 5M|1M 30S|1M 2days|1MIN|1Month|FOREVER|2H30m|1 30s|1m0|1m 30|5µs|s|\
                         18446744073709551615s 1000000000ns";

    #[tokio::test(start_paused = true)]
    async fn a_literal_is_read_as_the_runtime_reads_it() {
        let client = Client::builder().url("memory://").build().unwrap();
        for option in ["timeout", "duration", "lease", "cooldown", "at_least", "once_per", "per"] {
            for text in TEXTS.split('|') {
                let case = format!("{option} = {text:?}");
                let (lock, body) = (client.lock(&case), async {});
                let outcome = match option {
                    "timeout" => lock.timeout(text).run(body).await,
                    "duration" => lock.duration(text).run(body).await,
                    "lease" => lock.lease(text).run(body).await,
                    "cooldown" => lock.cooldown(text).run(body).await,
                    "at_least" => lock.at_least(text).run(body).await,
                    "once_per" => lock.acquire_once(text).await.map(drop),
                    _ => client.rate_limit(&case, 1, text).run(body).await,
                };
                let expected = match outcome {
                    Err(Error::Config { .. }) => None,
                    // A `timeout` of -1 is no time in itself, and means zero.
                    _ => Some(__private::time(text).unwrap_or_default()),
                };
                assert_eq!(super::read(option, text).ok(), expected, "{case}");
            }
        }
    }
}
