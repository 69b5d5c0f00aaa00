// A polling loop that can be hurried.

export class Loop {
  /** `turn(signal)` does one round and returns the milliseconds to rest. `signal` aborts when the loop is hurried. */
  constructor(turn, onError) {
    this.turn = turn;
    this.onError = onError;
  }

  async run() {
    for (;;) {
      const { signal } = (this.round = new AbortController());
      let rest = 1000;
      try {
        rest = await this.turn(signal);
      } catch (error) {
        if (!signal.aborted) this.onError(error);
      }
      if (!signal.aborted && rest > 0) {
        await new Promise((resolve) => {
          setTimeout(resolve, rest);
          signal.onabort = resolve;
        });
      }
    }
  }

  hurry() {
    this.round?.abort();
  }
}
