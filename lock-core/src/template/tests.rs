use rand::{RngExt, SeedableRng, rngs::SmallRng, seq::IndexedRandom};

use super::*;

fn parse(text: &str) -> Result<Template, TemplateError> {
    text.parse()
}

fn text(text: &str) -> Part {
    Part::Text(text.to_owned())
}

fn value(name: &str, steps: &[Step]) -> Part {
    Part::Placeholder(Placeholder { name: name.to_owned(), steps: steps.to_vec() })
}

#[test]
fn every_form_is_read() {
    let field = |name: &str| Step::Field(name.to_owned());
    for (template, parts) in [
        ("jobs", vec![text("jobs")]),
        ("stock:< sku_id >", vec![text("stock:"), value("sku_id", &[])]),
        ("<r#type.r#ref>", vec![value("type", &[field("ref")])]),
        ("<req.get_ref().sku.0>", vec![value("req", &[Step::Method("get_ref".into()), field("sku"), Step::Index(0)])]),
        ("<items[*].größe>", vec![value("items", &[Step::Each, field("größe")])]),
        ("<<<a>>>", vec![text("<"), value("a", &[]), text(">")]),
        ("<<a>>", vec![text("<a>")]),
    ] {
        assert_eq!(parse(template).unwrap().parts(), parts, "{template}");
    }
}

#[test]
fn each_mistake_gets_its_own_error() {
    assert!(matches!(parse(""), Err(TemplateError::InvalidKey(_))));
    assert!(matches!(parse(&("k".repeat(1025) + "<a>")), Err(TemplateError::InvalidKey(_))));
    assert!(parse(&"<<".repeat(1024)).is_ok());
    assert_eq!(parse("a:<b"), Err(TemplateError::Unclosed("b".into())));
    assert_eq!(parse("<a:<b>"), Err(TemplateError::Unclosed("a:".into())));
    assert_eq!(parse("a->b"), Err(TemplateError::Unopened));
    assert_eq!(parse("a:< >"), Err(TemplateError::Empty));
    assert!(matches!(parse("<a><b>"), Err(TemplateError::Adjacent(..))));
    assert_eq!(parse("<a[*]>:<b[*]>"), Err(TemplateError::SecondEach));
    assert_eq!(parse("<a[*].b[*]>"), Err(TemplateError::SecondEach));
    for inside in ["0", "a.", "a..b", "a()", "a.b(1)", "a[0]", "a + 1", "a.self", "a._", "a.0x", "a.4294967296", "*a"] {
        assert_eq!(parse(&format!("<{inside}>")), Err(TemplateError::Malformed(inside.into())));
    }
}

#[test]
fn other_languages_placeholders_are_refused_only_for_parameters() {
    let check = |template: &str| parse(template).unwrap().check_lookalikes(|name| name == "id");
    for found in ["{id}", "${id}", "#{id}", "#id", "$id", "{ id }", "{id:?}", "{id:08x}", "{id.sku}", "#id.sku()"] {
        let Err(TemplateError::Lookalike { written, .. }) = check(&format!("a:{found}:b")) else { panic!("{found}") };
        assert_eq!(written, found);
    }
    assert!(check("{{id}}").is_err());
    for fine in ["{<id>}", "#<id>", "{other}", "#idle", "id", "{id:all}", "{id:<id>}", "{", "$"] {
        assert_eq!(check(fine), Ok(()), "{fine}");
    }
}

fn random_text(rng: &mut SmallRng, pieces: &[&str]) -> String {
    (0..rng.random_range(1..8)).map(|_| *pieces.choose(rng).unwrap()).collect()
}

fn random_placeholder(rng: &mut SmallRng, each_left: &mut bool) -> Placeholder {
    let name = |rng: &mut SmallRng| random_text(rng, &["r", "id", "_9", "é", "库"]);
    let steps = (0..rng.random_range(0..4)).map(|_| match rng.random_range(0..4) {
        0 if std::mem::take(each_left) => Step::Each,
        1 => Step::Index(rng.random()),
        2 => Step::Method(name(rng)),
        _ => Step::Field(name(rng)),
    });
    Placeholder { steps: steps.collect(), name: name(rng) }
}

#[test]
fn any_template_survives_being_written_and_read() {
    let rng = &mut SmallRng::seed_from_u64(1);
    for _ in 0..5_000 {
        let mut each_left = true;
        let first = rng.random_range(0..2);
        let parts = (first..rng.random_range(2..8)).map(|position| match position % 2 {
            0 => Part::Text(random_text(rng, &["<", ">", ":", "{", "}", "a", " ", "é", "[*]", "\0"])),
            _ => Part::Placeholder(random_placeholder(rng, &mut each_left)),
        });
        let template = Template { parts: parts.collect() };
        assert_eq!(parse(&template.to_string()), Ok(template));
    }
}

#[test]
fn any_text_is_refused_or_read_without_losing_a_character() {
    let rng = &mut SmallRng::seed_from_u64(2);
    let pieces = ["<", "<a", ">", "a>", "<a>", ".", ".1", ".b", "()", "[*]", "[", "é", "🔒", "{", "}", "$", "#", ":"];
    let mut with_placeholders = 0;
    for _ in 0..50_000 {
        let source = random_text(rng, &pieces);
        let Ok(template) = parse(&source) else { continue };
        assert_eq!(template.to_string(), source);
        if let Err(TemplateError::Lookalike { written, .. }) = template.check_lookalikes(|_| true) {
            assert!(source.contains(&written), "{written} in {source}");
        }
        with_placeholders += template.placeholders().take(1).count();
    }
    assert!(with_placeholders > 1_000, "{with_placeholders}");
}
