package storagemgr

import (
	"context"
	"errors"
	"time"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/panics"
)

const (
	// probeTimeout limits one call of Config.Probe.
	probeTimeout = 3 * time.Second
	// maxProbes is how many calls run at once. The rest wait their turn.
	maxProbes = 16
)

var errNoProbeResult = errors.New("no answer yet")

// probe is the calling of Config.Probe for one lease, until it succeeds. The manager's
// lock guards it.
type probe struct {
	lease  cluster.LeaseID
	cancel context.CancelFunc
	// err is the latest result.
	err error
}

// probing reports whether the node still needs Config.Probe.
func (m *Manager) probing() bool {
	return m.config.Probe != nil && !m.gate.wasAvailable && !m.stopping
}

// updateProbes starts a probe for each primary that has become active, and ends those
// that are no longer needed.
func (m *Manager) updateProbes(peers []cluster.Peer) {
	for _, p := range m.partitions {
		a := p.assigned.Assignment
		if p.probe != nil && (!m.probing() || p.probe.lease != a.Lease) {
			p.probe.cancel()
			p.probe = nil
		}
		if p.probe == nil && m.probing() && m.primaryProblem(p, peers) == "" {
			ctx, cancel := context.WithCancel(context.Background())
			started := &probe{lease: a.Lease, cancel: cancel, err: errNoProbeResult}
			p.probe = started
			m.routines.Go(func() { m.runProbe(ctx, started, a) })
		}
	}
}

func (m *Manager) runProbe(ctx context.Context, p *probe, a cluster.Assignment) {
	for wait := firstRetry; ctx.Err() == nil; wait = min(2*wait, longestRetry) {
		err := m.probeOnce(ctx, a)
		m.mu.Lock()
		p.err = err
		m.mu.Unlock()
		if err == nil {
			m.wake.Raise()
			return
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
}

func (m *Manager) probeOnce(ctx context.Context, a cluster.Assignment) error {
	select {
	case m.probeTurns <- struct{}{}:
		defer func() { <-m.probeTurns }()
	case <-ctx.Done():
		return ctx.Err()
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	return panics.Catch(func() error { return m.config.Probe(ctx, a) })
}
