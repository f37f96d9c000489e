//! Reading environment variables.

use std::env::{self, VarError};
use std::time::Duration;

use crate::{Error, config};

/// The text of a variable, unless it is unset.
pub(super) fn variable(name: &'static str) -> Option<Result<String, Error>> {
    match env::var(name) {
        Ok(text) => Some(Ok(text)),
        Err(VarError::NotPresent) => None,
        Err(VarError::NotUnicode(_)) => Some(Err(Error::config(name, "it is not valid UTF-8"))),
    }
}

/// Parses a variable, unless it is unset or blank.
pub(crate) fn setting<T>(
    name: &'static str,
    parse: impl FnOnce(&'static str, &str) -> Result<T, Error>,
) -> Option<Result<T, Error>> {
    match variable(name)? {
        Ok(text) if text.trim().is_empty() => None,
        text => Some(text.and_then(|text| parse(name, unquoted(name, &text)?))),
    }
}

/// `None` is `auto`.
pub(super) fn replicas(setting: &'static str, text: &str) -> Result<Option<u32>, Error> {
    match text.trim() {
        text if text.eq_ignore_ascii_case("auto") => Ok(None),
        text => text
            .parse()
            .map(Some)
            .map_err(|_| Error::config(setting, "write `auto` or a whole number, such as 1")),
    }
}

pub(super) fn switch(setting: &'static str, text: &str) -> Result<bool, Error> {
    match &*text.trim().to_ascii_lowercase() {
        "on" | "true" | "yes" | "1" => Ok(true),
        "off" | "false" | "no" | "0" => Ok(false),
        _ => Err(Error::config(setting, "write `on` or `off`")),
    }
}

/// A time, or a word for none.
pub(super) fn cooldown(setting: &'static str, text: &str) -> Result<Duration, Error> {
    let is_off =
        matches!(switch(setting, text), Ok(false)) || text.trim().eq_ignore_ascii_case("none");
    if is_off { Ok(Duration::ZERO) } else { config::cooldown(setting, text) }
}

/// `docker --env-file` keeps quotes, and a prefix with them would silently name other locks. They
/// are refused in every variable alike.
pub(super) fn unquoted<'a>(setting: &'static str, text: &'a str) -> Result<&'a str, Error> {
    if text.trim().starts_with(['"', '\'', '`', '“', '‘']) {
        return Err(Error::config(setting, "its value is in quotes; remove them"));
    }
    Ok(text)
}
