package queue

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
)

// anyBatch has long streaks, and every kind of put that ends one.
func anyBatch(random *rand.Rand, heading *PutBatch) []byte {
	record := heading.AppendRecord(nil, testQueue)
	var subject []byte
	for range 1 + random.IntN(600) {
		var id MessageID
		m := Message{Body: make([]byte, random.IntN(3)), Headers: make([]byte, random.IntN(2))}
		switch random.IntN(100) {
		case 0, 1, 2:
			subject = []byte([]string{"", "a", "b"}[random.IntN(3)])
		case 3:
			id = numberedID(random.IntN(20))
		case 4:
			m.Key = Key(random.IntN(3))
		case 5:
			m.Surcharge = 30
		case 6:
			m.Priority = 2
		case 7:
			m.Delay = time.Second
		case 8:
			m.TTL = time.Hour
		case 9:
			m.LastSeq = new(Seq(1))
		case 10:
			m.Rollup = Rollup(random.IntN(20) / 19)
		}
		m.Subject = subject
		record = AppendBatchPut(record, id, &m)
		heading.First++
	}
	return record
}

// openReaders opens one for all subjects, and one with a filter.
func openReaders(t *testing.T, s *State) (readers []*Reader) {
	for _, subjects := range [][]string{nil, {"a"}} {
		opening, err := s.OpenReader(testQueue, Wants{Subjects: subjects}, new(ReaderShare), func() {})
		require.NoError(t, err)
		opening.Search()
		reader, _, err := opening.Finish()
		require.NoError(t, err)
		readers = append(readers, reader)
	}
	return readers
}

func TestAStreakStoresWhatItsPutsWouldOneByOne(t *testing.T) {
	onlyA := func(d *Definition) { d.Groups[0].Filters = []string{"a"} }
	for name, change := range map[string]func(*Definition){
		"one group":          nil,
		"no group":           func(d *Definition) { d.Groups = nil },
		"retained":           func(d *Definition) { d.Groups, d.Retain = nil, time.Hour },
		"a filter":           onlyA,
		"unmatched are kept": func(d *Definition) { onlyA(d); d.KeepUnmatched = true },
		"a late start":       func(d *Definition) { d.Groups[0].FromSeq, d.Retain = 700, time.Hour },
		"an age limit":       func(d *Definition) { d.MaxAge = time.Hour },
	} {
		t.Run(name, func(t *testing.T) {
			r, random := newRig(t, change), rand.New(rand.NewPCG(1, 2))
			var heading PutBatch
			readers, expected := openReaders(t, r.state), openReaders(t, r.replica)
			for round := range 20 {
				r.cools, heading.Time = round%4 == 3, r.now
				r.replica.queues[testQueue].MaxMessages = math.MaxInt64 // with a limit, it has no streaks
				r.commit(anyBatch(random, &heading))
				r.replica.queues[testQueue].MaxMessages = 0
				r.pass(time.Millisecond)
				require.Equal(t, checkpointOf(t, r.replica), checkpointOf(t, r.state))
				for i, reader := range readers {
					require.Equal(t, expected[i].Pending(), reader.Pending())
				}
			}
			withStreaks := r.summary()
			r.failOver()
			require.Equal(t, r.summary(), withStreaks)
		})
	}
}

func TestNoStreakPassesALimit(t *testing.T) {
	for name, limit := range map[string]func(*Definition){
		"messages":    func(d *Definition) { d.MaxMessages = 3 },
		"bytes":       func(d *Definition) { d.MaxBytes = 3 },
		"per subject": func(d *Definition) { d.MaxPerSubject = 3 },
	} {
		r := newRig(t, limit)
		r.putMany(10, Message{Subject: []byte("a"), Body: []byte("x")})
		require.EqualValues(t, 3, r.state.queues[testQueue].backlog.messages, name)
	}
}

func TestNoStreakBeginsAtLevel1(t *testing.T) {
	r := newRigAt(t, cluster.Level1, func(d *Definition) { d.Groups = nil })
	r.putMany(10, Message{Body: []byte("x")})
	require.EqualValues(t, 10, r.state.queues[testQueue].backlog.messages, "that level keeps what no group owes")
}
