//! Writes a program that compares the keys of random templates with what `format!` gives.

use std::fmt::Write;

use fastrand::Rng;

const PRELUDE: &str = r#"
#![allow(unused)]
use cluster_lock::{Client, Error, cluster_lock};
use std::collections::HashMap;

struct User { name: String, loves: Vec<&'static str>, pair: (i8, f32), boss: Option<Box<User>> }
static REGION: &str = "eu";

fn user(boss: Option<Box<User>>) -> User {
    User { name: "Ann O'Nym".into(), loves: vec!["tea", "{jazz}"], pair: (-1, 0.25), boss }
}

macro_rules! check {
    ($template:literal, |$id:ident, $user:ident, $tags:ident, $none:ident| $expected:expr) => {{
        #[cluster_lock($template, duration = 1)]
        async fn outstay($id: u64, $user: &User, $tags: &HashMap<&str, u8>, $none: Option<u8>) -> Result<(), Error> {
            std::future::pending().await
        }
        let ($id, $user, $tags, $none) = (7, &user(Some(Box::new(user(None)))), &HashMap::from([("eu", 3)]), None::<u8>);
        match Box::pin(outstay($id, $user, $tags, $none)).await {
            Err(Error::Expired { key, .. }) => assert_eq!(key, $expected, "{}", $template),
            other => panic!("{}: {other:?}", $template),
        }
    }};
}

fn main() {
    cluster_lock::init(Client::builder().url("memory://").build().unwrap()).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
"#;

/// Operands, each with the Rust expression that it stands for.
const PRESENT: &[(&str, &str)] = &[
    ("id", "id"),
    ("#id", "id"),
    ("#p0", "id"),
    ("#a1.name", "user.name"),
    ("user.name.to_uppercase()", "user.name.to_uppercase()"),
    ("user.name.replace('''', '+')", r#"user.name.replace("'", "+")"#),
    ("user.loves[1]", "user.loves[1]"),
    ("user.loves[user.loves.is_empty().then_some(1).unwrap_or(0)]", "user.loves[0]"),
    ("user.pair.0", "user.pair.0"),
    ("user . pair . 1", "user.pair.1"),
    ("user.boss?.loves[0].len()", "user.boss.as_ref().unwrap().loves[0].len()"),
    ("tags['eu']", r#"tags["eu"]"#),
    ("tags[@REGION]", "tags[REGION]"),
    ("@REGION", "REGION"),
];

const ABSENT: &[&str] =
    &["none", "#p3", "user.loves[2]", "user.loves[id]", "tags['us']", "user.boss?.boss?.name"];

pub fn program(seed: u64, templates: usize) -> String {
    let mut rng = Rng::with_seed(seed);
    let mut program = PRELUDE.to_owned();
    for _ in 0..templates {
        let mut expected = Vec::new();
        let template = if rng.bool() {
            joined(&mut rng, 3, &mut expected)
        } else {
            formatted(&mut rng, &mut expected)
        };
        let expected =
            format!("format!({:?}, {})", "{}".repeat(expected.len()), expected.join(", "));
        writeln!(
            program,
            "runtime.block_on(async {{ check!({template:?}, |id, user, tags, none| {expected}) }});"
        )
        .unwrap();
    }
    program + "}"
}

// Each of these returns a piece of a template, and adds the expressions for it to `expected`.

fn joined(rng: &mut Rng, depth: u8, expected: &mut Vec<String>) -> String {
    let plus = ["+", " + ", "\n+ "][rng.usize(..3)];
    (0..rng.usize(1..=4)).map(|_| operand(rng, depth, expected)).collect::<Vec<_>>().join(plus)
}

fn operand(rng: &mut Rng, depth: u8, expected: &mut Vec<String>) -> String {
    match rng.u8(..if depth == 0 { 4 } else { 7 }) {
        0 | 1 => value(rng, expected).to_owned(),
        2 | 3 => format!("'{}'", text(rng, "'+?:#@{}()[]\"\\ aé🔒", expected).replace('\'', "''")),
        4 => format!("({})", joined(rng, depth - 1, expected)),
        5 => format!("({} ?: {})", value(rng, expected), operand(rng, depth - 1, &mut Vec::new())),
        _ => format!(
            "({}?:{})",
            ABSENT[rng.usize(..ABSENT.len())],
            operand(rng, depth - 1, expected)
        ),
    }
}

fn formatted(rng: &mut Rng, expected: &mut Vec<String>) -> String {
    let piece = |_| {
        let text =
            text(rng, "+?:#@{}()[]\"\\ aé🔒", expected).replace('{', "{{").replace('}', "}}");
        format!("{text}{{{}}}", joined(rng, 1, expected))
    };
    (0..3).map(piece).collect()
}

fn value(rng: &mut Rng, expected: &mut Vec<String>) -> &'static str {
    let (template, rust) = PRESENT[rng.usize(..PRESENT.len())];
    expected.push(rust.to_owned());
    template
}

fn text(rng: &mut Rng, alphabet: &str, expected: &mut Vec<String>) -> String {
    let alphabet: Vec<_> = alphabet.chars().collect();
    let text: String =
        (0..rng.usize(1..=4)).map(|_| alphabet[rng.usize(..alphabet.len())]).collect();
    expected.push(format!("{text:?}"));
    text
}
