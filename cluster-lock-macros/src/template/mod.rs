//! The key language: `parse` reads a template, and `lower` turns it into code.

mod lower;
mod parse;
#[cfg(test)]
mod tests;

pub use lower::lower;

/// A template becomes a `let` chain, which must compile in a crate whose edition has none.
///
/// ```edition2021
/// #[cluster_lock::cluster_lock("rows?[0] ?: 'none'")]
/// async fn first(rows: Option<Vec<u8>>) -> Result<(), cluster_lock::Error> {
///     Ok(())
/// }
/// ```
#[cfg(doctest)]
struct OlderEditions;

/// The keywords that have no raw form.
const PATH_KEYWORDS: [&str; 4] = ["self", "Self", "super", "crate"];

/// A template, or a part of one.
#[derive(Debug)]
enum Part {
    /// `a + b`
    Join(Vec<Part>),
    /// One operand, with its `{id:04}` format if it has one.
    Value(Value, Option<String>),
    /// `a ?: b`: the first of the values that is present, else the default.
    FirstOf(Vec<Value>, Box<Part>),
}

/// `user.address?.city`
#[derive(Debug)]
struct Value {
    root: Root,
    steps: Vec<Step>,
    /// As written, for the error when it is absent.
    source: String,
}

#[derive(Debug)]
enum Root {
    /// `'text'`
    Text(String),
    /// `7`
    Number(i128),
    /// `true`
    Bool(bool),
    /// `user`, `#user`, `#p0` or `self`, without the `#`.
    Argument(String),
    /// `@config::SETTINGS`
    Item(Vec<String>),
}

#[derive(Debug)]
enum Step {
    /// The `?` of `?.`
    Unwrap,
    /// `.name`
    Field(String),
    /// `.0`
    TupleField(u32),
    /// `[index]`
    Index(Value),
    /// `.name(arguments)`
    Call(String, Vec<Argument>),
}

#[derive(Debug)]
struct Argument {
    borrowed: bool,
    value: Value,
}

impl Value {
    fn text(text: String) -> Self {
        Self { root: Root::Text(text), steps: Vec::new(), source: String::new() }
    }
}
