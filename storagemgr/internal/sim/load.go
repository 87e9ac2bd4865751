package sim

import (
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/storagemgr/internal/fsm"
)

// A primary says busy when it holds this many bytes for its next frame.
const maxBatch = 1 << 10

func (w *world) startLoad() {
	w.loaded = true
	w.after(0, w.client)
}

// client puts, confirms and reads. It talks to every node that thinks itself the
// primary, as clients on both sides of a split would.
func (w *world) client() {
	if !w.loaded {
		return
	}
	w.after(w.between(0, 2*w.mix.putEvery), w.client)
	for _, n := range w.nodes {
		if n.core() == nil || n.process.pausedUntil > w.now {
			continue
		}
		for range pick(w.random, 1, 1, 1, 3) {
			n.put()
		}
		if w.chance(30) {
			n.confirm(w.mix.minBacklog + w.IntN(w.mix.backlog-w.mix.minBacklog+1))
		}
		if w.chance(20) {
			n.askBarrier(pick(w.random, cluster.Level1, cluster.Level2, cluster.Level2))
		}
		if m := n.machine(); m != nil && len(m.messages) > 0 && w.chance(20) {
			n.deliver(m.messages[w.IntN(len(m.messages)):][:1])
		}
	}
}

// put reports whether the node took a new message.
func (n *node) put() bool {
	w, core := n.w, n.core()
	if core == nil || !core.Accepting() {
		return false
	}
	n.process.shell.wanted = 0
	if !n.hasRoom() {
		if w.largestPut() > core.Granted().Now {
			n.process.shell.wanted = w.largestPut()
		}
		w.counters["puts refused for room"]++
		return false
	}
	w.lastMessage++
	return n.append(record(putRecord, uint64(w.lastMessage), w.IntN(w.mix.maxBody+1)))
}

// hasRoom reports whether the largest put fits in what the node has been granted.
func (n *node) hasRoom() bool {
	return n.process.shell.demand().InFlight+n.w.largestPut() <= n.core().Granted().Now
}

func (w *world) largestPut() int64 { return int64(recordHeader + w.mix.maxBody) }

// confirm lets all but the newest messages go.
func (n *node) confirm(keep int) bool { return n.append(record(confirmRecord, uint64(keep), 0)) }

func (n *node) append(record []byte) bool {
	core := n.core()
	if core == nil || !core.Accepting() || n.process.shell.batch.Size() > maxBatch || core.Last().Index >= core.Applied()+n.w.mix.maxInFlight {
		return false
	}
	n.process.shell.batch.Add(record)
	n.process.shell.feed()
	return true
}

// deliver reads messages, and reports whether all were whole.
func (n *node) deliver(messages []message) bool {
	damaged := n.machine().read(messages)
	if damaged != 0 {
		n.process.step(fsm.DamageSeen{Frame: damaged})
	}
	return damaged == 0
}
