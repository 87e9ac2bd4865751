package fsm

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/advisories"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
	"github.com/holdfast/holdfast/storagemgr/internal/space"
)

// The rig's core is a's, in this lease, with b and c as the other replicas.
const (
	rigLease cluster.LeaseID = 5
	rigStore cluster.StoreID = 1
)

var errRig = errors.New("a fault")

// rig drives one core against a pretended store. How cores work together, on the real
// store, is for the simulator to show.
type rig struct {
	*Core
	now        time.Duration
	assignment cluster.Assignment
	store      filestore.State
	// stalled keeps the apply lane's tasks in pending.
	stalled bool
	pending []Perform
	sent    []Send
	visited []cluster.State
}

func allStates() (all []cluster.State) {
	for state := cluster.Unknown; state <= cluster.Dropped; state++ {
		all = append(all, state)
	}
	return all
}

func emptyFrame(lease cluster.LeaseID, previous cluster.Position) filestore.Frame {
	return new(filestore.Batch).Seal(lease, previous)
}

func historyOf(frames ...filestore.Frame) (history filestore.History) {
	for _, frame := range frames {
		history = history.Extend(frame.Position())
	}
	return history
}

// rigIn returns a core that has come to the state by the usual way.
func rigIn(t testing.TB, state cluster.State) *rig {
	r := &rig{
		Core:  New(Config{Node: "a", Demand: func() space.Demand { return space.Demand{} }, Random: rand.New(rand.NewPCG(1, 1)).Uint64}),
		store: filestore.State{Identity: filestore.Identity{Store: rigStore}, First: 1, Needed: 1},
		assignment: cluster.Assignment{Lease: rigLease, Primary: "b", Replicas: []cluster.Replica{
			{Node: "a", Store: rigStore}, {Node: "b", Store: 2}, {Node: "c", Store: 3},
		}},
	}
	r.assign(func(a *cluster.Assignment) {
		if state.Primary() {
			a.Primary = "a"
		} else if state == cluster.Unknown {
			a.Replicas[0].Store = 0
		}
	})
	start := emptyFrame(rigLease, cluster.Position{})
	switch state {
	case cluster.PrimaryCatchingUp:
		r.hear(LogStatus{History: historyOf(emptyFrame(1, cluster.Position{}))})
	case cluster.PrimaryReplicating:
		r.hear(LogStatus{})
	case cluster.PrimaryActive, cluster.PrimaryPassive:
		r.hear(LogStatus{})
		r.hear(LogStatus{History: historyOf(start), Healed: true})
		r.hear(Receipt{Synced: 1, Received: 1})
		if state == cluster.PrimaryPassive {
			r.assign(func(a *cluster.Assignment) { a.Successor = "b" })
			r.step(Flushed{})
		}
	case cluster.ReplicaHealed:
		r.hear(Plan{History: historyOf(start), First: 1})
		r.hear(Supply{From: 1, First: 1, Frames: []filestore.Frame{start}})
		r.hear(Advisory{Serial: 1, Status: advisories.Active})
	case cluster.Failed:
		r.step(Fault{Err: errRig})
	case cluster.Offline:
		r.step(Stop{})
	case cluster.Dropped:
		r.step(Drop{})
	default:
	}
	require.Equal(t, state, r.State())
	r.sent, r.visited = nil, nil
	return r
}

func (r *rig) assign(change func(*cluster.Assignment)) {
	r.assignment.Replicas = slices.Clone(r.assignment.Replicas)
	change(&r.assignment)
	r.step(Assigned{Assignment: r.assignment, Members: []cluster.NodeID{"a", "b", "c"}})
}

func (r *rig) hear(message Message) {
	r.step(Received{From: "b", Envelope: Envelope{Lease: rigLease, Message: message}})
}

func (r *rig) wait(span time.Duration) {
	r.now += span
	r.step(Tick{})
}

// step gives the core an event, and then finishes every task that follows from it.
func (r *rig) step(event Event) {
	for {
		for _, effect := range r.Step(r.now, event) {
			switch e := effect.(type) {
			case Send:
				r.sent = append(r.sent, e)
			case Perform:
				r.pending = append(r.pending, e)
			case Transition:
				r.visited = append(r.visited, e.To)
			}
		}
		next := slices.IndexFunc(r.pending, func(p Perform) bool { return !r.stalled || p.Lane != ApplyLane })
		if next < 0 {
			return
		}
		task := r.pending[next].Task
		r.pending = slices.Delete(r.pending, next, next+1)
		r.perform(task)
		event = Done{Task: task, Log: r.store}
	}
}

func (r *rig) perform(task Task) {
	write := func(frames []filestore.Frame) {
		for _, frame := range frames {
			r.store.History = r.store.History.Extend(frame.Position())
		}
	}
	switch t := task.(type) {
	case *Write:
		write(t.Frames)
		t.Receipt = r.store.History.Last
	case *Heal:
		write(t.Frames)
	case *SetPrimary:
		t.Receipt = r.store.History.Last
	case *FinishHealing:
		r.store.Identity.Healed = t.Lease
	case *ClearTorn:
		r.store.Identity.Torn = false
	case *Renew:
		r.store.Identity.Store += 100
	case *Read:
		t.Frames = []filestore.Frame{emptyFrame(rigLease, cluster.Position{Lease: rigLease, Index: t.Span.First - 1})}
	case *Apply:
		if len(t.Frames) == 0 {
			t.Frames = []filestore.Frame{emptyFrame(rigLease, cluster.Position{Index: t.Span.First - 1})}
		}
	}
}

// advised returns the last advisory sent.
func (r *rig) advised() (advisory Advisory) {
	for _, send := range r.sent {
		if said, ok := send.Message.(Advisory); ok {
			advisory = said
		}
	}
	return advisory
}
