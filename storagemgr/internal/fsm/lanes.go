package fsm

import (
	"time"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
)

// Lane is a queue of work that does one task at a time.
type Lane uint8

// The lanes. Everything that touches the store or the state machine runs in one
// of them, and an exclusive task waits for them all. So no kind of background work
// can be left running under a snapshot's install or a close.
const (
	// DiskLane is the store's one writer.
	DiskLane Lane = iota
	// ApplyLane makes every call of the state machine.
	ApplyLane
	// ReadLane reads frames for peers.
	ReadLane
	// BackgroundLane does slow work that nothing waits for.
	BackgroundLane

	laneCount
	// LaneCount is how many lanes there are.
	LaneCount = int(laneCount)
)

func (l Lane) String() string { return [...]string{"disk", "apply", "read", "background"}[l] }

type lane struct {
	task    Task
	since   time.Duration
	overdue bool
}

func exclusive(task Task) bool {
	switch task.(type) {
	case *Open, *Close, *Remove, *Install, *Empty:
		return true
	}
	return false
}

func (c *Core) idle(lane Lane) bool { return c.lanes[lane].task == nil }

func (c *Core) writesDone() bool { return c.idle(DiskLane) && len(c.unwritten) == 0 }

// dispatch gives each idle lane its most urgent task.
func (c *Core) dispatch() {
	if exclusive(c.lanes[DiskLane].task) {
		return
	}
	// The state machine hears that it has lost its role before all else, even
	// after a failure.
	if c.idle(ApplyLane) {
		c.start(ApplyLane, c.roleTask())
	}
	task := c.lifecycleTask()
	if task == nil {
		task = c.installTask()
	}
	if task == nil {
		task = c.emptyTask()
	}
	if task != nil {
		c.startAlone(task)
		// The other lanes may take longer to finish than the mark can wait.
		if c.lifecycle.open && c.idle(DiskLane) {
			c.start(DiskLane, c.markTask())
		}
		return
	}
	if !c.lifecycle.open {
		return
	}
	for id, next := range [laneCount]func(*Core) Task{(*Core).diskTask, (*Core).applyTask, (*Core).readTask, (*Core).backgroundTask} {
		if c.idle(Lane(id)) {
			c.start(Lane(id), next(c))
		}
	}
}

// startAlone starts an exclusive task once every lane is idle.
func (c *Core) startAlone(task Task) {
	for id := range laneCount {
		if !c.idle(id) {
			return
		}
	}
	if _, opening := task.(*Open); opening {
		c.lifecycle.needsClose, c.lifecycle.cause = true, nil
	}
	c.start(DiskLane, task)
}

func (c *Core) start(id Lane, task Task) {
	if task != nil {
		c.lanes[id] = lane{task: task, since: c.now}
		c.effects = append(c.effects, Perform{Lane: id, Task: task})
	}
}

func (c *Core) finish(e Done) {
	var id Lane
	for c.lanes[id].task != e.Task {
		id++
	}
	c.lanes[id] = lane{}
	c.noteDoubt(e.Task)
	c.noteFullDisk(e)
	c.countRepair(e)
	switch e.Task.(type) {
	case *Close:
		// A store that fails to close is closed all the same.
		e.Task.done(c)
		return
	case *Remove:
	case *Open:
		if c.lifecycle.cause != nil {
			return
		}
	default:
		if !c.lifecycle.open {
			return
		}
	}
	if e.Err != nil {
		c.fail(e.Err)
		return
	}
	if id == DiskLane {
		c.log, c.readNothing = e.Log, false
	}
	e.Task.done(c)
}

func (c *Core) diskTask() Task {
	task := c.urgentDiskTask()
	if task == nil && c.stale {
		task = &Refresh{}
	}
	c.stale = false
	return task
}

