use proc_macro2::{Ident, Span, TokenStream};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use syn::LitStr;

use super::lower;
use crate::scope::Scope;

fn lowered(template: &str) -> Result<TokenStream, String> {
    let name = |name| Ident::new(name, Span::call_site());
    let scope = Scope {
        receiver: Some(name("self")),
        arguments: vec![vec![name("user")], vec![name("x"), name("y")], vec![]],
        ..Scope::default()
    };
    let template = LitStr::new(template, Span::call_site());
    lower(&template, &scope, &quote::quote!(private)).map_err(|error| error.to_string())
}

/// Random characters almost never get past the first operand, so most pieces are the language's own.
fn almost_a_template() -> impl Strategy<Value = String> {
    const PIECES: &[&str] = &[
        "user",
        "user",
        "user",
        "x",
        "self",
        "Self",
        "crate",
        "type",
        "r#",
        "_",
        "#",
        "#p0",
        "#a1",
        "#p2",
        "@",
        "@A",
        "::",
        "'",
        "'a'",
        "''",
        "+",
        "+",
        "?:",
        "?.",
        "?",
        ".",
        ".f",
        ".0",
        ".f()",
        "(",
        ")",
        "[",
        "]",
        "[0]",
        "{",
        "}",
        "{x}",
        ":",
        ",",
        "&",
        "-",
        "1",
        "99999999999",
        "true",
        " ",
        "é",
        "²",
        "\"",
        "\\",
    ];
    let piece = prop_oneof![
        20 => proptest::sample::select(PIECES).prop_map(String::from),
        1 => any::<char>().prop_map(String::from),
    ];
    proptest::collection::vec(piece, 0..8).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 20_000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_text_gives_rust_code_or_a_message(template in almost_a_template()) {
        match lowered(&template) {
            Ok(code) => prop_assert!(syn::parse2::<syn::Expr>(code.clone()).is_ok(), "{code}"),
            Err(message) => prop_assert!(!message.is_empty() && !message.contains(char::is_control), "{message:?}"),
        }
    }
}

#[test]
fn absurd_nesting_and_length_are_refused() {
    for opening in ["(", "user[", "user.f("] {
        assert_eq!(
            lowered(&opening.repeat(200)).unwrap_err(),
            "a key template nests at most 16 deep"
        );
        assert_eq!(
            lowered(&opening.repeat(1_000_000)).unwrap_err(),
            "a key template is at most 2048 bytes long"
        );
    }
}

#[test]
fn each_mistake_is_answered_with_its_fix() {
    for (template, fix) in [
        ("", "the key is empty"),
        ("nightly", "write \"'nightly'\""),
        ("shop:user", "write \"'shop:user'\""),
        ("shop:' + user", "a quote is missing"),
        ("'a' user", "expected `+`, or text in single quotes, at `user`"),
        ("'a' +", "at the end of the key"),
        ("\"a\" + user", "text in single quotes"),
        ("'a' + REGION", "write `@REGION`"),
        ("'a' + order", "use one of `user`, `x`, `y`"),
        ("#p1", "is a pattern; use one of `x`, `y`"),
        ("#p2", "without a name"),
        ("'a' + user ?: 'b'", "put `?:` in parentheses"),
        ("user ?: 'b' + x", "put `?:` in parentheses"),
        ("user[x + y]", "write one value as an index"),
        ("'shop:{user}'", "write \"'shop:' + user\" or \"shop:{user}\""),
        ("'shop:${ user.id }:' + x", "`user` is inside single quotes"),
        ("'shop:{self.id:04}'", "`self` is inside single quotes"),
        ("'shop:#p0'", "`p0` is inside single quotes"),
        ("shop:{}", "name the argument"),
        ("shop:{0}", "name the argument"),
        ("shop:{user", "expected `}`"),
        ("{user}}", "write `}}` for a brace"),
    ] {
        let message = lowered(template).unwrap_err();
        assert!(message.contains(fix), "{template}: {message}");
    }
}

#[test]
fn braces_that_are_meant_as_text_are_kept() {
    for template in ["'{shop}:' + user", "'{' + user + '}'", "'{' + 'user}'", "{{user}}:{x}"] {
        lowered(template).expect(template);
    }
}
