package filestore

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
)

func drawIndex(t *rapid.T, label string, from, to cluster.Index) cluster.Index {
	return cluster.Index(rapid.Uint64Range(uint64(from), uint64(to)).Draw(t, label))
}

// drawChange does one thing that a replica might.
func drawChange(t *rapid.T, r *rig) {
	last, checkpointed := r.model.last().Index, r.model.checkpoint.Index
	switch rapid.SampledFrom([]string{"append", "append", "append", "lease", "mark", "cut", "checkpoint", "reclaim", "install", "repair"}).Draw(t, "change") {
	case "append":
		if r.store.primary == "" {
			r.newLease()
		}
		next := r.model
		for _, sizes := range rapid.SliceOfN(rapid.SliceOfN(rapid.IntRange(0, 900), 0, 3), 1, 5).Draw(t, "frames") {
			next = next.with(r.lease, sizes...)
		}
		r.appendUpTo(next)
	case "lease":
		r.newLease()
	case "mark":
		r.must(r.store.SyncMark())
	case "cut":
		r.cut(drawIndex(t, "cut", checkpointed, last))
	case "checkpoint":
		if at := drawIndex(t, "at", checkpointed, last); at > 0 {
			r.checkpoint(at, drawIndex(t, "needed", r.model.needed, at+1))
		}
	case "reclaim":
		r.must(r.store.Reclaim(drawIndex(t, "wanted", 0, last), rapid.Int64Range(0, 3*testSegmentSize).Draw(t, "spare")))
	case "install":
		shared := drawIndex(t, "shared", checkpointed, last)
		r.lease++
		r.installFrom(peerWith(t, r.model.ahead(shared, r.lease, 3, drawIndex(t, "needed", r.model.needed, shared+5))))
	case "repair":
		r.scrub()
		r.must(r.store.Repair(r.model.frames))
		require.Empty(t, r.holes())
	}
}

func TestTheStoreFollowsItsModelThroughAnyFaults(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		r := blankRig(t, vfs.NewMem(rapid.Uint64().Draw(t, "tearing")), 1)
		r.open()
		r.newLease()
		restart := func(t *rapid.T) {
			switch rapid.SampledFrom([]string{"power cut", "kill", "reopen"}).Draw(t, "restart") {
			case "power cut":
				r.mem.PowerCut()
				r.open()
			case "kill":
				r.mem.Crash()
				r.open()
			case "reopen":
				r.reopenAfterFailure()
			}
			r.settle()
		}
		t.Repeat(map[string]func(*rapid.T){
			"change":  func(t *rapid.T) { drawChange(t, r) },
			"restart": restart,
			"fail": func(t *rapid.T) {
				left := rapid.IntRange(1, 12).Draw(t, "operation")
				r.hook = func(op vfs.Op) error {
					if changesDisk(op) {
						left--
						if left == 0 {
							return errInjected
						}
					}
					return nil
				}
				done := attempt(func() { drawChange(t, r) })
				r.hook = nil
				if !done {
					restart(t)
				}
			},
			"rot": func(t *rapid.T) {
				index := drawIndex(t, "frame", r.model.needed, max(r.model.needed, r.model.last().Index))
				if index > r.model.last().Index || slices.Contains(r.model.damaged, index) || len(r.model.frames[index-1]) <= inPayload {
					return
				}
				// Rot past the mark, or in a header that may come to be the last, loses frames.
				r.must(r.store.SyncMark())
				r.flip(index, inPayload)
			},
			"": func(*rapid.T) { r.audit() },
		})
	})
}

func TestTwoHistoriesAgreeOnWhereTheyPart(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		// The two sides use odd and even leases, since no position names two frames.
		grow := func(h History, parity cluster.LeaseID) History {
			for _, fresh := range rapid.SliceOfN(rapid.Bool(), 0, 8).Draw(t, "new leases") {
				next := cluster.Position{Lease: h.Last.Lease, Index: h.Last.Index + 1}
				if fresh || next.Lease == 0 || next.Lease%2 != parity {
					next.Lease += 2 - (next.Lease+parity)%2
				}
				h = h.Extend(next)
			}
			return h
		}
		shared := grow(History{}, 0)
		a, b := grow(shared, 0), grow(shared, 1)
		require.True(t, a.Valid() && b.Valid())
		require.Equal(t, shared.Last.Index, a.Common(b))
		require.Equal(t, shared.Last.Index, b.Common(a))
		require.Equal(t, shared.Last.Index, a.since(shared.Last.Index).Common(b))
	})
}

func TestHolesBehaveAsASetOfIndexes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var holes Holes
		var want [24]bool
		t.Repeat(map[string]func(*rapid.T){"replace": func(t *rapid.T) {
			first := drawIndex(t, "first", 1, 20)
			within := Span{first, drawIndex(t, "last", first, 20)}
			var found Holes
			for index := within.First; index <= within.Last; index++ {
				want[index] = rapid.Bool().Draw(t, "damaged")
				if want[index] {
					found = found.plus(Span{index, index})
				}
			}
			holes = holes.replace(within, found)

			count := uint64(0)
			for index := cluster.Index(1); index <= 21; index++ {
				require.Equal(t, want[index], holes.Contains(index))
				next, _ := holes.After(index - 1)
				if i := slices.Index(want[index:], true); i >= 0 {
					require.Equal(t, index+cluster.Index(i), next)
				}
				if want[index] {
					count++
				}
			}
			require.Equal(t, count, holes.Count())
		}})
	})
}
