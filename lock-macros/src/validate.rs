//! Checks an attribute's options, alone, together and against the function.

use std::time::Duration;

use lock_core::{FOREVER, Mode, OnLost, Options, parse_duration, parse_wait};
use proc_macro2::Ident;
use syn::{Error, Expr, ExprLit, Lit, Path, Result, ext::IdentExt};

use crate::{
    attribute::{Attribute, Entry},
    function::Function,
    key::Keys,
    names,
};

/// Each option, with a value to show in messages.
const OPTIONS: [(&str, &str); 14] = [
    ("key", "\"stock:<sku_id>\""),
    ("wait", "\"3s\""),
    ("lease", "\"10s\""),
    ("on_busy", "Ok(None)"),
    ("on_error", "|error| Err(error.to_string())"),
    ("on_lost", "\"finish\""),
    ("bind", "lock"),
    ("max_hold", "\"5m\""),
    ("min_hold", "\"30s\""),
    ("mode", "\"read\""),
    ("permits", "4"),
    ("fair", "true"),
    ("manager", "self.locks"),
    ("crate", "my_locks"),
];

/// What other lock libraries call our options.
const SYNONYMS: [(&str, &str); 7] = [
    ("name", "key"),
    ("timeout", "wait"),
    ("acquire_timeout", "wait"),
    ("ttl", "lease"),
    ("expire", "lease"),
    ("lock_at_most_for", "max_hold"),
    ("lock_at_least_for", "min_hold"),
];

/// One attribute, found valid.
pub struct Lock {
    pub keys: Keys,
    pub choices: Choices,
}

/// The options other than `key`.
#[derive(Default)]
pub struct Choices {
    /// The options that are methods of the run-time `Lock`, in the order written.
    pub settings: Vec<(Ident, Setting)>,
    pub on_busy: Option<Expr>,
    pub on_error: Option<Expr>,
    pub bind: Option<Ident>,
    pub manager: Option<Expr>,
    pub krate: Option<Path>,
}

pub enum Setting {
    Duration(Duration),
    Mode(Mode),
    OnLost(OnLost),
    Expression(Box<Expr>),
}

pub fn locks(attributes: &[Attribute], function: &Function) -> Result<Vec<Lock>> {
    let locks = collect(attributes.iter().map(|attribute| lock(attribute, function)));
    if function.sig.asyncness.is_some() || function.rewritten.is_some() {
        return locks;
    }
    let message = "waiting for a lock needs an async function; write `async fn`, \
                   and keep `#[distributed_lock]` above any attribute that removes the `async`";
    let mut error = Error::new(function.sig.fn_token.span, message);
    error.extend(locks.err());
    Err(error)
}

/// All the values, or all the errors.
pub fn collect<T>(results: impl IntoIterator<Item = Result<T>>) -> Result<Vec<T>> {
    let (mut values, mut errors) = (Vec::new(), None::<Error>);
    for result in results {
        match (result, &mut errors) {
            (Ok(value), _) => values.push(value),
            (Err(error), Some(errors)) => errors.combine(error),
            (Err(error), None) => errors = Some(error),
        }
    }
    errors.map_or(Ok(values), Err)
}

fn lock(attribute: &Attribute, function: &Function) -> Result<Lock> {
    let entries = attribute.entries()?;
    let mut reader =
        Reader { function, seen: Vec::new(), keys: None, choices: Choices::default(), known: Options::default() };
    collect(entries.iter().map(|entry| reader.read(entry)))?;

    let Reader { keys, choices, known, .. } = reader;
    let blame = |option: &str, message: &str| {
        let value = entries.iter().find(|entry| entry.name == option).and_then(|entry| entry.value.as_ref());
        Error::new_spanned(value, message)
    };
    known.check().map_err(|error| blame(error.option, error.message))?;
    if choices.on_busy.is_some() && known.wait == Some(FOREVER) {
        return Err(blame("on_busy", "a call that waits forever is never busy; remove `on_busy`, or shorten `wait`"));
    }
    let missing = || Error::new(attribute.span, "the lock needs a key; add one such as `key = \"stock:<sku_id>\"`");
    Ok(Lock { keys: keys.ok_or_else(missing)?, choices })
}

struct Reader<'a> {
    function: &'a Function,
    seen: Vec<&'static str>,
    keys: Option<Keys>,
    choices: Choices,
    /// The options as far as they are known before run time.
    known: Options,
}

