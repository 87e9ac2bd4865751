package nodesim

import (
	"fmt"
	"slices"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/nodedir"
)

// mayDamage reports whether, with this node, the damaged ones would still be a minority of
// every partition's replicas.
func (w *world) mayDamage(n *node) bool {
	damaged := 1
	for _, other := range w.nodes {
		if other != n && other.damaged() {
			damaged++
		}
	}
	return 2*damaged < w.mix.replicas
}

func (n *node) damaged() bool { return n.wiped.Load() || n.findRot() != nil }

// findRot looks on the disk for damage to frames that are needed, whether or not the node has
// noticed it.
func (n *node) findRot() error {
	if !n.rotten.Load() {
		return nil
	}
	disk := n.durableCopy()
	ids, _, err := nodedir.Stores(disk, dataDir)
	if err != nil {
		return err
	}
	for _, id := range ids {
		verdict, err := filestore.Verify(disk, nodedir.Store(dataDir, id), nil)
		if err != nil {
			return err
		}
		if len(verdict.Holes) > 0 || verdict.Lost != "" {
			return fmt.Errorf("partition %d on %s has the holes %v: %+v %s", id, n.name, verdict.Holes, verdict.Damage, verdict.Lost)
		}
	}
	// A replica that has found itself lost has a clean disk, and is still damaged.
	p := n.up()
	if p == nil {
		return fmt.Errorf("%s is down", n.name)
	}
	for _, id := range ids {
		if r := p.replica(id); r.Lost || !r.CaughtUp {
			return fmt.Errorf("partition %d on %s has not healed: %+v", id, n.name, r.ReplicaReport)
		}
	}
	n.rotten.Store(false)
	return nil
}

func wipe(s strike) func() {
	if !s.w.mayDamage(s.node) {
		return nil
	}
	return s.node.kill(func(old *vfs.Mem) {
		old.Crash()
		s.node.replaceDisk()
		s.node.wiped.Store(true)
	})
}

func flipBit(s strike) func() {
	return rot(s, func(disk *vfs.Mem, at spot) error { return disk.FlipBit(at.path, at.offset, s.dice.UintN(8)) })
}

func makeUnreadable(s strike) func() {
	damage := pick(s.dice, (*vfs.Mem).MakeUnreadable, (*vfs.Mem).MakeUnreadableForGood)
	return rot(s, func(disk *vfs.Mem, at spot) error { return damage(disk, at.path, at.offset, 1) })
}

// spot is a byte of a frame.
type spot struct {
	path   string
	offset int64
}

// rot damages a log, but no sector with a frame that the durable mark does not cover. After a
// power cut that would look like a torn write, which is a documented limit.
func rot(s strike, damage func(*vfs.Mem, spot) error) func() {
	const sectorSize = 512
	store := nodedir.Store(dataDir, cluster.PartitionID(s.dice.IntN(s.w.mix.partitions)))
	durable, err := filestore.Verify(s.node.durableCopy(), store, nil)
	if err != nil || !s.w.mayDamage(s.node) {
		return nil
	}
	var spots []spot
	disk := s.node.disk.Load()
	_, err = filestore.Verify(disk.Clone(0), store, func(at filestore.Located) {
		if at.Frame.Position().Index <= durable.Mark.Index {
			spots = append(spots, spot{at.Path, at.Offset + s.dice.Int64N(int64(len(at.Frame)))})
			return
		}
		spots = slices.DeleteFunc(spots, func(p spot) bool { return p.path == at.Path && p.offset/sectorSize == at.Offset/sectorSize })
	})
	if err != nil || len(spots) == 0 {
		return nil
	}
	chosen := pick(s.dice, spots...)
	if damage(disk, chosen) != nil {
		return nil // the segment has just been reclaimed
	}
	s.node.rotten.Store(true)
	s.w.trace.headline("%s has damage at %+v", s.node.name, chosen)
	return func() {}
}
