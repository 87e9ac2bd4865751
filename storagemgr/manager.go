package storagemgr

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
	"github.com/holdfast/holdfast/internal/timing"
	"github.com/holdfast/holdfast/internal/wake"
	"github.com/holdfast/holdfast/storagemgr/internal/fsm"
	"github.com/holdfast/holdfast/storagemgr/internal/rpc"
	"github.com/holdfast/holdfast/storagemgr/internal/space"
)

const (
	// tick is how often timers, reports and the disk's room are looked at.
	tick = 50 * time.Millisecond

	// maxClockStep is the longest gap between ticks that is not taken for a pause.
	maxClockStep = 5 * tick

	handOverLimit = 3 * time.Second
	stopLimit     = 5 * time.Second
	answerLimit   = time.Second
)

// Manager runs the replicas that the ledger gives one node. Its methods are safe
// for concurrent use.
type Manager struct {
	config   Config
	node     cluster.NodeID
	folders  folders
	watchdog time.Duration
	// budget is nil unless there is a reserve.
	budget *space.Budget
	client *rpc.Client
	server *rpc.Server

	wake wake.Signal
	stop chan struct{}
	// ended is closed once nothing of a closed manager's can touch the folder. That may be
	// after Close has returned.
	ended         chan struct{}
	routines      sync.WaitGroup
	closeOnce     sync.Once
	closeErr      error
	errorLogLimit rate.Sometimes
	// probeTurns holds a token for each call of Config.Probe in progress.
	probeTurns chan struct{}

	mu    sync.Mutex
	clock timing.Clock
	// view is the ledger's as last given to the partitions. It stays empty until
	// this run has started and the folder has been scanned.
	view cluster.View
	// partitions is indexed by PartitionID.
	partitions []*localPartition
	room       filestore.Room
	diskSize   int64
	capacity   capacity
	// found lists the partitions that had a folder at the start, and setAside the
	// folders that the ledger does not know.
	found    []cluster.PartitionID
	setAside []string
	// scanErr is why the folder could not be scanned.
	scanErr error
	gate    gate
	// stopping is set when Close is called, and closed once the hand-over has ended.
	stopping, closed bool
	handOver         handOver
}

// Open starts a manager. It returns at once; Available says when the node can serve.
// The ledger and the transport must stay open until Close has returned.
func Open(config Config) (*Manager, error) {
	config, err := config.complete()
	if err != nil {
		return nil, err
	}
	m := &Manager{
		config:        config,
		node:          config.Transport.Self(),
		folders:       folders{disk: config.FS, nodeDir: config.Dir},
		watchdog:      config.Tuning.core().Watchdog,
		clock:         timing.NewClock(maxClockStep),
		wake:          wake.New(),
		stop:          make(chan struct{}),
		ended:         make(chan struct{}),
		errorLogLimit: rate.Sometimes{Interval: 10 * time.Second},
		probeTurns:    make(chan struct{}, maxProbes),
		handOver:      handOver{done: make(chan struct{})},
	}
	m.client = rpc.NewClient(clientLedger{ledger: config.Ledger, self: m.node}, m.sendRequestMessage)
	m.server = rpc.NewServer(m.node, requestHandler{ledger: config.Ledger, replica: m.Replica}, m.sendRequestMessage)
	if config.Reserve != nil {
		m.budget = space.NewBudget(config.Reserve)
		m.capacity.margin = config.Reserve.Size() * 3 / 2
		m.checkRoom()
		// This has a goroutine to itself, so that a stalled disk does not keep the
		// replicas from hearing the ledger.
		m.routines.Go(func() { m.every(2*tick, m.checkRoom) })
	}
	m.routines.Go(func() { m.every(time.Second, m.server.Expire) })
	m.routines.Go(m.run)
	config.Transport.Handle(cluster.TopicPartition, m.receive)
	config.Transport.Handle(cluster.TopicPartitionBulk, m.receive)
	config.Transport.Handle(cluster.TopicRequest, m.receiveRequestMessage)
	return m, nil
}

// run derives the node's work from the ledger, over and over, so that nothing is
// left undone by a missed change or a failed attempt.
func (m *Manager) run() {
	ticker := timing.NewTicker(tick)
	defer ticker.Stop()
	for scanned := false; ; {
		view, changed := m.config.Ledger.Watch()
		if view.Started && !scanned {
			scanned = m.scanFolders(view)
		}
		if !scanned {
			view = cluster.View{Waiting: view.Waiting}
		}
		m.checkServing()
		m.config.Ledger.Report(m.reconcile(view, m.config.Ledger.Peers()))
		select {
		case <-changed:
		case <-m.wake:
		case <-ticker.C:
		case <-m.stop:
			return
		}
	}
}

