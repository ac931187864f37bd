//! Reads what `#[async_trait]`, which expands first, has made of a method:
//!
//! ```text
//! Box::pin(async move {
//!     let __self = self;                                      // the preamble
//!     let mut count = count;
//!     let Path(id) = { let __arg2 = __arg2; __arg2 };
//!     let __ret: Output = { the body };                       // or `let _: () = { the body };`
//!     __ret
//! })
//! ```
//!
//! An attribute above ours, such as `#[instrument]`, may have wrapped the block's content in more blocks.

use proc_macro2::{Delimiter, Group, Ident, TokenStream, TokenTree};
use syn::{Block, Expr, Pat, Signature, Stmt, parse::Parser};

use crate::function::braced;

pub struct Rewritten {
    /// `Box::pin`
    pub pin: TokenStream,
    block: Group,
    preamble: Vec<Stmt>,
}

impl Rewritten {
    pub fn recognize(sig: &Signature, body: &Group) -> Option<Self> {
        sig.generics.lifetimes().find(|parameter| parameter.lifetime.ident == "async_trait")?;
        let mut pin: Vec<_> = body.stream().into_iter().collect();
        let TokenTree::Group(argument) = pin.pop()? else { return None };
        let TokenTree::Group(block) = argument.stream().into_iter().last()? else { return None };
        let mut preamble = Vec::new();
        edit_preamble(&block, &mut |tokens| preamble = Block::parse_within.parse2(tokens.clone()).unwrap_or_default());
        Some(Self { pin: pin.into_iter().collect(), block, preamble })
    }

    /// The pattern that the preamble binds this parameter to.
    pub fn pattern_of(&self, parameter: &Ident) -> Option<&Pat> {
        self.preamble.iter().find_map(|statement| match statement {
            Stmt::Local(local) if ends_in(&local.init.as_ref()?.expr, parameter) => Some(&local.pat),
            _ => None,
        })
    }

    /// The async block's braces, with `statements` put just before the user's body.
    pub fn block_with(&self, statements: &TokenStream) -> Group {
        edit_preamble(&self.block, &mut |preamble| preamble.extend(statements.clone()))
            .unwrap_or_else(|| self.block.clone())
    }
}

fn ends_in(value: &Expr, name: &Ident) -> bool {
    match value {
        Expr::Path(path) => path.path.is_ident(name),
        Expr::Block(block) => matches!(block.block.stmts.last(), Some(Stmt::Expr(last, None)) if ends_in(last, name)),
        _ => false,
    }
}

/// Finds the preamble at any depth, and returns `block` with it edited.
fn edit_preamble(block: &Group, edit: &mut impl FnMut(&mut TokenStream)) -> Option<Group> {
    let mut tokens: Vec<_> = block.stream().into_iter().collect();
    if let Some(end) = tokens.windows(3).position(starts_body) {
        let mut content = tokens.drain(..end).collect();
        edit(&mut content);
        content.extend(tokens);
        return Some(braced(content, block.span()));
    }
    tokens.iter_mut().find_map(|token| match token {
        TokenTree::Group(inner) if inner.delimiter() == Delimiter::Brace => {
            edit_preamble(inner, edit).map(|edited| *inner = edited)
        }
        _ => None,
    })?;
    Some(braced(tokens.into_iter().collect(), block.span()))
}

fn starts_body(tokens: &[TokenTree]) -> bool {
    matches!(tokens, [TokenTree::Ident(keyword), TokenTree::Ident(name), TokenTree::Punct(colon)]
        if keyword == "let" && (name == "__ret" || name == "_") && colon.as_char() == ':')
}
