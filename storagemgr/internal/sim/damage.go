package sim

import (
	"errors"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
	"github.com/holdfast/holdfast/filestore/vfs"
)

func (w *world) fillDisk(n *node) {
	disk := n.disk
	if disk.Used() == 0 {
		return // a node does not start where it cannot make its folder
	}
	disk.SetCapacity(min(w.mix.diskSize, max(1, disk.Used()+int64(w.IntN(reserveSize))-int64(w.IntN(2*reserveSize)))))
	w.after(2*w.outage(), func() { disk.SetCapacity(w.mix.diskSize) })
}

// allowDamage reports whether the node's disk may be damaged, and notes that it is. The
// design survives damage for as long as the other disks meet every majority.
func (w *world) allowDamage(n *node) bool {
	p := w.ledger.partition()
	smallest := len(p.Replicas)
	for _, end := range [...]cluster.NodeID{p.Move.From, p.Move.To} {
		if end != "" {
			smallest = len(p.Replicas) - 1
		}
	}
	smallest = min(smallest, w.ledger.fewestReplicas()) // the planner takes away any extra replicas
	if damaged := w.countDamaged(); !n.damaged && damaged >= smallest/2 {
		if !w.mix.excessDamage {
			return false
		}
		w.counters[pastLimits]++
	}
	w.counters["disks damaged"]++
	n.damaged, n.everDamaged = true, true
	return true
}

// pastLimits counts damage that the partition need not recover from.
const pastLimits = "damage past the limits"

func (w *world) countDamaged() int {
	count := 0
	for _, n := range w.nodes {
		n.damaged = n.damaged && !n.repaired()
		if n.damaged {
			count++
		}
	}
	return count
}

// repaired reports whether the replica has healed and its disk has no damage, seen or not.
func (n *node) repaired() bool {
	if n.core() == nil {
		return false
	}
	report := n.core().Report()
	record, _ := n.w.ledger.partition().Replica(n.id)
	if !report.CaughtUp || report.Lost || report.Holes > 0 || record.Store != report.Store {
		return false
	}
	verdict, err := filestore.Verify(n.durableCopy(), storeDir, nil)
	return err == nil && verdict.Lost == "" && len(verdict.Damage) == 0 && verdict.Last.Index >= report.Last.Index
}

// fileToDamage chooses a file of the node's store to damage, if any may be.
func (w *world) fileToDamage(n *node) (vfs.FileInfo, bool) {
	files := slices.DeleteFunc(n.disk.Files(), func(f vfs.FileInfo) bool {
		return f.Size == 0 || !strings.HasPrefix(f.Path, storeDir+"/")
	})
	if len(files) == 0 {
		return vfs.FileInfo{}, false
	}
	file := pick(w.random, files...)
	if segments := slices.DeleteFunc(files, func(f vfs.FileInfo) bool { return path.Ext(f.Path) != ".segment" }); len(segments) > 0 && w.chance(50) {
		file = pick(w.random, segments...)
	}
	// The mark's other slot may be a second out of date, and so hide earlier damage.
	if path.Base(file.Path) == "mark" && n.damaged || !n.markCoversLog() || !w.allowDamage(n) {
		return vfs.FileInfo{}, false
	}
	w.logf("%s: damage to %s", n.id, file.Path)
	return file, true
}

// markCoversLog reports whether a durable mark covers every synced frame. Damage
// to one that it does not, in the last second before a power cut, looks exactly like
// a torn write. That is a documented limit, so it is not simulated.
func (n *node) markCoversLog() bool {
	n.writeBackMarks()
	verdict, err := filestore.Verify(n.disk, storeDir, nil)
	return err == nil && verdict.Mark.Index >= n.w.oracle.copies[n.index].log.History.Last.Index
}

// writeBackMarks makes the mark durable, as it would be within a second.
func (n *node) writeBackMarks() {
	for _, info := range n.disk.Files() {
		if path.Base(info.Path) != "mark" {
			continue
		}
		data, err := vfs.ReadFile(n.disk, info.Path, info.Size)
		if errors.Is(err, syscall.EIO) {
			continue // writing it back would mend it
		}
		must(err)
		f, err := n.disk.Open(info.Path)
		must(err)
		// On a full disk the write may stop short, but only of bytes that were never there.
		_, _ = f.WriteAt(data, 0)
		must(f.Sync())
		must(f.Close())
	}
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}

// offsetIn favours the start of a file, since the rest of a segment is often blank.
func (w *world) offsetIn(file vfs.FileInfo) int64 {
	return w.Int64N(min(file.Size, pick[int64](w.random, 128, 1<<10, file.Size)))
}

func (w *world) flipBit(n *node) {
	if file, ok := w.fileToDamage(n); ok {
		must(n.disk.FlipBit(file.Path, w.offsetIn(file), w.UintN(8)))
	}
}

func (w *world) zeroRange(n *node) {
	if file, ok := w.fileToDamage(n); ok {
		offset := w.offsetIn(file)
		must(n.disk.ZeroRange(file.Path, offset, min(file.Size-offset, pick[int64](w.random, 64, 512, 4<<10))))
	}
}

// makeUnreadable makes a sector unreadable for good only where a frame lies already. One that was
// written there later would be damaged from the start, before any mark covers it.
func (w *world) makeUnreadable(n *node) {
	file, ok := w.fileToDamage(n)
	if !ok {
		return
	}
	offset, damage := w.offsetIn(file), n.disk.MakeUnreadable
	length := min(file.Size-offset, pick[int64](w.random, 1, 1, 4<<10))
	if w.chance(50) && (path.Ext(file.Path) != ".segment" || offset+length <= n.endOfFrames(file.Path)) {
		damage = n.disk.MakeUnreadableForGood
	}
	must(damage(file.Path, offset, length))
}

// endOfFrames returns where the last whole frame of a segment ends.
func (n *node) endOfFrames(segment string) (end int64) {
	_, err := filestore.Verify(n.disk, storeDir, func(at filestore.Located) {
		if at.Path == segment {
			end = at.Offset + int64(len(at.Frame))
		}
	})
	must(err)
	return end
}

func (w *world) cutShort(n *node) {
	if file, ok := w.fileToDamage(n); ok {
		must(n.disk.CutShort(file.Path, w.offsetIn(file)))
	}
}

// deleteFile kills the node first, so that the file is not open.
func (w *world) deleteFile(n *node) {
	if file, ok := w.fileToDamage(n); ok {
		n.kill()
		must(n.disk.RemoveAll(file.Path))
		must(n.disk.SyncDir(path.Dir(file.Path)))
		w.rebootLater(n)
	}
}

func (w *world) wipe(n *node) {
	if w.allowDamage(n) {
		n.replaceDisk(w.newDisk())
		w.rebootLater(n)
	}
}

// rewind copies the disk, or goes back to the last copy. The node's ledger goes back
// with it, which is how the cluster notices.
func (w *world) rewind(n *node) {
	if n.backup == nil {
		n.backup = n.disk.Clone(w.Uint64())
		n.backup.SetCapacity(w.mix.diskSize)
	} else if w.allowDamage(n) {
		n.replaceDisk(n.backup)
		n.backup, n.rewound = nil, true
		w.rebootLater(n)
	}
}

func (n *node) replaceDisk(disk *vfs.Mem) {
	n.kill()
	n.disk, n.damaged, n.everDamaged = disk, true, true
	n.w.oracle.copies[n.index] = storeCopy{}
}
