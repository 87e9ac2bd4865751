package sim

import (
	"strings"

	"github.com/holdfast/holdfast/filestore"
)

// These are the two things that the manual leaves to an operator. Both need a disk
// that is full and was damaged too.

const setAsideMark = ".unknown-"

// deleteSetAside frees full disks of the stores that their nodes could not identify,
// and so would never delete.
func (w *world) deleteSetAside() {
	for _, n := range w.nodes {
		if n.process == nil || n.process.room == filestore.Plenty {
			continue
		}
		for _, name := range n.folders(storesDir) {
			if strings.Contains(name, setAsideMark) && n.disk.RemoveAll(storesDir+"/"+name) == nil {
				w.counters["operator deleted a set-aside store"]++
			}
		}
	}
}

// addSpace helps a replica that has used up its whole reserve behind a hole. It can
// reclaim nothing until it has a snapshot, and has no room for one.
func (w *world) addSpace() {
	for _, n := range w.nodes {
		if n.outOfSpace() && n.core().Report().Holes > 0 {
			n.disk.SetCapacity(w.mix.diskSize + reserveSize)
			w.counters["operator added space"] = 1
		}
	}
}
