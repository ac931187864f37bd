//! Each file in `cases` makes one kind of mistake. `TRYBUILD=overwrite` rewrites the expected messages.

#[test]
fn each_mistake_gets_one_error_that_names_the_fix() {
    trybuild::TestCases::new().compile_fail("cases/*.rs");
}
