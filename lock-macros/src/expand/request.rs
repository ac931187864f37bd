//! Writes the block that renders the keys and applies the options.
//!
//! Its value owns all that it needs, so no borrow of an argument lives across an `.await` and costs the future `Send`.

use lock_core::{
    Mode, OnLost,
    template::{Part, Step, Template},
};
use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::{Index, ext::IdentExt, spanned::Spanned};

use super::{Uses, arguments, krate, private};
use crate::{
    function::Function,
    key::Source,
    validate::{Lock, Setting},
};

pub fn build(lock: &Lock, uses: &Uses, function: &Function) -> TokenStream {
    let span = Span::mixed_site();
    let private = private(lock, span);
    let lent = arguments::lend_mentioned(function, &uses.before_entry);

    let name = format!("::{}", function.sig.ident.unraw());
    let path = quote!(::core::concat!(::core::module_path!(), #name));
    let label = lock.keys.label().map_or_else(|| path.clone(), ToTokens::into_token_stream);
    let site = quote!({ static SITE: #private::Site = #private::Site::new(#label, #path); &SITE });

    let (borrow, manager) = match &lock.choices.manager {
        Some(value) => {
            let (at, krate) = (span.located_at(value.span()), krate(lock, span));
            let value = arguments::with_lent_names(value, function);
            let borrow = quote_spanned!(at=> let __manager: &#krate::LockManager = &(#value););
            (borrow, quote_spanned!(span=> ::core::option::Option::Some(__manager)))
        }
        None => (TokenStream::new(), quote!(::core::option::Option::None)),
    };
    let settings = lock.choices.settings.iter().map(|(name, value)| {
        let (method, value) = (Ident::new(&name.to_string(), span), setting(value, lock, function));
        quote!(.#method(#value))
    });

    let render = |source, sink: TokenStream| render(source, &sink, lock, function);
    let (keys, constructor) = if lock.keys.is_list {
        let pushes = lock.keys.sources.iter().map(|source| render(source, quote_spanned!(span=> __keys.push)));
        (quote_spanned!(span=> let mut __keys = #private::Keys::new(); #(#pushes;)*), quote!(many))
    } else {
        let key = render(&lock.keys.sources[0], quote!(#private::Key::new));
        (quote_spanned!(span=> let __keys = #key;), quote!(one))
    };
    quote_spanned!(span=> { #lent #keys #borrow #private::#constructor(#site, #manager, __keys) #(#settings)* })
}

fn setting(value: &Setting, lock: &Lock, function: &Function) -> TokenStream {
    let krate = krate(lock, Span::mixed_site());
    match value {
        Setting::Duration(duration) => {
            let (seconds, nanos) = (duration.as_secs(), duration.subsec_nanos());
            quote!(::core::time::Duration::new(#seconds, #nanos))
        }
        Setting::Mode(Mode::Read) => quote!(#krate::Mode::Read),
        Setting::Mode(_) => quote!(#krate::Mode::Write),
        Setting::OnLost(OnLost::Cancel) => quote!(#krate::OnLost::Cancel),
        Setting::OnLost(OnLost::Finish) => quote!(#krate::OnLost::Finish),
        Setting::Expression(value) => arguments::with_lent_names(value, function).into_token_stream(),
    }
}

/// An expression that calls `sink` with the `fmt::Arguments` of each key.
fn render(source: &Source, sink: &TokenStream, lock: &Lock, function: &Function) -> TokenStream {
    let (template, span, roots) = match source {
        Source::Template { template, span, roots } => (template, Span::mixed_site().located_at(*span), roots),
        Source::Expression(value) => {
            let (span, value) =
                (Span::mixed_site().located_at(value.span()), arguments::with_lent_names(value, function));
            let value = displayed(&quote_spanned!(span=> (#value)), span, lock);
            return quote!(#sink(::core::format_args!("{}", #value)));
        }
    };
    let mut collection = None;
    let mut values = Vec::new();
    for (placeholder, root) in template.placeholders().zip(roots) {
        // The parameter's own hygiene finds it; the template's location takes the errors.
        let mut root = root.clone();
        root.set_span(root.span().located_at(span));
        let mut halves = placeholder.steps.split(|step| *step == Step::Each);
        let (before, after) = (halves.next().unwrap_or_default(), halves.next());
        let mut value = follow(root.into_token_stream(), before, span);
        if let Some(after) = after {
            collection = Some((values.len(), elements(&value, before, span, lock)));
            value = follow(quote_spanned!(span=> __element), after, span);
        }
        values.push(displayed(&value, span, lock));
    }
    let format = format_string(template);
    let Some((varying, elements)) = collection else {
        return quote!(#sink(::core::format_args!(#format #(, #values)*)));
    };
    // The values that all the keys share are evaluated once, ahead of the loop.
    let mut names: Vec<_> = (0..values.len()).map(|index| format_ident!("__value{index}", span = span)).collect();
    let key = quote!(#sink(::core::format_args!(#format #(, #names)*)));
    let (name, value) = (names.remove(varying), values.remove(varying));
    quote_spanned! {span=>
        match (#(#values,)*) {
            (#(#names,)*) => for __element in #elements { match #value { #name => #key }; }
        }
    }
}

fn format_string(template: &Template) -> String {
    let parts = template.parts().iter().map(|part| match part {
        Part::Text(text) => text.replace('{', "{{").replace('}', "}}"),
        Part::Placeholder(_) => "{}".to_owned(),
    });
    parts.collect()
}

fn follow(start: TokenStream, steps: &[Step], span: Span) -> TokenStream {
    steps.iter().fold(start, |value, step| match step {
        Step::Field(name) => {
            let name = Ident::new_raw(name, span);
            quote_spanned!(span=> #value.#name)
        }
        Step::Method(name) => {
            let name = Ident::new_raw(name, span);
            quote_spanned!(span=> #value.#name())
        }
        Step::Index(index) => {
            let index = Index { index: *index, span };
            quote_spanned!(span=> #value.#index)
        }
        Step::Each => unreachable!("the steps were split at `[*]`"),
    })
}

fn displayed(value: &TokenStream, span: Span, lock: &Lock) -> TokenStream {
    let private = private(lock, span);
    quote_spanned!(span=> #private::displayed(&&#value))
}

/// An iterator over `value`, which `steps` led to. A method's result is ours to consume; anything else is borrowed.
fn elements(value: &TokenStream, steps: &[Step], span: Span, lock: &Lock) -> TokenStream {
    let private = private(lock, span);
    match steps.last() {
        Some(Step::Method(_)) => quote_spanned!(span=> #private::elements(#value)),
        _ => quote_spanned! {span=>
            #private::elements({
                use #private::{PeelNothing as _, PeelPointer as _};
                #private::Peeled(&#value).peel().peel().peel().peel().0
            })
        },
    }
}
