//! Parses the annotated function. Its body stays raw tokens, so half-typed code keeps its editor support.

use proc_macro2::{Delimiter, Group, Ident, Span, TokenStream};
use quote::format_ident;
use syn::{
    Attribute, Error, FnArg, Pat, PatIdent, Receiver, Result, Signature, Token, Type, Visibility,
    buffer::Cursor,
    ext::IdentExt,
    parse::{Parse, ParseStream},
    spanned::Spanned,
};

use crate::{async_trait::Rewritten, names};

pub struct Function {
    pub attrs: Vec<Attribute>,
    pub vis: Visibility,
    pub sig: Signature,
    /// One for each input but the receiver.
    pub parameters: Vec<Parameter>,
    pub inner_attrs: Vec<Attribute>,
    /// The body with its own braces, whose edition decides when its last temporaries are dropped.
    pub body: Group,
    /// The body's parts, if `#[async_trait]` has rewritten the function.
    pub rewritten: Option<Rewritten>,
}

pub struct Parameter {
    pub attrs: Vec<Attribute>,
    /// The pattern as the user wrote it.
    pub pattern: Pat,
    /// The names that the pattern binds.
    pub bindings: Vec<PatIdent>,
    /// The variable that keeps the whole argument until the body takes it. A reference has nothing to drop,
    /// so it has none, and stays as written.
    pub slot: Option<Ident>,
}

impl Parse for Function {
    fn parse(input: ParseStream) -> Result<Self> {
        let attrs = Attribute::parse_outer(input)?;
        let vis = input.parse()?;
        if !has_fn_keyword(input.cursor()) {
            return Err(Error::new(
                Span::call_site(),
                "`#[distributed_lock]` locks one function; put it on an `async fn`",
            ));
        }
        let sig: Signature = input.parse()?;
        if input.peek(Token![;]) {
            let message = "this method has no body to lock; put `#[distributed_lock]` on each implementation";
            return Err(Error::new(sig.ident.span(), message));
        }
        let content;
        let braces = syn::braced!(content in input);
        let inner_attrs = Attribute::parse_inner(&content)?;
        let body = braced(content.parse::<TokenStream>()?, braces.span.join());
        let rewritten = Rewritten::recognize(&sig, &body);

        let typed = sig.inputs.iter().enumerate().filter_map(|(position, input)| match input {
            FnArg::Typed(typed) => Some((position, typed)),
            FnArg::Receiver(_) => None,
        });
        let parameters = typed.map(|(position, typed)| {
            let slot = match plain_name(&typed.pat) {
                _ if matches!(*typed.ty, Type::Reference(_)) => None,
                Some(name) => Some(name.clone()),
                None => Some(format_ident!("__arg{position}", span = Span::mixed_site().located_at(typed.pat.span()))),
            };
            let moved = rewritten.as_ref().zip(slot.as_ref()).and_then(|(body, slot)| body.pattern_of(slot));
            let pattern = moved.unwrap_or(&typed.pat).clone();
            Parameter { attrs: typed.attrs.clone(), bindings: names::bindings(&pattern), pattern, slot }
        });
        Ok(Self { attrs, vis, parameters: parameters.collect(), sig, inner_attrs, body, rewritten })
    }
}

impl Function {
    pub fn receiver(&self) -> Option<&Receiver> {
        self.sig.receiver()
    }

    /// The names that the options can use, `self` included.
    pub fn names(&self) -> impl Iterator<Item = Ident> {
        let receiver = self.receiver().map(|receiver| Ident::from(receiver.self_token));
        let bindings = self.parameters.iter().flat_map(|parameter| &parameter.bindings);
        receiver.into_iter().chain(bindings.map(|binding| binding.ident.clone()))
    }

    /// The parameter of this name, which is given without `r#`.
    pub fn find(&self, name: &str) -> Option<Ident> {
        self.names().find(|ident| ident.unraw() == name)
    }

    /// Whether the expansion replaces a pattern in the signature with a slot.
    pub fn loses_patterns(&self) -> bool {
        self.rewritten.is_none() && self.parameters.iter().any(Parameter::is_destructured)
    }
}

impl Parameter {
    /// Whether the pattern's names exist only once the slot has been taken apart.
    pub fn is_destructured(&self) -> bool {
        self.slot.is_some() && plain_name(&self.pattern).is_none()
    }
}

/// Whether `fn` is among the leading keywords.
fn has_fn_keyword(cursor: Cursor) -> bool {
    match cursor.ident() {
        Some((word, rest)) => word == "fn" || has_fn_keyword(rest),
        None => cursor.literal().is_some_and(|(_abi, rest)| has_fn_keyword(rest)),
    }
}

/// The name in `name` or `mut name`.
fn plain_name(pattern: &Pat) -> Option<&Ident> {
    match pattern {
        Pat::Ident(PatIdent { by_ref: None, subpat: None, ident, .. }) => Some(ident),
        _ => None,
    }
}

pub fn braced(content: TokenStream, span: Span) -> Group {
    let mut group = Group::new(Delimiter::Brace, content);
    group.set_span(span);
    group
}
