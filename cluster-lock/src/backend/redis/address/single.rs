//! URLs that name one server.

use redis::{ConnectionAddr, ConnectionInfo, IntoConnectionInfo};

use crate::backend::target::{has_stray_option, is_host, option_name};

const MALFORMED: &str = "it is malformed; write redis://[user:password@]host[:port][/database]";
const MALFORMED_UNIX: &str = "it is malformed; write unix:///path[?user=…&pass=…&db=…]";

/// The server, and the options that have no effect. `rest` has no fragment.
pub fn tcp(rest: &str, is_tls: bool) -> Result<(ConnectionInfo, Vec<String>), &'static str> {
    // The redis crate reads `rediss` only if it has TLS itself.
    let info = format!("redis:{rest}").into_connection_info().map_err(|error| {
        if error.to_string().contains("wildcard") {
            "a wildcard address cannot be connected to; write the server's own, such as 127.0.0.1"
        } else {
            MALFORMED
        }
    })?;
    if !matches!(info.addr(), ConnectionAddr::Tcp(host, 1..) if is_host(host)) {
        return Err(MALFORMED);
    }
    // A shared `REDIS_URL` may have options for other clients. Only two are unsafe to ignore.
    let mut ignored = Vec::new();
    for option in options(rest) {
        match option.to_ascii_lowercase().split_once('=').unwrap_or(("", "?")) {
            (_, "") | ("protocol", _) => {}
            ("ssl" | "tls", value) => match (is_tls, matches!(value, "false" | "0" | "no" | "off"))
            {
                (false, false) => return Err("no option turns on TLS; write rediss://"),
                (true, true) => ignored.push(option_name(option)),
                _ => {}
            },
            ("db", number) if number.parse() == Ok(info.redis_settings().db()) => {}
            ("db", _) => {
                return Err("no option picks the database; write it as the path: /3 for ?db=3");
            }
            _ => ignored.push(option_name(option)),
        }
    }
    Ok((info, ignored))
}

/// Like [`tcp`].
pub fn unix(rest: &str) -> Result<(ConnectionInfo, Vec<String>), &'static str> {
    let path = rest.split_once('?').map_or(rest, |(path, _)| path);
    // Messages show the path, so `user:password@` must not pass for a part of it.
    let shown = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
    let has_login = shown.rsplit_once('@').is_some_and(|(before, _)| before.contains(':'));
    if has_login || has_stray_option(path) {
        return Err(MALFORMED_UNIX);
    }
    let info = format!("unix:{rest}").into_connection_info().or(Err(MALFORMED_UNIX))?;
    let is_known = |option: &str| {
        matches!(option.split_once('='), Some(("user" | "pass" | "db" | "protocol", _)))
    };
    Ok((info, options(rest).filter(|option| !is_known(option)).map(option_name).collect()))
}

fn options(rest: &str) -> impl Iterator<Item = &str> {
    let query = rest.split_once('?').map_or("", |(_, query)| query);
    query.split('&').filter(|option| !option.is_empty())
}
