//! Where an ensemble is, and what its errors mean.

use std::fmt;

use percent_encoding::percent_decode_str;
use zookeeper_client::Error;

use crate::backend::hosts::{Host, Hosts};
use crate::backend::target::has_stray_option;
use crate::backend::{Fault, FaultKind};

const FORM: &str = "write zookeeper://[user:password@]host[:port][,host[:port]…][/chroot]";

#[derive(Clone)]
pub(crate) struct Address {
    /// The setting that it came from, for error messages.
    pub(super) setting: &'static str,
    /// At least one, each as `host:port`.
    pub(super) servers: Vec<String>,
    /// Empty, or a path without a final slash.
    pub(super) chroot: String,
    /// `user:password`, for the digest scheme.
    pub(super) credentials: Option<Vec<u8>>,
}

impl Address {
    /// `rest` is what follows the scheme's colon.
    pub fn parse(setting: &'static str, rest: &str) -> Result<Self, String> {
        let malformed = |problem| format!("{problem}; {FORM}");
        let rest = rest.strip_prefix("//").ok_or_else(|| malformed("it is malformed"))?;
        // Splitting at the last @ keeps every part of a password out of the host and the chroot.
        let (credentials, rest) = match rest.rsplit_once('@') {
            None => (None, rest),
            // In `a,ann:secret@b` the first host would pass for a part of the login.
            Some((login, _)) if login.split_once(',').is_some_and(|(_, it)| it.contains(':')) => {
                return Err(malformed(
                    "the login comes once, before the first host, with any comma in it as %2C",
                ));
            }
            Some((login, rest)) if login.contains(':') && !login.contains('/') => {
                (Some(percent_decode_str(login).collect()), rest)
            }
            Some(_) => {
                return Err(malformed(
                    "before the @ it needs a user and a password, with any / percent-encoded",
                ));
            }
        };
        let (servers, chroot) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        if rest.contains(['?', '#']) || has_stray_option(chroot) {
            return Err(malformed("it takes no options"));
        }
        let servers =
            Hosts::parse(servers, 2181).map(|it| it.0.iter().map(Host::to_string).collect());
        // In `a/app,b/app` the second host would pass for a part of the chroot. Escapes are refused
        // too, since other ZooKeeper clients would not decode them.
        if chroot.contains(|c: char| c.is_whitespace() || ",;%".contains(c)) {
            return Err(malformed(
                "the chroot comes once, after the last host, and has no comma, semicolon, space or %",
            ));
        }
        let chroot = chroot.trim_end_matches('/');
        if !chroot.split('/').skip(1).all(is_node_name) {
            return Err(malformed("its chroot is not a ZooKeeper path"));
        }
        Ok(Self {
            setting,
            servers: servers.ok_or_else(|| malformed("a host or a port is not valid"))?,
            chroot: chroot.to_owned(),
            credentials,
        })
    }

    /// What `error` means for the request that met it.
    pub(super) fn fault(&self, error: &Error) -> Fault {
        let problem = match error {
            Error::AuthFailed => "rejects this client; check the user name and password",
            Error::NoAuth | Error::InvalidAcl => {
                "denies access; check the user name and password, and that they may create, read \
                 and delete under the chroot and the prefix"
            }
            Error::NoChildrenForEphemerals => "has an ephemeral node at the chroot or the prefix",
            Error::Unimplemented => "is too old; it must be 3.5 or later",
            // zookeeper-client ends the requests of a closed connection with this error.
            Error::UnexpectedError(_) => {
                return Fault::unknown(format_args!("{self}: the connection was lost"));
            }
            _ => return Fault::unknown(format_args!("{self}: {error}")),
        };
        let setting = self.setting;
        Fault::new(FaultKind::Rejected { setting }, format_args!("{self} {problem}"))
    }
}

fn is_node_name(name: &str) -> bool {
    let forbidden = |c: char| c.is_control() || matches!(c, '\u{e000}'..='\u{f8ff}' | '\u{fff0}'..);
    !matches!(name, "" | "." | "..") && !name.contains(forbidden)
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ZooKeeper at {}{}", self.servers.join(","), self.chroot)
    }
}
