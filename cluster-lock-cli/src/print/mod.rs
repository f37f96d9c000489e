//! Output. Keys, names and hosts are other people's text, so none reaches a terminal unescaped.

#[cfg(unix)]
mod background;
pub mod json;
mod table;

use std::fmt::Display;
use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use cluster_lock::{Holder, Holding, Mode};

#[cfg(unix)]
pub use background::BackgroundNotes;
pub use table::Table;

/// Writes to standard output. `false` means that its reader has had enough, as `head` does.
pub fn out(text: &str) -> io::Result<bool> {
    let mut stdout = io::stdout();
    match stdout.write_all(text.as_bytes()).and(stdout.flush()) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(io::Error::other(format!("cannot write the output: {error}"))),
    }
}

/// Writes one line to standard error, if there is one.
pub fn note(message: impl Display) {
    let line = format!("cluster-lock: {}\n", sentence(&message.to_string()));
    io::stderr().write_all(line.as_bytes()).ok();
}

/// Escapes what is not printable, and backslashes, so that two texts never look the same.
pub fn escape(text: &str) -> String {
    let escaped = text.escape_debug().to_string();
    escaped.replace("\\'", "'").replace("\\\"", "\"")
}

/// Like [`escape`], for a message that may quote escaped text already.
pub fn sentence(text: &str) -> String {
    text.split('\\').map(escape).collect::<Vec<_>>().join("\\")
}

/// The line for a free key. One that looks like a pattern also gets a note, since a quiet "not
/// held" would pass for an answer about the keys that it matches.
pub fn not_held(key: &str) -> String {
    if key.contains(['*', '?']) {
        note(format_args!("{key:?} is read as one key; only `list` takes a pattern"));
    }
    format!("{key:?} is not held\n")
}

pub fn mode(mode: &Mode) -> String {
    match mode {
        Mode::Permits { name } if !name.is_empty() => format!("permit of {name}"),
        Mode::Permits { .. } => "permit".to_owned(),
        Mode::Shared => "shared".to_owned(),
        _ => "plain".to_owned(),
    }
}

pub fn who(holding: &Holding) -> String {
    let holder = holding.holder.as_ref();
    holder.map_or("another library".to_owned(), Holder::to_string)
}

/// The cells under HOST, PID, NAME and AGE.
pub fn holder_cells(holder: Option<&Holder>) -> [String; 4] {
    let Some(holder) = holder else {
        return ["", "", "(another library)", ""].map(str::to_owned);
    };
    [
        holder.host.clone(),
        holder.pid.to_string(),
        holder.name.clone(),
        span(holder.since.elapsed().unwrap_or_default()),
    ]
}

/// The cell under EXPIRES.
pub fn expiry_cell(holding: &Holding) -> String {
    match holding.expires_in.map(span) {
        Some(left) if holding.done => format!("{left} (done)"),
        Some(left) if holding.finished => format!("{left} (finished)"),
        left => left.unwrap_or_default(),
    }
}

/// A length of time as one word, such as `2m5s`.
pub fn span(span: Duration) -> String {
    let rounded = match span.as_secs() {
        0 => Duration::from_millis(span.subsec_millis().into()),
        seconds => Duration::from_secs(seconds),
    };
    let words = humantime::format_duration(rounded).to_string();
    words.split(' ').take(2).collect()
}

pub fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(time.max(SystemTime::UNIX_EPOCH)).to_string()
}
