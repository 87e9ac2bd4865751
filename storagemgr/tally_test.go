package storagemgr_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/storagemgr"
	"github.com/holdfast/holdfast/storagemgr/storagetest"
)

// tally is a state machine that chains a checksum through its records, so that a gap,
// a repeat or a fork shows at once. It also holds the manager to its contract.
type tally struct {
	replicaID
	rig     *rig
	replica *storagemgr.Replica

	reading, active, closed atomic.Bool
	// passes counts its service's reads of the recent records.
	passes atomic.Int64
	// responding counts the calls of Respond in progress.
	responding atomic.Int64

	mu    sync.Mutex
	state tallyState
}

type tallyState struct {
	Count  uint64
	Sum    uint32
	Recent []recent
}

type recent struct {
	Address storagemgr.Address
	Sum     uint32
}

// keep is how many records a tally still needs, so that its snapshots carry frames.
const keep = 40

func (r *rig) newTally(node cluster.NodeID, replica *storagemgr.Replica) storagemgr.StateMachine {
	m := &tally{replicaID: replicaID{node, replica.Partition()}, rig: r, replica: replica}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.machines[m.replicaID] = m
	replica.Go("reader", m.read)
	return m
}

func (r *rig) machine(n *storagetest.Node, id cluster.PartitionID) *tally {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.machines[replicaID{n.Name(), id}]
}

func (m *tally) require(ok bool, what string) {
	if !ok {
		m.rig.t.Errorf("%s, partition %d: %s", m.node, m.partition, what)
	}
}

func (m *tally) current() tallyState {
	m.mu.Lock()
	defer m.mu.Unlock()
	state := m.state
	state.Recent = slices.Clone(state.Recent)
	return state
}

func (m *tally) Apply(record storagemgr.Record) []byte {
	if f := m.rig.onApply.Load(); f != nil {
		(*f)(m)
	}
	m.require(!m.closed.Load(), "a record was applied after Close")
	m.mu.Lock()
	s := &m.state
	s.Count, s.Sum = s.Count+1, crc32.Update(s.Sum, crc32.IEEETable, record.Data)
	s.Recent = append(s.Recent[max(0, len(s.Recent)-keep+1):], recent{record.Address, crc32.ChecksumIEEE(record.Data)})
	count, sum := s.Count, s.Sum
	m.mu.Unlock()
	m.agree(count, sum)
	return binary.LittleEndian.AppendUint64(nil, count)
}

func (m *tally) agree(count uint64, sum uint32) {
	r := m.rig
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.sums[m.partition] == nil {
		r.sums[m.partition] = make(map[uint64]uint32)
	}
	if before, seen := r.sums[m.partition][count]; seen && !r.t.Failed() {
		m.require(before == sum, fmt.Sprintf("its first %d records are not those that another replica applied", count))
	}
	r.sums[m.partition][count] = sum
}

func (m *tally) OldestNeeded() (cluster.Index, bool) {
	if recent := m.current().Recent; len(recent) > 0 {
		return recent[0].Address.Frame, true
	}
	return 0, false
}

func (m *tally) Checkpoint() io.WriterTo {
	encoded, err := json.Marshal(m.current())
	m.require(err == nil, "its state cannot be encoded")
	return bytes.NewReader(encoded)
}

func (m *tally) Restore(checkpoint io.Reader) error {
	m.require(!m.reading.Load(), "it was restored while its service ran")
	m.require(!m.active.Load(), "it was restored while it was the active primary")
	m.require(m.responding.Load() == 0, "it was restored while it answered a request")
	var state tallyState
	if err := json.NewDecoder(checkpoint).Decode(&state); err != nil {
		return err
	}
	m.agree(state.Count, state.Sum)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.state = state
	return nil
}

func (m *tally) RoleChanged(role storagemgr.Role) {
	m.require(m.active.Swap(role.Active) != role.Active, "its roles do not alternate")
}

// Respond appends the request, unless the test says otherwise.
func (m *tally) Respond(ctx context.Context, request []byte) ([]byte, error) {
	m.responding.Add(1)
	defer m.responding.Add(-1)
	m.require(m.active.Load() || ctx.Err() != nil, "it was given a request while it had no role")
	if f := m.rig.onRequest.Load(); f != nil {
		return (*f)(ctx, m, request)
	}
	return m.replica.Append(ctx, storagemgr.Growing, request)
}

func (m *tally) Close() error {
	m.require(!m.reading.Load() && !m.active.Load(), "it was closed while it had a service or a role")
	m.require(m.responding.Load() == 0, "it was closed while it answered a request")
	m.require(!m.closed.Swap(true), "it was closed twice")
	return nil
}

// read is the service. What the state refers to must be there for as long as it runs.
func (m *tally) read(ctx context.Context) error {
	m.require(!m.reading.Swap(true), "its service runs twice")
	defer m.reading.Store(false)
	ticker := time.NewTicker(5 * time.Millisecond)
	defer ticker.Stop()
	for ; ctx.Err() == nil; <-ticker.C {
		release, recent := m.replica.Hold(), m.current().Recent
		addresses := make([]storagemgr.Address, len(recent))
		for i := range recent {
			addresses[i] = recent[i].Address
		}
		err := m.replica.Read(addresses, func(i int, data []byte) error {
			m.require(crc32.ChecksumIEEE(data) == recent[i].Sum, "a read gave another record")
			return nil
		})
		release()
		m.require(!errors.Is(err, storagemgr.ErrClosed) && !errors.Is(err, storagemgr.ErrReclaimed), fmt.Sprint("its service was told: ", err))
		if err == nil {
			m.passes.Add(1)
		}
	}
	return nil
}
