//! A checkout locks every SKU in its cart, or none. Carts that list them in opposite orders do not deadlock.
//!
//! `LOCK_URL` names the store; the default is `memory://`.

use std::{collections::HashMap, env, error::Error, sync::Mutex, time::Duration};

use lock_runtime::{LockError, LockManager, distributed_lock};

struct Item {
    sku: &'static str,
    count: u32,
}

/// Stands for a database.
struct Warehouse(Mutex<HashMap<&'static str, u32>>);

impl Warehouse {
    #[distributed_lock(key = "stock:<cart[*].sku>", wait = "3s")]
    async fn check_out(&self, cart: &[Item]) -> Result<bool, LockError> {
        if cart.iter().any(|item| self.0.lock().unwrap()[item.sku] < item.count) {
            return Ok(false);
        }
        tokio::time::sleep(Duration::from_millis(50)).await; // the payment
        for item in cart {
            self.0.lock().unwrap().entry(item.sku).and_modify(|left| *left -= item.count);
        }
        Ok(true)
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    LockManager::connect(&env::var("LOCK_URL").unwrap_or("memory://".into())).await?.install()?;

    let warehouse = Warehouse(Mutex::new([("phone", 1), ("case", 5)].into()));
    let first = [Item { sku: "phone", count: 1 }, Item { sku: "case", count: 2 }];
    let second = [Item { sku: "case", count: 1 }, Item { sku: "phone", count: 1 }];

    let (first, second) = tokio::try_join!(warehouse.check_out(&first), warehouse.check_out(&second))?;
    println!("first cart sold: {first}, second cart sold: {second}, left: {:?}", warehouse.0.lock().unwrap());
    assert!(first != second, "there is one phone");
    Ok(())
}
