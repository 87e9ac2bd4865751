package queue

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/queueconf"
)

// confirmEarlierRig has five messages.
func confirmEarlierRig(t *testing.T) *rig {
	r := newRig(t, func(def *Definition) { def.Groups[0].Confirms = queueconf.ConfirmEarlier })
	r.put("a", "b", "c", "d", "e")
	return r
}

func (r *rig) unconfirmedSeqs() []Seq {
	list, err := r.state.list(Filter{Group: "g", Limit: 100})
	require.NoError(r.t, err)
	return seqsOf(list)
}

func TestAConfirmOfAMessageThatIsGoneStillStandsForEarlierOnes(t *testing.T) {
	r := confirmEarlierRig(t)
	batch := r.pull("g", 3)
	r.commit(DeleteRecord(testQueue, []Seq{2}))
	r.sign(ack, batch, 1)
	require.Equal(t, [2]Reach{{3, 3}, {2, 2}}, r.standing("g"))
}

func TestAConfirmStandsForNoMessageThatWasNeverSent(t *testing.T) {
	for name, withhold := range map[string]func(*rig){
		"its primary died": func(r *rig) {
			r.chooseOnly(1)
			r.failOver()
		},
		"it is too large": func(r *rig) {
			batch := r.chooseOnly(2)
			r.primary.Undeliverable(batch, 0, r.now)
			r.primary.Sent(batch, r.now)
		},
		"it cannot be read": func(r *rig) {
			for _, wait := range []time.Duration{damagePatience, 0} {
				batch := r.chooseOnly(1)
				batch.Batch = 0 // so that the fetch, which waits again, takes nothing
				r.primary.Unreadable(batch, 0, r.now)
				r.primary.Sent(batch, r.now)
				r.settle()
				r.pass(wait)
			}
		},
	} {
		for _, failovers := range []int{0, 1, 2} {
			r := confirmEarlierRig(t)
			withhold(r)
			later := r.pull("g", 2)
			require.Equal(t, []Seq{2, 3}, seqsIn(later.Deliveries), name)
			for range failovers {
				r.restart()
				r.failOver()
			}
			require.True(t, r.sign(ack, later, 1), name)
			require.Equal(t, []Seq{1, 4, 5}, r.unconfirmedSeqs(), "%s, then %d failovers", name, failovers)

			r.pass(time.Minute)
			require.True(t, r.sign(ack, r.pull("g", 2), 1), name)
			require.Equal(t, []Seq{5}, r.unconfirmedSeqs(), "%s: it has been sent since", name)
		}
	}
}

func TestAConfirmDoesNotStandForWhatWasSentOnlyAfterItsDelivery(t *testing.T) {
	r := confirmEarlierRig(t)
	r.chooseOnly(1)
	r.failOver()
	later := r.pull("g", 1)
	r.pass(time.Minute)
	require.Equal(t, []Seq{1}, seqsIn(r.pull("g", 1).Deliveries))
	r.sign(ack, later, 0)
	require.Equal(t, []Seq{1, 3, 4, 5}, r.unconfirmedSeqs())
}

func TestAConfirmDoesNotStandForABatchThatWasTakenBack(t *testing.T) {
	r := confirmEarlierRig(t)
	first, second := r.chooseOnly(2), r.chooseOnly(1)
	r.primary.Recall(first, 0, r.now)
	r.primary.Sent(first, r.now)
	r.primary.Sent(second, r.now)
	r.sign(ack, *second, 0)
	require.Equal(t, []Seq{1, 2, 4, 5}, r.unconfirmedSeqs())
}

func TestAConfirmStandsForWhatTheLastPrimarySentBeforeIt(t *testing.T) {
	r := confirmEarlierRig(t)
	before := r.pull("g", 3)
	r.failOver()
	r.pull("g", 1)
	r.sign(ack, before, 2)
	require.Equal(t, []Seq{4, 5}, r.unconfirmedSeqs())
}

func TestAConfirmLeavesAnEarlierMessageThatHasJustBeenTerminatedDead(t *testing.T) {
	r := confirmEarlierRig(t)
	batch := r.pull("g", 2)
	require.True(t, r.consumer("g").Confirm(Confirm{Action: ActionTerm, Seq: 1, Attempt: batch.Deliveries[0].Attempt}, r.now))
	r.sign(ack, batch, 1)
	require.Equal(t, int64(1), r.summary().Tallies[0].Dead)
}
