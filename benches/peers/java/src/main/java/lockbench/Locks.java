package lockbench;

import java.util.concurrent.CompletionStage;
import java.util.concurrent.TimeUnit;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.redisson.api.RLock;
import org.redisson.api.RPermitExpirableSemaphore;
import org.redisson.api.RReadWriteLock;

/** Runs a body under each library's lock. No lease is named, so Redisson's watchdog renews. */
record Locks(Clients clients) {
  private static final long PERMIT_SECONDS = 10;

  void prepare(Job job) {
    if (job.locking().permits() > 0) {
      job.decks().stream()
          .flatMapToInt(IntStream::of)
          .distinct()
          .forEach(key -> semaphore(job.name(key)).trySetPermits(job.locking().permits()));
    }
  }

  void blocking(Call call, Runnable body) throws Exception {
    if (clients.curator != null) {
      InterProcessMutex mutex = new InterProcessMutex(clients.curator, "/curator/" + call.name());
      mutex.acquire();
      body.run();
      mutex.release();
    } else if (call.job().locking().permits() > 0) {
      RPermitExpirableSemaphore semaphore = semaphore(call.name());
      String permit = semaphore.acquire(PERMIT_SECONDS, TimeUnit.SECONDS);
      body.run();
      semaphore.release(permit);
    } else {
      RLock lock = lock(call);
      lock.lock();
      body.run();
      lock.unlock();
    }
  }

  CompletionStage<Void> async(Call call, Supplier<CompletionStage<?>> body) {
    if (call.job().locking().permits() > 0) {
      RPermitExpirableSemaphore semaphore = semaphore(call.name());
      return semaphore
          .acquireAsync(PERMIT_SECONDS, TimeUnit.SECONDS)
          .thenCompose(permit -> body.get().thenCompose(done -> semaphore.releaseAsync(permit)));
    }
    RLock lock = lock(call);
    long owner = call.task() + 1L;
    return lock.lockAsync(owner).thenCompose(held -> body.get()).thenCompose(done -> lock.unlockAsync(owner));
  }

  private RPermitExpirableSemaphore semaphore(String name) {
    return clients.redisson.getPermitExpirableSemaphore(name);
  }

  private RLock lock(Call call) {
    Job.Locking locking = call.job().locking();
    if (locking.cart() > 1) {
      return clients.redisson.getMultiLock(
          IntStream.range(call.key(), call.key() + locking.cart())
              .mapToObj(key -> clients.redisson.getLock(call.job().name(key)))
              .toArray(RLock[]::new));
    }
    if (locking.writeEvery() > 1) {
      RReadWriteLock both = clients.redisson.getReadWriteLock(call.name());
      return call.writes() ? both.writeLock() : both.readLock();
    }
    return locking.fair() ? clients.redisson.getFairLock(call.name()) : clients.redisson.getLock(call.name());
  }
}
