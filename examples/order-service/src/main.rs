//! An order service. The README beside it says how to run it.

mod routes;
mod shop;

use std::{env, time::Duration};

use anyhow::Context;
use lock_runtime::LockManager;
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};
use sqlx::postgres::PgPoolOptions;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    sync::Notify,
    time::{sleep, timeout},
};

/// How long running orders get after SIGTERM.
const GRACE: Duration = Duration::from_secs(10);

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().init();
    let metrics = record_metrics()?;

    let locks = LockManager::connect(env::var("LOCK_URL").context("set LOCK_URL")?).await?;
    locks.install()?;
    let database = env::var("DATABASE_URL").context("set DATABASE_URL")?;
    let db = PgPoolOptions::new().acquire_timeout(Duration::from_secs(5)).connect(&database).await?;
    shop::create_tables(&db).await?;

    static STOPPING: Notify = Notify::const_new();
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let listener = TcpListener::bind(env::var("LISTEN").as_deref().unwrap_or("127.0.0.1:3000")).await?;
    tracing::info!(address = %listener.local_addr()?, "listening");
    let server = axum::serve(listener, routes::router(db, locks.clone(), metrics));
    let server = tokio::spawn(server.with_graceful_shutdown(STOPPING.notified()).into_future());

    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    STOPPING.notify_one();
    locks.shutdown(GRACE).await;
    // The last answers are on their way. A client that does not read its own must not keep us.
    _ = timeout(Duration::from_secs(2), server).await;
    Ok(())
}

fn record_metrics() -> anyhow::Result<PrometheusHandle> {
    // Without buckets the exporter renders a summary, which cannot be added up across copies.
    let seconds = [0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0];
    let metrics = PrometheusBuilder::new()
        .set_buckets_for_metric(Matcher::Suffix("_seconds".into()), &seconds)?
        .set_buckets_for_metric(Matcher::Full("lock_reentry_depth".into()), &[2.0, 4.0, 8.0, 16.0])?
        .install_recorder()?;
    // Samples pile up between scrapes unless this runs.
    let upkeep = metrics.clone();
    tokio::spawn(async move {
        loop {
            sleep(Duration::from_secs(5)).await;
            upkeep.run_upkeep();
        }
    });
    Ok(metrics)
}
