// Command worker runs rueidislock for the benchmark's driver.
// The protocol is described in benches/src/protocol.rs.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidislock"
)

type job struct {
	Nodes       []string `json:"nodes"`
	Data        string   `json:"data"`
	Body        bool     `json:"body"`
	Prefix      string   `json:"prefix"`
	Decks       [][]int  `json:"decks"`
	GraceMillis int64    `json:"grace_millis"`
}

type worker struct {
	locker rueidislock.Locker
	data   rueidis.Client
}

func connect(first job) *worker {
	// What its README advises for one server of version 7.0.5 or later.
	locker, err := rueidislock.NewLocker(rueidislock.LockerOption{
		ClientOption:   rueidis.ClientOption{InitAddress: first.Nodes},
		KeyMajority:    1,
		NoLoopTracking: true,
	})
	check(err)
	// The locker's own client tracks every key that it reads, so the body gets another.
	data, err := rueidis.NewClient(rueidis.ClientOption{
		InitAddress:       []string{first.Data},
		DisableCache:      true,
		PipelineMultiplex: -1,
	})
	check(err)
	return &worker{locker, data}
}

func (w *worker) increment(counter string) {
	ctx := context.Background()
	value, err := w.data.Do(ctx, w.data.B().Get().Key(counter).Build()).AsInt64()
	if !rueidis.IsRedisNil(err) {
		check(err)
	}
	check(w.data.Do(ctx, w.data.B().Set().Key(counter).Value(strconv.FormatInt(value+1, 10)).Build()).Error())
}

func (w *worker) task(ctx context.Context, j job, deck []int, t *tally) {
	for turn, asked := 0, time.Now(); asked.Before(t.end); turn++ {
		name := j.Prefix + ":" + strconv.Itoa(deck[turn%len(deck)])
		_, release, err := w.locker.WithContext(ctx, name)
		t.waited(time.Since(asked))
		if errors.Is(err, context.Canceled) {
			return
		}
		check(err)
		if j.Body {
			w.increment("count:" + name)
		}
		release()
		asked = time.Now()
		t.finished(asked, j.Body)
	}
}

func (w *worker) round(j job, end time.Time) report {
	// A context with a deadline would shorten the lease.
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer time.AfterFunc(time.Until(end)+time.Duration(j.GraceMillis)*time.Millisecond, cancel).Stop()
	t := newTally(end)
	for _, deck := range j.Decks {
		t.tasks.Go(func() { w.task(ctx, j, deck, t) })
	}
	return t.report()
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	in := bufio.NewReader(os.Stdin)
	var w *worker
	for {
		line, err := in.ReadBytes('\n')
		if err != nil {
			return
		}
		var j job
		check(json.Unmarshal(line, &j))
		if w == nil {
			w = connect(j)
		}
		fmt.Println("ready")
		text, err := in.ReadString('\n')
		check(err)
		end, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
		check(err)
		check(json.NewEncoder(os.Stdout).Encode(w.round(j, time.Now().Add(time.Until(time.UnixMicro(end))))))
	}
}
