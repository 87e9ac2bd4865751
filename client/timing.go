package client

import "time"

// A probe is an empty batch, of puts or of confirms, that asks whether the primary is still
// there. Replies come in order, so a probe that is answered first shows that the batch before
// it was lost. Silence alone shows nothing, and no batch is sent again for it.
const (
	minProbeAfter = 25 * time.Millisecond
	maxProbeAfter = time.Second
)

// answerTime follows how long one kind of request takes to be answered. It rises by steps and
// falls at once, so a slow spell that is over does not delay finding the next lost request.
type answerTime struct{ usual time.Duration }

func (a *answerTime) note(took time.Duration) { a.usual = min(took, (a.usual+took)/2) }

// overdue is how long an answer may take before that is remarkable.
func (a answerTime) overdue() time.Duration { return 2 * a.usual }

// nextProbe is when to probe for a request that was first sent at began, if nothing has been
// answered for as long as silence. Probes start once it is overdue, and then grow rarer.
func (a answerTime) nextProbe(began, now time.Time, silence time.Duration) time.Time {
	wait := max(began.Add(min(a.overdue(), maxProbeAfter)).Sub(now), silence/8)
	return now.Add(min(max(wait, minProbeAfter), maxProbeAfter))
}
