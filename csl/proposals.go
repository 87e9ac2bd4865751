package csl

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"go.etcd.io/raft/v3"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/ledgerstate"
)

// A batch takes what arrived while the last was under way, up to these bounds.
// Callers beyond twice the first wait their turn outside.
const (
	maxBatchCommands = 1024
	maxBatchBytes    = 512 << 10
)

var errOutcomeLost = fmt.Errorf("%w: this node's copy was replaced while the change was under way", ErrUnavailable)

// request is one caller's wait for a command, or with the zero command for a barrier.
type request struct {
	ctx     context.Context
	command ledgerstate.Command
	outcome ledgerstate.Outcome
	done    chan struct{}
}

func (r *request) abandoned() bool { return r.ctx.Err() != nil }

func (l *Ledger) submit(ctx context.Context, command ledgerstate.Command) ledgerstate.Outcome {
	r := &request{ctx: ctx, command: command, done: make(chan struct{})}
	for requests := l.requests; ; {
		select {
		case requests <- r:
			requests = nil
		case <-r.done:
			return r.outcome
		case <-l.done:
			return ledgerstate.Outcome{Err: l.err}
		case <-ctx.Done():
			return ledgerstate.Outcome{Err: l.unavailable(ctx)}
		}
	}
}

// retryPacer paces the repeats of something that may vanish on its way to the leader.
// The zero attempt is due.
type retryPacer struct {
	againAt time.Duration
}

func (a *retryPacer) due(d *driver) bool {
	if d.clock.Now() < a.againAt {
		return false
	}
	a.againAt = d.clock.Now() + d.config.Tuning.Silence/2
	return true
}

// requestGroup is the requests that share one batch, or one barrier.
type requestGroup struct {
	serial   uint64
	requests []*request
	retryPacer
}

// proposals holds callers' requests. One batch and one barrier are under way at a time.
type proposals struct {
	incoming chan *request
	waiting  []*request
	finished []*request

	batch, barrier requestGroup
	// encoded is the batch's entry, and barrierIndex the entry that the barrier
	// waits for, once the leader has said.
	encoded      []byte
	barrierIndex uint64
}

// accepting is nil while enough requests wait.
func (p *proposals) accepting() <-chan *request {
	if len(p.waiting) >= maxBatchCommands {
		return nil
	}
	return p.incoming
}

func (p *proposals) accept(r *request) {
	p.waiting = append(p.waiting, r)
	for len(p.accepting()) > 0 {
		p.waiting = append(p.waiting, <-p.incoming)
	}
}

// forgetAbandoned stops proposing what nobody waits for any more.
func (p *proposals) forgetAbandoned() {
	p.waiting = slices.DeleteFunc(p.waiting, (*request).abandoned)
	if !slices.ContainsFunc(p.batch.requests, func(r *request) bool { return !r.abandoned() }) {
		p.batch.requests, p.encoded = nil, nil
	}
}

func (p *proposals) resend() { p.batch.retryPacer, p.barrier.retryPacer = retryPacer{}, retryPacer{} }

// abandon gives up the batch under way, whose outcome can no longer be learnt.
func (p *proposals) abandon() {
	for _, r := range p.batch.requests {
		r.outcome.Err = errOutcomeLost
	}
	p.finish(&p.batch)
}

func (p *proposals) finish(r *requestGroup) {
	p.finished, r.requests = append(p.finished, r.requests...), nil
}

// deliver wakes the finished requests' callers. Their changes must have been published.
func (p *proposals) deliver() {
	for _, r := range p.finished {
		close(r.done)
	}
	p.finished = nil
}

func (p *proposals) noteApplied(serial uint64, outcomes []ledgerstate.Outcome) {
	if serial != p.batch.serial || len(outcomes) != len(p.batch.requests) {
		return
	}
	for i, r := range p.batch.requests {
		r.outcome = outcomes[i]
	}
	p.finish(&p.batch)
}

func (p *proposals) noteRead(run cluster.RunID, read raft.ReadState) {
	if bytes.Equal(read.RequestCtx, p.barrierTag(run)) {
		p.barrierIndex = read.Index
	}
}

func (p *proposals) barrierTag(run cluster.RunID) []byte {
	return binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, uint64(run)), p.barrier.serial)
}

// begin fills an idle round with the waiting requests that it wants.
func (p *proposals) begin(r *requestGroup, wants func(*request) bool) bool {
	if len(r.requests) > 0 {
		return false
	}
	p.waiting = slices.DeleteFunc(p.waiting, func(waiting *request) bool {
		if waiting.abandoned() {
			return true
		}
		if !wants(waiting) {
			return false
		}
		r.requests = append(r.requests, waiting)
		return true
	})
	if len(r.requests) > 0 {
		r.serial, r.retryPacer = r.serial+1, retryPacer{}
	}
	return len(r.requests) > 0
}

// propose sends the leader this run's start, and after that the callers' requests. Raft
// may drop a proposal and return no error, so each is repeated until it is applied.
func (rn *raftNode) propose() error {
	d := rn.driver
	switch {
	case !rn.caughtUp():
		return nil
	case rn.started():
		rn.proposeBarrier()
		return rn.proposeBatch()
	case !rn.start.due(d):
		return nil
	}
	start := ledgerstate.Command{Kind: ledgerstate.Start, Node: d.config.Node, Run: d.runID, Starts: d.opened, RaftID: rn.id}
	data, err := ledgerstate.Batch{Node: d.config.Node, Commands: []ledgerstate.Command{start}}.Encode()
	if err == nil {
		_ = rn.raft.Propose(data)
	}
	return err
}

func (rn *raftNode) proposeBatch() (err error) {
	d, p := rn.driver, &rn.driver.proposals
	if m, _ := rn.state.Member(d.config.Node); m.Serial >= p.batch.serial {
		p.abandon() // if it is still awaited, it came inside a snapshot
	}
	size := 0
	begun := p.begin(&p.batch, func(r *request) bool {
		fits := r.command.Kind != 0 && size < maxBatchBytes
		if fits {
			size += r.command.Size()
		}
		return fits
	})
	if begun {
		batch := ledgerstate.Batch{Node: d.config.Node, Run: d.runID, Serial: p.batch.serial}
		for _, r := range p.batch.requests {
			batch.Commands = append(batch.Commands, r.command)
		}
		p.encoded, err = batch.Encode()
		if err != nil {
			p.abandon()
			return err
		}
	}
	if len(p.batch.requests) > 0 && p.batch.due(d) {
		_ = rn.raft.Propose(p.encoded)
	}
	return nil
}

func (rn *raftNode) proposeBarrier() {
	d, p := rn.driver, &rn.driver.proposals
	if p.barrierIndex != 0 && rn.applied >= p.barrierIndex {
		p.finish(&p.barrier)
	}
	if p.begin(&p.barrier, func(r *request) bool { return r.command.Kind == 0 }) {
		p.barrierIndex = 0
	}
	if len(p.barrier.requests) > 0 && p.barrier.due(d) {
		rn.raft.ReadIndex(p.barrierTag(d.runID))
	}
}
