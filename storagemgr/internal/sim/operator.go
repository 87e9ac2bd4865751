package sim

import (
	"strings"
	"syscall"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
)

const setAsideMark = ".unknown-"

// deleteSetAside frees full disks of the stores that their nodes could not identify, and so
// would never delete. It is the one thing that the manual leaves to an operator, and needs
// a disk that is full and was damaged too.
func (w *world) deleteSetAside() {
	for _, n := range w.nodes {
		if n.process == nil || n.process.room == filestore.Plenty && !n.outOfSpace() {
			continue
		}
		for _, name := range n.folders(storesDir) {
			if strings.Contains(name, setAsideMark) && n.disk.RemoveAll(storesDir+"/"+name) == nil {
				w.counters["operator deleted a set-aside store"]++
			}
		}
	}
}

// outOfSpace reports whether the node's replica has failed for lack of disk room.
func (n *node) outOfSpace() bool {
	return n.state() == cluster.Failed && strings.Contains(n.core().Report().Waiting, syscall.ENOSPC.Error())
}
