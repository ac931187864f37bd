package lockbench;

import com.google.gson.FieldNamingPolicy;
import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.time.Instant;
import java.time.temporal.ChronoUnit;

/** Runs Redisson and Curator for the driver. The protocol is described in benches/src/protocol.rs. */
public final class Worker {
  private Worker() {}

  /** Serves rounds until the input ends. */
  public static void main(String[] args) throws IOException, InterruptedException {
    Thread.setDefaultUncaughtExceptionHandler((thread, error) -> {
      error.printStackTrace();
      Runtime.getRuntime().halt(1);
    });
    Gson json = new GsonBuilder().setFieldNamingPolicy(FieldNamingPolicy.LOWER_CASE_WITH_UNDERSCORES).create();
    BufferedReader in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    Clients clients = null;
    for (String line = in.readLine(); line != null; line = in.readLine()) {
      if (line.isEmpty()) {
        if (clients != null) {
          clients.close();
        }
        clients = null;
        System.out.println("ready");
        continue;
      }
      Job job = json.fromJson(line, Job.class);
      if (clients == null) {
        clients = new Clients(job);
      }
      Round round = new Round(job, clients);
      System.out.println("ready");
      Instant end = Instant.EPOCH.plus(Long.parseLong(in.readLine()), ChronoUnit.MICROS);
      System.out.println(json.toJson(round.run(System.nanoTime() + Duration.between(Instant.now(), end).toNanos())));
    }
    Runtime.getRuntime().halt(0);
  }
}
