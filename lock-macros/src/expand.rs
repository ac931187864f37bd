//! Writes the locked function. In outline:
//!
//! ```text
//! let output = Output::new();                     // stands for the return type
//! let lock = { render the keys, apply the options };
//! let error = match enter(lock).await {
//!     Ok(guard) => match run(guard, async move { take the arguments; the body }).await {
//!         Ok(value) => return value,
//!         Err(lost) => lost,
//!     },
//!     Err(Busy { .. }) => return on_busy,
//!     Err(error) => error,
//! };
//! on_error(error)
//! ```
//!
//! Generated tokens have the macro's hygiene, so they neither meet the user's names nor draw the user's lints.
//! No lint of rustc's is allowed anywhere, since the user may have forbidden it.

mod arguments;
mod request;

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::{Error, ReturnType, Signature, spanned::Spanned};

use crate::{
    attribute::Attribute,
    function::{Function, braced},
    key::Source,
    names::Mentions,
    validate::{Lock, Setting},
};

/// The function under its locks, the first outermost.
pub fn locked(locks: &[Lock], function: &Function) -> TokenStream {
    let uses: Vec<_> = locks.iter().map(Uses::of).collect();
    let marks = arguments::mark_used_by_options(function, &uses);
    let (mut preamble, mut block) = match &function.rewritten {
        Some(rewritten) => (TokenStream::new(), rewritten.block_with(&marks)),
        None => (arguments::take_all(function, &marks), function.body.clone()),
    };
    for (lock, uses) in locks.iter().zip(&uses).rev() {
        let statements = under(lock, uses, function, &std::mem::take(&mut preamble), &block.into_token_stream());
        block = braced(statements, Span::mixed_site());
    }
    let private = private(&locks[0], Span::mixed_site());
    let (pin, locked) = (pin_output(function), block.stream());
    let statements = quote_spanned!(Span::mixed_site()=> let __output = #private::Output::new(); #pin #locked);
    match &function.rewritten {
        Some(rewritten) => {
            let boxed = &rewritten.pin;
            with_body(function, &function.sig, &quote!(#boxed(async move { #statements })))
        }
        None => with_body(function, &arguments::signature(function), &statements),
    }
}

/// The function as it was, with the lock attributes moved below the others.
pub fn postponed(attributes: &[Attribute], locks: &[Lock], function: &Function) -> TokenStream {
    let Function { attrs, vis, sig, inner_attrs, body, .. } = function;
    let (krate, content) = (krate(&locks[0], Span::call_site()), body.stream());
    let (first, below) = (&attributes[0].tokens, attributes[1..].iter().map(|attribute| &attribute.tokens));
    let body = braced(quote!(#(#inner_attrs)* #content), body.span());
    quote! {
        #(#attrs)*
        #[#krate::distributed_lock(@ #first)]
        #(#[#krate::distributed_lock(#below)])*
        #vis #sig #body
    }
}

/// The errors, inside the function so that its callers and its body raise no more of them.
pub fn refused(errors: &Error, attributes: &[Attribute], function: &Function) -> TokenStream {
    let bound = attributes.iter().filter_map(Attribute::bound_name);
    let bound = bound.filter(|name| function.names().all(|parameter| parameter != *name));
    let (errors, body) = (errors.to_compile_error(), function.body.stream());
    with_body(function, &function.sig, &quote!(let (#(#bound,)*) = { #errors }; #body))
}

fn with_body(function: &Function, sig: &Signature, statements: &TokenStream) -> TokenStream {
    let Function { attrs, vis, inner_attrs, body, .. } = function;
    let body = braced(quote!(#(#inner_attrs)* #statements), body.span());
    quote!(#(#attrs)* #vis #sig #body)
}

/// The statements that run `preamble` and then `block` under one lock.
fn under(lock: &Lock, uses: &Uses, function: &Function, preamble: &TokenStream, block: &TokenStream) -> TokenStream {
    let span = Span::mixed_site();
    let (krate, private) = (krate(lock, span), private(lock, span));
    let request = request::build(lock, uses, function);
    let pin = pin_output(function);

    let bind = lock.choices.bind.as_ref();
    let keep = bind.map(|_| quote_spanned!(span=> let __held = ::core::clone::Clone::clone(&*__guard);));
    let bind = bind.map(|name| match lock.keys.is_list {
        true => quote_spanned!(span=> let #name = __held.as_slice();),
        false => quote_spanned!(span=> let #name = __held;),
    });

    // The body and `on_busy` are each the `else` of a branch that is never taken. There they may diverge without
    // making our code unreachable, and their temporaries are dropped before the arguments, as in a bare function.
    let never = quote_spanned!(span=> if false { __output.value() });
    // Clippy looks only into a block that seems to be the user's.
    let body = quote_spanned!(function.body.span()=> async move { #preamble #bind #pin #never else #block });
    let on_busy = lock.choices.on_busy.as_ref().map(|value| {
        let arguments = arguments::take_mentioned(function, &uses.when_busy);
        quote_spanned! {span=>
            ::core::result::Result::Err(#krate::LockError::Busy { .. }) => {
                #arguments
                return #never else { #value };
            }
        }
    });
    let on_error = match &lock.choices.on_error {
        Some(handler) => quote_spanned!(span=> __output.handle(__error, #handler)),
        None => quote_spanned!(output_span(function)=> __output.carry(__error)),
    };
    quote_spanned! {span=>
        let __lock = #request;
        let __error = match #private::enter(__lock).await {
            ::core::result::Result::Ok(__guard) => {
                #keep
                match #private::run(__guard, #body).await {
                    ::core::result::Result::Ok(__value) => return __value,
                    ::core::result::Result::Err(__error) => __error,
                }
            }
            #on_busy
            ::core::result::Result::Err(__error) => __error,
        };
        #on_error
    }
}

/// A `return` that never runs. It gives an async block the function's return type before the body is checked,
/// so that `return`, `?` and coercions infer as they do in the bare function.
fn pin_output(function: &Function) -> TokenStream {
    quote_spanned!(output_span(function)=> if false { return __output.value(); })
}

/// Where errors about the return type point.
fn output_span(function: &Function) -> Span {
    Span::mixed_site().located_at(match &function.sig.output {
        ReturnType::Type(_, output) if function.rewritten.is_none() => output.span(),
        _ => function.sig.ident.span(),
    })
}

fn krate(lock: &Lock, span: Span) -> TokenStream {
    lock.choices.krate.as_ref().map_or_else(|| quote_spanned!(span=> ::lock_runtime), ToTokens::to_token_stream)
}

fn private(lock: &Lock, span: Span) -> TokenStream {
    let krate = krate(lock, span);
    quote_spanned!(span=> #krate::__private)
}

/// The names that one lock's options may use.
#[derive(Default)]
struct Uses {
    before_entry: Mentions,
    when_busy: Mentions,
}

impl Uses {
    fn of(lock: &Lock) -> Self {
        let mut uses = Self::default();
        for source in &lock.keys.sources {
            uses.before_entry.add(match source {
                Source::Template { roots, .. } => quote!(#(#roots)*),
                Source::Expression(value) => value.to_token_stream(),
            });
        }
        for (_, setting) in &lock.choices.settings {
            if let Setting::Expression(value) = setting {
                uses.before_entry.add(value.to_token_stream());
            }
        }
        uses.before_entry.add(lock.choices.manager.to_token_stream());
        uses.when_busy.add(lock.choices.on_busy.to_token_stream());
        uses
    }
}
