//! The ways to write a time.

use std::time::Duration;

use crate::Error;

const LONGEST_LEASE: Duration = Duration::from_secs(24 * 60 * 60);

/// A length of time: a number of seconds, a string or a [`Duration`].
///
/// A time that makes no sense makes the call fail with [`Error::Config`]. The trait is sealed.
///
/// ```
/// # let client = cluster_lock::Client::builder().url("memory://").build()?;
/// let lock = client
///     .lock("report")
///     .timeout(0.5)
///     .lease("10s")
///     .at_least(std::time::Duration::from_secs(60))
///     .duration("forever");
/// # Ok::<(), cluster_lock::Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a time",
    label = "write seconds (`120`, `0.5`), a string (`\"250ms\"`) or a `Duration`"
)]
pub trait Time: ReadTime {}

#[diagnostic::do_not_recommend]
impl<T: ReadTime + ?Sized> Time for T {}

/// Other crates cannot name it, so they cannot implement [`Time`].
pub trait ReadTime {
    fn read(&self) -> Result<Duration, NotATime>;
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum NotATime {
    /// Spring's way to say "do not wait".
    #[error("a time cannot be negative")]
    MinusOne,
    #[error("a time cannot be negative")]
    Negative,
    #[error("it is not a number")]
    NotANumber,
    #[error("it is not a time; write seconds (30) or add a unit (250ms, 30s, 5m, 2h)")]
    Malformed,
    #[error("`M` could mean minutes or months; write it as in `1m` or `1month`")]
    MinutesOrMonths,
    #[error("it is too long to count; for no limit, write `forever`")]
    TooLong,
}

impl ReadTime for Duration {
    fn read(&self) -> Result<Duration, NotATime> {
        Ok(*self)
    }
}

impl ReadTime for f64 {
    fn read(&self) -> Result<Duration, NotATime> {
        match *self {
            -1.0 => Err(NotATime::MinusOne),
            ..0.0 => Err(NotATime::Negative),
            0.0.. => Ok(Duration::try_from_secs_f64(*self).unwrap_or(Duration::MAX)),
            _ => Err(NotATime::NotANumber),
        }
    }
}

macro_rules! seconds {
    ($($number:ty)*) => {$(
        impl ReadTime for $number {
            fn read(&self) -> Result<Duration, NotATime> {
                (*self as f64).read()
            }
        }
    )*};
}
seconds!(f32 i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize);

impl ReadTime for str {
    fn read(&self) -> Result<Duration, NotATime> {
        let text = self.trim();
        if text.eq_ignore_ascii_case("forever") {
            return Ok(Duration::MAX);
        }
        match text.parse::<f64>() {
            Ok(seconds) => seconds.read(),
            Err(_) if is_ambiguous(text) => Err(NotATime::MinutesOrMonths),
            Err(_) => sum_of_terms(text),
        }
    }
}

/// Reads `1m 30s` a term at a time, in any letter case. Given the whole text, humantime would take
/// `1 30s` for 130 s, and would panic on a sum just past [`Duration::MAX`].
fn sum_of_terms(mut text: &str) -> Result<Duration, NotATime> {
    let mut sum = Duration::ZERO;
    loop {
        let unit = text.trim_start_matches(|c: char| !c.is_alphabetic());
        let rest = unit.trim_start_matches(char::is_alphabetic);
        let [number, term] = [unit, rest].map(|tail| &text[..text.len() - tail.len()]);
        let time = humantime::parse_duration(&term.to_ascii_lowercase()).ok();
        let time = time.filter(|_| number.split_whitespace().count() == 1 && number != term);
        sum = sum.checked_add(time.ok_or(NotATime::Malformed)?).ok_or(NotATime::TooLong)?;
        if rest.is_empty() {
            return Ok(sum);
        }
        text = rest;
    }
}

/// `M` is months to some and minutes to others, unless hours or seconds stand beside it: `1H 30M`.
fn is_ambiguous(text: &str) -> bool {
    let units = || text.split(|c: char| !c.is_alphabetic());
    units().any(|unit| unit == "M") && !units().any(|unit| matches!(unit, "H" | "h" | "S" | "s"))
}

impl ReadTime for String {
    fn read(&self) -> Result<Duration, NotATime> {
        self.as_str().read()
    }
}

impl<T: ReadTime + ?Sized> ReadTime for &T {
    fn read(&self) -> Result<Duration, NotATime> {
        T::read(self)
    }
}

/// A time that an attribute has read already, to let go of what it was borrowed from.
impl ReadTime for Result<Duration, NotATime> {
    fn read(&self) -> Self {
        *self
    }
}

/// Any time from zero up. "Forever" is [`Duration::MAX`].
pub(crate) fn span(setting: &'static str, time: impl Time) -> Result<Duration, Error> {
    time.read().map_err(|problem| Error::config(setting, problem))
}

pub(crate) fn positive(setting: &'static str, time: impl Time) -> Result<Duration, Error> {
    match span(setting, time)? {
        Duration::ZERO => Err(Error::config(setting, "it must be longer than zero")),
        span => Ok(span),
    }
}

pub(crate) fn timeout(time: impl Time) -> Result<Duration, Error> {
    time.read().or_else(|problem| match problem {
        NotATime::MinusOne => Ok(Duration::ZERO),
        problem => Err(Error::config("timeout", problem)),
    })
}

pub(crate) fn lease(setting: &'static str, time: impl Time) -> Result<Duration, Error> {
    match positive(setting, time)? {
        lease if lease <= LONGEST_LEASE => Ok(lease),
        _ => Err(Error::config(
            setting,
            "a lease is at most a day; it is renewed while the body runs",
        )),
    }
}

pub(crate) fn cooldown(setting: &'static str, time: impl Time) -> Result<Duration, Error> {
    match span(setting, time)? {
        cooldown if cooldown <= LONGEST_LEASE => Ok(cooldown),
        _ => Err(Error::config(setting, "a cooldown is at most a day")),
    }
}
