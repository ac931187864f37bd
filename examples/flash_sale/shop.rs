//! The stock, in a file that all the processes share, and the sale of one item.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom, Write},
    path::Path,
    time::Instant,
};

use anyhow::Result;
use lock_runtime::distributed_lock;

/// The stock of each SKU when the doors open: phones, then cases, chargers, cables and earphones.
pub const STOCK: [u32; 5] = [100, 500, 1_000, 5_000, 20_000];
pub const PHONE: usize = 0;

pub struct Shop(File);

pub struct Purchase {
    pub entered: Instant,
    pub sold: bool,
}

impl Shop {
    #[distributed_lock(key = "stock:<sku_id>", wait = "3s")]
    pub async fn deduct(&self, sku_id: usize) -> Result<Purchase> {
        self.deduct_unlocked(sku_id).await
    }

    /// Reads, then writes. Two buyers who read the same count are sold the same item.
    pub async fn deduct_unlocked(&self, sku_id: usize) -> Result<Purchase> {
        let entered = Instant::now();
        let left = self.left(sku_id)?;
        tokio::task::yield_now().await; // as on the way to a database and back
        if left > 0 {
            self.at(sku_id)?.write_all(&(left - 1).to_le_bytes())?;
        }
        Ok(Purchase { entered, sold: left > 0 })
    }

    pub fn restock(path: &Path) -> io::Result<()> {
        fs::write(path, STOCK.map(u32::to_le_bytes).as_flattened())
    }

    pub fn open(path: &Path) -> io::Result<Self> {
        File::options().read(true).write(true).open(path).map(Self)
    }

    pub fn items_left(&self) -> io::Result<u32> {
        (0..STOCK.len()).map(|sku_id| self.left(sku_id)).sum()
    }

    fn left(&self, sku_id: usize) -> io::Result<u32> {
        let mut count = [0; 4];
        self.at(sku_id)?.read_exact(&mut count)?;
        Ok(u32::from_le_bytes(count))
    }

    /// The file, at this SKU's count. A process has one thread, so nothing moves the position before it is used.
    fn at(&self, sku_id: usize) -> io::Result<&File> {
        (&self.0).seek(SeekFrom::Start(4 * sku_id as u64))?;
        Ok(&self.0)
    }
}
