package sim

import (
	"slices"
	"time"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/storagemgr/internal/fsm"
	"github.com/holdfast/holdfast/storagemgr/internal/space"
	"github.com/holdfast/holdfast/storagemgr/internal/worker"
)

// process is one run of a node. It does what the storage manager does: it follows
// the ledger, gives the partition a core while it needs one, and reports.
type process struct {
	w    *world
	node *node
	run  cluster.RunID

	started, dead bool
	pausedUntil   time.Duration
	// exitBy is when a stopping process gives up on handing over, or zero.
	exitBy time.Duration

	reserve *filestore.Reserve
	budget  *space.Budget
	room    filestore.Room
	// handles counts the open files, and working the tasks that are running.
	handles, working int
	// diskFaultFired is set when the node's diskFault has fired in the latest task.
	diskFaultFired bool

	// latest is the latest view to have arrived, and view the one acted on.
	latest, view view
	shell        *shell
	lastLed      cluster.LeaseID
}

func (p *process) tick() {
	w := p.w
	w.at(w.now+tick, p, p.tick)
	p.checkRoom()
	p.learn(p.latest)
	p.step(fsm.Tick{})
	if p.exitBy != 0 {
		p.continueStopping()
	}
	if !p.dead {
		w.ledger.hear(p)
	}
}

func (p *process) checkRoom() {
	if room, err := p.budget.Check(); err == nil {
		p.room = room
	}
}

func (p *process) step(event fsm.Event) {
	if p.shell != nil {
		p.shell.step(event)
	}
}

func (p *process) receive(message packet) {
	if p.shell == nil {
		return
	}
	if p.w.trace != nil {
		p.w.logf("%v", message)
	}
	p.shell.noteRequest(message)
	p.step(fsm.Received{From: message.from.id, Envelope: message.Envelope})
}

func (p *process) learn(latest view) {
	if latest.version > p.latest.version {
		p.latest = latest
	}
	if p.latest.version == p.view.version || p.w.now < p.node.unawareUntil {
		return
	}
	p.view = p.latest
	p.w.logf("%s learns of lease %d", p.node.id, p.view.assignment.Lease)
	p.reconcile()
}

// reconcile brings the replica into line with the view.
func (p *process) reconcile() {
	drop, must := fsm.MustDrop(p.view.assignment, p.node.id, 0)
	if p.shell == nil {
		if p.exitBy != 0 || must && !p.holdsFiles() {
			return
		}
		p.shell = newShell(p)
		if must {
			p.step(drop)
		}
	}
	p.step(fsm.Assigned{Assignment: p.view.assignment, Members: p.w.ledger.members, Level: p.w.mix.level})
	if must {
		p.step(drop)
	}
}

func (p *process) holdsFiles() bool {
	return p.node.hasStore() || slices.Contains(p.node.folders(storesDir), storeName+worker.DroppedSuffix)
}

func (p *process) report() cluster.NodeReport {
	report := cluster.NodeReport{Stopping: p.exitBy != 0, Full: p.room != filestore.Plenty}
	if p.shell != nil {
		report.Replicas = []cluster.ReplicaReport{p.shell.core.Report()}
		return report
	}
	for _, retired := range p.view.assignment.Retired {
		if retired.Node == p.node.id && !p.holdsFiles() {
			report.Gone = append(report.Gone, cluster.GoneStore{Store: retired.Store})
		}
	}
	return report
}

// stop begins a clean shutdown, which hands over first if it can.
func (p *process) stop() {
	if p.exitBy == 0 {
		p.w.logf("%s is asked to stop", p.node.id)
		p.exitBy = p.w.now + 5*tick
	}
}

func (p *process) continueStopping() {
	if p.view.assignment.Primary != p.node.id || p.w.now >= p.exitBy {
		p.step(fsm.Stop{})
	}
	if p.shell == nil {
		p.node.kill()
		p.w.rebootLater(p.node)
	}
}

// beforeOp sees every disk operation. Faults are injected only into those of tasks.
func (p *process) beforeOp(op vfs.Op) error {
	if p.working == 0 || p.dead {
		return nil
	}
	if t := &p.node.diskFault; t.fire != nil && t.matches(op) {
		t.skip--
		if t.skip < 0 {
			fire := t.fire
			*t, p.diskFaultFired = diskFault{}, true
			p.w.logf("%s: a disk fault fires at %s %s", p.node.id, op.Kind, op.Path)
			return fire()
		}
	}
	if p.working == 1 && (op.Kind == vfs.OpSync || op.Kind == vfs.OpSyncDir) && p.w.chance(p.w.mix.overlap) {
		p.shell.overlap()
	}
	return nil
}

// countedFS counts a process's open files.
type countedFS struct {
	vfs.FS
	open *int
}

type countedFile struct {
	vfs.File
	open *int
}

func (d countedFS) Create(path string) (vfs.File, error) { return d.count(d.FS.Create(path)) }
func (d countedFS) Open(path string) (vfs.File, error)   { return d.count(d.FS.Open(path)) }
func (d countedFS) OpenReadOnly(path string) (vfs.File, error) {
	return d.count(d.FS.OpenReadOnly(path))
}

func (d countedFS) count(f vfs.File, err error) (vfs.File, error) {
	if err != nil {
		return nil, err
	}
	*d.open++
	return countedFile{f, d.open}, nil
}

func (f countedFile) Close() error {
	*f.open--
	return f.File.Close()
}
