//! What a call's telemetry costs with no recorder and no subscriber.

use std::hint::black_box;

use anyhow::Result;
use metrics::{Key, Level, Metadata, with_recorder};

use crate::round::{Call, Contender};

/// If this many take less time than one call, then telemetry is under 2% of that call.
const REPEATS: usize = 50;

static KEY: Key = Key::from_static_name("unrecorded");
static METADATA: Metadata<'static> = Metadata::new("bench", Level::INFO, None);

/// Takes no lock, and repeats what `lock-runtime` tells the two facades about a call: two spans and five metrics.
pub struct IdleTelemetry;

impl Contender for IdleTelemetry {
    async fn call(&self, call: &Call<'_>) -> Result<()> {
        for _ in 0..REPEATS {
            let key = black_box(call.key);
            black_box(tracing::info_span!("wait", key));
            with_recorder(|recorder| {
                recorder.register_histogram(&KEY, &METADATA).record(key);
                recorder.register_gauge(&KEY, &METADATA).increment(1);
                recorder.register_counter(&KEY, &METADATA).increment(1);
            });
            black_box(tracing::info_span!("hold", key));
            with_recorder(|recorder| {
                recorder.register_histogram(&KEY, &METADATA).record(key);
                recorder.register_gauge(&KEY, &METADATA).decrement(1);
            });
        }
        call.body().await
    }
}