impl Reader<'_> {
    fn read(&mut self, Entry { name, value }: &Entry) -> Result<()> {
        let &(option, example) = OPTIONS.iter().find(|(option, _)| name == option).ok_or_else(|| unknown(name))?;
        if self.seen.contains(&option) {
            let fix = if option == "key" { "list the keys in one: `key = [\"a\", \"b\"]`" } else { "remove one" };
            return Err(Error::new(name.span(), format!("`{option}` is given twice; {fix}")));
        }
        self.seen.push(option);
        let Some(value) = value else {
            return Err(Error::new(name.span(), format!("`{option}` needs a value, as in `{option} = {example}`")));
        };
        let expected =
            |what| Error::new_spanned(value, format!("`{option}` takes {what}, as in `{option} = {example}`"));
        let literal = if let Expr::Lit(ExprLit { lit, .. }) = value { Some(lit) } else { None };
        let text = if let Some(Lit::Str(text)) = literal { Some(text.value()) } else { None };
        let expression = || Setting::Expression(Box::new(value.clone()));

        let setting = match option {
            "wait" | "lease" | "max_hold" | "min_hold" => {
                let duration = match (&text, literal) {
                    (Some(text), _) if option == "wait" => Some(parse_wait(text)),
                    (Some(text), _) => Some(parse_duration(text)),
                    (None, Some(_)) => return Err(expected("a `Duration`, or a string with a unit")),
                    (None, None) => None,
                };
                let duration = duration.transpose().map_err(|message| Error::new_spanned(value, message))?;
                match option {
                    "wait" => self.known.wait = duration,
                    "lease" => self.known.lease = duration,
                    "max_hold" => self.known.max_hold = duration,
                    // An expression counts as the least value, which still conflicts with all that any value would.
                    _ => self.known.min_hold = duration.or(Some(Duration::from_nanos(1))),
                }
                duration.map_or_else(expression, Setting::Duration)
            }
            "permits" => {
                self.known.permits = Some(match literal {
                    Some(Lit::Int(count)) => count.base10_parse().unwrap_or(u32::MAX),
                    Some(_) => return Err(expected("a whole number")),
                    None => 1,
                });
                expression()
            }
            "fair" => match literal {
                Some(Lit::Bool(_)) | None => expression(),
                Some(_) => return Err(expected("a `bool`")),
            },
            "mode" => Setting::Mode(*self.known.mode.insert(match text.as_deref() {
                Some("read") => Mode::Read,
                Some("write") => Mode::Write,
                _ => return Err(expected("\"read\" or \"write\"")),
            })),
            "on_lost" => Setting::OnLost(match text.as_deref() {
                Some("cancel") => OnLost::Cancel,
                Some("finish") => OnLost::Finish,
                _ => return Err(expected("\"cancel\" or \"finish\"")),
            }),
            _ => return self.read_code(option, value, expected),
        };
        self.choices.settings.push((name.clone(), setting));
        Ok(())
    }

    /// Reads an option that shapes the generated code.
    fn read_code(&mut self, option: &str, value: &Expr, expected: impl Fn(&'static str) -> Error) -> Result<()> {
        match (option, value) {
            ("key", _) => self.keys = Some(Keys::new(value, self.function)?),
            ("on_busy", _) => self.choices.on_busy = Some(value.clone()),
            ("on_error", Expr::Closure(_) | Expr::Path(_)) => self.choices.on_error = Some(self.on_error(value)?),
            ("on_error", _) => return Err(expected("a closure or the path of a function")),
            ("manager", Expr::Lit(_)) => return Err(expected("an expression that gives a `LockManager`")),
            ("manager", _) => self.choices.manager = Some(value.clone()),
            ("bind", Expr::Path(path)) => {
                let name = path.path.get_ident().ok_or_else(|| expected("a name"))?;
                if self.function.find(&name.unraw().to_string()).is_some() {
                    return Err(Error::new(
                        name.span(),
                        format!("`{name}` is a parameter; bind the lock to another name"),
                    ));
                }
                self.choices.bind = Some(name.clone());
            }
            ("bind", _) => return Err(expected("a name without quotes")),
            (_, Expr::Path(path)) => self.choices.krate = Some(path.path.clone()),
            (_, Expr::Lit(ExprLit { lit: Lit::Str(path), .. })) => self.choices.krate = Some(path.parse()?),
            _ => return Err(expected("the path of the `lock-runtime` crate")),
        }
        Ok(())
    }

    fn on_error(&self, value: &Expr) -> Result<Expr> {
        let (mut value, mut argument) = (value.clone(), None);
        names::replace_variables(&mut value, |name| {
            if self.function.names().any(|parameter| parameter == *name) {
                argument.get_or_insert_with(|| name.clone());
            }
            None
        });
        let Some(name) = argument else { return Ok(value) };
        let message = format!(
            "`on_error` cannot use `{name}`: a lost lock drops the arguments with the body; \
             use `error.key()`, or `on_busy`, which sees the arguments"
        );
        Err(Error::new(name.span(), message))
    }
}

fn unknown(name: &Ident) -> Error {
    let options = OPTIONS.map(|(option, _)| option);
    let synonym = SYNONYMS.iter().find(|(theirs, _)| name == theirs).map(|(_, ours)| *ours);
    let fix = match synonym.or_else(|| names::nearest(&name.to_string(), options)) {
        Some(option) => format!("did you mean `{option}`?"),
        None => format!("the options are `{}`", options.join("`, `")),
    };
    Error::new(name.span(), format!("`{name}` is not an option; {fix}"))
}
