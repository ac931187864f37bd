//! A process that takes locks on command, for tests that need a rival to kill or pause.
//!
//! `worker URL PREFIX LEASE` prints `ready`, then starts one call for each line of its input: a key and
//! options, separated by `, `. A call prints `entered TOKEN PERMIT`, then `done`, `busy`, `lost` or an error.
//!
//! | Option | Meaning |
//! |---|---|
//! | `read`, `fair`, `permits=N`, `wait=D`, `min_hold=D` | As on the attribute. The default wait is for ever. |
//! | `for=D` | How long the body takes. By default it never ends. |
//! | `log=FILE` | The body reads the file, takes its time, and writes it back with its token added. |

use std::{env, error::Error, fs, io, time::Duration};

use humantime::parse_duration;
use lock_runtime::{FOREVER, LockError, LockManager, Mode};
use lock_tests::PATIENCE;

type Failure = Box<dyn Error>;

fn main() -> Result<(), Failure> {
    let [url, prefix, lease] =
        env::args().skip(1).collect::<Vec<_>>().try_into().map_err(|_| "usage: worker URL PREFIX LEASE")?;
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let builder = LockManager::builder(&url).prefix(&prefix).lease(parse_duration(&lease)?);
    let manager = runtime.block_on(builder.wait(FOREVER).request_timeout(PATIENCE).connect())?;
    println!("ready");
    for line in io::stdin().lines() {
        runtime.spawn(call(&manager, &line?)?);
    }
    Ok(())
}

fn call(manager: &LockManager, line: &str) -> Result<impl Future<Output = ()> + use<>, Failure> {
    let mut words = line.split(", ");
    let mut lock = manager.lock(words.next().unwrap_or_default().to_owned());
    let (mut work, mut log) = (Duration::MAX, None);
    for word in words {
        match word.split_once('=').unwrap_or((word, "")) {
            ("read", _) => lock = lock.mode(Mode::Read),
            ("fair", _) => lock = lock.fair(true),
            ("permits", count) => lock = lock.permits(count.parse()?),
            ("wait", span) => lock = lock.wait(parse_duration(span)?),
            ("min_hold", span) => lock = lock.min_hold(parse_duration(span)?),
            ("for", span) => work = parse_duration(span)?,
            ("log", path) => log = Some(path.to_owned()),
            _ => return Err(format!("unknown option {word:?}").into()),
        }
    }
    let body = async move {
        let held = lock_runtime::current().expect("the body holds a lock");
        println!("entered {} {}", held.token(), held.permit().unwrap_or_default());
        let log = log.map(|path| (fs::read_to_string(&path).unwrap_or_default(), path));
        tokio::time::sleep(work).await;
        if let Some((earlier, path)) = log {
            fs::write(path, format!("{earlier}{}\n", held.token())).expect("cannot write the log");
        }
    };
    Ok(async move {
        match lock.run(body).await {
            Ok(()) => println!("done"),
            Err(LockError::Busy { .. }) => println!("busy"),
            Err(LockError::Lost { .. }) => println!("lost"),
            Err(error) => println!("{error}"),
        }
    })
}
