//! The grammar of key templates, such as `stock:<items[*].sku>`.
//!
//! ```text
//! template    = { text | "<<" | ">>" | "<" placeholder ">" }
//! placeholder = name { "." name | "." name "()" | "." index | "[*]" }
//! ```
//!
//! Two placeholders may not touch, and a template has at most one `[*]`.

use std::{fmt, str::FromStr};

use unicode_ident::{is_xid_continue, is_xid_start};

use crate::{LockError, limits};

/// A parsed template. It displays as text that parses to the same template.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Template {
    parts: Vec<Part>,
}

/// A stretch of a template. Text and placeholders alternate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    /// Text that goes into the key, with `<<` and `>>` already halved.
    Text(String),
    /// A value that goes into the key.
    Placeholder(Placeholder),
}

/// What stands between `<` and `>`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placeholder {
    /// A parameter, or `self`. Names are kept without `r#`.
    pub name: String,
    /// The way from the parameter to the value.
    pub steps: Vec<Step>,
}

/// One step from a value to a part of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// `.name`
    Field(String),
    /// `.0`
    Index(u32),
    /// `.name()`
    Method(String),
    /// `[*]`: one key for each element.
    Each,
}

/// A mistake in a template. The message names the fix.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TemplateError {
    /// The text alone breaks a limit on keys, for this reason.
    #[error("this key is invalid: {0}")]
    InvalidKey(String),
    /// A `<`, followed by this text, has no `>`.
    #[error("`<{0}` is not closed; end the placeholder with `>`, or write `<<` for a literal `<`")]
    Unclosed(String),
    /// A `>` has no `<`.
    #[error("a `>` closes no placeholder; open one with `<`, or write `>>` for a literal `>`")]
    Unopened,
    /// `<>`
    #[error("`<>` is empty; name a parameter in it, or write `<<>>` for a literal `<>`")]
    Empty,
    /// This placeholder is outside the grammar.
    #[error(
        "`<{0}>` is not a parameter followed by `.field`, `.0`, `.method()` or `[*]`; \
         for anything else, make the key an expression: `key = format!(..)`"
    )]
    Malformed(String),
    /// These two placeholders have nothing between them.
    #[error("`{0}{1}` would give 1 and 23 the same key as 12 and 3; put a separator between them: `{0}:{1}`")]
    Adjacent(Placeholder, Placeholder),
    /// There is a second `[*]`.
    #[error("a template takes one `[*]`; give the element a method that returns its whole part of the key")]
    SecondEach,
    /// A parameter is written in the syntax of another template language.
    #[error("`{written}` is plain text here, so every call would take the same lock; write `{meant}`")]
    Lookalike {
        /// Such as `${sku_id}`.
        written: String,
        /// Such as `<sku_id>`.
        meant: Placeholder,
    },
}

impl Template {
    /// The parts, in the order written.
    pub fn parts(&self) -> &[Part] {
        &self.parts
    }

    /// The placeholders, in the order written.
    pub fn placeholders(&self) -> impl Iterator<Item = &Placeholder> {
        self.parts.iter().filter_map(|part| match part {
            Part::Placeholder(placeholder) => Some(placeholder),
            Part::Text(_) => None,
        })
    }

    /// Whether the template makes one key for each element of a collection.
    pub fn has_each(&self) -> bool {
        self.placeholders().any(|placeholder| placeholder.steps.contains(&Step::Each))
    }

    /// Refuses `{name}`, `${name}`, `#{name}`, `$name` and `#name` in the text, where `name` is a parameter.
    pub fn check_lookalikes(&self, is_parameter: impl Fn(&str) -> bool) -> Result<(), TemplateError> {
        for text in self.texts() {
            for (start, _) in text.match_indices(['{', '$', '#']) {
                if let Some((meant, rest)) = lookalike(&text[start..])
                    && is_parameter(&meant.name)
                {
                    let written = text[start..text.len() - rest.len()].to_owned();
                    return Err(TemplateError::Lookalike { written, meant });
                }
            }
        }
        Ok(())
    }

    fn texts(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().filter_map(|part| match part {
            Part::Text(text) => Some(text.as_str()),
            Part::Placeholder(_) => None,
        })
    }

    fn push_text(&mut self, more: &str) {
        match self.parts.last_mut() {
            Some(Part::Text(text)) => text.push_str(more),
            _ => self.parts.push(Part::Text(more.to_owned())),
        }
    }

    fn push_placeholder(&mut self, placeholder: Placeholder) -> Result<(), TemplateError> {
        if let Some(Part::Placeholder(previous)) = self.parts.last() {
            return Err(TemplateError::Adjacent(previous.clone(), placeholder));
        }
        self.parts.push(Part::Placeholder(placeholder));
        Ok(())
    }

