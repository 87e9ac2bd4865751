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
	client   *rpc.Client
	server   *rpc.Server

	poked      wake.Signal
	stop       chan struct{}
	routines   sync.WaitGroup
	closeOnce  sync.Once
	closeErr   error
	complaints rate.Sometimes

	mu    sync.Mutex
	clock timing.Clock
	// view is the ledger as far as the slots have been told of it. It stays empty
	// until this run has started and the folder has been swept.
	view cluster.View
	// slots is indexed by PartitionID.
	slots []*slot
	room  filestore.Room
	// found lists the partitions that had a folder at the start, and setAside the
	// folders that the ledger does not know.
	found    []cluster.PartitionID
	setAside []string
	// sweepErr is why the folder could not be swept.
	sweepErr error
	gate     gate
}

// Open starts a manager. It returns at once; Available says when the node can serve.
// The ledger and the transport must stay open until Close has returned.
func Open(config Config) (*Manager, error) {
	config, err := config.complete()
	if err != nil {
		return nil, err
	}
	m := &Manager{
		config:     config,
		node:       config.Transport.Self(),
		folders:    newFolders(config.FS, config.Dir),
		watchdog:   config.Tuning.core().Watchdog,
		clock:      timing.NewClock(maxClockStep),
		poked:      wake.New(),
		stop:       make(chan struct{}),
		complaints: rate.Sometimes{Interval: 10 * time.Second},
		gate:       gate{handedOver: make(chan struct{})},
	}
	m.client = rpc.NewClient(clientLedger{ledger: config.Ledger, self: m.node}, m.sendRequestMessage)
	m.server = rpc.NewServer(m.node, requestHandler{ledger: config.Ledger, replica: m.Replica}, m.sendRequestMessage)
	if config.Reserve != nil {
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
	for swept := false; ; {
		view, changed := m.config.Ledger.Watch()
		if view.Started && !swept {
			swept = m.sweep(view)
		}
		if !swept {
			view = cluster.View{Waiting: view.Waiting}
		}
		m.config.Ledger.Report(m.reconcile(view, m.config.Ledger.Peers()))
		select {
		case <-changed:
		case <-m.poked:
		case <-ticker.C:
		case <-m.stop:
			return
		}
	}
}

// sweep puts the folder in order, once the ledger can be believed.
func (m *Manager) sweep(view cluster.View) bool {
	found, setAside, err := m.folders.sweep(view)
	if err != nil {
		m.complain("cannot read the folder of stores", err)
	}
	for _, path := range setAside {
		m.noteSetAside(path)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.found, m.sweepErr = found, err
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
	report := cluster.NodeReport{Stopping: m.gate.stopping, Full: m.room != filestore.Plenty}
	for _, a := range view.Partitions {
		if int(a.Partition) == len(m.slots) {
			m.slots = append(m.slots, &slot{occupied: slices.Contains(m.found, a.Partition)})
		}
		s := m.slots[a.Partition]
		if s.runner != nil {
			s.runner.age(elapsed)
		}
		m.tend(s, a)
		if replica, ok := s.report(); ok {
			report.Replicas = append(report.Replicas, replica)
		}
		report.Gone = append(report.Gone, s.gone(m.node)...)
	}
	m.judge(peers)
	report.Available = m.gate.available
	return report
}

// receive runs on the transport's goroutines, which so bear the cost of checking frames.
func (m *Manager) receive(message cluster.Message) {
	envelope, err := fsm.Decode(message.Payload)
	if err != nil {
		m.complain("refused a peer's message", fmt.Errorf("from %s: %w", message.From, err))
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if int(envelope.Partition) >= len(m.slots) {
		return
	}
	s := m.slots[envelope.Partition]
	if advisory, ok := envelope.Advisory(message.From); ok {
		was := s.advice.Active()
		if s.advice.Offer(advisory); s.advice.Active() != was {
			m.poked.Raise()
		}
	}
	if s.runner != nil {
		s.runner.mailbox.offer(fsm.Received{From: message.From, Envelope: envelope}, len(message.Payload))
	}
}

func (m *Manager) complain(what string, err error) {
	m.complaints.Do(func() { m.config.Logger.Error(what, "error", err) })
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
	room, err := m.config.Reserve.Check()
	if err != nil {
		m.complain("cannot keep the disk's reserve", err)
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
	for _, s := range m.slots {
		if s.runner != nil {
			s.runner.mailbox.post(fsm.RoomChanged{Room: room})
		}
	}
	m.poked.Raise()
}

// Replica returns the node's replica of a partition, if it has one open.
func (m *Manager) Replica(id cluster.PartitionID) (*Replica, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if int(id) >= len(m.slots) || m.slots[id].runner == nil {
		return nil, false
	}
	replica := m.slots[id].runner.current.Load()
	return replica, replica != nil
}

// Close hands the node's primaries over to other replicas, and then closes every
// store. The hand-over takes three seconds at most, and is skipped when ctx is done
// or there is nobody to hand over to. A replica that has not closed five seconds
// after that is left behind, and named in the error. Answers to requests then get a
// second to reach their callers, unless ctx is done.
func (m *Manager) Close(ctx context.Context) error {
	m.mu.Lock()
	m.gate.stopping, m.gate.available = true, false
	m.mu.Unlock()
	m.poked.Raise()

	select {
	case <-m.gate.handedOver:
	case <-time.After(handOverLimit):
	case <-ctx.Done():
	}
	m.closeOnce.Do(func() { m.closeErr = m.shutDown(ctx) })
	return m.closeErr
}

func (m *Manager) shutDown(ctx context.Context) error {
	m.mu.Lock()
	m.gate.closed = true
	var runners []*runner
	for _, s := range m.slots {
		if s.runner != nil {
			s.runner.mailbox.post(fsm.Stop{})
			runners = append(runners, s.runner)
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

	ended := make(chan struct{})
	go func() { m.routines.Wait(); close(ended) }()
	select {
	case <-ended:
	case <-time.After(time.Second):
		errs = append(errs, fmt.Errorf("the disk that holds %s does not answer", m.config.Dir))
	}
	return errors.Join(errs...)
}
