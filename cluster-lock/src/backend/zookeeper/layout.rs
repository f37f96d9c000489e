//! The names and contents of nodes. This is a stored format: see docs/zookeeper.md.
//!
//! ```text
//! /CHROOT/PREFIX/lock:KEY/plain-TOKEN-0000000000
//! /CHROOT/PREFIX/lock:KEY/shared-TOKEN-0000000001
//! /CHROOT/PREFIX/permits:NAME:KEY/max10-TOKEN-0000000000
//! ```

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use crate::Holder;
use crate::backend::{Kind, Resource, Rule, Ticket};
use crate::key::Key;

const IN_KEY: &AsciiSet = &CONTROLS.add(b' ').add(b'/').add(b'%').add(b'#');
const IN_NAME: &AsciiSet = &IN_KEY.add(b':');
/// `.` and `..` cannot name a node.
const IN_PREFIX: &AsciiSet = &IN_NAME.add(b'.');

/// A longer title is cut short in its folder's name, because a session can own only so many
/// bytes of paths.
const LONGEST_FOLDER_NAME: usize = 128;
const KEPT_OF_TITLE: usize = 64;
/// The most that a node adds to the path of its folder.
pub(super) const LONGEST_NODE_NAME: usize = "/max4294967295-".len() + 32 + "-0000000000".len();

const REVOKED: &[u8] = b"revoked ";

pub(super) struct Layout {
    /// The parent of all folders, without a final slash.
    root: String,
}

/// The node that holds the queue for one resource.
pub(super) struct Folder {
    pub path: String,
    /// Its data: the resource, spelt out in full.
    pub title: String,
}

impl Layout {
    pub fn new(chroot: &str, prefix: &str) -> Self {
        let root = match prefix.strip_suffix(':') {
            None | Some("") => chroot.to_owned(),
            Some(prefix) => format!("{chroot}/{}", utf8_percent_encode(prefix, IN_PREFIX)),
        };
        Self { root }
    }

    pub fn root(&self) -> &str {
        if self.root.is_empty() { "/" } else { &self.root }
    }

    pub fn in_root(&self, name: &str) -> String {
        format!("{}/{name}", self.root)
    }

    pub fn folder(&self, resource: &Resource) -> Folder {
        let key = utf8_percent_encode(&resource.key, IN_KEY);
        let title = match resource.kind {
            Kind::Lock => format!("lock:{key}"),
            _ => format!("permits:{}:{key}", utf8_percent_encode(&resource.scope, IN_NAME)),
        };
        let path = if title.len() <= LONGEST_FOLDER_NAME {
            self.in_root(&title)
        } else {
            let digest = sha1_smol::Sha1::from(&title).digest();
            self.in_root(&format!("{}#{digest}", &title[..KEPT_OF_TITLE]))
        };
        Folder { path, title }
    }
}

impl Folder {
    pub fn child(&self, name: &str) -> String {
        format!("{}/{name}", self.path)
    }
}

/// Whether a folder's name is less than its title.
pub(super) fn is_cut_short(name: &str) -> bool {
    name.contains('#')
}

/// `None` for a node that is not a folder of ours.
pub(super) fn resource_of(title: &str) -> Option<Resource> {
    let decode = |text| percent_decode_str(text).decode_utf8().ok();
    let (kind, (scope, key)) = match title.split_once(':')? {
        ("lock", key) => (Kind::Lock, ("", key)),
        ("permits", rest) => (Kind::Permits, rest.split_once(':')?),
        _ => return None,
    };
    Some(Resource {
        kind,
        scope: decode(scope)?.into_owned().into(),
        key: match key {
            "" => Key::whole(),
            _ => Key::new(decode(key)?).ok()?,
        },
    })
}

/// A ticket's node is named by this and a sequence number. The token in it lets a ticket find a
/// node whose creation went unanswered.
pub(super) fn name_prefix(ticket: &Ticket) -> String {
    let token = ticket.token.to_hex();
    let token = String::from_utf8_lossy(&token);
    match ticket.terms.rule {
        Rule::Plain => format!("plain-{token}-"),
        Rule::Shared => format!("shared-{token}-"),
        Rule::Permit { max } => format!("max{max}-{token}-"),
    }
}

/// The rule and the sequence number in a node's name. A rule of a later version excludes everyone.
pub(super) fn parse_node_name(name: &str) -> Option<(Rule, u32)> {
    let (rule, rest) = name.split_once('-')?;
    let (_token, sequence) = rest.split_once('-')?;
    let rule = match rule.strip_prefix("max").map(str::parse) {
        Some(Ok(max)) => Rule::Permit { max },
        _ if rule == "shared" => Rule::Shared,
        _ => Rule::Plain,
    };
    Some((rule, sequence.parse().ok()?))
}

/// The data of a ticket's node.
#[derive(Default)]
pub(super) struct NodeData {
    pub revoked: bool,
    label: Vec<u8>,
}

impl NodeData {
    /// Names this process and the call `name`, as of now.
    pub fn set_holder(&mut self, name: &str) {
        self.label.clear();
        Holder::write_label(name, std::time::SystemTime::now(), &mut self.label);
    }

    pub fn parse(data: &[u8]) -> Self {
        let label = data.strip_prefix(REVOKED);
        Self { revoked: label.is_some(), label: label.unwrap_or(data).to_vec() }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        [if self.revoked { REVOKED } else { b"" }, &self.label].concat()
    }

    pub fn holder(&self) -> Option<Holder> {
        Holder::from_label(&self.label)
    }
}