    fn check_whole(&self) -> Result<(), TemplateError> {
        let steps = self.placeholders().flat_map(|placeholder| &placeholder.steps);
        if steps.filter(|step| **step == Step::Each).count() > 1 {
            return Err(TemplateError::SecondEach);
        }
        let text: String = self.texts().collect();
        let only_placeholder = text.is_empty() && !self.parts.is_empty();
        match limits::check_key(&text) {
            Err(LockError::InvalidKey { reason, .. }) if !only_placeholder => Err(TemplateError::InvalidKey(reason)),
            _ => Ok(()),
        }
    }
}

impl FromStr for Template {
    type Err = TemplateError;

    fn from_str(mut rest: &str) -> Result<Self, TemplateError> {
        let mut template = Self { parts: Vec::new() };
        while !rest.is_empty() {
            if rest.starts_with("<<") || rest.starts_with(">>") {
                template.push_text(&rest[..1]);
                rest = &rest[2..];
            } else if let Some(opened) = rest.strip_prefix('<') {
                let (inside, after) = split_at_bracket(opened);
                rest = after.strip_prefix('>').ok_or_else(|| TemplateError::Unclosed(inside.to_owned()))?;
                template.push_placeholder(match placeholder(inside.trim()) {
                    Some((placeholder, "")) => placeholder,
                    _ if inside.trim().is_empty() => return Err(TemplateError::Empty),
                    _ => return Err(TemplateError::Malformed(inside.to_owned())),
                })?;
            } else if rest.starts_with('>') {
                return Err(TemplateError::Unopened);
            } else {
                let (text, after) = split_at_bracket(rest);
                template.push_text(text);
                rest = after;
            }
        }
        template.check_whole()?;
        Ok(template)
    }
}

fn split_at_bracket(text: &str) -> (&str, &str) {
    text.split_at(text.find(['<', '>']).unwrap_or(text.len()))
}

// Each of these readers takes the longest match from the start of `text`, and returns it with the rest.

fn placeholder(text: &str) -> Option<(Placeholder, &str)> {
    let (name, mut rest) = name(text)?;
    let mut steps = Vec::new();
    while let Some((step, after)) = step(rest) {
        steps.push(step);
        rest = after;
    }
    Some((Placeholder { name, steps }, rest))
}

fn step(text: &str) -> Option<(Step, &str)> {
    if let Some(rest) = text.strip_prefix("[*]") {
        return Some((Step::Each, rest));
    }
    let member = text.strip_prefix('.')?;
    let Some((name, rest)) = name(member) else {
        let rest = member.trim_start_matches(|c: char| c.is_ascii_digit());
        return Some((Step::Index(member[..member.len() - rest.len()].parse().ok()?), rest));
    };
    match rest.strip_prefix("()") {
        // No field or method can have these names, even with `r#`.
        _ if matches!(name.as_str(), "_" | "self" | "Self" | "super" | "crate") => None,
        Some(rest) => Some((Step::Method(name), rest)),
        None => Some((Step::Field(name), rest)),
    }
}

fn name(text: &str) -> Option<(String, &str)> {
    let text = text.strip_prefix("r#").unwrap_or(text);
    let rest = text.strip_prefix(|c| c == '_' || is_xid_start(c))?.trim_start_matches(is_xid_continue);
    Some((text[..text.len() - rest.len()].to_owned(), rest))
}

fn lookalike(text: &str) -> Option<(Placeholder, &str)> {
    let text = text.strip_prefix(['$', '#']).unwrap_or(text);
    let Some(braced) = text.strip_prefix('{') else { return placeholder(text) };
    let (meant, rest) = placeholder(braced.trim_start())?;
    // A format such as `{id:08x}` counts. A Redis hash tag such as `{user:all}` does not.
    let in_format = |c| matches!(c, '0'..='9' | '?' | '#' | 'x' | 'X');
    let rest = rest.strip_prefix(':').map_or(rest, |format| format.trim_start_matches(in_format));
    Some((meant, rest.trim_start().strip_prefix('}')?))
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.parts.iter().try_for_each(|part| match part {
            Part::Text(text) => f.write_str(&text.replace('<', "<<").replace('>', ">>")),
            Part::Placeholder(placeholder) => placeholder.fmt(f),
        })
    }
}

impl fmt::Display for Placeholder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{}", self.name)?;
        for step in &self.steps {
            match step {
                Step::Field(name) => write!(f, ".{name}")?,
                Step::Index(index) => write!(f, ".{index}")?,
                Step::Method(name) => write!(f, ".{name}()")?,
                Step::Each => f.write_str("[*]")?,
            }
        }
        f.write_str(">")
    }
}

#[cfg(test)]
mod tests;
