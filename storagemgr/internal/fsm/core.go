package fsm

import (
	"fmt"
	"time"

	"github.com/holdfast/holdfast/advisories"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
	"github.com/holdfast/holdfast/storagemgr/internal/space"
)

// Config says which replica a core is.
type Config struct {
	Node      cluster.NodeID
	Partition cluster.PartitionID
	Tuning    Tuning
	// LastLed is the newest lease that an earlier core of this process may have led
	// in. This one will not lead in it again.
	LastLed cluster.LeaseID
	// Random supplies jitter and snapshot IDs.
	Random func() uint64
	// Account is the replica's part of its node's disk. With none, there is room for anything.
	Account *space.Account
	// Demand returns what the puts need, while the replica is the primary.
	Demand func() space.Demand
	// TooLarge, if set, reports whether puts are refused until the partition is smaller.
	TooLarge func() bool
}

// Core is one replica's decisions. One goroutine owns it.
type Core struct {
	node      cluster.NodeID
	partition cluster.PartitionID
	tuning    Tuning
	random    func() uint64
	account   *space.Account
	demand    func() space.Demand
	tooLarge  func() bool

	now       time.Duration
	effects   []Effect
	table     stateTable
	state     cluster.State
	lanes     [laneCount]lane
	lifecycle lifecycle
	counts    Counts

	assignment cluster.Assignment
	members    []cluster.NodeID
	advisories advisories.Tracker
	level      cluster.Level
	allowance  space.Allowance
	// lastLed is the newest lease in which this process has been primary.
	lastLed cluster.LeaseID

	replica
	lease leaseState
}

// replica is what is known of the open store and its state machine. A failure
// forgets all of it.
type replica struct {
	// log is the store's state, as of the disk lane's last task.
	log filestore.State
	// stale is set when another lane has changed the store since.
	stale bool
	// readNothing is set when a read has found no frame since. Until log says why, another would find none either.
	readNothing bool

	storePrimary ActivePrimary
	// receipt is the store's latest, for storePrimary.
	receipt cluster.Position
	// last is the newest frame taken. Those after the log's are being written, or
	// wait in unwritten.
	last      cluster.Position
	unwritten []filestore.Frame
	cache     cache
	// markDue is when the mark must be synced, or zero when it is.
	markDue time.Duration

	commit, applied cluster.Index
	// role is what the state machine has been, or is being, told.
	role SetRole

	repair   repair
	outgoing []*outgoingSnapshot
	// staged is the snapshot that the staging folder holds, or zero.
	staged SnapshotID
	upkeep upkeep
	// budget is how many bytes may go now to replicas that no commit waits for.
	budget int64
}

// leaseState is what is known of one lease. A new lease forgets all of it.
type leaseState struct {
	id    cluster.LeaseID
	began time.Duration
	// earlierWritesDone is set once the writes of earlier leases have finished. From then on
	// the log changes only as this lease's primary says.
	earlierWritesDone bool
	// progress is when the replica last got nearer to what it waits for.
	progress time.Duration

	catchUp  catchUp
	incoming *incomingSnapshot
	// unanswered is the latest incoming snapshot that ran out of time before its first chunk.
	unanswered *incomingSnapshot
	// snapshotDue is when another may be asked for, after a refusal or one that was of no use.
	snapshotDue time.Duration
	fetches     []pendingFetch
	// start is the index of the frame that starts the lease, once that is known.
	start cluster.Index

	leading   leading
	following following
	granting  granting
}

// New returns a core in the Unknown state. It opens its store once it is assigned.
func New(config Config) *Core {
	return &Core{
		node:      config.Node,
		partition: config.Partition,
		tuning:    config.Tuning.WithDefaults(),
		random:    config.Random,
		account:   config.Account,
		demand:    config.Demand,
		tooLarge:  config.TooLarge,
		table:     newStateTable(),
		lastLed:   config.LastLed,
	}
}

// Step takes one event, at a time that never goes back. The effects are valid
// until the next call.
func (c *Core) Step(now time.Duration, event Event) []Effect {
	clear(c.effects)
	c.effects = c.effects[:0]
	c.refill(now - c.now)
	c.now = now
	c.noteEvent(event)
	c.updateAllowance()
	c.advance()
	return c.effects
}

func (c *Core) noteEvent(event Event) {
	switch e := event.(type) {
	case Tick:
		c.checkWatchdog()
	case Assigned:
		c.assign(e)
	case Received:
		c.receive(e)
	case Proposed:
		c.propose(e.Batch)
	case Flushed:
		c.lease.leading.flushed = c.Draining()
	case BarrierAsked:
		c.beginBarrier(e.Level)
	case LeaseSeen:
		c.noteLease(e.Lease)
	case DamageSeen:
		c.suspect(e.Frame)
	case Fault:
		c.fail(e.Err)
	case Stop:
		c.lifecycle.stopping = true
	case Drop:
		c.lifecycle.dropping, c.lifecycle.retired = true, e.Retired
	case Done:
		c.finish(e)
	}
}

// advance does whatever is now due.
func (c *Core) advance() {
	for {
		on := c.nextTrigger()
		if on == "" {
			break
		}
		c.fire(on)
	}
	if c.lease.earlierWritesDone {
		c.sendDue()
	}
	c.dispatch()
}

