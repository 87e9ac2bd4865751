package health

import (
	"slices"

	"github.com/holdfast/holdfast/csl"
)

// levelHeldBy has a clause for each member that keeps the feature level from rising.
// It is empty while no member's build understands a higher level.
func levelHeldBy(ledger csl.Status) (reasons []string) {
	if !slices.ContainsFunc(ledger.Members, func(m csl.MemberStatus) bool { return m.NewestLevel > ledger.Level }) {
		return nil
	}
	for _, m := range ledger.Members {
		var reason string
		switch {
		case !m.Joined:
			reason = "has not joined"
		case !m.Alive:
			reason = "is down"
		case m.NewestLevel <= ledger.Level:
			reason = "runs an older build"
		case m.HoldsLevel:
			reason = "was started with --hold-level"
		case m.Report.Stopping:
			reason = "is stopping"
		default:
			continue
		}
		reasons = append(reasons, string(m.Node)+" "+reason)
	}
	return reasons
}
