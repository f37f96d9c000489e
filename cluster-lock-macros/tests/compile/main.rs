//! Tests that need a program of their own: compile errors, generated templates and counted allocations.
//!
//! They live in this crate because trybuild rebuilds every dependency of the crate that it runs in.
//! After changing a message, run with `TRYBUILD=overwrite` and review the `.stderr` files.

mod allocations;
mod random_templates;

use std::fs;
use std::path::Path;

#[test]
fn programs_build_and_mistakes_are_explained() {
    let generated = Path::new(env!("CARGO_TARGET_TMPDIR")).join("random_templates.rs");
    fs::write(&generated, random_templates::program(1, 200)).unwrap();

    let cases = trybuild::TestCases::new();
    cases.compile_fail("tests/compile/fail/*.rs");
    cases.pass("tests/compile/pass/*.rs");
    cases.pass(generated);
}
