//! Parses the attribute's `name = value` list.

use proc_macro2::{Ident, Span, TokenStream, TokenTree};
use quote::ToTokens;
use syn::{
    Error, Expr, Meta, Result, Token,
    ext::IdentExt,
    parse::{Parse, ParseStream, Parser},
    punctuated::Punctuated,
    spanned::Spanned,
};

use crate::function::Function;

/// One `#[distributed_lock(..)]`.
pub struct Attribute {
    pub span: Span,
    /// What stands between the parentheses.
    pub tokens: TokenStream,
    /// Whether it has already moved below the function's other attributes, which a leading `@` marks.
    postponed: bool,
}

/// One option as written.
pub struct Entry {
    pub name: Ident,
    pub value: Option<Expr>,
}

impl Attribute {
    /// The attribute being expanded, then those stacked below it, which are taken off the function.
    ///
    /// Expanded one by one, the first would end up innermost, and its lock would be taken last.
    pub fn stack(options: TokenStream, function: &mut Function) -> Vec<Self> {
        let postponed = matches!(options.clone().into_iter().next(), Some(TokenTree::Punct(p)) if p.as_char() == '@');
        let tokens = options.into_iter().skip(postponed.into()).collect();
        let below = function.attrs.extract_if(.., |attr| {
            attr.path().segments.last().is_some_and(|segment| segment.ident == "distributed_lock")
        });
        let below = below.map(|attr| {
            let span = attr.path().span();
            let tokens = if let Meta::List(list) = attr.meta { list.tokens } else { TokenStream::new() };
            Self { span, tokens, postponed }
        });
        [Self { span: Span::call_site(), tokens, postponed }].into_iter().chain(below).collect()
    }

    /// Whether other attributes have to expand first: the expansion takes patterns out of the signature,
    /// and the likes of `#[instrument(skip(id))]` look for the names in them.
    pub fn must_expand_last(&self, function: &Function) -> bool {
        !self.postponed && function.loses_patterns() && function.attrs.iter().any(|attr| !attr.path().is_ident("doc"))
    }

    pub fn entries(&self) -> Result<Punctuated<Entry, Token![,]>> {
        Punctuated::parse_terminated.parse2(self.tokens.clone())
    }

    /// The name after `bind =`, found even in a list that does not parse.
    pub fn bound_name(&self) -> Option<Ident> {
        let tokens: Vec<_> = self.tokens.clone().into_iter().collect();
        tokens.windows(3).find_map(|window| match window {
            [TokenTree::Ident(option), TokenTree::Punct(_), name] if option == "bind" => {
                let name = name.to_token_stream();
                syn::parse2(name.clone()).or_else(|_| syn::parse2::<syn::LitStr>(name)?.parse()).ok()
            }
            _ => None,
        })
    }
}

impl Parse for Entry {
    fn parse(input: ParseStream) -> Result<Self> {
        let name = Ident::parse_any(input).map_err(|error| {
            Error::new(error.span(), "options are written `name = value`, as in `key = \"stock:<sku_id>\"`")
        })?;
        if input.is_empty() || input.peek(Token![,]) {
            return Ok(Self { name, value: None });
        }
        input.parse::<Token![=]>()?;
        let mut value = input.parse()?;
        // `macro_rules!` wraps what it passes on, and a wrapped template is still a template.
        unwrap_group(&mut value);
        if let Expr::Array(array) = &mut value {
            array.elems.iter_mut().for_each(unwrap_group);
        }
        Ok(Self { name, value: Some(value) })
    }
}

fn unwrap_group(value: &mut Expr) {
    while let Expr::Group(group) = value {
        *value = (*group.expr).clone();
    }
}
