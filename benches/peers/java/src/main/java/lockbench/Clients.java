package lockbench;

import java.util.List;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.retry.ExponentialBackoffRetry;
import org.redisson.Redisson;
import org.redisson.api.RedissonClient;
import org.redisson.config.Config;

/** The connections to one group's servers, with each library's default settings. */
final class Clients {
  final RedissonClient data;
  final RedissonClient redisson;
  final CuratorFramework curator;

  Clients(Job job) throws InterruptedException {
    Config single = new Config();
    single.useSingleServer().setAddress("redis://" + job.data());
    data = Redisson.create(single);
    redisson = List.of("replicated", "cluster").contains(job.store()) ? withReplicas(job) : data;
    curator = "zookeeper".equals(job.store()) ? curator(job) : null;
  }

  /** In these two modes Redisson sends WAIT after each lock script. */
  private static RedissonClient withReplicas(Job job) {
    String[] urls = job.nodes().stream().map(node -> "redis://" + node).toArray(String[]::new);
    Config config = new Config();
    if ("cluster".equals(job.store())) {
      config.useClusterServers().addNodeAddress(urls);
    } else {
      config.useReplicatedServers().addNodeAddress(urls);
    }
    return Redisson.create(config);
  }

  private static CuratorFramework curator(Job job) throws InterruptedException {
    CuratorFramework client =
        CuratorFrameworkFactory.newClient(String.join(",", job.nodes()), new ExponentialBackoffRetry(1000, 3));
    client.start();
    client.blockUntilConnected();
    return client;
  }

  void close() {
    data.shutdown();
    if (!redisson.isShutdown()) {
      redisson.shutdown();
    }
    if (curator != null) {
      curator.close();
    }
  }
}