// nextTrigger returns the trigger that the facts call for, if any.
func (c *Core) nextTrigger() trigger {
	if on := c.lifecycleTrigger(); on != "" || c.lease.id == 0 {
		return on
	}
	if !c.lease.earlierWritesDone && c.writesDone() && c.storePrimary == (ActivePrimary{}) {
		c.lease.earlierWritesDone = true
	}
	if !c.lease.earlierWritesDone {
		return ""
	}
	if on := c.findSnapshotRoom(); on != "" {
		return on
	}
	switch c.state {
	case cluster.PrimaryGathering:
		return c.gather()
	case cluster.PrimaryCatchingUp:
		return c.primaryCatchUp()
	case cluster.PrimaryReplicating:
		return c.startLease()
	case cluster.PrimaryActive, cluster.PrimaryPassive:
		return c.handOver()
	case cluster.ReplicaHealing:
		return c.heal()
	default:
		return c.keepUp()
	}
}

// sendDue sends the messages that are due.
func (c *Core) sendDue() {
	switch c.state {
	case cluster.PrimaryGathering, cluster.PrimaryCatchingUp:
		c.survey()
	case cluster.PrimaryReplicating:
		c.offerPlans()
	case cluster.PrimaryActive:
		c.announce()
		c.replicate()
		c.advanceBarrier()
	case cluster.PrimaryPassive:
		c.announce()
	default:
		c.answerPrimary()
	}
	c.pullCatchUp()
	c.pullSnapshot()
	c.free()
	c.pullRepairs()
}

func (c *Core) fire(on trigger) {
	row, err := c.table.fire(on)
	if err != nil {
		panic(fmt.Sprintf("partition %d: %v", c.partition, err))
	}
	change := Transition{From: c.state, To: row.to, Lease: c.assignment.Lease}
	if on == fault {
		change.Cause = c.lifecycle.cause
	}
	c.effects = append(c.effects, change)
	c.state = row.to
	if row.then != nil {
		row.then(c)
	}
	c.lease.progress = c.now
	c.updateAdvisories()
}

func (c *Core) updateAdvisories() {
	c.advisories.Update(c.assignment, c.state != cluster.ReplicaHealed)
}

func (c *Core) assign(e Assigned) {
	if e.Assignment.Lease < c.assignment.Lease {
		return
	}
	c.assignment, c.members, c.level = e.Assignment, e.Members, e.Level
	c.updateAdvisories()
	if c.state.Primary() {
		c.listPeers()
	}
}

func (c *Core) beginLease() {
	c.endLease()
	c.lease.id, c.lease.began = c.assignment.Lease, c.now
}

func (c *Core) endLease() {
	c.endIncoming()
	c.lease = leaseState{}
	for _, out := range c.outgoing {
		out.ended = true
	}
}

// receive refuses stale input first. Only an advisory may come ahead of its lease.
func (c *Core) receive(e Received) {
	c.noteLease(e.Lease)
	if advisory, ok := e.Advisory(e.From); ok {
		c.advisories.Offer(advisory)
		return
	}
	if _, member := c.assignment.Replica(e.From); !member || e.From == c.node || c.lease.id == 0 || e.Lease != c.lease.id {
		c.counts.StaleMessages++
		return
	}
	fromPrimary := e.From == c.assignment.Primary
	switch m := e.Message.(type) {
	case Survey:
		c.lease.following.statusDue = c.now
	case LogStatus:
		c.onLogStatus(e.From, m)
	case Plan:
		if fromPrimary {
			c.onPlan(m)
		}
	case Live:
		if fromPrimary {
			c.onLive(m)
		}
	case Receipt:
		c.onReceipt(e.From, m)
	case Probe:
		if fromPrimary {
			c.send(e.From, Echo(m))
		}
	case Echo:
		c.onEcho(e.From, m)
	case Fetch:
		c.onFetch(e.From, m)
	case Supply:
		c.onSupply(e.From, m)
	case SnapshotRequest:
		c.onSnapshotRequest(e.From, m)
	case SnapshotChunk:
		c.onSnapshotChunk(m)
	}
}

func (c *Core) send(to cluster.NodeID, message Message) {
	c.effects = append(c.effects, Send{To: to, Envelope: Envelope{Partition: c.partition, Lease: c.lease.id, Message: message}})
}

// due reports whether a repeated action's time has come, and if so sets the next.
func (c *Core) due(at *time.Duration, every time.Duration) bool {
	if c.now < *at {
		return false
	}
	*at = c.now + every
	return true
}

// countable returns the last frame that this replica may be counted for. It stops
// short of a hole that is not known to be committed: a frame committed by
// counting a damaged copy would be on too few disks.
func (c *Core) countable(synced cluster.Index) cluster.Index {
	if hole, ok := c.log.Holes.After(c.commit); ok {
		return min(synced, hole-1)
	}
	return synced
}

// lost reports whether the store may have forgotten something that it acknowledged.
func (c *Core) lost() bool {
	record, _ := c.assignment.Replica(c.node)
	return record.Store != 0 && record.Store != c.log.Identity.Store || c.log.Identity.Healed < record.Replaced
}
