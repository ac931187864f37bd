//! Moves the arguments into the body, so that they are dropped in the usual order and before the release.
//!
//! An `async move` block alone would leave out those that the body does not name, and the unbound parts of those
//! with a pattern. So each argument waits whole in its slot, and the body binds it as the compiler does for an
//! `async fn`: `let slot = slot; let pattern = slot;`.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::{Attribute, Expr, FnArg, Pat, PatIdent, ReceiverKind, Signature, parse_quote_spanned};

use super::Uses;
use crate::{
    function::{Function, Parameter},
    names::{self, Mentions},
};

/// The signature, with slots for patterns.
pub fn signature(function: &Function) -> Signature {
    let mut sig = function.sig.clone();
    let typed =
        sig.inputs.iter_mut().filter_map(|input| if let FnArg::Typed(typed) = input { Some(typed) } else { None });
    for (typed, parameter) in typed.zip(&function.parameters) {
        if let Some(ident) = parameter.slot.clone() {
            *typed.pat =
                Pat::Ident(PatIdent { attrs: Vec::new(), by_ref: None, mutability: None, ident, subpat: None });
            typed.attrs.retain(|attr| !attr.path().is_ident("expect"));
        }
    }
    sig
}

/// Binds every argument for the body, then adds `marks`.
pub fn take_all(function: &Function, marks: &TokenStream) -> TokenStream {
    // `self` cannot be bound again. As a capture it outlives the block's variables, like a first parameter.
    let owned = function.receiver().filter(|receiver| !matches!(receiver.kind, ReceiverKind::Reference(..)));
    let receiver = owned.map(|receiver| receiver.self_token).into_iter();
    let lints = ["cfg", "cfg_attr", "allow", "expect", "warn", "deny", "forbid"];
    let parameters = function.parameters.iter().map(|parameter| take(parameter, &attributes(parameter, &lints)));
    quote!(#(let _ = &#receiver;)* #(#parameters)* #marks)
}

/// Binds the arguments that `on_busy` may use.
pub fn take_mentioned(function: &Function, mentions: &Mentions) -> TokenStream {
    let statements = mentioned(function, mentions).map(|parameter| {
        let taken = take(parameter, &attributes(parameter, &["cfg"]));
        let marks = parameter.bindings.iter().map(|binding| mark_used(parameter, binding, true));
        quote!(#taken #(#marks)*)
    });
    statements.collect()
}

/// Lends the names in patterns to the options that are evaluated before entry.
pub fn lend_mentioned(function: &Function, mentions: &Mentions) -> TokenStream {
    let statements = mentioned(function, mentions).filter(|parameter| parameter.is_destructured()).map(|parameter| {
        let (cfg, slot) = (attributes(parameter, &["cfg"]), &parameter.slot);
        let pattern = names::borrowing(&parameter.pattern);
        let marks = parameter.bindings.iter().map(|binding| mark_used(parameter, binding, false));
        quote!(#cfg let #pattern = &#slot; #(#marks)*)
    });
    statements.collect()
}

/// The expression with each lent name dereferenced, which gives it the type that it has in the body.
pub fn with_lent_names(value: &Expr, function: &Function) -> Expr {
    let destructured = function.parameters.iter().filter(|parameter| parameter.is_destructured());
    let lent: Vec<_> = destructured.flat_map(|parameter| &parameter.bindings).collect();
    let mut value = value.clone();
    names::replace_variables(&mut value, |name| {
        let is_lent = lent.iter().any(|binding| binding.ident == *name && binding.by_ref.is_none());
        is_lent.then(|| parse_quote_spanned!(Span::mixed_site().located_at(name.span())=> (*#name)))
    });
    value
}

/// Keeps the body's copy of a name from being reported as unused when only an option uses it.
pub fn mark_used_by_options(function: &Function, uses: &[Uses]) -> TokenStream {
    let mut marks = TokenStream::new();
    for parameter in function.parameters.iter().filter(|parameter| parameter.slot.is_some()) {
        for binding in &parameter.bindings {
            let when_busy = uses.iter().any(|uses| uses.when_busy.has(&binding.ident));
            if when_busy || uses.iter().any(|uses| uses.before_entry.has(&binding.ident)) {
                marks.extend(mark_used(parameter, binding, when_busy));
            }
        }
    }
    marks
}

fn mentioned<'a>(function: &'a Function, mentions: &'a Mentions) -> impl Iterator<Item = &'a Parameter> {
    let is_mentioned = |parameter: &Parameter| parameter.bindings.iter().any(|binding| mentions.has(&binding.ident));
    function.parameters.iter().filter(move |parameter| parameter.slot.is_some() && is_mentioned(parameter))
}

fn take(parameter: &Parameter, attrs: &TokenStream) -> TokenStream {
    let Parameter { pattern, slot: Some(slot), .. } = parameter else { return TokenStream::new() };
    let whole = parameter.is_destructured().then(|| {
        let cfg = attributes(parameter, &["cfg"]);
        quote_spanned!(Span::mixed_site()=> #cfg let mut __whole = #slot;)
    });
    match whole {
        Some(whole) => quote_spanned!(Span::mixed_site()=> #whole #attrs let #pattern = __whole;),
        None => {
            let allow = allow_underscore(slot);
            quote!(#attrs #allow let #pattern = #slot;)
        }
    }
}

fn mark_used(parameter: &Parameter, binding: &PatIdent, may_change: bool) -> TokenStream {
    let (cfg, name) = (attributes(parameter, &["cfg"]), &binding.ident);
    let allow = allow_underscore(name);
    let mutability = (may_change && binding.mutability.is_some() && binding.by_ref.is_none()).then(|| quote!(mut));
    quote!(#cfg #allow let _ = &#mutability #name;)
}

fn allow_underscore(name: &syn::Ident) -> Option<TokenStream> {
    name.to_string()
        .starts_with('_')
        .then(|| quote!(#[allow(clippy::used_underscore_binding, clippy::no_effect_underscore_binding)]))
}

/// The parameter's attributes that have one of these names.
fn attributes(parameter: &Parameter, names: &[&str]) -> TokenStream {
    let is_wanted = |attr: &&Attribute| names.iter().any(|name| attr.path().is_ident(name));
    let attrs = parameter.attrs.iter().filter(is_wanted);
    quote!(#(#attrs)*)
}
