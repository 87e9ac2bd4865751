package broker

import (
	"fmt"
	"time"

	"github.com/holdfast/holdfast/internal/timing"
)

const (
	certificateCheckInterval = time.Minute
	// certificateReminder is how often a fault that lasts is logged.
	certificateReminder = 6 * time.Hour
)

// certificateProblems names this node's certificates that are not valid now.
func (n *Node) certificateProblems() (problems []string) {
	for _, err := range n.network.certificates().Invalid(time.Now()) {
		problems = append(problems, fmt.Sprintf("%s: %v", n.config.Name, err))
	}
	return problems
}

// watchCertificates logs what is wrong with the certificates, when that changes and at intervals.
func (n *Node) watchCertificates() {
	ticker := timing.NewTicker(certificateCheckInterval)
	defer ticker.Stop()
	var logged string
	var loggedAt time.Time
	for {
		now, certificates := time.Now(), n.network.certificates()
		if faults := fmt.Sprint(certificates.Invalid(now), certificates.Expiring(now)); faults != logged || now.Sub(loggedAt) > certificateReminder {
			n.logCertificates()
			logged, loggedAt = faults, now
		}
		select {
		case <-ticker.C:
		case <-n.stopping:
			return
		}
		if login := n.network.login.Load(); login != nil {
			login.refresh()
		}
	}
}

func (n *Node) logCertificates() {
	now, certificates := time.Now(), n.network.certificates()
	for _, err := range certificates.Invalid(now) {
		n.logger.Error("a certificate is not valid, so new connections that need it fail", "why", err)
	}
	for _, err := range append(certificates.Mismatched(), certificates.Expiring(now)...) {
		n.logger.Warn("a certificate needs replacing", "why", err)
	}
}
