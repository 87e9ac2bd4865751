package nodesim

import (
	"fmt"
	"time"

	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/internal/duration"
	"github.com/holdfast/holdfast/internal/queueconf"
	"github.com/holdfast/holdfast/storagemgr"
)

// Every size that can be set is the product's default divided by scale, so they keep their
// proportions. Timings are the defaults.
const (
	scale       = 128
	reserveSize = 128 << 20 / scale
	segmentSize = 16 << 20 / scale
	inFlight    = 64 << 20 / scale
	largeBody   = 1 << 20 / scale
	roomyDisk   = 1 << 40 / scale

	ms = time.Millisecond
)

var tuning = storagemgr.Tuning{
	SegmentSize: segmentSize, InFlight: inFlight, CheckpointEvery: 64 << 20 / scale, Retain: 128 << 20 / scale,
	CatchUpRate: 256 << 20 / scale,
}

// indexLimits take turns. With the defaults no run has enough messages for any to go cold.
var indexLimits = []*engine.IndexLimits{nil, {Cache: 1 << 20}, {}}

// mix is the kind of run that a seed has. Most seeds leave most faults out, since a fault
// that is always there keeps the cluster from the states that others need.
type mix struct {
	nodes, replicas, partitions int
	diskSize                    int64
	latency, syncTime           time.Duration

	queues []queuePlan
	// extras is drawn apart from the rest, and may be nil.
	extras *extras
	index  *engine.IndexLimits
	// flood has the producers send bursts of large messages.
	flood bool

	// The faults come for faultTime, about faultEvery apart.
	faults                []fault
	faultTime, faultEvery time.Duration
	// lastingFault, if set, is one that the cluster must then work around.
	lastingFault  *lastingFault
	finalPowerCut bool
}

// queuePlan is a queue, and how it is used.
type queuePlan struct {
	name     string
	maxBytes int64
	groups   []groupPlan
	// Only some queues are purged, since a purge excuses the loss of all before it.
	purged, keyed, delayed bool
	features
}

type groupPlan struct {
	name                          string
	ackWait, backoff              time.Duration
	maxUnconfirmed, maxDeliveries int
	// pause is about how long a consumer rests between fetches.
	pause time.Duration
	// filters has subjects, with no wildcards.
	filters []string
	// rate is for each second, and zero for no limit.
	rate      int64
	holdsKeys bool
	// numbered is the share of its consumers that take numbered deliveries.
	numbered percent
}

func drawMix(d dice) mix {
	shape := pick(d, [][2]int{{3, 3}, {3, 3}, {3, 3}, {3, 3}, {3, 3}, {3, 3}, {4, 3}, {5, 3}, {5, 5}, {1, 1}}...)
	m := mix{
		nodes: shape[0], replicas: shape[1], partitions: pick(d, 1, 2, 2, 3, 4, 4, 8), diskSize: roomyDisk,
		latency: pick(d, ms/10, ms, 5*ms), syncTime: pick(d, ms/5, 2*ms, 10*ms),
		flood:     d.chance(35),
		faultTime: d.between(5*time.Second, 20*time.Second), faultEvery: pick(d, 700*ms, 2*time.Second, 4*time.Second),
		finalPowerCut: d.chance(25),
	}
	var quota int64
	if m.flood {
		m.diskSize = int64(4+d.IntN(4))*reserveSize + int64(m.partitions)*2*segmentSize
		// With a quota, the backlog turns over on disks that stay more than half full.
		quota = pick(d, 0, m.diskSize*55/100/int64(m.partitions))
	}
	for i := range m.partitions + d.IntN(2) {
		m.queues = append(m.queues, drawQueue(d, fmt.Sprint("q", i), quota))
	}
	for len(m.faults) == 0 {
		for _, f := range faults {
			if d.chance(30) {
				m.faults = append(m.faults, f)
			}
		}
	}
	if m.nodes > 1 && d.chance(40) {
		m.lastingFault = new(pick(d, lastingFaults...))
	}
	return m
}

func drawQueue(d dice, name string, quota int64) queuePlan {
	q := queuePlan{name: name, maxBytes: quota, purged: d.chance(25), keyed: d.chance(40), delayed: d.chance(40)}
	for i := range pick(d, 1, 1, 2) {
		q.groups = append(q.groups, groupPlan{
			name: fmt.Sprint("g", i), ackWait: pick(d, 300*ms, 2*time.Second), backoff: pick(d, 0, 200*ms),
			maxUnconfirmed: pick(d, 20, 10_000), maxDeliveries: pick(d, 0, 0, 1, 3), pause: pick(d, 100*ms, 400*ms, 3*time.Second),
		})
	}
	return q
}

func (q *queuePlan) settings() queueconf.Settings {
	// No ID is forgotten within a run.
	settings := queueconf.Settings{Limits: queueconf.Limits{DedupWindow: new(duration.Duration(time.Hour)), MaxBytes: &q.maxBytes}}
	q.addTo(&settings)
	for _, g := range q.groups {
		policy := queueconf.Policy{
			AckWait: new(duration.Duration(g.ackWait)), Backoff: &[]duration.Duration{duration.Duration(g.backoff)},
			MaxUnconfirmed: &g.maxUnconfirmed, MaxDeliveries: &g.maxDeliveries,
		}
		if g.rate > 0 {
			policy.Rate = &queueconf.Rate{Count: g.rate, Period: time.Second}
		}
		if g.holdsKeys {
			policy.OnDead = new(queueconf.Hold)
		}
		settings.Groups = append(settings.Groups, queueconf.Group{Name: g.name, Filters: g.filters, Policy: policy})
	}
	return settings
}

func (m *mix) String() string {
	return fmt.Sprintf("%d nodes, %d replicas, %d partitions, disks of %d KiB, latency %v, syncs %v, flood %v",
		m.nodes, m.replicas, m.partitions, m.diskSize>>10, m.latency, m.syncTime, m.flood)
}
