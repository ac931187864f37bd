package lockbench;

import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import org.redisson.api.RAtomicLong;
import org.redisson.api.RBucket;
import org.redisson.client.codec.LongCodec;

/** The tasks of one round: a thread each, or a chain of futures each. */
final class Round {
  private final Job job;
  private final Locks locks;
  private final Tally tally;
  private final boolean async;
  private final CountDownLatch start = new CountDownLatch(1);

  Round(Job job, Clients clients) {
    this.job = job;
    locks = new Locks(clients);
    locks.prepare(job);
    tally = new Tally(job.decks().size());
    async = "redisson-async".equals(job.contender());
    for (int index = 0; !async && index < job.decks().size(); index++) {
      int task = index;
      new Thread(() -> loop(task)).start();
    }
  }

  Tally.Report run(long endNanoTime) throws InterruptedException {
    tally.endAt(endNanoTime);
    start.countDown();
    for (int task = 0; async && task < job.decks().size(); task++) {
      chain(task, 0);
    }
    return tally.report(endNanoTime + TimeUnit.MILLISECONDS.toNanos(job.graceMillis()));
  }

  private void loop(int task) {
    try {
      start.await();
      for (int turn = 0; tally.next(task); turn++) {
        Call call = Call.of(job, task, turn);
        locks.blocking(call, () -> body(call).toCompletableFuture().join());
        tally.finished(call);
      }
    } catch (Exception error) {
      fail(error);
    }
  }

  private void chain(int task, int turn) {
    if (tally.next(task)) {
      Call call = Call.of(job, task, turn);
      locks
          .async(call, () -> body(call))
          .thenRun(() -> tally.finished(call))
          .thenRun(() -> chain(task, turn + 1))
          .exceptionally(this::fail);
    }
  }

  private CompletionStage<?> body(Call call) {
    tally.stopWaiting(call.task());
    if (!job.body()) {
      return CompletableFuture.completedFuture(null);
    }
    if (job.locking().permits() > 0) {
      RAtomicLong inside = locks.clients().data.getAtomicLong(call.counter());
      return inside.incrementAndGetAsync().thenAccept(this::checkPermits).thenCompose(ok -> inside.decrementAndGetAsync());
    }
    RBucket<Long> counter = locks.clients().data.getBucket(call.counter(), LongCodec.INSTANCE);
    CompletionStage<Long> read = counter.getAsync();
    return call.writes() ? read.thenCompose(value -> counter.setAsync(value == null ? 1 : value + 1)) : read;
  }

  private void checkPermits(long inside) {
    if (inside > job.locking().permits()) {
      throw new IllegalStateException(inside + " holders at once");
    }
  }

  /** Tasks that outlived their round fail when its clients close, which is no fault. */
  private Void fail(Throwable error) {
    if (!locks.clients().data.isShuttingDown()) {
      error.printStackTrace();
      Runtime.getRuntime().halt(1);
    }
    return null;
  }
}
