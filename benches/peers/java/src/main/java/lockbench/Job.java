package lockbench;

import java.util.List;

/** One round's work. The fields are described in benches/src/protocol.rs. */
record Job(
    String contender,
    String store,
    List<String> nodes,
    String data,
    boolean body,
    String prefix,
    List<int[]> decks,
    Locking locking,
    long graceMillis) {

  /** How each call locks. */
  record Locking(int cart, int writeEvery, int permits, boolean fair) {}

  String name(int key) {
    return prefix + ":" + key;
  }
}
