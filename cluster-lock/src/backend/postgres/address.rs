//! Where a database is, and how to log in: libpq's URLs.

use std::sync::Arc;
use std::{fmt, fs};

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;

use crate::backend::Provider;
use crate::backend::hosts::Hosts;
use crate::backend::target::{has_stray_option, option_name};
use crate::backend::tls::{self, Tls, Verify};

const FORM: &str = "write postgres://[user[:password]@]host[:port][,host…][/database][?sslmode=…]";
const PORT: u16 = 5432;

#[derive(Clone)]
pub(crate) struct Address {
    /// The setting that it came from, for error messages.
    pub(super) setting: &'static str,
    pub(super) place: Place,
    pub(super) login: Config,
    /// Overrides the user name and password in `login`.
    pub provider: Option<Arc<Provider>>,
    encryption: Encryption,
    /// How to use TLS, if at all, and whether a server without it is refused.
    pub(super) tls: Option<(Tls, bool)>,
    pub restart_pause: bool,
    /// The parts of the URL that have no effect.
    pub ignored: Vec<String>,
}

#[derive(Clone)]
pub(super) enum Place {
    Tcp(Hosts),
    /// The path of a socket.
    Unix(String),
}

#[derive(Clone, Default)]
struct Encryption {
    mode: Option<SslMode>,
    trusts_system: bool,
    settings: tls::Settings,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum SslMode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

impl Address {
    /// `rest` is what follows the scheme's colon.
    pub fn parse(setting: &'static str, rest: &str) -> Result<Self, String> {
        let malformed = |problem| format!("{problem}; {FORM}");
        let rest = rest.strip_prefix("//").ok_or_else(|| malformed("it is malformed"))?;
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));
        let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        // Messages show the hosts and the database, so no part of a password may pass for them.
        let unescaped = "in a password, write / as %2F and ? as %3F";
        if database.contains(['@', '/', '#']) || has_stray_option(database) {
            return Err(malformed(unescaped));
        }

        let (mut parts, mut hosts) = (Parts::default(), hosts);
        // The port after a socket's folder is no part of its name.
        if let (Some("%2F" | "%2f"), Some((folder, port))) = (hosts.get(..3), hosts.split_once(':'))
        {
            parts.set("port", port)?;
            hosts = folder;
        }
        let database = ("dbname", database);
        for (name, value) in [("user", user), ("password", password), ("host", hosts), database] {
            parts.set(name, value)?;
        }
        let mut ignored = Vec::new();
        for option in query.split('&').filter(|option| !option.is_empty()) {
            let (name, value) = option.split_once('=').unwrap_or((option, ""));
            let name = name.trim().to_ascii_lowercase();
            let hides_option = value.split_once(['?', ';']).is_some_and(|(_, it)| it.contains('='));
            if hides_option && name != "password" {
                return Err(malformed("its options must be joined with &"));
            }
            if !parts.set(&name, value)? {
                if option.contains('@') {
                    return Err(malformed(unescaped));
                }
                ignored.push(option_name(option));
            }
        }

        let Parts { hosts, first_port, port, mut login, mut encryption, certificate, key } = parts;
        let default_port = port.or(first_port).unwrap_or(PORT);
        let place = if hosts.starts_with('/') {
            Place::Unix(format!("{}/.s.PGSQL.{default_port}", hosts.trim_end_matches('/')))
        } else {
            let hosts = Hosts::parse(&hosts, default_port);
            let mut hosts =
                hosts.ok_or_else(|| malformed("a host or a port is missing or not valid"))?;
            hosts.0.iter_mut().for_each(|host| host.port = port.unwrap_or(host.port));
            Place::Tcp(hosts)
        };
        if certificate.is_some() != key.is_some() {
            return Err("`sslcert` and `sslkey` go together".to_owned());
        }
        encryption.settings.identity = certificate.zip(key);
        if let Some((setting, problem)) = encryption.settings.problem() {
            let option = if setting == "tls_ca" { "sslrootcert" } else { "sslcert" };
            return Err(format!("the file of `{option}` is of no use: {problem}"));
        }
        if login.get_application_name().is_none() {
            login.application_name("cluster-lock");
        }
        let (tls, provider, restart_pause) = (encryption.tls(), None, true);
        Ok(Self { setting, place, login, provider, encryption, tls, restart_pause, ignored })
    }

    /// The builder's settings go before the URL's.
    pub fn set_tls(&mut self, settings: &tls::Settings) -> Result<(), &'static str> {
        let Encryption { mode, settings: own, .. } = &mut self.encryption;
        if *mode == Some(SslMode::Disable) || matches!(self.place, Place::Unix(_)) {
            return Err("it needs a URL with a host name, and without sslmode=disable");
        }
        let tls::Settings { ca, identity, server_name } = settings.clone();
        let (ca, identity) = (ca.or(own.ca.take()), identity.or(own.identity.take()));
        *own = tls::Settings { ca, identity, server_name };
        mode.get_or_insert(SslMode::VerifyFull);
        self.tls = self.encryption.tls();
        Ok(())
    }
}

