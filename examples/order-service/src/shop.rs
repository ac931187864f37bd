//! The work that needs a lock.

use std::num::NonZeroU32;

use lock_runtime::{LockError, distributed_lock};
use serde::Deserialize;
use sqlx::{PgPool, postgres::PgQueryResult, query, query_as, query_scalar};

#[derive(Debug, thiserror::Error)]
pub enum ShopError {
    #[error("there is no such SKU")]
    UnknownSku,
    #[error("only {0} left")]
    SoldOut(i64),
    #[error("a later holder of the lock has claimed the row")]
    Fenced,
    #[error(transparent)]
    Lock(#[from] LockError),
    #[error(transparent)]
    Database(#[from] sqlx::Error),
}

#[derive(Deserialize)]
pub struct Order {
    sku: String,
    quantity: NonZeroU32,
}

pub enum Placed {
    Now,
    Before,
}

/// Copies that start together would otherwise race to create the tables.
#[distributed_lock(key = "schema", wait = "1m")]
pub async fn create_tables(db: &PgPool) -> Result<(), ShopError> {
    sqlx::raw_sql(include_str!("sql/schema.sql")).execute(db).await?;
    Ok(())
}

#[distributed_lock(key = "stock:<sku>", bind = lock)]
pub async fn restock(db: &PgPool, sku: &str, remaining: u32) -> Result<(), ShopError> {
    let restock = query(include_str!("sql/restock.sql")).bind(sku).bind(lock.token()).bind(i64::from(remaining));
    unless_fenced(restock.execute(db).await?)
}

/// A call that loses its lock cannot know whether its write landed, so the client names the order and may repeat it.
#[distributed_lock(key = "stock:<order.sku>", bind = lock)]
pub async fn place(db: &PgPool, id: &str, order: &Order) -> Result<Placed, ShopError> {
    // Once this has committed, no earlier holder can write, so what it has read stays true.
    let claim = query_as(include_str!("sql/claim.sql")).bind(&order.sku).bind(lock.token());
    let (remaining, fence): (i64, i64) = claim.fetch_optional(db).await?.ok_or(ShopError::UnknownSku)?;
    if fence != lock.token() {
        return Err(ShopError::Fenced);
    }
    if query_scalar(include_str!("sql/is_placed.sql")).bind(id).fetch_one(db).await? {
        return Ok(Placed::Before);
    }
    let quantity = i64::from(order.quantity.get());
    if remaining < quantity {
        return Err(ShopError::SoldOut(remaining));
    }

    // A real shop would take the payment here: slow work, which a row lock should not span.

    // One statement, because the body can be dropped at any `.await`.
    let sell = query(include_str!("sql/sell.sql")).bind(&order.sku).bind(lock.token()).bind(remaining - quantity);
    unless_fenced(sell.bind(id).bind(quantity).execute(db).await?)?;
    Ok(Placed::Now)
}

fn unless_fenced(written: PgQueryResult) -> Result<(), ShopError> {
    if written.rows_affected() == 0 { Err(ShopError::Fenced) } else { Ok(()) }
}
