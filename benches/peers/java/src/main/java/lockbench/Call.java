package lockbench;

/** One locked call of one task. */
record Call(Job job, int task, int key, boolean writes) {
  static Call of(Job job, int task, int turn) {
    int[] deck = job.decks().get(task);
    return new Call(job, task, deck[turn % deck.length], (turn + task) % job.locking().writeEvery() == 0);
  }

  String name() {
    return job.name(key);
  }

  String counter() {
    return "count:" + name();
  }
}