impl Encryption {
    fn tls(&self) -> Option<(Tls, bool)> {
        let has_authority = self.settings.ca.is_some() || self.trusts_system;
        let default = if has_authority { SslMode::VerifyFull } else { SslMode::Prefer };
        let mode = self.mode.unwrap_or(default);
        let verify = match mode {
            SslMode::Disable => return None,
            SslMode::VerifyFull => Verify::Name,
            _ if self.settings.ca.is_some() => Verify::Authority,
            // The system's authorities sign for anybody, so only the name proves something.
            _ if mode == SslMode::VerifyCa || self.trusts_system => Verify::Name,
            _ => Verify::Nothing,
        };
        let cure = "name its authority with `sslrootcert` or `tls_ca`";
        Some((Tls::verifying(verify, cure).with(self.settings.clone()), mode >= SslMode::Require))
    }
}

/// What a URL has said so far.
#[derive(Default)]
struct Parts {
    hosts: String,
    /// The port of the hosts that the `host` option has replaced.
    first_port: Option<u16>,
    port: Option<u16>,
    login: Config,
    encryption: Encryption,
    certificate: Option<Vec<u8>>,
    key: Option<Vec<u8>>,
}

impl Parts {
    /// Gives `false` for an option that is safe to ignore. No message repeats a value.
    fn set(&mut self, name: &str, value: &str) -> Result<bool, String> {
        let bytes: Vec<u8> = percent_decode_str(value).collect();
        if bytes.contains(&0) {
            return Err("it holds a NUL".to_owned());
        }
        let text = String::from_utf8_lossy(&bytes).into_owned();
        let file = || fs::read(&text).map_err(|error| format!("`{name}` cannot be read: {error}"));
        match (name, &*text.trim().to_ascii_lowercase().replace('_', "-")) {
            ("user" | "password" | "host" | "dbname", _) if text.is_empty() => {}
            ("user", _) => _ = self.login.user(text),
            ("password", _) => _ = self.login.password(bytes),
            ("dbname", _) => _ = self.login.dbname(text),
            ("application_name", _) => _ = self.login.application_name(text),
            ("options", _) => _ = self.login.options(text),
            ("host", _) => {
                let replaced = Hosts::parse(&std::mem::replace(&mut self.hosts, text), PORT);
                self.first_port = replaced.map(|hosts| hosts.0[0].port);
            }
            ("port", port) => self.port = Some(port.parse().or(Err("`port` is not one number"))?),
            ("sslmode", mode) => self.encryption.mode = Some(SslMode::parse(mode)?),
            ("sslrootcert", "system") => self.encryption.trusts_system = true,
            ("sslrootcert", _) => self.encryption.settings.ca = Some(file()?),
            ("sslcert", _) => self.certificate = Some(file()?),
            ("sslkey", _) => self.key = Some(file()?),
            ("target_session_attrs", "any" | "read-write" | "primary") => {}
            ("channel_binding" | "gssencmode", "disable" | "prefer") => {}
            // Ignoring these would give less protection than was asked for, or another server.
            ("channel_binding" | "gssencmode" | "hostaddr" | "service" | "tls", _) => {
                return Err(unsupported(name));
            }
            _ if name.starts_with("ssl") || name.starts_with("require") => {
                return Err(unsupported(name));
            }
            _ => return Ok(false),
        }
        Ok(true)
    }
}

fn unsupported(name: &str) -> String {
    let option = option_name(&format!("{name}=value"));
    format!("{option} is not supported; remove it, and write sslmode=verify-full for a safe link")
}

impl SslMode {
    fn parse(text: &str) -> Result<Self, &'static str> {
        Ok(match text {
            "disable" => Self::Disable,
            "allow" | "prefer" => Self::Prefer,
            "require" => Self::Require,
            "verify-ca" => Self::VerifyCa,
            "verify-full" => Self::VerifyFull,
            _ => Err("`sslmode` is disable, allow, prefer, require, verify-ca or verify-full")?,
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.place {
            Place::Tcp(hosts) => write!(f, "PostgreSQL at {hosts}")?,
            Place::Unix(path) => write!(f, "PostgreSQL at {}", path.escape_debug())?,
        }
        self.login.get_dbname().map_or(Ok(()), |name| write!(f, "/{}", name.escape_debug()))
    }
}
