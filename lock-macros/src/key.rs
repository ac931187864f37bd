//! Validates the `key` option against the function's parameters.

use lock_core::template::Template;
use proc_macro2::{Ident, Span};
use syn::{Error, Expr, ExprLit, Lit, LitStr, Result, ext::IdentExt};

use crate::{function::Function, names, validate::collect};

/// What `key` names.
pub struct Keys {
    pub sources: Vec<Source>,
    /// Whether the call takes a list of keys, of whatever length, and `bind` gives a slice.
    pub is_list: bool,
}

pub enum Source {
    Template {
        template: Template,
        span: Span,
        /// The parameter that each placeholder starts from.
        roots: Vec<Ident>,
    },
    Expression(Box<Expr>),
}

impl Keys {
    pub fn new(value: &Expr, function: &Function) -> Result<Self> {
        let Expr::Array(array) = value else {
            let source = Source::new(value, function)?;
            let is_list = matches!(&source, Source::Template { template, .. } if template.has_each());
            return Ok(Self { sources: vec![source], is_list });
        };
        if array.elems.is_empty() {
            return Err(Error::new_spanned(array, "this list locks nothing; put a template in it: `[\"acct:<id>\"]`"));
        }
        Ok(Self { sources: collect(array.elems.iter().map(|value| Source::new(value, function)))?, is_list: true })
    }

    /// The label for metrics, unless a key is an expression.
    pub fn label(&self) -> Option<String> {
        let templates = self.sources.iter().map(|source| match source {
            Source::Template { template, .. } => Some(template.to_string()),
            Source::Expression(_) => None,
        });
        Some(templates.collect::<Option<Vec<_>>>()?.join(", "))
    }
}

impl Source {
    fn new(value: &Expr, function: &Function) -> Result<Self> {
        match value {
            Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) => Self::template(text, function),
            _ => Ok(Self::Expression(Box::new(value.clone()))),
        }
    }

    fn template(text: &LitStr, function: &Function) -> Result<Self> {
        let span = text.span();
        let template: Template = text.value().parse().map_err(|error| Error::new(span, error))?;
        template.check_lookalikes(|name| function.find(name).is_some()).map_err(|error| Error::new(span, error))?;
        let roots = collect(template.placeholders().map(|placeholder| {
            function.find(&placeholder.name).ok_or_else(|| Error::new(span, unknown_name(&placeholder.name, function)))
        }))?;
        Ok(Self::Template { template, span, roots })
    }
}

fn unknown_name(name: &str, function: &Function) -> String {
    let known = function.names().map(|name| name.unraw().to_string());
    let known: Vec<_> = known.filter(|name| !name.starts_with("__")).collect();
    let fix = match names::nearest(name, &known) {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None if known.is_empty() => "add it, or make the key an expression: `key = format!(..)`".to_owned(),
        None => format!("use `{}`, or make the key an expression: `key = format!(..)`", known.join("`, `")),
    };
    format!("`{name}` is not a parameter of `{}`; {fix}", function.sig.ident)
}
