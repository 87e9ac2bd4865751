package sim

import (
	"math/rand/v2"
	"time"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/ledgerstate"
	"github.com/holdfast/holdfast/storagemgr/internal/fsm"
)

const (
	us = time.Microsecond
	ms = time.Millisecond

	// tick is how often a core hears the time, and its node reports to the ledger.
	// Every other timing is scaled to it, so that a seed is short.
	tick = 10 * ms
)

// random is the one source of chance in a run.
type random struct{ *rand.Rand }

// percent is a probability.
type percent int

func (d random) chance(p percent) bool { return p > 0 && percent(d.IntN(100)) < p }

func (d random) between(low, high time.Duration) time.Duration {
	return low + time.Duration(d.Int64N(int64(high-low)+1))
}

// upTo favours short spans, so that one draw covers both races and outages.
func (d random) upTo(high time.Duration) time.Duration { return d.between(0, high>>d.IntN(6)) }

func pick[T any](d random, choices ...T) T { return choices[d.IntN(len(choices))] }

// mix is the kind of run that a seed has. Most seeds leave most faults out, since a
// fault that is always there keeps the cluster from the states that others need.
type mix struct {
	replicas, spares int
	tuning           fsm.Tuning
	timings          ledgerstate.Timings
	segmentSize      int64
	diskSize         int64
	level            cluster.Level

	// The longest that a message, a task and the ledger's changes usually take.
	latency, taskTime, ledgerLag time.Duration
	// What becomes of messages. A delayed one may arrive several leases late.
	lose, repeat, delay percent
	reorder             bool
	// encode passes every message through the wire format.
	encode bool
	// overlap runs another lane's task in the middle of a sync.
	overlap percent

	putEvery time.Duration
	maxBody  int
	// maxInFlight is how many frames a primary has yet to apply when it says busy.
	maxInFlight cluster.Index
	// Consumers leave from minBacklog to backlog messages unconfirmed.
	minBacklog, backlog int

	duration, faultEvery, outage time.Duration
	// absence is how long a minority is away, if at all, before the other faults begin.
	absence time.Duration
	// faults lists those that may be injected, each as often as it is likely.
	faults []fault
	// targeted is how often a fault is injected just as a node takes a step of healing.
	targeted percent
	// excessDamage damages more disks than the design survives. The partition may then
	// wait for ever, but must break no other promise.
	excessDamage bool
	// audit is for how many commits whole stores are read back, and not only the frame.
	audit percent
	// minorityDown requires progress while a minority is still down.
	minorityDown bool
	// finalPowerCut ends the run with a power cut on every node, and a second recovery.
	finalPowerCut bool
}

// faultFreeMix has no faults and no load. Stories start from it.
func faultFreeMix(replicas int) mix {
	return mix{
		replicas: replicas,
		tuning: fsm.Tuning{
			Retry: tick, Repeat: 25 * ms, Patience: 100 * ms, TornWait: 150 * ms, Watchdog: 200 * ms,
			Backoff: 10 * ms, Upkeep: 50 * ms,
			Window: 8 << 10, Uncommitted: 1000, Chunk: 512, CheckpointEvery: 1 << 20, Retain: 1,
		},
		timings:     ledgerstate.Timings{Patience: 80 * ms, Steady: 300 * ms},
		segmentSize: 2 << 10, diskSize: 1 << 30, level: cluster.Level2,
		latency: 200 * us, taskTime: 200 * us, ledgerLag: ms,
		encode: true, putEvery: 4 * ms, maxBody: 100, maxInFlight: 6, audit: 100,
	}
}

