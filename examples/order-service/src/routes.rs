//! HTTP.

use axum::{
    Json, Router,
    extract::{Path, State},
    http::{StatusCode, header::RETRY_AFTER},
    response::{IntoResponse, Response},
    routing::{get, put},
};
use lock_runtime::{LockError, LockManager};
use metrics_exporter_prometheus::PrometheusHandle;
use sqlx::PgPool;

use crate::shop::{self, Order, Placed, ShopError};

pub fn router(db: PgPool, locks: LockManager, metrics: PrometheusHandle) -> Router {
    Router::new()
        .route("/orders/{id}", put(place))
        .route("/stock/{sku}", put(restock))
        .route("/health", get(move |State(db)| health(db, locks)))
        .route("/metrics", get(async move || metrics.render()))
        .with_state(db)
}

async fn place(db: State<PgPool>, Path(id): Path<String>, Json(order): Json<Order>) -> Result<StatusCode, ShopError> {
    Ok(match shop::place(&db, &id, &order).await? {
        Placed::Now => StatusCode::CREATED,
        Placed::Before => StatusCode::OK,
    })
}

async fn restock(db: State<PgPool>, Path(sku): Path<String>, Json(remaining): Json<u32>) -> Result<(), ShopError> {
    shop::restock(&db, &sku, remaining).await
}

async fn health(db: PgPool, locks: LockManager) -> (StatusCode, &'static str) {
    match tokio::join!(locks.health(), sqlx::query("SELECT 1").execute(&db)) {
        (store, _) if !store.is_ready() => (StatusCode::SERVICE_UNAVAILABLE, "the lock store grants nothing\n"),
        (_, Err(_)) => (StatusCode::SERVICE_UNAVAILABLE, "the database is down\n"),
        _ => (StatusCode::OK, "ready\n"),
    }
}

impl IntoResponse for ShopError {
    fn into_response(self) -> Response {
        let again = |status| (status, [(RETRY_AFTER, "1")], "try again\n").into_response();
        let refused = |status| (status, format!("{self}\n")).into_response();
        match &self {
            Self::UnknownSku => refused(StatusCode::NOT_FOUND),
            Self::SoldOut(_) => refused(StatusCode::CONFLICT),
            Self::Lock(LockError::InvalidKey { .. }) => refused(StatusCode::BAD_REQUEST),
            Self::Lock(LockError::Busy { .. }) => again(StatusCode::TOO_MANY_REQUESTS),
            // Their text names our servers, so it goes to the log and not to the client.
            Self::Lock(_) | Self::Fenced | Self::Database(_) => {
                tracing::warn!(error = %self, "a request failed");
                again(StatusCode::SERVICE_UNAVAILABLE)
            }
        }
    }
}
