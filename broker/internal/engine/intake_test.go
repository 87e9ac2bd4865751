package engine

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/bubble"
	"github.com/holdfast/holdfast/storagemgr"
)

// intakeRig is an intake whose log answers when the test says. A record starts with its name.
type intakeRig struct {
	*intake
	refusal  error
	appended []string
	pending  []func([]byte, error)
	answers  map[string]error
}

// otherQueue has just been used when a rig starts.
const otherQueue = 99

func newIntakeRig() *intakeRig {
	r := &intakeRig{answers: map[string]error{}}
	r.intake = newIntake(r, &newBudget().uses)
	r.uses.note(otherQueue)
	return r
}

func (r *intakeRig) AppendAsync(_ storagemgr.Class, record []byte, done func([]byte, error)) error {
	if r.refusal == nil {
		name, _, _ := strings.Cut(string(record), " ")
		r.appended, r.pending = append(r.appended, name), append(r.pending, done)
	}
	return r.refusal
}

// put adds records of a size to a queue, and returns their names.
func (r *intakeRig) put(id queue.ID, first, count, size int) (names []string) {
	for i := first; i < first+count; i++ {
		name, record := fmt.Sprint(id, ".", i), newRecordBuffer()
		record.bytes = fmt.Appendf(record.bytes, "%-*s", size, name)
		r.add(id, putRecord{storagemgr.Growing, record, func(_ []byte, err error) { r.answers[name] = err }})
		names = append(names, name)
	}
	return names
}

func (r *intakeRig) answerOldest(err error) {
	done := r.pending[0]
	r.pending = r.pending[1:]
	done(nil, err)
}

func (r *intakeRig) answerAll() {
	for len(r.pending) > 0 {
		r.answerOldest(nil)
	}
}

const windowOfTurns = leastWindow / intakeTurn

func TestAQuietQueuesPutPassesThoseOfALoudOne(t *testing.T) {
	r := newIntakeRig()
	loud := r.put(1, 0, 10*windowOfTurns, intakeTurn)
	quiet := r.put(2, 0, 2, 100)
	require.Equal(t, slices.Concat(loud[:windowOfTurns], quiet[:1]), r.appended)

	r.answerAll()
	require.Equal(t, slices.Concat(loud[:windowOfTurns], quiet[:1], loud[windowOfTurns:][:1], quiet[1:], loud[windowOfTurns+1:]), r.appended)
	require.Len(t, r.answers, len(r.appended))
	require.Empty(t, r.byQueue)
	require.Zero(t, r.inLog)
}

func TestQueuesThatWaitGetEqualBytes(t *testing.T) {
	r := newIntakeRig()
	r.put(1, 0, 3*windowOfTurns, intakeTurn)
	r.put(2, 0, 8*3*windowOfTurns, intakeTurn/8)
	r.appended = nil
	r.answerAll()
	large := slices.DeleteFunc(r.appended[:9*windowOfTurns], func(name string) bool { return name[0] != '1' })
	require.Len(t, large, windowOfTurns)
}

func TestPutsThatWaitAreRefusedWhenTheLogFailsOrCloses(t *testing.T) {
	for name, c := range map[string]struct{ outcome, refusal, want error }{
		"a put times out":       {outcome: storagemgr.ErrOutcomeUnknown, want: storagemgr.ErrBusy},
		"another primary leads": {outcome: storagemgr.ErrNotPrimary, want: storagemgr.ErrNotPrimary},
		"the role ends":         {refusal: storagemgr.ErrNotPrimary, want: storagemgr.ErrNotPrimary},
	} {
		t.Run(name, func(t *testing.T) {
			r := newIntakeRig()
			names := r.put(1, 0, 3*windowOfTurns, intakeTurn)
			r.refusal = c.refusal
			r.answerOldest(c.outcome)
			require.Equal(t, names[:windowOfTurns], r.appended)
			require.Equal(t, c.outcome, r.answers[names[0]])
			for _, name := range names[windowOfTurns:] {
				require.Equal(t, c.want, r.answers[name], name)
			}
			r.answerAll()
			require.Empty(t, r.byQueue)
		})
	}
}

func TestTheWindowWidensForDistantReplicasAndNotForASlowCommit(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		windowAfter := func(times ...time.Duration) int {
			r := newIntakeRig()
			for i := range leastTimings {
				r.put(1, i, 1, 100)
				time.Sleep(times[min(i, len(times)-1)])
				r.answerAll()
			}
			r.put(1, leastTimings, 2*largestWindow/intakeTurn, intakeTurn)
			return len(r.pending) * intakeTurn
		}
		require.Equal(t, leastWindow, windowAfter(time.Second, time.Millisecond, time.Second))
		require.Equal(t, windowRate/32, windowAfter(time.Second/32))
		require.Equal(t, largestWindow, windowAfter(time.Second))
	})
}

func TestTheWindowIsWideOnlyWhileOneQueueIsInUse(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		r := newIntakeRig()
		r.uses.note(1)
		time.Sleep(usesMemory)
		r.put(1, 0, 3*loneFactor*windowOfTurns, intakeTurn)
		require.Len(t, r.pending, loneFactor*windowOfTurns)

		r.uses.note(otherQueue)
		for range loneFactor * windowOfTurns {
			r.answerOldest(nil)
		}
		require.Len(t, r.pending, windowOfTurns)
	})
}

func TestAPutNeverPassesItsOwnQueuesWaitingOnes(t *testing.T) {
	r := newIntakeRig()
	quiet := r.put(2, 0, 1, 100)
	r.put(1, 0, windowOfTurns, intakeTurn)
	quiet = append(quiet, r.put(2, 1, 1, 100)...)
	r.answerOldest(nil) // the queue now has nothing in the log, and the window is still full
	quiet = append(quiet, r.put(2, 2, 1, 100)...)
	r.answerAll()
	require.Equal(t, quiet, slices.DeleteFunc(r.appended, func(name string) bool { return name[0] != '2' }))
}

func TestAFlushAppendsAllThatWait(t *testing.T) {
	r := newIntakeRig()
	names := r.put(1, 0, 3*windowOfTurns, intakeTurn)
	r.flush()
	require.Equal(t, names, r.appended)
}