func drawMix(d random) mix {
	m := faultFreeMix(pick(d, 1, 2, 2, 3, 3, 3, 3, 3, 3, 4, 5, 5))
	m.spares = pick(d, 0, 0, 1, 2)
	m.tuning.Patience = pick(d, 60*ms, 150*ms)
	m.tuning.TornWait = pick(d, 10*ms, 150*ms)
	m.tuning.Upkeep = pick(d, 10*ms, 40*ms, 100*ms)
	m.tuning.Window = pick(d, 256, 2<<10, 64<<10)
	m.tuning.Uncommitted = pick[cluster.Index](d, 1, 1, 3, 1000)
	m.tuning.Chunk = pick(d, 64, 64, 512, 8<<10)
	m.tuning.CatchUpRate = pick[int64](d, 100<<10, 100<<20)
	m.tuning.CheckpointEvery = pick[int64](d, 512, 4<<10, 1<<20)
	m.tuning.Retain = pick[int64](d, 1, 4<<10)
	m.timings.Patience = pick(d, 40*ms, 100*ms)
	m.segmentSize = pick[int64](d, 512, 1<<10, 4<<10, 16<<10)

	m.latency = pick(d, 100*us, ms, 4*ms)
	m.taskTime = pick(d, 100*us, ms, 4*ms)
	m.ledgerLag = pick(d, ms, 10*ms, 60*ms)
	m.lose = pick[percent](d, 0, 0, 2, 20)
	m.repeat = pick[percent](d, 0, 0, 2, 20)
	m.delay = pick[percent](d, 0, 0, 2, 15)
	m.reorder, m.encode = d.chance(40), d.chance(20)
	m.overlap = pick[percent](d, 0, 50)

	m.putEvery = pick(d, 4*ms, 10*ms, 10*ms, 40*ms)
	m.maxBody = pick(d, 0, 100, 100, 900)
	m.backlog = pick(d, 0, 3, 20, 1000)

	m.duration = pick(d, 400*ms, 800*ms, 800*ms)
	m.faultEvery = pick(d, 8*ms, 25*ms, 80*ms)
	m.outage = pick(d, 40*ms, 200*ms, 600*ms)
	share := pick[percent](d, 15, 30, 70)
	for len(m.faults) == 0 {
		for _, f := range allFaults() {
			if d.chance(share) {
				for range pick(d, 1, 1, 4) {
					m.faults = append(m.faults, f)
				}
			}
		}
	}
	m.targeted = pick[percent](d, 0, 5, 25)
	m.excessDamage, m.minorityDown, m.finalPowerCut = d.chance(5), d.chance(30), d.chance(20)
	m.audit = pick[percent](d, 0, 3)
	switch d.IntN(8) {
	case 0:
		m.useSmallDisks()
	case 1:
		m.reclaimEagerly()
	case 2:
		m.level = cluster.Level1
	case 3:
		m.turnOverSmallDisks()
	}
	return m
}

// useSmallDisks makes the disks so small that the load fills them, and they never grow. Only
// the grants keep what is in flight from outgrowing the reserve.
func (m *mix) useSmallDisks() {
	m.diskSize, m.segmentSize = 2*reserveSize+8<<10, min(m.segmentSize, 1<<10)
	m.putEvery, m.maxBody, m.backlog, m.maxInFlight = 4*ms, 500, 200, 100
}

// turnOverSmallDisks keeps replacing a backlog that takes most of the disks, so that a replica
// that was away has no room for a snapshot beside its old copy.
func (m *mix) turnOverSmallDisks() {
	m.useSmallDisks()
	m.diskSize, m.maxBody, m.minBacklog, m.backlog = 4*reserveSize, 4000, 13, 15
	m.tuning.Upkeep, m.tuning.Chunk = 10*ms, max(m.tuning.Chunk, 512)
	m.absence, m.duration, m.targeted = 200*ms, 700*ms, max(m.targeted, 10)
}

// reclaimEagerly reclaims the log as fast as it is written, so that any absence ends in a
// snapshot, and one of many parts.
func (m *mix) reclaimEagerly() {
	m.segmentSize, m.tuning.Chunk, m.tuning.Retain, m.tuning.CheckpointEvery = 512, 64, 1, 512
	m.putEvery, m.maxBody, m.backlog = 4*ms, 100, 20
	m.faultEvery, m.targeted = 80*ms, 10
	m.faults = append(m.faults, isolation(), isolation())
}
