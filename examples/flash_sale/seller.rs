//! One process of the shop. It serves its share of the buyers, and prints a line for each.

use std::{
    cell::RefCell,
    fmt,
    io::{self, BufWriter, Write},
    path::Path,
    rc::Rc,
    str::FromStr,
    time::{Duration, Instant},
};

use anyhow::{Error, Result, bail, ensure};
use lock_runtime::{LockError, LockManager};
use tokio::task::{JoinSet, LocalSet};

use crate::shop::{PHONE, STOCK, Shop};

const BUYERS_AT_ONCE: usize = 32;

/// What became of one buyer.
#[derive(Clone)]
pub struct Visit {
    pub sku_id: usize,
    pub sold: bool,
    /// Whether the wait for the lock ran out.
    pub busy: bool,
    pub waited: Duration,
}

/// Takes no lock if there is no `store`.
pub async fn serve(stock: &Path, store: Option<String>, buyers: impl Iterator<Item = u64> + 'static) -> Result<()> {
    if let Some(url) = &store {
        LockManager::connect(url).await?.install()?;
    }
    let (shop, locked) = (Rc::new(Shop::open(stock)?), store.is_some());
    println!("connected");
    ensure!(io::stdin().lines().next().is_some(), "the sale was called off");

    let (line, output) = (Rc::new(RefCell::new(buyers)), Rc::new(RefCell::new(BufWriter::new(io::stdout()))));
    let (thread, mut tills) = (LocalSet::new(), JoinSet::<Result<()>>::new());
    for _ in 0..BUYERS_AT_ONCE {
        let (shop, line, output) = (shop.clone(), line.clone(), output.clone());
        let next_buyer = move || line.borrow_mut().next();
        let till = async move {
            while let Some(buyer) = next_buyer() {
                let visit = visit(&shop, buyer, locked).await?;
                writeln!(output.borrow_mut(), "{visit}")?;
            }
            Ok(())
        };
        tills.spawn_local_on(till, &thread);
    }
    while let Some(ended) = thread.run_until(tills.join_next()).await {
        ended??;
    }
    Ok(output.borrow_mut().flush()?)
}

async fn visit(shop: &Shop, buyer: u64, locked: bool) -> Result<Visit> {
    let sku_id = if buyer.is_multiple_of(2) { PHONE } else { 1 + (buyer / 2) as usize % (STOCK.len() - 1) };
    let arrived = Instant::now();
    let purchase = if locked { shop.deduct(sku_id).await } else { shop.deduct_unlocked(sku_id).await };
    match purchase {
        Ok(purchase) => Ok(Visit { sku_id, sold: purchase.sold, busy: false, waited: purchase.entered - arrived }),
        Err(error) if error.downcast_ref().is_some_and(LockError::is_busy) => {
            Ok(Visit { sku_id, sold: false, busy: true, waited: arrived.elapsed() })
        }
        Err(error) => Err(error),
    }
}

impl fmt::Display for Visit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {} {}", self.sku_id, self.sold, self.busy, self.waited.as_micros())
    }
}

impl FromStr for Visit {
    type Err = Error;

    fn from_str(line: &str) -> Result<Self> {
        let [sku_id, sold, busy, micros] = line.split(' ').collect::<Vec<_>>()[..] else {
            bail!("a process of the shop said {line:?}");
        };
        let waited = Duration::from_micros(micros.parse()?);
        Ok(Self { sku_id: sku_id.parse()?, sold: sold.parse()?, busy: busy.parse()?, waited })
    }
}