// urgentDiskTask puts the rare tasks first, so that a stream of frames cannot
// starve them.
func (c *Core) urgentDiskTask() Task {
	if task := c.markTask(); task != nil {
		return task
	}
	if task := c.repairTask(); task != nil {
		return task
	}
	if task := c.tornTask(); task != nil {
		return task
	}
	if len(c.unwritten) > 0 {
		task := &Write{Primary: c.storePrimary, Frames: c.unwritten, Uncache: !c.state.Primary()}
		c.unwritten = nil
		return task
	}
	if wanted := c.wantedStorePrimary(); wanted != c.storePrimary {
		c.storePrimary = ActivePrimary{}
		return &SetPrimary{Primary: wanted}
	}
	if c.mustRenew() {
		return &Renew{}
	}
	if c.lease.earlierWritesDone && c.storePrimary == (ActivePrimary{}) {
		return c.healTask()
	}
	return nil
}

// wantedStorePrimary returns the primary that the store should take live frames from.
// That needs both that the replica is healed and that the primary is active.
func (c *Core) wantedStorePrimary() ActivePrimary {
	switch {
	case c.state == cluster.PrimaryActive,
		c.state == cluster.PrimaryReplicating && c.applied >= c.lease.start && c.healed(),
		c.state == cluster.ReplicaHealed && c.advisories.Active():
		return ActivePrimary{Node: c.assignment.Primary, Lease: c.lease.id}
	}
	return ActivePrimary{}
}

// live reports whether the store is taking the current primary's frames.
func (c *Core) live() bool {
	return c.storePrimary != ActivePrimary{} && c.storePrimary == c.wantedStorePrimary()
}

func (t *SetPrimary) done(c *Core) {
	c.storePrimary, c.receipt = t.Primary, t.Receipt
	c.lease.following.receiptDue = c.now
}

func (t *Write) done(c *Core) {
	c.receipt = t.Receipt
	c.lease.following.receiptDue = c.now
	c.wrote()
	c.advanceCommit()
}

// wrote notes that the mark has been written, and must be synced soon.
func (c *Core) wrote() {
	if c.markDue == 0 {
		c.markDue = c.now + c.tuning.Upkeep/2
	}
}

func (c *Core) markTask() Task {
	if c.markDue == 0 || c.now < c.markDue {
		return nil
	}
	c.markDue = 0
	return &SyncMark{}
}

func (*SyncMark) done(*Core) {}
func (*Refresh) done(*Core)  {}

func (c *Core) roleTask() Task {
	active := c.Serving()
	switch {
	case c.role.Active && (!active || c.role.Lease != c.lease.id):
		c.role.Active = false
	case !c.role.Active && active && c.applied == c.last.Index:
		// A role that ended for want of a majority may have left frames in doubt.
		c.role = SetRole{Active: true, Lease: c.lease.id}
	default:
		return nil
	}
	role := c.role
	return &role
}

func (t *SetRole) done(c *Core) {
	if t.Active && c.state == cluster.PrimaryActive && t.Lease == c.lease.id {
		c.announceActive()
	}
}

// applyTask applies only what is both committed and synced here. So a cut never
// undoes state, and a checkpoint is never ahead of the log.
func (c *Core) applyTask() Task {
	if c.emptied() {
		return nil
	}
	if task := c.captureTask(); task != nil {
		return task
	}
	span := filestore.Span{First: c.applied + 1, Last: min(c.commit, c.log.History.Last.Index)}
	if c.awaitsRepair() || span.First > span.Last {
		return nil
	}
	if frames := c.cache.frames(span, c.tuning.Chunk); len(frames) > 0 {
		return &Apply{Span: span, Frames: frames}
	}
	if c.unreadable(span.First) {
		return nil
	}
	return &Apply{Span: span}
}

func (t *Apply) done(c *Core) {
	c.suspect(t.Damaged)
	if len(t.Frames) == 0 {
		return
	}
	c.applied += cluster.Index(len(t.Frames))
	c.upkeep.unsaved += int64(sizeOf(t.Frames))
	c.lease.progress = c.now
	c.trimCache()
}
