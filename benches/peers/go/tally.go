package main

import (
	"sync"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
)

type report struct {
	Calls  int64      `json:"calls"`
	InTime int64      `json:"in_time"`
	Writes int64      `json:"writes"`
	Waits  [][2]int64 `json:"waits"`
}

// A tally counts what the tasks of one round do.
type tally struct {
	end    time.Time
	tasks  sync.WaitGroup
	mutex  sync.Mutex
	waits  *hdrhistogram.Histogram
	counts report
}

func newTally(end time.Time) *tally {
	return &tally{end: end, waits: hdrhistogram.New(1, time.Hour.Nanoseconds(), 2)}
}

func (t *tally) waited(wait time.Duration) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	check(t.waits.RecordValue(wait.Nanoseconds()))
}

func (t *tally) finished(now time.Time, wrote bool) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.counts.Calls++
	if now.Before(t.end) {
		t.counts.InTime++
	}
	if wrote {
		t.counts.Writes++
	}
}

// report waits for every task.
func (t *tally) report() report {
	t.tasks.Wait()
	t.counts.Waits = [][2]int64{}
	for _, bar := range t.waits.Distribution() {
		if bar.Count > 0 {
			t.counts.Waits = append(t.counts.Waits, [2]int64{bar.To, bar.Count})
		}
	}
	return t.counts
}