// scanFolders puts the folder in order, once the ledger is up to date.
func (m *Manager) scanFolders(view cluster.View) bool {
	found, setAside, err := m.folders.scan(view)
	if err != nil {
		m.logError("cannot read the folder of stores", err)
	}
	for _, path := range setAside {
		m.noteSetAside(path)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.found, m.scanErr = found, err
	return err == nil
}

func (m *Manager) noteSetAside(path string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if path != "" && !slices.Contains(m.setAside, path) {
		m.setAside = append(m.setAside, path)
		m.config.Logger.Warn("data that the ledger does not know is set aside; delete it if it is not needed", "path", path)
	}
}

func (m *Manager) reconcile(view cluster.View, peers []cluster.Peer) cluster.NodeReport {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.view = view
	elapsed := m.clock.Advance()
	report := cluster.NodeReport{Stopping: m.stopping, Full: m.room != filestore.Plenty, DiskSize: m.diskSize}
	for _, a := range view.Partitions {
		if int(a.Partition) == len(m.partitions) {
			m.partitions = append(m.partitions, &localPartition{hasFolder: slices.Contains(m.found, a.Partition)})
		}
		p := m.partitions[a.Partition]
		if p.runner != nil {
			p.runner.age(elapsed)
		}
		m.reconcilePartition(p, a)
		if replica, ok := p.report(); ok {
			report.Replicas = append(report.Replicas, replica)
		}
		report.Gone = append(report.Gone, p.gone(m.node)...)
	}
	m.capacity.update(view.Partitions, peers)
	m.passOnLeases(peers)
	m.updateGate(peers)
	m.updateProbes(peers)
	m.updateHandOver(peers)
	report.Available, report.NotServing = m.gate.available, m.gate.notServing
	return report
}

// receive runs on the transport's goroutines, so they bear the cost of checking frames.
func (m *Manager) receive(message cluster.Message) {
	envelope, err := fsm.Decode(message.Payload)
	if err != nil {
		m.logError("refused a peer's message", fmt.Errorf("from %s: %w", message.From, err))
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	// Records of a higher level are not stored while an older build would still open this
	// folder. They are sent again, like any that are lost.
	if int(envelope.Partition) >= len(m.partitions) || envelope.Level > m.view.Level {
		return
	}
	p := m.partitions[envelope.Partition]
	if advisory, ok := envelope.Advisory(message.From); ok {
		was := p.advisories.Active()
		p.advisories.Offer(advisory)
		if p.advisories.Active() != was {
			m.wake.Raise()
		}
	}
	if p.runner != nil {
		p.runner.mailbox.offer(fsm.Received{From: message.From, Envelope: envelope}, len(message.Payload))
	}
}

func (m *Manager) logError(what string, err error) {
	m.errorLogLimit.Do(func() { m.config.Logger.Error(what, "error", err) })
}

func (m *Manager) stopped() bool {
	select {
	case <-m.stop:
		return true
	default:
		return false
	}
}

// every calls do at intervals, until the manager stops.
func (m *Manager) every(period time.Duration, do func()) {
	ticker := timing.NewTicker(period)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			do()
		case <-m.stop:
			return
		}
	}
}

func (m *Manager) checkRoom() {
	m.measure()
	room, err := m.budget.Check()
	if err != nil {
		m.logError("cannot keep the disk's reserve", err)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case room == m.room:
		return
	case room == filestore.Plenty:
		m.config.Logger.Info("the disk has room again")
	case m.room == filestore.Plenty:
		m.config.Logger.Warn("the disk is down to its reserve", "path", m.config.Dir)
	}
	m.room = room
	m.wake.Raise()
}

// Replica returns the node's replica of a partition, if it has one open.
func (m *Manager) Replica(id cluster.PartitionID) (*Replica, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if int(id) >= len(m.partitions) || m.partitions[id].runner == nil {
		return nil, false
	}
	replica := m.partitions[id].runner.current.Load()
	return replica, replica != nil
}

// Close hands the node's primaries over to other replicas, and then closes every
// store. The hand-over takes three seconds at most, and is skipped when ctx is done
// or there is nobody to hand over to. A replica that has not closed five seconds
// after that is left behind, and named in the error. Answers to requests then get a
// second to reach their callers, unless ctx is done.
func (m *Manager) Close(ctx context.Context) error {
	m.mu.Lock()
	m.stopping = true
	m.updateProbes(nil) // which ends them all
	m.mu.Unlock()
	m.wake.Raise()

	select {
	case <-m.handOver.done:
	case <-time.After(handOverLimit):
	case <-m.stop: // an earlier call has closed it
	case <-ctx.Done():
	}
	m.closeOnce.Do(func() { m.closeErr = m.shutDown(ctx) })
	return m.closeErr
}

func (m *Manager) shutDown(ctx context.Context) error {
	m.mu.Lock()
	m.closed = true
	var runners []*runner
	for _, p := range m.partitions {
		if p.runner != nil {
			p.runner.mailbox.post(fsm.Stop{})
			runners = append(runners, p.runner)
		}
	}
	m.mu.Unlock()

	stopping, cancel := context.WithTimeout(context.Background(), stopLimit)
	defer cancel()
	var errs []error
	for _, r := range runners {
		select {
		case <-r.done:
		case <-stopping.Done():
		}
		if !r.finished() {
			errs = append(errs, fmt.Errorf("partition %d has not closed after %v: its disk or its state machine is stuck", r.id, stopLimit))
		}
	}
	m.awaitAnswers(ctx)
	close(m.stop)
	m.client.Close()
	for _, topic := range []cluster.Topic{cluster.TopicPartition, cluster.TopicPartitionBulk, cluster.TopicRequest} {
		m.config.Transport.Handle(topic, nil)
	}

	routinesEnded := make(chan struct{})
	go func() {
		m.routines.Wait()
		close(routinesEnded)
		for _, r := range runners {
			<-r.done
		}
		close(m.ended)
	}()
	select {
	case <-routinesEnded:
	case <-time.After(time.Second):
		errs = append(errs, fmt.Errorf("the disk that holds %s does not answer, or Config.Probe ignores its context", m.config.Dir))
	}
	return errors.Join(errs...)
}
