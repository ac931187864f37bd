//! What the attribute's expansion needs from the type system: inference, and errors that name the fix.

use std::{fmt::Display, iter::Take, marker::PhantomData, ops::Deref};

use lock_core::{LockError, limits::MAX_KEYS};

/// A value that can stand in a key.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be part of a lock key, since it does not implement `Display`",
    label = "this key needs text",
    note = "name a field or method that does, as in `<order.id>`, or implement `Display`",
    note = "for one key per element of a collection, write `<items[*]>`"
)]
pub trait KeyValue: Display {}

#[diagnostic::do_not_recommend]
impl<T: Display + ?Sized> KeyValue for T {}

/// Erases the value's type, so that a missing `Display` is reported here and not again by `format_args!`.
#[inline]
pub fn displayed<'a, T: KeyValue + ?Sized>(value: &'a &T) -> &'a dyn Display {
    value
}

/// What `[*]` can follow.
#[diagnostic::on_unimplemented(
    message = "`[*]` makes one key for each element, and `{Self}` cannot be iterated",
    label = "this key has a `[*]`",
    note = "remove `[*]`, or put it after a `Vec`, a slice, a set or a method that returns an iterator"
)]
pub trait Collection<I> {
    /// Its iterator, a parameter because a missing associated type would be reported in rustc's words.
    fn iterate(self) -> I;
}

#[diagnostic::do_not_recommend]
impl<C: IntoIterator> Collection<C::IntoIter> for C {
    fn iterate(self) -> C::IntoIter {
        self.into_iter()
    }
}

/// The elements, up to the first that is over the limit and has the call refused.
pub fn elements<I: Iterator>(collection: impl Collection<I>) -> Take<I> {
    collection.iterate().take(MAX_KEYS + 1)
}

/// A borrow on its way to a collection that may lie behind pointers, as in `&Arc<[T]>`.
///
/// Method lookup tries `self`, `&self` and `&mut self` in turn, so `peel` stops at a collection, else follows
/// a pointer, else leaves the value for `elements` to report.
pub struct Peeled<'a, T: ?Sized>(pub &'a T);

impl<'a, T: ?Sized> Peeled<'a, T>
where
    &'a T: IntoIterator,
{
    /// Stops at a collection.
    pub fn peel(self) -> Self {
        self
    }
}

/// The second choice of [`Peeled`].
pub trait PeelPointer<'a, T: Deref + ?Sized> {
    /// Follows a pointer.
    fn peel(&self) -> Peeled<'a, T::Target>;
}

impl<'a, T: Deref + ?Sized> PeelPointer<'a, T> for Peeled<'a, T> {
    fn peel(&self) -> Peeled<'a, T::Target> {
        Peeled(&**self.0)
    }
}

/// The last choice of [`Peeled`].
pub trait PeelNothing {
    /// Leaves the value as it is.
    fn peel(&mut self) -> Self;
}

impl<T: ?Sized> PeelNothing for Peeled<'_, T> {
    fn peel(&mut self) -> Self {
        Self(self.0)
    }
}

/// A return type that has room for a [`LockError`].
#[diagnostic::on_unimplemented(
    message = "a locked function can fail with a `LockError`, and `{Self}` cannot carry one",
    label = "this function has no way to return a `LockError`",
    note = "return a `Result<T, E>` where `E: From<LockError>`",
    note = "or turn the error into a return value: `on_error = |error| ..`"
)]
pub trait CarriesLockError {
    /// The value that reports `error`.
    fn carry(error: LockError) -> Self;
}

#[diagnostic::do_not_recommend]
impl<T, E: From<LockError>> CarriesLockError for Result<T, E> {
    fn carry(error: LockError) -> Self {
        Err(error.into())
    }
}

/// Stands for a function's return type, which the expansion cannot name if it has an `impl Trait` in it.
pub struct Output<T>(PhantomData<fn() -> T>);

impl<T> Output<T> {
    /// An output whose type is still to be inferred.
    #[expect(clippy::new_without_default, reason = "only the expansion makes one")]
    pub fn new() -> Self {
        Self(PhantomData)
    }

    /// An expression of the return type, for branches that are never taken.
    pub fn value(self) -> T {
        unreachable!()
    }

    /// The return value for an error, by `From`.
    pub fn carry(self, error: LockError) -> T
    where
        T: CarriesLockError,
    {
        T::carry(error)
    }

    /// The return value for an error, by `on_error`. A function pointer cannot have captured an argument.
    pub fn handle(self, error: LockError, on_error: fn(LockError) -> T) -> T {
        on_error(error)
    }
}

impl<T> Clone for Output<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Output<T> {}
