//! The `#[distributed_lock]` attribute. Programs use it through `lock-runtime`, which also documents it.
//!
//! `attribute` and `function` parse, `validate` turns each attribute into a `Lock`, and `expand` writes the code.

mod async_trait;
mod attribute;
mod expand;
mod function;
mod key;
mod names;
mod validate;

use proc_macro::TokenStream;

use crate::{attribute::Attribute, function::Function};

#[proc_macro_attribute]
pub fn distributed_lock(options: TokenStream, item: TokenStream) -> TokenStream {
    let mut function = match syn::parse::<Function>(item.clone()) {
        Ok(function) => function,
        Err(error) => return TokenStream::from_iter([error.into_compile_error().into(), item]),
    };
    let attributes = Attribute::stack(options.into(), &mut function);
    match validate::locks(&attributes, &function) {
        Ok(locks) if attributes[0].must_expand_last(&function) => expand::postponed(&attributes, &locks, &function),
        Ok(locks) => expand::locked(&locks, &function),
        Err(errors) => expand::refused(&errors, &attributes, &function),
    }
    .into()
}
