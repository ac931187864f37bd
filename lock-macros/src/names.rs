//! Which names a pattern binds, and which an expression uses.

use std::collections::HashSet;

use proc_macro2::{Ident, TokenStream, TokenTree};
use syn::{
    Expr, FieldValue, Pat, PatIdent,
    ext::IdentExt,
    visit_mut::{self, VisitMut},
};

#[derive(Default)]
struct Bindings(Vec<PatIdent>);

impl VisitMut for Bindings {
    fn visit_pat_ident_mut(&mut self, binding: &mut PatIdent) {
        self.0.push(binding.clone());
        visit_mut::visit_pat_ident_mut(self, binding);
    }
}

pub fn bindings(pattern: &Pat) -> Vec<PatIdent> {
    let mut found = Bindings::default();
    found.visit_pat_mut(&mut pattern.clone());
    found.0
}

/// The pattern without `mut`, `ref` and `&`: matched against a reference, it borrows each name.
pub fn borrowing(pattern: &Pat) -> Pat {
    struct Strip;
    impl VisitMut for Strip {
        fn visit_pat_mut(&mut self, pattern: &mut Pat) {
            while let Pat::Reference(reference) = pattern {
                *pattern = (*reference.pat).clone();
            }
            if let Pat::Ident(binding) = pattern {
                (binding.by_ref, binding.mutability) = (None, None);
            }
            visit_mut::visit_pat_mut(self, pattern);
        }
    }
    let mut pattern = pattern.clone();
    Strip.visit_pat_mut(&mut pattern);
    pattern
}

/// Puts what `replace` returns in place of each variable that comes from outside the expression.
///
/// It passes over the arguments of macros, and any name that the expression itself binds somewhere.
pub fn replace_variables(value: &mut Expr, replace: impl FnMut(&Ident) -> Option<Expr>) {
    struct Replace<F>(Bindings, F);
    impl<F: FnMut(&Ident) -> Option<Expr>> VisitMut for Replace<F> {
        fn visit_expr_mut(&mut self, value: &mut Expr) {
            let Self(Bindings(own), replace) = self;
            let Expr::Path(path) = value else { return visit_mut::visit_expr_mut(self, value) };
            let outer = path.path.get_ident().filter(|name| own.iter().all(|binding| binding.ident != **name));
            if let Some(replacement) = outer.and_then(replace) {
                *value = replacement;
            }
        }

        fn visit_field_value_mut(&mut self, field: &mut FieldValue) {
            visit_mut::visit_field_value_mut(self, field);
            if !matches!(field.expr, Expr::Path(_)) {
                field.colon_token.get_or_insert_default();
            }
        }
    }
    let mut own = Bindings::default();
    own.visit_expr_mut(value);
    Replace(own, replace).visit_expr_mut(value);
}

/// The names that some code may use: its identifiers, and what its strings could capture as `{name}` or `name$`.
#[derive(Default)]
pub struct Mentions(HashSet<String>);

impl Mentions {
    pub fn add(&mut self, code: TokenStream) {
        for token in code {
            match token {
                TokenTree::Ident(name) => self.0.extend([name.unraw().to_string()]),
                TokenTree::Group(group) => self.add(group.stream()),
                TokenTree::Literal(literal) => {
                    let text = literal.to_string();
                    let captures = text.split('{').skip(1).filter_map(|after| Some(after.split_once('}')?.0));
                    self.0.extend(captures.flat_map(|capture| capture.split([':', '.', '$'])).map(str::to_owned));
                }
                TokenTree::Punct(_) => {}
            }
        }
    }

    pub fn has(&self, name: &Ident) -> bool {
        self.0.contains(&name.unraw().to_string())
    }
}

/// The candidate that `name` is most likely a slip for.
pub fn nearest<T: AsRef<str>>(name: &str, candidates: impl IntoIterator<Item = T>) -> Option<T> {
    let scored = candidates.into_iter().map(|candidate| (strsim::jaro_winkler(name, candidate.as_ref()), candidate));
    scored.filter(|(score, _)| *score > 0.8).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, candidate)| candidate)
}
