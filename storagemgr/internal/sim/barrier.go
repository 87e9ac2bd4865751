package sim

import (
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/storagemgr/internal/fsm"
)

// askBarrier begins a read, and reports whether the node took it. The read must see every
// frame that any node has applied by now.
func (n *node) askBarrier(level cluster.Level) bool {
	if n.core() == nil || !n.core().WantsBarrier() {
		return false
	}
	s := n.process.shell
	s.mustRead = cluster.Index(len(n.w.oracle.digests) - 1)
	s.step(fsm.BarrierAsked{Level: level})
	return true
}

func (s *shell) checkBarrier() {
	s.w.counters[barriersPassed]++
	if applied := s.core.Applied(); applied < s.mustRead {
		s.w.violate("stale read: %s passes a barrier at frame %d, though %d had been applied before", s.node.id, applied, s.mustRead)
	}
}

const barriersPassed = "barriers passed"
