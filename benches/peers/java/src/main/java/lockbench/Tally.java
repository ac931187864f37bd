package lockbench;

import java.lang.management.ManagementFactory;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import org.HdrHistogram.Histogram;

/** Counts what the tasks of one round do. */
final class Tally {
  /** The fields are described in benches/src/protocol.rs. */
  record Report(long calls, long inTime, long writes, List<long[]> waits, long compilingMillis) {}

  private final Histogram waits = new Histogram(2);
  private final long compiledBefore = compiled();
  private final CountDownLatch running;
  /** When each task asked for the lock that it still waits for. */
  private final Long[] asked;

  private long end;
  private long calls;
  private long inTime;
  private long writes;

  Tally(int tasks) {
    running = new CountDownLatch(tasks);
    asked = new Long[tasks];
  }

  private static long compiled() {
    return ManagementFactory.getCompilationMXBean().getTotalCompilationTime();
  }

  synchronized void endAt(long nanoTime) {
    end = nanoTime;
  }

  /** Starts the task's next wait, or retires the task if the round is over. */
  synchronized boolean next(int task) {
    long now = System.nanoTime();
    if (now - end >= 0) {
      running.countDown();
      return false;
    }
    asked[task] = now;
    return true;
  }

  synchronized void stopWaiting(int task) {
    if (asked[task] != null) {
      waits.recordValue(System.nanoTime() - asked[task]);
      asked[task] = null;
    }
  }

  synchronized void finished(Call call) {
    calls++;
    if (System.nanoTime() - end < 0) {
      inTime++;
    }
    if (call.job().body() && call.writes() && call.job().locking().permits() == 0) {
      writes++;
    }
  }

  /** Waits for every task, or until the given time. */
  Report report(long nanoTime) throws InterruptedException {
    running.await(nanoTime - System.nanoTime(), TimeUnit.NANOSECONDS);
    synchronized (this) {
      for (int task = 0; task < asked.length; task++) {
        stopWaiting(task);
      }
      List<long[]> bars = new ArrayList<>();
      waits.recordedValues().forEach(bar -> bars.add(new long[] {bar.getValueIteratedTo(), bar.getCountAtValueIteratedTo()}));
      return new Report(calls, inTime, writes, bars, compiled() - compiledBefore);
    }
  }
}
