//! The default `name` of an annotated function: `module::Type::function`.
//!
//! An attribute cannot see the `impl` around it, so the name is read from the compiler's name for
//! an item nested in the function. As a limit's identity it must agree between builds, so whatever
//! depends on the compiler or on other attributes is taken out.

use std::sync::OnceLock;

/// A name that is worked out at its first use.
#[derive(Debug)]
pub struct DefaultName {
    name: OnceLock<String>,
    nth: usize,
}

impl DefaultName {
    /// For the `nth` limit of its kind on the function, from 1.
    pub const fn new(nth: usize) -> Self {
        Self { name: OnceLock::new(), nth }
    }

    /// `nested` is the type name of an item inside the function.
    #[inline]
    pub fn get(&'static self, nested: &str) -> &'static str {
        self.name.get_or_init(|| match self.nth {
            1 => enclosing_function(nested),
            nth => format!("{}#{nth}", enclosing_function(nested)),
        })
    }
}

fn enclosing_function(nested: &str) -> String {
    let mut path = Vec::new();
    for segment in split(nested, "::") {
        if let Some(header) = segment.strip_prefix('<').and_then(|rest| rest.strip_suffix('>')) {
            path = vec![implementor(header)];
        } else if !segment.starts_with('{') {
            path.push(without_parameters(segment));
        }
    }
    path.pop();
    // An actix route macro nests the handler in the `register` method of a struct of the same name.
    if let [route, register, handler] = &path[..]
        && register == "register"
        && route.ends_with(&format!("::{handler}"))
    {
        path.truncate(1);
    }
    path.join("::")
}

/// The `Type` of `Type as Trait`, `impl Trait for Type` or `impl Type`.
fn implementor(header: &str) -> String {
    let mut sides = match header.strip_prefix("impl ") {
        Some(header) => split(header, " for ").into_iter().rev().collect(),
        None => split(header, " as "),
    }
    .into_iter()
    .map(without_parameters);
    match (sides.next().unwrap_or_default(), sides.next()) {
        // `Handler<Create>` and `Handler<Delete>` on one type are different functions.
        (ty, Some(r#trait)) if r#trait.contains('<') => format!("<{ty} as {trait}>"),
        (ty, Some(r#trait)) if ty == "_" => r#trait,
        (ty, _) => ty,
    }
}

/// `Repo<_>` is one function for all types, and loses its brackets. `Repo<User>` is a function of its own.
fn without_parameters(path: &str) -> String {
    let Some((name, arguments)) = path.strip_suffix('>').and_then(|rest| rest.split_once('<'))
    else {
        return path.to_owned();
    };
    let concrete = split(arguments, ", ")
        .into_iter()
        .filter(|argument| *argument != "_" && !argument.starts_with('\''));
    match &concrete.map(without_parameters).collect::<Vec<_>>()[..] {
        [] => name.to_owned(),
        concrete => format!("{name}<{}>", concrete.join(", ")),
    }
}

/// Splits at each `separator` outside angle brackets.
fn split<'a>(text: &'a str, separator: &str) -> Vec<&'a str> {
    let is_whole = |piece: &str| {
        piece.matches('<').count() + piece.matches("->").count() == piece.matches('>').count()
    };
    let mut pieces = Vec::new();
    let mut start = 0;
    for (end, _) in text.match_indices(separator) {
        if is_whole(&text[start..end]) {
            pieces.push(&text[start..end]);
            start = end + separator.len();
        }
    }
    pieces.push(&text[start..]);
    pieces
}
