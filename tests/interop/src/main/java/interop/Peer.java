package interop;

import java.nio.charset.StandardCharsets;
import java.util.Scanner;
import java.util.concurrent.TimeUnit;
import org.redisson.Redisson;
import org.redisson.api.RBucket;
import org.redisson.api.RLock;
import org.redisson.api.RedissonClient;
import org.redisson.client.codec.LongCodec;
import org.redisson.config.Config;

/** A service that uses Redisson. It reads one command from each line, and answers each with a line. */
public final class Peer {
  private static final long LEASE_SECONDS = 60;

  private final RedissonClient redisson;

  private Peer(RedissonClient redisson) {
    this.redisson = redisson;
  }

  /** Takes {@code single} or {@code cluster}, and a server's URL. */
  public static void main(String[] arguments) throws InterruptedException {
    Config config = new Config();
    if ("cluster".equals(arguments[0])) {
      config.useClusterServers().addNodeAddress(arguments[1]);
    } else {
      config.useSingleServer().setAddress(arguments[1]);
    }
    Peer peer = new Peer(Redisson.create(config));
    try (Scanner commands = new Scanner(System.in, StandardCharsets.UTF_8)) {
      while (commands.hasNext()) {
        System.out.println(peer.obey(commands.next(), commands.next()));
      }
    } finally {
      peer.redisson.shutdown();
    }
  }

  private boolean obey(String command, String name) throws InterruptedException {
    RLock lock = redisson.getLock(name);
    switch (command) {
      case "try" -> {
        return lock.tryLock(0, LEASE_SECONDS, TimeUnit.SECONDS);
      }
      case "lock" -> lock.lock(LEASE_SECONDS, TimeUnit.SECONDS);
      case "unlock" -> lock.unlock();
      case "add" -> addOne(lock);
      default -> throw new IllegalArgumentException(command);
    }
    return true;
  }

  /** Loses an update unless the lock excludes. */
  private void addOne(RLock lock) {
    RBucket<Long> counter = redisson.getBucket("{" + lock.getName() + "}:count", LongCodec.INSTANCE);
    lock.lock();
    try {
      counter.set(counter.get() + 1);
    } finally {
      lock.unlock();
    }
  }
}
